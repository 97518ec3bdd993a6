"""What a browser does with the image. test_image.py runs this in the network that the container has."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import hub_class
import requests

from pydriver.deadline import wait_until

IN_A_CELL = f"""{hub_class.OPEN}
import jupyterhub
status = dict(line.split(":") for line in open("/proc/self/status"))
print(json.dumps({{
    "frames": len(b.receive(timeout=30, count=100)),
    "uid": os.getuid(),
    "powers": [int(status["CapBnd"], 16), int(status["NoNewPrivs"])],
    "graded": niclab.grade("01-pci").file,
    "jupyterhub": jupyterhub.__version__,
}}))
"""


@contextmanager
def running(command):
    with open("log", "w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(100)
        print(Path("log").read_text(), file=sys.stderr)


@contextmanager
def served(command):
    """The server's address from outside the container, and the token that it prints."""

    def printed():
        return re.search(r"http://127\.0\.0\.1:8888/\S*\?token=(\w+)\s", Path("log").read_text())

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.2", 8888)) == 0

    with running(command) as process:
        wait_until(lambda: printed() or process.poll() is not None, "the address", 250)
        wait_until(listens, "the server", 60)  # Jupyter prints its address a moment before
        yield "http://127.0.0.2:8888/api/contents", {"token": printed()[1]}


def alone(*command):
    name, edit = "labs/01-pci/README.md", {"type": "file", "format": "text", "content": "my notes"}
    with served(command) as (url, token):
        statuses = [requests.get(url, params=each).status_code for each in ({}, {"token": "wrong"}, token)]
        requests.put(f"{url}/{name}", params=token, json=edit).raise_for_status()
    with served(command) as (url, token):
        return {"statuses": statuses, "kept": requests.get(f"{url}/{name}", params=token).json()["content"]}


def on_a_hub(*command):
    with running(command):
        wait_until(hub_class.is_up, "the hub", 200)
        session = requests.Session()
        session.get(f"{hub_class.HUB}/hub/login")
        form = {"username": "ada", "password": "ada's own", "_xsrf": session.cookies.get("_xsrf")}
        session.post(f"{hub_class.HUB}/hub/login", data=form)
        with_no_login = [name for name in session.cookies.keys() if "login" in name]  # noqa: SIM118
    login = ["--JupyterHub.authenticator_class=dummy", "--DummyAuthenticator.password=ada's own"]
    with running([*command, *login]):
        wait_until(hub_class.is_up, "the hub", 200)
        student = hub_class.Student("ada")
        seen = json.loads(student.run(IN_A_CELL))
        seen |= {"start": student.start, "terminal": student.in_terminal("command -v niclab")}
        seen["stranger"] = requests.get("http://127.0.0.2:8888/user/ada/api/contents").status_code
        return seen | {"logins by default": with_no_login}


if __name__ == "__main__":
    os.chdir(sys.argv[2])
    print(json.dumps({"alone": alone, "on-a-hub": on_a_hub}[sys.argv[1]](*sys.argv[3:])))
