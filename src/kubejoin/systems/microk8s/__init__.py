"""MicroK8s: its cluster agent, and the snap that becomes a worker."""
