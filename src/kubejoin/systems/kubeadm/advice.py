"""kubeadm's commands and paths.

A node in kubeadm's layout may belong to any cluster, so what is said of the control plane is conditional.
"""

from dataclasses import replace

from kubejoin.findings.advice import AgentAdvice, ControlPlaneAdvice, SystemAdvice
from kubejoin.findings.platforms import THIS_PLATFORM, WINDOWS
from kubejoin.systems.windows import advice as windows

CONTROL_PLANE = ControlPlaneAdvice(
    new_token="`kubejoin token create` (if kubeadm built it, also `kubeadm token create --print-join-command`)",
    ca_file="the control plane's CA certificate (if kubeadm built it, /etc/kubernetes/pki/ca.crt)",
    renew_certificate="On each control plane, renew it (if kubeadm built it, with "
    "`kubejoin renew --control-plane`)",
    renew_ca="On each control plane, renew it with its own key (if kubeadm built it, with "
    "`kubejoin renew --control-plane --ca`). Then run `kubejoin renew` on each node",
    add_name="add {name} to it on each control plane (if kubeadm built it, with "
    "`kubejoin repair --control-plane --api-san {name}`)",
    set_flags="On each control plane, start {program} with {flags} (if kubeadm built it, in "
    "/etc/kubernetes/manifests/{program}.yaml)",
    signing_flags="--cluster-signing-cert-file and --cluster-signing-key-file naming the cluster's CA "
    "(if kubeadm built it, ca.crt and ca.key in /etc/kubernetes/pki)",
)
_CONFIGURATION = (
    "config.yaml (a join takes it from the cluster's kubelet-config ConfigMap, and "
    "`kubejoin join --patches DIR` changes it)"
)
_UNDO = "undo the join with the tool that made it, such as `kubeadm reset`"
_UNDER_SYSTEMD = AgentAdvice(
    arguments="the join's extra arguments, /etc/default/kubelet or the unit (systemctl cat kubelet)",
    show_command_line="`systemctl cat kubelet` shows its files",
    configuration=f"/var/lib/kubelet/{_CONFIGURATION}",
    start_runtime="Start the runtime (systemctl enable --now containerd), or name its socket with "
    "`kubejoin join --cri-socket`",
    enable_cri='Take "cri" out of disabled_plugins in /etc/containerd/config.toml (kubelet 1.26 and later '
    "also need containerd 1.6), run systemctl restart containerd",
    install_kubelet="Install the kubelet at the path in ExecStart (systemctl cat kubelet)",
    install_service="Install kubelet.service with kubeadm's drop-in 10-kubeadm.conf (the kubelet and kubeadm "
    "packages bring them)",
    diagnose_log="journalctl -u kubelet | kubejoin doctor log",
    state_folder="/var/lib/kubelet",
    undo_join=_UNDO,
)
_ON_WINDOWS = replace(
    windows.ADVICE.agent,
    arguments=r"the join's extra arguments or C:\k\StartKubelet.ps1",
    show_command_line=r"see C:\k\StartKubelet.ps1",
    configuration=rf"C:\var\lib\kubelet\{_CONFIGURATION}",
    install_service="Install the kubelet's service with PrepareNode.ps1",
    undo_join=_UNDO,
)
ADVICE = SystemAdvice(
    THIS_PLATFORM, _ON_WINDOWS if THIS_PLATFORM is WINDOWS else _UNDER_SYSTEMD, CONTROL_PLANE
)
