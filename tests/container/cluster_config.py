"""A JupyterHub with helm/values.yaml, whose pods are made by the real KubeSpawner and run by Podman."""

import asyncio
import json
import os
import subprocess
from pathlib import Path

import yaml
from kubespawner import KubeSpawner

c = get_config()  # noqa: F821
values = yaml.safe_load(Path(os.environ["VALUES"]).read_text())
*podman_run, image = json.loads(os.environ["PODMAN_RUN"])

# The chart's names for KubeSpawner's settings.
user = values["singleuser"]
c.KubeSpawner.update(
    cmd=user["cmd"],
    uid=user["uid"],
    fs_gid=user["fsGid"],
    allow_privilege_escalation=user["allowPrivilegeEscalation"],
    mem_limit=user["memory"]["limit"],
    cpu_limit=user["cpu"]["limit"],
    extra_resource_limits=user["extraResource"]["limits"],
)
for section, settings in values["hub"]["config"].items():
    c[section].update(settings)


class PodmanPods(KubeSpawner):
    process = None

    async def start(self):
        [container] = self.api.api_client.sanitize_for_serialization(await self.get_pod_manifest())["spec"][
            "containers"
        ]
        Path("container.json").write_text(json.dumps(container))
        security = container["securityContext"]
        home = Path("volumes", self.user.name).resolve()  # as a new claim is: empty, root's, and the group's
        home.mkdir(parents=True, exist_ok=True)
        os.chown(home, 0, self.fs_gid)
        home.chmod(0o2775)
        options = [f"--user={security['runAsUser']}", f"--group-add={self.fs_gid}"]
        options += [f"--volume={home}:{user['storage']['homeMountPath']}"]
        options += [f"--cap-drop={name}" for name in security["capabilities"]["drop"]]
        options += ["--security-opt=no-new-privileges"] * (not security["allowPrivilegeEscalation"])
        options += [f"--env={each['name']}={each.get('value', '')}" for each in container["env"]]
        assert "command" not in container  # so the image's entry point runs
        self.process = subprocess.Popen([*podman_run, *options, image, *container["args"]])
        return "127.0.0.2", self.port  # a pod is not reached at 127.0.0.1

    async def poll(self):
        return self.process.poll() if self.process else 0

    async def stop(self, now=False):
        self.process.terminate()
        await asyncio.to_thread(self.process.wait)


c.JupyterHub.spawner_class = PodmanPods
c.JupyterHub.bind_url = "http://127.0.0.1:8400"
c.Spawner.http_timeout = 250
