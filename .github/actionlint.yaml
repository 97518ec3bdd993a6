# GitHub's own runners that are newer than the actionlint of .ci/tools.
self-hosted-runner:
  labels: [macos-15-intel]
