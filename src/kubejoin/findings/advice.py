"""The parts of a fix that differ between systems. A finding is built from the ones that its run was given.

Every default names no distribution's command, so it holds where the system is not known.
"""

from dataclasses import field

from kubejoin.frozen import frozen


@frozen
class PlatformAdvice:
    """An operating system's commands. Each value is a clause that may start a sentence, unless it says otherwise."""

    set_clock: str = "turn time synchronization on"
    """It follows other words."""
    show_time: str = "date"
    """A command that prints the time, in UTC where it can."""
    administrator: str = "an administrator"
    """It follows "as"."""
    start_service: str = "start the {unit} service"
    """It goes in brackets."""
    reload_service: str = ""
    """What follows the name of a service's file that was edited."""
    hosts_file: str = "hosts file"
    """A noun."""
    show_route: str = "Check this machine's route to {host}"
    try_large_packet: str = "Find the largest packet that reaches {host}"
    find_listener: str = "Find the program that listens on port 10250 or 10248"
    get_permission: str = "Run as a user who may change {path}"
    swap_off: str = "Turn swap off"
    use_cgroup_v2: str = "Correct what the kubelet's message names"
    match_cgroup_driver: str = "Give the runtime and the kubelet the same cgroup driver"
    enable_cgroups: str = "Correct what the kubelet's message names"
    allow_kernel_setting: str = "Correct the setting that the kubelet's message names"
    raise_file_limits: str = "Raise this machine's limit on open files"


@frozen
class AgentAdvice:
    """Where a system keeps its kubelet's settings, and how it runs it."""

    arguments: str = "the kubelet's arguments"
    """A noun."""
    show_command_line: str = "see its service's definition"
    """Where to see the files that make up its command line. It goes in brackets."""
    configuration: str = "the kubelet's configuration"
    """A noun."""
    start_runtime: str = "Start the container runtime"
    enable_cri: str = "Turn the container runtime's CRI plug-in on, or install a later runtime"
    install_kubelet: str = "Install the kubelet where its service looks for it"
    install_service: str = "Install the kubelet's service"
    diagnose_log: str = "kubejoin doctor log AGENTS_LOG_FILE"
    """A command that gives the agent's log to kubejoin."""
    examine: str = "kubejoin doctor"
    """A command that examines the node, or empty where kubejoin cannot."""
    try_server: str = "`kubejoin doctor join` on the node, with the join's own arguments"
    """It follows "run". HOST and PORT stand for the server's."""
    supervisor: str = "k3s"
    """The name in the paths of the fixes that k3s and RKE2 share."""
    state_folder: str = "the kubelet's root directory"
    """A noun."""
    undo_join: str = "undo the join with the tool that made it"
    """It follows other words."""


@frozen
class ControlPlaneAdvice:
    """A distribution's commands for its control plane. `{name}`, `{program}` and `{flags}` are filled in."""

    new_token: str = "`kubejoin token create`"
    """What prints a new line to join with. It follows "with"."""
    list_tokens: str = "kubejoin token list"
    """Empty where a join's token is no bootstrap token."""
    prepare: str = "kubejoin cluster prepare"
    ca_file: str = "the control plane's CA certificate (its path depends on the distribution)"
    """A noun."""
    usual_ports: tuple[int, ...] = (6443, 16443)
    renew_certificate: str = (
        "Renew it on each control plane, and restart kube-apiserver. How depends on the cluster's "
        "distribution, which is not known here; `kubejoin explain api-cert-expired` has each one's command"
    )
    renew_ca: str = (
        "Renew it on each control plane. How depends on the cluster's distribution, which is not known here; "
        "`kubejoin explain ca-expired` has each one's command"
    )
    add_name: str = (
        "add {name} to it on each control plane. How depends on the cluster's distribution, which is not "
        "known here; `kubejoin explain api-cert-san-missing` has each one's setting"
    )
    """It follows "or"."""
    set_flags: str = (
        "On each control plane, start {program} with {flags}, wherever the cluster's distribution keeps "
        "its arguments"
    )
    signing_flags: str = "--cluster-signing-cert-file and --cluster-signing-key-file naming the cluster's CA"
    token_controllers: str = "--controllers=*,bootstrapsigner,tokencleaner"
    """The setting of kube-controller-manager that signs for tokens and deletes expired ones."""
    enable_rbac: str = ""
    """The command that turns on RBAC and anonymous access, where flags are not the way."""

    def setting(self, program: str, flags: str) -> str:
        """The sentence that gives one of the control plane's programs `flags`."""
        return self.set_flags.format(program=program, flags=flags) + "."


@frozen
class SystemAdvice:
    """All that one system supplies."""

    platform: PlatformAdvice = field(default_factory=PlatformAdvice)
    agent: AgentAdvice = field(default_factory=AgentAdvice)
    control_plane: ControlPlaneAdvice = field(default_factory=ControlPlaneAdvice)
