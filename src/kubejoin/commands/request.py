"""Checks all the input of a join, before anything is contacted."""

from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Literal, get_args

from kubejoin.commands import inputs
from kubejoin.enroll.base import Issuer
from kubejoin.findings import Cause, Finding, Malformed, as_input, bad_input, info, unsupported
from kubejoin.host.reading import read_file
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.inputs import listed, read_addresses, read_name, read_names
from kubejoin.kubelet.flags import parse_cri_socket, parse_extra_arg, parse_taint
from kubejoin.kubelet.patch_files import load_patches
from kubejoin.kubelet.settings import KubeletSettings
from kubejoin.lifecycle.profile import Profile
from kubejoin.options import DEFAULT_TIMEOUT, JoinOptions, ServingMode
from kubejoin.pki.names import Address, SubjectAltNames, parse_dns_name
from kubejoin.systems.kubeadm.profile import CA_PATH
from kubejoin.systems.microk8s.faults import NEW_TOKEN_COMMAND
from kubejoin.systems.microk8s.target import is_agent_target

_KEPT = ("data_dir", "owner")  # In the record, for later commands.
_PROFILE_FLAGS = {
    "cri_socket": "--cri-socket",
    "taints": "--taint",
    "kubelet_extra_args": "--kubelet-extra-arg",
    "patches": "--patches",
    "cluster_dns": "--cluster-dns",
    "cluster_domain": "--cluster-domain",
    "data_dir": "--data-dir",
    "owner": "--owner",
}


@dataclass(frozen=True)
class JoinRequest:
    """`name` is the default one unless `name_given`. `ips` is empty when the route should decide."""

    options: JoinOptions
    issuer: Issuer
    profile: Profile
    name: str
    name_given: bool
    ips: tuple[Address, ...]
    sans: SubjectAltNames
    server: Endpoint | Literal["advertised"] | None
    ignore: tuple[str, ...]
    timeout: float
    notes: tuple[Finding, ...]


def read_request(options: JoinOptions) -> JoinRequest:
    options, profile_options, notes = _with_configuration(options)
    if options.serving_cert not in get_args(ServingMode):
        raise bad_input("--serving-cert is not auto, always or never.", fix="Choose one of the three.")
    inputs.check_timeout(options.timeout)
    profile = _profile(options, profile_options)
    issuer = inputs.read_issuer(listed(options.targets), options, profile=profile)
    name, name_given = _name(options, profile)
    server = inputs.read_server(options.server)
    return JoinRequest(
        options=options,
        issuer=issuer,
        profile=profile,
        name=name,
        name_given=name_given,
        ips=_ips(options, profile),
        sans=read_names(options.sans, "--san"),
        server=server,
        ignore=_ignored(options),
        timeout=options.timeout or DEFAULT_TIMEOUT,
        notes=notes,
    )


def _with_configuration(options: JoinOptions) -> tuple[JoinOptions, dict[str, str], tuple[Finding, ...]]:
    """Fill in from `--config` what the flags leave open. Lists of the kubelet's settings add up."""
    if options.config is None:
        return options, {}, ()
    from kubejoin.systems.kubeadm.join_configuration import parse_join_configuration

    path = Path(options.config)
    with as_input(f"The configuration {path}", fix="Compare it with `kubeadm config print join-defaults`."):
        file = parse_join_configuration(read_file(path), path.absolute().parent)
        ca_path = PurePosixPath(file.ca_cert_path or "/")
        if file.ca_cert_path and (
            not ca_path.is_absolute() or ".." in ca_path.parts or ca_path.suffix != ".crt"
        ):
            raise Malformed("caCertPath must be a plain absolute path that ends in .crt")
    has_token = options.token is not None or options.token_file is not None
    unsafe = options.unsafe_skip_ca_verification
    merged = replace(
        options,
        targets=options.targets or ([file.endpoint] if file.endpoint else []),
        discovery_token=options.discovery_token or (None if has_token else file.discovery_token),
        tls_bootstrap_token=options.tls_bootstrap_token or (None if has_token else file.tls_bootstrap_token),
        pins=options.pins or file.pins,
        unsafe_skip_ca_verification=file.unsafe_skip_ca_verification if unsafe is None else unsafe,
        discovery_file=options.discovery_file or file.discovery_file,
        node_name=options.node_name or file.node_name,
        cri_socket=options.cri_socket or file.cri_socket,
        taints=[*map(str, file.taints), *options.taints],
        kubelet_extra_args=[
            *(f"{name}={value}" for name, value in file.extra_args),
            *options.kubelet_extra_args,
        ],
        patches=options.patches or file.patches,
        ignore_preflight_errors=[*file.ignore_preflight_errors, *options.ignore_preflight_errors],
        skip_phases=[*file.skip_phases, *options.skip_phases],
        dry_run=options.dry_run or file.dry_run,
        timeout=options.timeout or file.timeout,
    )
    notes = tuple(
        info(
            Cause.OPTION_UNSUPPORTED,
            f"The {kind} in {path} plays no part in a join, with kubeadm or with kubejoin.",
            fix="To change this node's kubelet configuration, use patches.",
        )
        for kind in file.other_kinds
    )
    return merged, {CA_PATH: str(ca_path)} if file.ca_cert_path else {}, notes


def _profile_name(options: JoinOptions) -> str:
    """The target's form chooses the default."""
    for_microk8s = any(map(is_agent_target, listed(options.targets)))
    name = options.profile or ("microk8s" if for_microk8s else "kubelet")
    if name == "microk8s" and not for_microk8s:
        raise bad_input(
            "The microk8s profile needs HOST:PORT/TOKEN/FINGERPRINT.", fix=f"To get it, {NEW_TOKEN_COMMAND}."
        )
    if name == "microk8s" and not options.worker:
        raise unsupported(
            "Joining MicroK8s as a control plane",
            fix="Add --worker, or use `microk8s join` for a control plane.",
        )
    return name


def _profile(options: JoinOptions, profile_options: dict[str, str]) -> Profile:
    kind = inputs.read_profile(_profile_name(options))
    for field, flag in _PROFILE_FLAGS.items():
        if getattr(options, field) and field not in kind.takes:
            raise unsupported(
                f"{flag} with the {kind.name} profile", fix="Leave it out, and set it in the agent itself."
            )
    profile_options = profile_options | {key: str(value) for key in _KEPT if (value := getattr(options, key))}
    return kind(inputs.read_root(options.root), profile_options, _kubelet_settings(options))


def _kubelet_settings(options: JoinOptions) -> KubeletSettings:
    with as_input("--cri-socket", fix="Give a path, or a unix:// or npipe:// URL."):
        cri_socket = None if options.cri_socket is None else parse_cri_socket(options.cri_socket)
    with as_input("--taint", fix="Write key=value:NoSchedule, :PreferNoSchedule or :NoExecute."):
        taints = tuple(dict.fromkeys(map(parse_taint, listed(options.taints))))
    with as_input("--kubelet-extra-arg", fix="Correct it, or set it with a patch (--patches)."):
        extra_args = tuple(map(parse_extra_arg, options.kubelet_extra_args))
    with as_input("--cluster-domain", fix="Give a domain such as cluster.local."):
        domain = None if options.cluster_domain is None else parse_dns_name(options.cluster_domain)
    return KubeletSettings(
        cri_socket=cri_socket,
        taints=taints,
        extra_args=extra_args,
        patches=() if options.patches is None else load_patches(Path(options.patches)),
        cluster_dns=tuple(map(str, read_addresses(options.cluster_dns, "--cluster-dns"))),
        cluster_domain=domain,
    )


def _name(options: JoinOptions, profile: Profile) -> tuple[str, bool]:
    given = None if options.node_name is None else read_name(options.node_name, "--node-name")
    if override := profile.agent_flag("hostname-override"):
        name = read_name(override, "The kubelet's --hostname-override")
        if given and given != name:
            raise bad_input(
                f"The node's name is given as {given}, and the kubelet's --hostname-override says {name}.",
                fix="Remove one of them; the kubelet's may be in KUBELET_EXTRA_ARGS or in kubeletExtraArgs.",
            )
        return name, True
    if given:
        return given, True
    return read_name(profile.default_name(), "This machine's host name"), False


def _ips(options: JoinOptions, profile: Profile) -> tuple[Address, ...]:
    given = read_addresses(options.node_ips, "--node-ip")
    agents = read_addresses([profile.agent_flag("node-ip") or ""], "The kubelet's --node-ip")
    agents = tuple(address for address in agents if not address.is_unspecified)
    if given and not set(agents) <= set(given):
        raise bad_input(
            f"--node-ip is {given[0]}, and the kubelet's own --node-ip says {agents[0]}.",
            fix="Remove one of them; the kubelet's may be in KUBELET_EXTRA_ARGS or in kubeletExtraArgs.",
        )
    if any(address.is_unspecified or address.is_multicast for address in given):
        raise bad_input(
            "--node-ip is not the address of one machine.", fix="Give one of this host's addresses."
        )
    return given or agents


def _ignored(options: JoinOptions) -> tuple[str, ...]:
    ignore = listed(options.ignore_preflight_errors)
    for phase in listed(options.skip_phases):
        if phase != "preflight":
            raise unsupported(
                f"Skipping the phase {phase}",
                fix="Only preflight can be skipped. --no-start leaves the kubelet stopped; --no-wait does not "
                "wait for it.",
            )
        ignore.append("all")
    return (*ignore, *(["Service-kubelet"] if options.no_start else []))
