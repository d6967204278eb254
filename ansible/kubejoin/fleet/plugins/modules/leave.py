"""The documentation of the task. Its action plug-in does the work, so the host needs no Python."""

DOCUMENTATION = """
module: leave
short_description: Remove a host from its Kubernetes cluster
description:
  - Runs C(kubejoin leave) on the host, which stops the kubelet and restores what the join replaced. It fails on
    a worker that another tool joined. Drain the node first.
extends_documentation_fragment: [kubejoin.fleet.options.host, kubejoin.fleet.options.cluster]
options:
  remove_node:
    description:
      - Also delete the Node and its binding, from the controller.
      - Nothing changes while the node is alive and has pods that a drain would evict.
    type: bool
    default: false
  force: {description: Leave even if the node has such pods., type: bool, default: false}
  control_plane:
    description: Allow a control-plane host to leave. It removes its own etcd member and Node.
    type: bool
    default: false
"""

EXAMPLES = """
- kubejoin.fleet.leave:
    remove_node: true
  become: true
"""

RETURN = """
node: {description: The result of the leave. C(deleted) lists what went from the cluster., type: dict, returned: always}
findings: {description: kubejoin's findings., type: list, returned: always}
"""
