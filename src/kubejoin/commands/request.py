"""Checks all the input of a join, before anything is contacted."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, get_args

from kubejoin.commands.local import local_node, read_root
from kubejoin.enroll import inputs
from kubejoin.enroll.base import Issuer
from kubejoin.findings import Cause, Finding, Malformed, as_input, bad_input, info, unsupported
from kubejoin.formats.pasted import without_command
from kubejoin.frozen import frozen
from kubejoin.kube.inputs import listed, read_addresses, read_name, read_names
from kubejoin.kubelet.flags import parse_cri_socket, parse_extra_arg, parse_taint
from kubejoin.kubelet.patch_files import load_patches
from kubejoin.kubelet.settings import KubeletSettings
from kubejoin.lifecycle.desires import for_join
from kubejoin.lifecycle.model import Desired, JoinGoal
from kubejoin.lifecycle.node import LocalNode
from kubejoin.lifecycle.profile import Profile
from kubejoin.options import JoinOptions, ServingMode
from kubejoin.pki.names import Address, parse_dns_name
from kubejoin.run import DEFAULT_TIMEOUT, StepLimits
from kubejoin.systems import registry
from kubejoin.systems.kubeadm.profile import CA_PATH

if TYPE_CHECKING:  # Few joins need them.
    from kubejoin.systems.kubeadm.join_configuration import JoinConfiguration
    from kubejoin.systems.kubeadm.joining_host import ControlPlaneInput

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


@frozen
class JoinRequest:
    """A join's input, read and checked. `notes` are remarks on it."""

    options: JoinOptions
    issuer: Issuer
    node: LocalNode
    desired: Desired
    timeout: float
    limits: StepLimits | None
    notes: tuple[Finding, ...]
    control_plane: "ControlPlaneInput | None" = None


def read_join_request(options: JoinOptions) -> JoinRequest:
    options = replace(options, targets=read_targets(options.targets))
    options, profile_options, file, notes = _with_configuration(options)
    limits = file.limits if file and not options.timeout else None
    serving = read_serving_mode(options.serving_cert)
    profile = _profile(options, profile_options)
    control_plane = _control_plane(options, profile, file)
    issuer = registry.read_issuer(listed(options.targets), options, profile)
    given = profile.given_flags()
    name = _name(options, given, profile)
    goal = JoinGoal(
        name=name or read_name(profile.default_name(), "This machine's host name"),
        ignore=_ignored(options),
        has_settings=profile.settings != KubeletSettings(),
        server=inputs.read_server(options.server),
    )
    desired = for_join(
        goal,
        serving=serving,
        name=name,
        ips=_ips(options, given, profile),
        sans=read_names(options.sans, "--san"),
        approve=options.approve,
        force=options.force,
        start=not options.no_start,
    )
    node = local_node(profile, registry.ledger_of(profile.root, profile.name), is_forced=options.force)
    timeout = options.timeout or (sum(astuple(limits)) if limits else DEFAULT_TIMEOUT)
    return JoinRequest(options, issuer, node, desired, timeout, limits, notes, control_plane)


def read_targets(values: Sequence[str]) -> list[str]:
    """The targets, without the `sudo kubeadm join` of a line that was pasted whole."""
    return without_command(listed(values))


def read_serving_mode(mode: ServingMode) -> ServingMode:
    if mode not in get_args(ServingMode):
        raise bad_input("--serving-cert is not auto, always or never.", fix="Choose one of the three.")
    return mode


def read_node_ips(values: Sequence[str]) -> tuple[Address, ...]:
    given = read_addresses(values, "--node-ip")
    if any(address.is_unspecified or address.is_multicast for address in given):
        raise bad_input(
            "--node-ip is not the address of one machine.", fix="Give one of this host's addresses."
        )
    return given


def _with_configuration(
    options: JoinOptions,
) -> tuple[JoinOptions, dict[str, str], "JoinConfiguration | None", tuple[Finding, ...]]:
    """Fill in from `--config` what the flags leave open. Lists of the kubelet's settings add up.

    `--timeout` takes the place of all the file's timeouts.
    """
    if options.config is None:
        return options, {}, None, ()
    from kubejoin.systems.kubeadm.join_configuration import read_join_configuration

    path = Path(options.config)
    with as_input(f"The configuration {path}", fix="Compare it with `kubeadm config print join-defaults`."):
        file = read_join_configuration(path)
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
        control_plane=options.control_plane or file.control_plane,
        certificate_key=options.certificate_key or file.certificate_key,
        apiserver_advertise_address=options.apiserver_advertise_address or file.advertise_address,
        apiserver_bind_port=options.apiserver_bind_port or file.bind_port,
    )
    notes = tuple(
        info(
            Cause.OPTION_UNSUPPORTED,
            f"The {kind} in {path} is ignored, as it is by kubeadm join.",
            fix="To change this node's kubelet configuration, use patches.",
        )
        for kind in file.other_kinds
    )
    kept = {CA_PATH: str(ca_path)} if file.ca_cert_path else {}
    return merged, kept, file, notes


def _control_plane(
    options: JoinOptions, profile: Profile, file: "JoinConfiguration | None"
) -> "ControlPlaneInput | None":
    if not options.control_plane:
        if options.certificate_key is not None:
            raise unsupported(
                "--certificate-key without --control-plane", fix="Add --control-plane, or leave it out."
            )
        return None
    from kubejoin.systems.kubeadm.joining_host import read_input

    return read_input(options, profile.name, file)


def _profile(options: JoinOptions, profile_options: dict[str, str]) -> Profile:
    kind = registry.profile_to_join(options)
    for field, flag in _PROFILE_FLAGS.items():
        if getattr(options, field) and field not in kind.takes:
            raise unsupported(
                f"{flag} with the {kind.name} profile", fix="Leave it out, and set it in the agent itself."
            )
    profile_options = profile_options | {key: str(value) for key in _KEPT if (value := getattr(options, key))}
    return kind(read_root(options.root), profile_options, _kubelet_settings(options))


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


def _name(options: JoinOptions, flags: Mapping[str, str], profile: Profile) -> str | None:
    given = None if options.node_name is None else read_name(options.node_name, "--node-name")
    if override := flags.get("hostname-override"):
        name = read_name(override, "The kubelet's --hostname-override")
        if given and given != name:
            raise bad_input(
                f"The node's name is given as {given}, and the kubelet's --hostname-override says {name}.",
                fix=f"Remove one of them; the kubelet's is in {profile.place_of('hostname-override')}.",
            )
        return name
    return given


def _ips(options: JoinOptions, flags: Mapping[str, str], profile: Profile) -> tuple[Address, ...]:
    given = read_node_ips(options.node_ips)
    agents = read_addresses([flags.get("node-ip", "")], "The kubelet's --node-ip")
    agents = tuple(address for address in agents if not address.is_unspecified)
    if given and not set(agents) <= set(given):
        raise bad_input(
            f"--node-ip is {given[0]}, and the kubelet's own --node-ip says {agents[0]}.",
            fix=f"Remove one of them; the kubelet's is in {profile.place_of('node-ip')}.",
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
