"""The documentation of the task. Its action plug-in does the work, so the host needs no Python."""

DOCUMENTATION = """
module: repair
short_description: Repair a node in place, whichever tool joined it
description:
  - Runs C(kubejoin repair) on a host that needs it, and fails unless the node works afterwards. Its pods go on
    running.
  - For a new serving certificate the controller binds the node, and for a new client certificate it makes a
    bound token. Both need C(kubejoin) there, and kubejoin's approver must be running.
extends_documentation_fragment: [kubejoin.fleet.options.host, kubejoin.fleet.options.cluster]
options:
  ips:
    description: The node's addresses, to which it is moved. The default is its binding's, or else its Node's.
    type: list
    elements: str
  dns: {description: Additional names for the serving certificate., type: list, elements: str}
  serving_cert:
    description: Whether the kubelet gets a serving certificate that the cluster signed, as in C(kubejoin repair).
    type: str
    choices: [always, auto, never]
    default: always
  endpoint: {description: The API server's new address. The node is moved to it., type: str}
  replace_ca:
    description: Make the node trust the CA of the controller's cluster in place of its own.
    type: bool
    default: false
  control_plane:
    description: On a control-plane host, also recover an expired control plane. Other hosts ignore it.
    type: bool
    default: false
  repair_args: {description: Additional flags for C(kubejoin repair)., type: list, elements: str}
"""

EXAMPLES = """
- kubejoin.fleet.repair:
  become: true
"""

RETURN = """
node: {description: The result of the repair or of the status check., type: dict, returned: always}
findings: {description: kubejoin's findings., type: list, returned: always}
"""
