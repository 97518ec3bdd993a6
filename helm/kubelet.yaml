# Add these to the kubelet's configuration on the nodes that run students. Helm cannot set them.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# Processes and threads in each pod.
podPidsLimit: 1024
# A notebook that takes too much memory loses its kernel, not the whole server. From Kubernetes 1.32 on.
singleProcessOOMKill: true
