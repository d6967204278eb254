"""MicroK8s's commands and paths."""

from kubejoin.findings.advice import AgentAdvice, ControlPlaneAdvice, SystemAdvice
from kubejoin.findings.platforms import LINUX

_SNAP = "/var/snap/microk8s/current"

CONTROL_PLANE = ControlPlaneAdvice(
    new_token="`microk8s add-node`",
    list_tokens="",
    ca_file=f"the control plane's {_SNAP}/certs/ca.crt",
    usual_ports=(16443,),
    renew_certificate="On each control plane, run `microk8s refresh-certs --cert server.crt`",
    renew_ca="On a control plane, run `microk8s refresh-certs --cert ca.crt`. That generates a new key, so every "
    "other node must leave and join again",
    add_name=f"add {{name}} to {_SNAP}/certs/csr.conf.template on each control plane, and run "
    "`microk8s refresh-certs --cert server.crt` there",
    set_flags=f"On each control plane, put {{flags}} in {_SNAP}/args/{{program}} and run "
    "`sudo snap restart microk8s.daemon-kubelite`",
    signing_flags=f"--cluster-signing-cert-file={_SNAP}/certs/ca.crt and "
    f"--cluster-signing-key-file={_SNAP}/certs/ca.key",
    enable_rbac="microk8s enable rbac",
)
ADVICE = SystemAdvice(
    LINUX,
    AgentAdvice(
        arguments=f"{_SNAP}/args/kubelet",
        configuration=f"{_SNAP}/args/kubelet (as a flag)",
        start_runtime="Start the runtime (snap start microk8s.daemon-containerd)",
        enable_cri=f'Take "cri" out of disabled_plugins in {_SNAP}/args/containerd-template.toml, run '
        "snap restart microk8s.daemon-containerd",
        install_kubelet="Check that the snap is mounted and enabled (snap list microk8s)",
        diagnose_log="snap logs -n 200 microk8s.daemon-kubelite | kubejoin doctor log",
        state_folder="/var/snap/microk8s/common/var/lib/kubelet",
        undo_join="run `microk8s leave`",
    ),
    CONTROL_PLANE,
)
