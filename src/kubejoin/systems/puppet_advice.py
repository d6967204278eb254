"""The commands, classes and paths of puppet-k8s."""

from kubejoin.findings.advice import AgentAdvice, ControlPlaneAdvice, SystemAdvice
from kubejoin.findings.platforms import LINUX

CONTROL_PLANE = ControlPlaneAdvice(
    ca_file="the server's /etc/kubernetes/certs/ca.pem",
    renew_certificate="Run Puppet on each server, which signs it again, and restart kube-apiserver",
    add_name="add {name} to k8s::server::tls::api_addn_names, and run Puppet on each server",
    set_flags="Give {program} {flags} in the arguments of its class under k8s::server, and run Puppet on "
    "each server",
)
ADVICE = SystemAdvice(
    LINUX,
    AgentAdvice(
        arguments="the arguments of k8s::node::kubelet (Puppet's next run applies them)",
        show_command_line="Puppet writes it from the class k8s::node::kubelet",
        configuration="the config of k8s::node::kubelet (Puppet's next run applies it)",
        start_runtime="Run `puppet agent --test`, which starts the runtime",
        install_kubelet="Run `puppet agent --test`, which installs the kubelet",
        diagnose_log="journalctl -u kubelet | kubejoin doctor log",
        state_folder="/var/lib/kubelet",
        undo_join="take k8s::node out of its Puppet catalog, and stop the kubelet",
    ),
    CONTROL_PLANE,
)
