"""kubejoin repair: mends a node in place, whichever tool joined it. Its Node and its pods stay."""

from contextlib import ExitStack, closing
from dataclasses import fields, replace

from kubejoin.commands.agents import Scope, for_each, merged
from kubejoin.commands.local import open_node
from kubejoin.commands.request import read_node_ips, read_serving_mode, read_targets
from kubejoin.commands.results import ActionResult, ChangeResult, actions, note_changes
from kubejoin.enroll.base import Issuer, Session
from kubejoin.findings import Failure, Report, bad_input, unsupported
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.inputs import read_name, read_names
from kubejoin.kube.server import Server
from kubejoin.lifecycle.credential_faults import for_a_joined_node
from kubejoin.lifecycle.desires import for_repair
from kubejoin.lifecycle.engine import Lifecycle, admit
from kubejoin.lifecycle.model import Desired, Observed
from kubejoin.options import RepairOptions, TrustOptions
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
    trust = any(getattr(options, each.name) for each in fields(TrustOptions))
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
            issuer = read_issuer(
                read_targets(options.targets), options, node.profile, _known_server(observed, options)
            )
            names_a_ca = bool(
                options.pins or options.ca_file or options.discovery_file or issuer.target_names_a_ca
            )
            desired = replace(desired, has_secret=issuer.has_secret, names_a_ca=names_a_ca)
            result.update(
                {"node_name": name, "profile": node.profile.name, "dry_run": options.dry_run, "actions": []}
            )
            result.update({"changed": False, "files": [], "started": False})
            session = resources.enter_context(closing(_connect(issuer, observed, desired, run)))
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
        raise unsupported("Repairing without verifying the CA", fix="Give the cluster's pin or CA file.")
    return for_repair(
        serving=read_serving_mode(options.serving_cert),
        name=None if options.node_name is None else read_name(options.node_name, "--node-name"),
        ips=read_node_ips(options.node_ips),
        sans=read_names(options.sans, "--san"),
        approve=options.approve,
        force=options.force,
    )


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
            f"{observed.installed.kubeconfig} belongs to another user, so its CA cannot vouch for where a token goes.",
            fix="Add the cluster's pin with --discovery-token-ca-cert-hash, or its CA with --ca-file.",
        )
    try:
        return issuer.connect(run)
    except Failure as failure:
        raise Failure(for_a_joined_node(failure.finding, observed.advice)) from None
