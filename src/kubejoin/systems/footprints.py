"""Where each system logs, and which files show that its agent has begun to join or that it is a control plane."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kubejoin.findings import Malformed
from kubejoin.frozen import frozen
from kubejoin.host.root import Root
from kubejoin.host.text_files import read_text
from kubejoin.host.units import read_service
from kubejoin.kubelet.layout import path_in
from kubejoin.lifecycle.installed import exists
from kubejoin.lifecycle.profile import Profile
from kubejoin.options import JoinOptions
from kubejoin.systems.k3s.distribution import K3S, RKE2, Distribution
from kubejoin.systems.microk8s import services, snap
from kubejoin.systems.rotating import RotatingKubelet

CLOUD_INIT_LOG = "/var/log/cloud-init-output.log"
# The files in /run are links to the others, and a disk that is examined from outside has no /run.
CLOUD_INIT_STATUS = tuple(
    f"{folder}/{name}.json"
    for folder in ("/run/cloud-init", "/var/lib/cloud/data")
    for name in ("result", "status")
)
# Where Calico's and kubeadm's scripts have NSSM put the kubelet's output.
_WINDOWS_LOGS = ("/k/kubelet.err.log", "/var/log/kubelet/kubelet.err.log")


@frozen
class Footprint:
    """What one system leaves on a machine. Every path is as that machine spells it."""

    profile: str
    units: tuple[str, ...] = ()
    """The units that may run its agent."""
    log_files: tuple[str, ...] = ()
    """Files that it logs to on some machines, beside or in place of the journal."""
    bootstrap_kubeconfigs: tuple[str, ...] = ()
    """Those that no flag of the agent's names."""
    join_configurations: tuple[str, ...] = ()
    marks: tuple[str, ...] = ()
    """Files that distinguish it from a plain kubelet before it has any certificate."""
    server_mark: str | None = None
    """What only its control planes have."""
    admin_kubeconfig: str | None = None
    has_own_protocol: bool = False
    """Whether `doctor join` finds its server and token, given only the profile."""


def _rancher(distribution: Distribution, *logs: str) -> Footprint:
    name, data, settings = distribution.name, distribution.data_dir, distribution.config_file
    return Footprint(
        name,
        (distribution.agent_unit, distribution.server_unit),
        logs,
        marks=(f"{data}/agent", settings, f"{settings}.d"),
        server_mark=f"{data}/server/tls",
        admin_kubeconfig=f"/etc/rancher/{name}/{name}.yaml",
        has_own_protocol=True,
    )


_ALL = (
    Footprint(
        "kubelet",
        ("kubelet",),
        ("/var/log/kubelet.log", *_WINDOWS_LOGS),
        # Cluster API's, and Kubespray's.
        join_configurations=("/run/kubeadm/kubeadm-join-config.yaml", "/etc/kubernetes/kubeadm-client.conf"),
        admin_kubeconfig="/etc/kubernetes/admin.conf",
    ),
    Footprint(
        "puppet",
        ("kubelet",),
        bootstrap_kubeconfigs=("/srv/kubernetes/bootstrap-kubelet.kubeconf",),
        admin_kubeconfig="/root/.kube/config",
    ),
    Footprint("windows", log_files=_WINDOWS_LOGS),
    Footprint("krustlet", ("krustlet",), bootstrap_kubeconfigs=("/etc/krustlet/config/bootstrap.conf",)),
    # Under OpenRC, k3s's installer sends the service's output to a file.
    _rancher(K3S, "/var/log/k3s-agent.log", "/var/log/k3s.log"),
    _rancher(RKE2, f"{RKE2.data_dir}/agent/logs/kubelet.log"),
    Footprint(
        "k0s",
        ("k0sworker", "k0scontroller"),
        bootstrap_kubeconfigs=("/var/lib/k0s/kubelet-bootstrap.conf",),
        marks=("/var/lib/k0s",),
        server_mark="/var/lib/k0s/pki/ca.key",
        admin_kubeconfig="/var/lib/k0s/pki/admin.conf",
    ),
    Footprint(
        "microk8s",
        (services.KUBELITE,),
        marks=(f"{snap.DATA}/args/kubelet",),
        server_mark=f"{snap.DATA}/certs/ca.key",
        admin_kubeconfig=f"{snap.DATA}/credentials/client.config",
    ),
)
FOOTPRINTS = {each.profile: each for each in _ALL}


def has(root: Root, logical: str) -> bool:
    """Whether a path exists. One that this user may not see counts, and one outside the root does not."""
    with suppress(OSError):
        return exists(root.path(logical))
    return False


def has_unit(root: Root, unit: str) -> bool:
    try:
        return read_service(root, unit) is not None
    except Malformed:
        return True  # It has a file, which cannot be read.


def installed_system(root: Root) -> tuple[Footprint, str] | None:
    """The system other than a plain kubelet that is set up here, and what shows it."""
    return next(((each, mark) for each in _ALL for mark in _marks(root, each)), None)


def _marks(root: Root, footprint: Footprint) -> Iterator[str]:
    paths = filter(None, (*footprint.marks, footprint.server_mark))
    yield from (f"{root.path(logical)} exists" for logical in paths if has(root, logical))
    own = (unit for unit in footprint.units if unit != Profile.unit)
    yield from (f"the unit {unit} is installed" for unit in own if has_unit(root, unit))


def bootstrap_kubeconfig(root: Root, footprint: Footprint, profile: Profile | None) -> Path | None:
    """The one that the agent's command line names, or else the system's usual one, if it is there."""
    line = profile.layout().line if isinstance(profile, RotatingKubelet) else None
    named = path_in(root, line, "bootstrap-kubeconfig") if line else None
    usual = (root.path(logical) for logical in footprint.bootstrap_kubeconfigs if has(root, logical))
    return named if named and exists(named) else next(usual, None)


def options_in(root: Root, configuration: Path) -> JoinOptions:
    """The server, tokens and pins of a JoinConfiguration. It is `Malformed` if it cannot be read."""
    from kubejoin.systems.kubeadm.join_configuration import parse_join_configuration  # Few machines have one.

    if (text := read_text(root, configuration)) is None:
        raise Malformed("it is a link to nothing")
    file = parse_join_configuration(text.encode(), lambda named: root.locate(named, configuration.parent))
    return JoinOptions(
        targets=[file.endpoint] if file.endpoint else [],
        discovery_token=file.discovery_token,
        tls_bootstrap_token=file.tls_bootstrap_token,
        pins=file.pins,
        unsafe_skip_ca_verification=file.unsafe_skip_ca_verification,
    )
