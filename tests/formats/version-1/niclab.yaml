version: 1
nic: 82599
link_speed: 1G
cables: [up, down]
vm:
  memory: 3072
  passthrough: [0000:03:00.0]
