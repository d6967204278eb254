namespace: kubejoin
name: fleet
version: 0.2.0
description: Joins hosts to a Kubernetes cluster, repairs them, keeps their certificates valid and removes them
readme: README.md
authors: [The kubejoin maintainers]
