"""Decides whether this host can run a kubelet. Each check goes by the name that kubeadm gives it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from ipaddress import ip_address

from kubejoin.findings import Cause, Finding, command, error, warning
from kubejoin.findings.advice import AgentAdvice, PlatformAdvice, SystemAdvice
from kubejoin.findings.platforms import THIS_PLATFORM
from kubejoin.formats.duration import format_duration
from kubejoin.formats.version import Release
from kubejoin.host.disk import Disk
from kubejoin.host.facts import FORWARDING, KUBELET_PORT, HostFacts
from kubejoin.host.kubelet_binary import KUBELET_FOLDERS

_BACKDATING = 300
_NOTABLE_OFFSET = 60
_LITTLE_SPACE = 100 * 2**20
_CONTROLLERS = {
    1: ("cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids"),
    2: ("cpu", "cpuset", "memory", "pids"),
}


def judge(
    facts: HostFacts,
    advice: SystemAdvice,
    *,
    server_release: Release | None,
    node_ips: Sequence[str],
    swap_allowed: bool | None,
    ignore: Collection[str],
) -> list[Finding]:
    """Everything that is wrong with the host, errors first.

    None for `swap_allowed` or `server_release` means not known.
    """
    families = sorted({ip_address(ip).version for ip in node_ips} or {4})
    checks = [
        ("IsPrivilegedUser", _privileges(facts, advice.platform)),
        ("KubeletVersion", _kubelet(facts, server_release)),
        ("CRI", _runtime(facts, advice.platform)),
        ("Swap", _swap(facts, swap_allowed)),
        ("SystemVerification", _controllers(facts)),
        ("SystemVerification", _cgroup_version(facts)),
        (f"Port-{KUBELET_PORT}", _port(facts, advice.platform)),
        ("Service-kubelet", _unit(facts, advice.agent)),
        *(("NodeIP", _node_ip(facts, ip)) for ip in node_ips),
        *((f"FileContent-{FORWARDING[v].replace('/', '-')}", _forwarding(facts, v)) for v in families),
    ]
    findings = [unless_ignored(check, finding, ignore) for check, finding in checks if finding]
    return sorted(findings, key=lambda finding: finding.severity != "error")


def clock_finding(
    offset: float | None, ignore: Collection[str] | None = None, platform: PlatformAdvice = THIS_PLATFORM
) -> Finding | None:
    """`offset` is local time minus the server's, in seconds. Only a join has checks to `ignore`."""
    finding = _clock(offset, platform)
    return finding if finding is None or ignore is None else unless_ignored("Clock", finding, ignore)


def disk_finding(disk: Disk | None, ignore: Collection[str] | None = None) -> Finding | None:
    """For the disk of the kubelet's root directory. It is an error only if nothing can be written there."""
    finding = _disk(disk) if disk else None
    return finding if finding is None or ignore is None else unless_ignored("Disk", finding, ignore)


def unless_ignored(check: str, finding: Finding, ignore: Collection[str]) -> Finding:
    """The finding of a check that --ignore-preflight-errors can turn into a warning."""
    if finding.severity != "error":
        return finding
    if {check.lower(), "all"} & {name.strip().lower() for name in ignore}:
        return replace(
            finding.as_warning(), evidence=(*finding.evidence, f"Check {check}: ignored as asked.")
        )
    hint = f"Check {check}: --ignore-preflight-errors={check} makes this a warning."
    return replace(finding, evidence=(*finding.evidence, hint))


def _privileges(facts: HostFacts, platform: PlatformAdvice) -> Finding | None:
    if facts.privileged:
        return None
    return error(
        Cause.HOST_NOT_READY,
        f"A join must run as {platform.administrator}, to write the kubelet's files and start it.",
        fix=f"Run the same command as {platform.administrator}, or pass --root DIR to work in a "
        "directory that you own.",
    )


def _kubelet(facts: HostFacts, server: Release | None) -> Finding | None:
    install = f"Install kubelet {server}" if server else "Install the kubelet of the cluster's release"
    release = facts.kubelet_release
    if facts.kubelet_path is None:
        return error(
            Cause.HOST_NOT_READY,
            "The kubelet is not installed.",
            f"It is not on PATH, nor in {', '.join(KUBELET_FOLDERS)}.",
            fix=f"{install} on this node, or put its directory on PATH.",
        )
    if release is None:
        return error(
            Cause.HOST_NOT_READY,
            f"{facts.kubelet_path} does not report its version.",
            f"kubelet --version: {facts.kubelet_problem}",
            fix=f"{install} on this node, built for its processor.",
        )
    if server is None or not (rule := skew_rule(release, server)):
        return None
    return error(
        Cause.VERSION_SKEW,
        f"The kubelet is {release} and the API server is {server}.",
        rule,
        fix=f"{install} on this node, in place of {facts.kubelet_path}.",
    )


def skew_rule(kubelet: Release, server: Release) -> str | None:
    """The rule of Kubernetes' skew policy that this pair breaks."""
    allowed = 3 if kubelet >= (1, 25) else 2
    if kubelet > server:
        return "A kubelet may not be newer than the API server."
    if kubelet < (server.major, server.minor - allowed):
        return f"Kubelet {kubelet} may be at most {allowed} minor releases older than the API server."
    return None


def _runtime(facts: HostFacts, platform: PlatformAdvice) -> Finding | None:
    if facts.rival_sockets:
        return error(
            Cause.HOST_NOT_READY,
            "More than one container runtime is running.",
            *facts.rival_sockets,
            fix=f"Choose one, for example with {command('--cri-socket', facts.rival_sockets[0])}",
        )
    # Only root may open a runtime's socket, so a refusal to anyone else says nothing about the runtime.
    if not facts.cri_problem or (not facts.privileged and "Permission denied" in facts.cri_problem):
        return None
    units = {"crio": "crio", "cri-dockerd": "cri-docker.socket", "docker": "docker"}
    unit = next((unit for word, unit in units.items() if word in facts.cri_socket), "containerd")
    return error(
        Cause.HOST_NOT_READY,
        f"No container runtime answers at {facts.cri_socket}.",
        facts.cri_problem,
        fix=f"Install the runtime and start it ({platform.start_service.format(unit=unit)}), "
        "or name its socket with --cri-socket.",
    )


def _swap(facts: HostFacts, allowed: bool | None) -> Finding | None:
    if allowed or not facts.swap_devices:
        return None
    evidence = f"/proc/swaps lists {', '.join(facts.swap_devices)}."
    fix = "Run swapoff -a and take swap out of /etc/fstab, or set failSwapOn: false with a patch (--patches)."
    if allowed is None:
        return warning(
            Cause.HOST_NOT_READY, "Swap is on, which a kubelet refuses by default.", evidence, fix=fix
        )
    return error(
        Cause.HOST_NOT_READY, "Swap is on, and the kubelet is set to refuse that.", evidence, fix=fix
    )


def _controllers(facts: HostFacts) -> Finding | None:
    cgroups = facts.cgroups
    if cgroups is None:
        return None
    missing = [name for name in _CONTROLLERS[cgroups.version] if name not in cgroups.controllers]
    if not missing:
        return None
    options = " ".join(f"cgroup_enable={name}" for name in missing)
    return error(
        Cause.HOST_NOT_READY,
        f"The kubelet needs cgroup controllers that are off: {', '.join(missing)}.",
        f"cgroup v{cgroups.version} offers {', '.join(sorted(cgroups.controllers)) or 'none'}.",
        fix=f"Add {options} to the kernel's command line and reboot. In a container, delegate them to it."
        if cgroups.controllers
        else "Mount the cgroup file system: mount -t cgroup2 none /sys/fs/cgroup",
    )


def _cgroup_version(facts: HostFacts) -> Finding | None:
    release = facts.kubelet_release
    if not facts.cgroups or facts.cgroups.version != 1 or release is None or release < (1, 35):
        return None
    return error(
        Cause.HOST_NOT_READY,
        f"This host uses cgroup v1, which kubelet {release} refuses by default.",
        fix="Add systemd.unified_cgroup_hierarchy=1 to the kernel's command line and reboot, "
        "or set failCgroupV1: false with a patch (--patches) and ignore this check.",
    )


def _port(facts: HostFacts, platform: PlatformAdvice) -> Finding | None:
    if not facts.port_in_use or (facts.kubelet_unit and facts.kubelet_unit.running):
        return None
    return error(
        Cause.LEFTOVER_STATE,
        f"Port {KUBELET_PORT} is in use, and not by the kubelet service.",
        fix=f"{platform.find_listener} and stop it. "
        "It is often k3s, MicroK8s or a kubelet that was started by hand.",
    )


def _clock(offset: float | None, platform: PlatformAdvice) -> Finding | None:
    if offset is None or abs(offset) <= _NOTABLE_OFFSET:
        return None
    return (error if abs(offset) > _BACKDATING else warning)(
        Cause.CLOCK_SKEW,
        f"This host's clock is {format_duration(offset)} {'ahead of' if offset > 0 else 'behind'} the API server's.",
        "Certificates allow for a difference of 5 minutes.",
        fix=f"Compare the time here and on the control plane. If it is wrong here, {platform.set_clock}.",
    )


def _disk(disk: Disk) -> Finding | None:
    cause, where = Cause.NODE_DISK_UNUSABLE, f"The file system that holds {disk.folder}"
    if disk.failure:
        fix = "Find the device in the kernel's log (dmesg). Repair its file system, or replace the disk."
        return error(cause, f"{where} cannot be read.", disk.failure, fix=fix)
    if disk.is_read_only:
        return error(
            cause,
            f"{where} is read-only, and the kubelet must write there.",
            fix="If the kernel's log (dmesg) shows I/O errors, repair or replace the disk. Otherwise remount "
            f"for writing what this shows: {command('findmnt', '--target', disk.folder)}",
        )
    if disk.free_inodes == 0:
        fix = f"Delete files there. To see where they are: {command('du', '--inodes', '-xd2', disk.folder)}"
        return error(cause, f"{where} has no free inode, so no file can be made there.", fix=fix)
    fix = f"Free some space, or enlarge the file system that this shows: {command('df', disk.folder)}"
    if disk.free == 0:
        return error(cause, f"{where} is full.", fix=fix)
    if disk.available is not None and disk.available < _LITTLE_SPACE:
        return warning(
            cause, f"{where} is nearly full.", f"{disk.available // 2**20} MiB are available", fix=fix
        )
    return None


def _unit(facts: HostFacts, agent: AgentAdvice) -> Finding | None:
    if facts.kubelet_unit is None or facts.kubelet_unit.exists:
        return None
    return error(
        Cause.HOST_NOT_READY,
        "There is no kubelet service to start.",
        "The service manager has none named kubelet.",
        fix=f"{agent.install_service}, or pass --no-start and start the kubelet yourself.",
    )


def _node_ip(facts: HostFacts, ip: str) -> Finding | None:
    address = ip_address(ip)
    # To the kubelet, 0.0.0.0 and :: mean any address of that family.
    if address in facts.addresses or address.is_unspecified:
        return None
    own = sorted(facts.addresses, key=lambda other: other.version != address.version)
    refused = address.is_loopback or address.is_link_local
    return error(
        Cause.NODE_IP_WRONG,
        f"A kubelet does not register a loopback or link-local address such as {ip}."
        if refused
        else f"No interface of this host has the address {ip}.",
        f"This host has {', '.join(map(str, facts.addresses)) or 'no usable address'}.",
        fix=f"Pass an address that the control plane can reach, such as --node-ip {own[0]}"
        if own
        else "Bring up a network interface, and pass its address with --node-ip.",
    )


def _forwarding(facts: HostFacts, family: int) -> Finding | None:
    if facts.forwarding.get(family, True):
        return None
    setting = FORWARDING[family].removeprefix("/proc/sys/").replace("/", ".")
    # `default` is for interfaces that are yet to come; `all` sets it and the present ones too.
    wanted = setting.replace(".default.", ".all.")
    return error(
        Cause.HOST_NOT_READY,
        f"IPv{family} forwarding is off, so pods could not reach other hosts.",
        f"{setting} is 0.",
        fix=f"Run on this node: echo {wanted}=1 >> /etc/sysctl.d/99-kubernetes.conf && sysctl --system",
    )
