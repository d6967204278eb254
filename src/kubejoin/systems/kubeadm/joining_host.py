"""Decides whether this host may join a control plane, and what kubeadm is told. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import field

from kubejoin.cluster.shared_keys import has_stacked_etcd, named_path, pki_folder
from kubejoin.findings import Cause, Finding, Json, as_input, bad_input, error, unsupported
from kubejoin.formats.fields import text_at
from kubejoin.formats.version import Release
from kubejoin.frozen import frozen
from kubejoin.host.checks import unless_ignored
from kubejoin.kube.inputs import listed
from kubejoin.kubelet.settings import KubeletSettings
from kubejoin.options import JoinOptions
from kubejoin.pki.certificate_key import CertificateKey
from kubejoin.pki.names import Address, parse_address
from kubejoin.systems.kubeadm import control_plane as layout
from kubejoin.systems.kubeadm.join_configuration import JoinConfiguration
from kubejoin.systems.kubeadm.profile import KubeletProfile
from kubejoin.systems.microk8s.target import is_agent_target

ETCD_PORTS = (2379, 2380)


@frozen
class ControlPlaneInput:
    """What only a control plane's join is given. With `own_taints`, the control plane's usual one is left out."""

    key: CertificateKey | None = field(default=None, repr=False)
    address: Address | None = None
    port: int = 6443
    own_taints: bool = False
    pull_policy: str = ""


@frozen
class JoiningHost:
    """What was seen of this host. `kubeadm` is None if it is not installed, or does not say its release."""

    kubeadm: Release | None
    busy_ports: tuple[int, ...]
    has_etcd_data: bool
    addresses: tuple[Address, ...]


def read_input(options: JoinOptions, profile: str, file: JoinConfiguration | None) -> ControlPlaneInput:
    """Checks the flags. Those that kubeadm has no way to follow are refused, and not ignored."""
    if profile != KubeletProfile.name or any(map(is_agent_target, listed(options.targets))):
        fix = "kubejoin adds hosts only to a control plane that kubeadm made. Use that system's own command."
        raise unsupported(f"--control-plane with the {profile} profile or a MicroK8s target", fix=fix)
    unfit = {
        "--root, unless with --dry-run": options.root is not None and not options.dry_run,
        "--no-start": options.no_start,
        "--server": options.server,
        "--cluster-dns": options.cluster_dns,
        "--cluster-domain": options.cluster_domain,
        "caCertPath": file and file.ca_cert_path not in (None, f"{layout.PKI}/ca.crt"),
    }
    if flag := next((flag for flag, is_given in unfit.items() if is_given), None):
        raise unsupported(f"With --control-plane, {flag}", fix="Leave it out. kubeadm sets this host up.")
    with as_input("--certificate-key", fix="Copy the whole join command again."):
        key = None if options.certificate_key is None else CertificateKey.parse(options.certificate_key)
    with as_input("--apiserver-advertise-address", fix="Give one of this host's addresses."):
        address = parse_address(named) if (named := options.apiserver_advertise_address) else None
    port = 6443 if options.apiserver_bind_port is None else options.apiserver_bind_port
    if not 0 < port < 65536:
        raise bad_input(
            "--apiserver-bind-port is not a number from 1 to 65535.", fix="Leave it out for 6443."
        )
    address = None if address and address.is_unspecified else address
    return ControlPlaneInput(
        key, address, port, bool(file and file.has_taints), file.pull_policy if file else ""
    )


def ports(given: ControlPlaneInput, configuration: Json) -> tuple[int, ...]:
    etcd = ETCD_PORTS if has_stacked_etcd(configuration) else ()
    return (given.port, layout.PORTS[layout.MANAGER], layout.PORTS[layout.SCHEDULER], *etcd)


def etcd_data(configuration: Json) -> str:
    return named_path(configuration, "etcd", "local", "dataDir", default=layout.ETCD_DATA)


def objections(
    host: JoiningHost, address: Address, configuration: Json, ignore: Sequence[str]
) -> Iterator[Finding]:
    """The checks beyond a worker's. They have kubeadm's names, so that one flag ignores them in both programs."""
    cluster = Release.find(text_at(configuration, "kubernetesVersion"))
    install = f"Install kubeadm {cluster or ''}".strip() + ", and run the same command again."
    if host.kubeadm is None:
        yield error(
            Cause.HOST_NOT_READY,
            "kubeadm is not installed, and kubejoin needs it to set up a control-plane host.",
            fix=install,
        )
    elif cluster and (host.kubeadm.major, host.kubeadm.minor - cluster.minor) not in (
        (cluster.major, 0),
        (cluster.major, 1),
    ):
        summary = f"kubeadm is {host.kubeadm}, and cannot set up a control plane of {cluster}."
        yield error(Cause.VERSION_SKEW, summary, fix=install)
    if address not in host.addresses:
        summary = f"The API server would advertise {address}, which is not an address of this host."
        yield error(
            Cause.NODE_IP_WRONG,
            summary,
            fix="Give one of this host's addresses with --node-ip or --apiserver-advertise-address.",
        )
    for port in host.busy_ports:
        summary = f"Port {port} is in use, and the control plane needs it."
        busy = error(
            Cause.HOST_NOT_READY, summary, fix=f"Stop the program that this shows: ss -ltnp sport = :{port}"
        )
        yield unless_ignored(f"Port-{port}", busy, ignore)
    if host.has_etcd_data:
        summary = f"{etcd_data(configuration)} holds the data of an earlier etcd member."
        yield error(
            Cause.LEFTOVER_STATE,
            summary,
            fix="Move its `member` directory elsewhere, and run the same command again.",
        )


def made_by_kubeadm(configuration: Json) -> list[str]:
    """The control plane's files that `kubeadm join --control-plane` may write, besides the kubelet's."""
    folder = pki_folder(configuration)
    leaves = [f"{folder}/{usual}.{kind}" for *_, usual in layout.LEAVES.values() for kind in ("crt", "key")]
    kubeconfigs = (layout.ADMINISTRATORS[0], *layout.KUBECONFIGS)
    return [
        *leaves,
        *(f"{layout.FOLDER}/{name}" for name in kubeconfigs),
        *(f"{layout.MANIFESTS}/{program}.yaml" for program in layout.PROGRAMS),
    ]


def join_configuration(
    kubeadm: Release,
    given: ControlPlaneInput,
    settings: KubeletSettings,
    *,
    name: str,
    address: Address,
    kubelet_flags: Sequence[tuple[str, str]],
    discovery_file: str,
    patches: str | None,
) -> Json:
    """It has no certificate key and no token: the shared files are in place, and the kubelet has its certificate."""
    version = "v1beta4" if kubeadm >= (1, 31) else "v1beta3" if kubeadm >= (1, 22) else "v1beta2"
    flags = [*kubelet_flags, *settings.extra_args]
    role = "control-plane" if kubeadm >= (1, 24) else "master"
    usual = [] if given.own_taints else [{"key": f"node-role.kubernetes.io/{role}", "effect": "NoSchedule"}]
    taints = [{"key": each.key, "value": each.value, "effect": each.effect} for each in settings.taints]
    registration = {
        "name": name,
        "criSocket": settings.cri_socket,
        "imagePullPolicy": given.pull_policy or None,
        "taints": [*usual, *taints] if taints or given.own_taints else None,
        "kubeletExtraArgs": [{"name": flag, "value": value} for flag, value in flags]
        if version == "v1beta4"
        else dict(flags),
    }
    return {
        "apiVersion": f"kubeadm.k8s.io/{version}",
        "kind": "JoinConfiguration",
        "discovery": {"file": {"kubeConfigPath": discovery_file}},
        "nodeRegistration": {key: value for key, value in registration.items() if value is not None},
        "controlPlane": {"localAPIEndpoint": {"advertiseAddress": str(address), "bindPort": given.port}},
        **({"patches": {"directory": patches}} if patches else {}),
    }
