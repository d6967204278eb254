"""The documentation of the task. Its action plug-in does the work, so the host needs no Python."""

DOCUMENTATION = """
module: timer
short_description: Install the timer that renews a node's certificates
description:
  - Runs C(kubejoin renew --install-timer) on the host, which also renews what is due. It fails if the node does
    not work. The controller needs nothing.
  - M(kubejoin.fleet.leave) removes the timer.
extends_documentation_fragment: [kubejoin.fleet.options.host]
options:
  metrics_file: {description: A file on the host to which each run writes the node's metrics., type: str}
  approve: {description: Approve the serving CSR if the node's credential may., type: bool, default: false}
  control_plane:
    description: On a control-plane host, also renew the control plane. Other hosts ignore it.
    type: bool
    default: false
  ca: {description: With O(control_plane) also renew its CAs., type: bool, default: false}
"""

EXAMPLES = """
- kubejoin.fleet.timer:
    metrics_file: /var/lib/prometheus/node-exporter/kubejoin.prom
  become: true
"""

RETURN = """
node: {description: The result of the renewal or of the status check., type: dict, returned: always}
findings: {description: kubejoin's findings., type: list, returned: always}
"""
