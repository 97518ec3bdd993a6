# Values for the Zero to JupyterHub chart, version 4.4.0, whose hub is JupyterHub 5.5.0.
# A file of your own adds the image, the login and the address: see docs/container.md.

hub:
  config:
    JupyterHub:
      # Nobody can log in until you choose a login. The chart's own default takes any name and password.
      authenticator_class: "null"
    Authenticator:
      allow_existing_users: false # leaving the list is leaving the course
    KubeSpawner:
      container_security_context:
        runAsNonRoot: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}

proxy:
  service:
    type: ClusterIP # not reachable from outside the cluster, until you give it HTTPS

singleuser:
  # No registry has this name. Give the one to which you pushed the image.
  image: {name: registry.invalid/niclab, tag: unset}
  cmd: [python, -P, -m, niclab.course.hub]
  uid: 1000
  fsGid: 1000
  allowPrivilegeEscalation: false

  # For each student. The chart has no limit on processes: kubelet.yaml sets one.
  memory: {limit: 2G, guarantee: 512M}
  cpu: {limit: 2, guarantee: 0.1} # a driver and its card each keep a core busy while they send
  storage:
    capacity: 2Gi
    homeMountPath: /home/student
  extraResource: # for /tmp
    limits: {ephemeral-storage: 2Gi}
    guarantees: {ephemeral-storage: 256Mi}
