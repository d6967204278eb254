"""The documentation of the task. Its action plug-in does the work, so the host needs no Python."""

DOCUMENTATION = """
module: join
short_description: Join a host to a Kubernetes cluster with a token that admits it alone
description:
  - Creates a bound token on the controller, runs C(kubejoin join) on the host with it, and deletes it.
  - A host that has joined this cluster under this name is repaired if it needs that, as when its kubelet
    serves a self-signed certificate. It is never moved to another address or endpoint.
  - The controller needs the C(kubejoin) command, and kubejoin's approver must be running.
extends_documentation_fragment: [kubejoin.fleet.options.host, kubejoin.fleet.options.cluster]
options:
  ips: {description: The host's addresses., type: list, elements: str, required: true}
  dns: {description: Additional names for the serving certificate., type: list, elements: str}
  replace: {description: Take the name of a node that was rebuilt or has expired., type: bool, default: false}
  force: {description: Move a host that is in another cluster or has another name., type: bool, default: false}
  endpoint: {description: The API server as the host reaches it. The default is cluster-info's., type: str}
  join_args: {description: Additional flags for C(kubejoin join)., type: list, elements: str}
"""

EXAMPLES = """
- kubejoin.fleet.join:
    ips: ["{{ ansible_host }}"]
  become: true
"""

RETURN = """
node: {description: The result of the join or the repair or of the status check., type: dict, returned: always}
findings: {description: kubejoin's findings., type: list, returned: always}
"""
