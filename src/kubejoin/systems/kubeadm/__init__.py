"""A kubelet with the files that kubeadm gives it."""
