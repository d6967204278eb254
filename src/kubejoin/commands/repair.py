"""kubejoin repair: repairs a node in place, whichever tool joined it. Its Node and its pods stay."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import fields, replace

from kubejoin.commands.agents import Scope, for_each, merged
from kubejoin.commands.local import open_node
from kubejoin.commands.request import read_node_ips, read_serving_mode, read_targets
from kubejoin.commands.results import ActionResult, ChangeResult, actions, note_changes
from kubejoin.enroll.base import Issuer, Session
from kubejoin.enroll.renewed_ca import published_cas
from kubejoin.findings import Failure, Report, bad_input, unsupported
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.inputs import listed, read_endpoint, read_name, read_names
from kubejoin.kube.server import Server
from kubejoin.lifecycle.credential_faults import for_a_joined_node
from kubejoin.lifecycle.desires import for_repair, with_control_plane
from kubejoin.lifecycle.engine import Lifecycle, admit
from kubejoin.lifecycle.model import Desired, Observed
from kubejoin.lifecycle.profile import Profile
from kubejoin.options import RepairOptions, TrustOptions
from kubejoin.pki.names import SubjectAltNames
from kubejoin.pki.succession import with_successors
from kubejoin.run import Listener, Run, start_run
from kubejoin.systems.advice import with_targets
from kubejoin.systems.registry import read_issuer


class RepairResult(ChangeResult, total=False):
    profile: str
    dry_run: bool
    actions: list[ActionResult]


def repair(options: RepairOptions, *, progress: Listener | None = None) -> Report:
    scope = Scope.ONE if _is_about_one_node(options) else Scope.OURS
    return merged(for_each(_for_one_agent, options, start_run(options, progress), scope))


def _is_about_one_node(options: RepairOptions) -> bool:
    """Whether it gives a cluster, a secret, a name or an address, which two agents need not share."""
    trust = _has_trust_options(options)
    return bool(trust or options.targets or options.node_name or options.node_ips or options.sans)


def _for_one_agent(options: RepairOptions, run: Run) -> Report:
    result = RepairResult()

    def everything() -> None:
        desired = _read_desired(options)
        with ExitStack() as resources:
            node = resources.enter_context(open_node(options, run, lock=not options.dry_run))
            run.advice = with_targets(node.profile.advice, read_targets(options.targets))
            observed, name = admit(node, desired, run)
            read_name(name, "The node's name")
            issuer = _read_issuer(observed, options, node.profile, run)
            names_a_ca = bool(
                options.pins
                or options.ca_file
                or options.discovery_file
                or (issuer and issuer.target_names_a_ca)
            )
            desired = replace(desired, has_secret=bool(issuer and issuer.has_secret), names_a_ca=names_a_ca)
            result.update(
                {"node_name": name, "profile": node.profile.name, "dry_run": options.dry_run, "actions": []}
            )
            result.update({"changed": False, "files": [], "started": False})
            session = (
                resources.enter_context(closing(_connect(issuer, observed, desired, run))) if issuer else None
            )
            lifecycle = Lifecycle(node, desired, run, resources, session)
            lifecycle.examine()
            try:
                lifecycle.dry_run() if options.dry_run else lifecycle.converge()
            finally:
                note_changes(result, lifecycle, run)
                result["actions"] = actions(lifecycle)

    return run.report(everything, result)


def _read_desired(options: RepairOptions) -> Desired:
    if options.unsafe_skip_ca_verification:
        raise unsupported("Repairing without verifying the CA", fix="Give the cluster's CA pin or CA file.")
    if options.api_sans and not options.control_plane:
        raise bad_input(
            "--api-san changes a control plane's certificate.",
            fix="Add --control-plane, on each of its hosts.",
        )
    desired = for_repair(
        serving=read_serving_mode(options.serving_cert),
        name=None if options.node_name is None else read_name(options.node_name, "--node-name"),
        ips=read_node_ips(options.node_ips),
        sans=read_names(options.sans, "--san"),
        approve=options.approve,
        force=options.force,
    )
    names = _read_api_names(options.api_sans)
    return with_control_plane(desired, api_names=names) if options.control_plane else desired


def _read_api_names(values: Sequence[str]) -> SubjectAltNames:
    """As in kubeadm's certSANs, a name may start with a wildcard."""
    texts = listed(values)
    wildcards = read_names([text[2:] for text in texts if text.startswith("*.")], "--api-san")
    if wildcards.ips:
        raise bad_input("--api-san has a wildcard in front of an address.", fix="Give the address alone.")
    plain = read_names([text for text in texts if not text.startswith("*.")], "--api-san")
    return plain | SubjectAltNames(tuple(f"*.{name}" for name in wildcards.dns))


def _read_issuer(observed: Observed, options: RepairOptions, profile: Profile, run: Run) -> Issuer | None:
    """A control plane that is given no other cluster or secret is repaired without waiting for an API server."""
    targets = read_targets(options.targets)
    if (options.control_plane or observed.control_plane) and not (targets or _has_trust_options(options)):
        return None
    known, now = _known_server(observed, options), run.clock.now()
    if known.ca and not any(each.valid_at(now) for each in known.ca):
        # The node's copy of the CA has expired, and the cluster may have a later one for the same key.
        asked = (
            replace(known, endpoint=read_endpoint(targets[0], "The target"))
            if targets and not profile.target_from
            else known
        )
        known = replace(known, ca=with_successors(known.ca, published_cas(asked, run) or (), now))
    return read_issuer(targets, options, profile, known)


def _has_trust_options(options: RepairOptions) -> bool:
    return any(getattr(options, each.name) for each in fields(TrustOptions))


def _known_server(observed: Observed, options: RepairOptions) -> Server:
    installed, record = observed.installed, observed.record
    if installed.server:
        return replace(installed.server, ca=installed.ca)
    recorded = record.server if record else ""
    if not (recorded or read_targets(options.targets) or options.discovery_file):
        raise bad_input(
            f"{installed.kubeconfig} is missing or damaged, so the cluster's address is unknown.",
            *map(str, installed.broken.values()),
            fix=f"Name it: {observed.advice.kubejoin('repair', 'HOST:PORT')}",
        )
    # With a target or a discovery file, this endpoint is never used.
    return Server(Endpoint.parse(recorded or "https://localhost"), installed.ca)


def _connect(issuer: Issuer, observed: Observed, desired: Desired, run: Run) -> Session:
    if desired.names_a_ca:
        return issuer.connect(run)
    if issuer.has_secret and not observed.advice.kubeconfig_is_trusted:
        raise bad_input(
            f"{observed.installed.kubeconfig} belongs to another user, so its CA is not trusted with a token.",
            fix="Add the cluster's CA pin with --discovery-token-ca-cert-hash, or its CA with --ca-file.",
        )
    try:
        return issuer.connect(run)
    except Failure as failure:
        raise Failure(for_a_joined_node(failure.finding, observed.advice)) from None
