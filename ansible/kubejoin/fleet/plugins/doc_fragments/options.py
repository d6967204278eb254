"""The options that several tasks have."""


class ModuleDocFragment:
    HOST = """
options:
  executable: {description: The command on the host., type: str, default: kubejoin}
  root: {description: A directory on the host to work in as if it were the whole machine., type: str}
  profile: {description: The agent to act on if the host has both a kubelet and a Krustlet., type: str}
  timeout: {description: 'The deadline of each kubejoin command, such as C(90s). Most have 5m.', type: str}
attributes:
  check_mode: {description: Says whether anything would change and changes nothing., support: full}
  platform: {description: Windows hosts are refused., support: N/A, platforms: posix}
notes:
  - The host needs the C(kubejoin) command and no Python. Log in as root, or set C(become).
"""

    CLUSTER = """
options:
  name: {description: The node's name. The default is the inventory host name in lower case., type: str}
  kubeconfig: {description: The administrator's kubeconfig on the controller., type: path}
  context: {description: The context in that kubeconfig., type: str}
  controller_executable: {description: The command on the controller., type: str, default: kubejoin}
"""
