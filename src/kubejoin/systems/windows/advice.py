"""The commands and paths of a Windows node. Its control plane may be of any distribution."""

from kubejoin.findings.advice import AgentAdvice, SystemAdvice
from kubejoin.findings.platforms import WINDOWS

_SCRIPTS = r"the script that starts the kubelet (StartKubelet.ps1, or Calico's kubelet-service.ps1)"

ADVICE = SystemAdvice(
    WINDOWS,
    AgentAdvice(
        arguments=_SCRIPTS,
        configuration=f"the file that --config= names in {_SCRIPTS}, or as a flag there",
        start_runtime="Start the runtime (Start-Service containerd)",
        enable_cri='Take "cri" out of disabled_plugins in containerd\'s config.toml (kubelet 1.26 and later '
        "also need containerd 1.6), run Restart-Service containerd -Force",
        install_kubelet=f"Put kubelet.exe at the path in {_SCRIPTS}",
        state_folder=r"C:\var\lib\kubelet",
    ),
)
