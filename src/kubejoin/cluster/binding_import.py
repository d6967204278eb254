"""`binding import`: binds existing Nodes to the names and addresses that they report."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Literal, TypedDict

from kubejoin.admin_options import ImportOptions
from kubejoin.cluster.batch_binder import BatchBinder
from kubejoin.cluster.binding import Binding
from kubejoin.cluster.claims import Bindings, read_bindings
from kubejoin.cluster.distribution import Recogniser, connect
from kubejoin.cluster.grants import ensure_namespace
from kubejoin.cluster.import_plan import Candidate, ImportPlan, Surroundings, plan_import
from kubejoin.cluster.rights import restricts_nodes
from kubejoin.cluster.session import list_all, name_of
from kubejoin.cluster.undoing import clean_up
from kubejoin.findings import Cause, Json, Report, bad_input, error, printable, warning
from kubejoin.formats.fields import text_at
from kubejoin.kube.api import Api
from kubejoin.kube.identities import load_reserved, service_names
from kubejoin.kube.inputs import listed, read_name
from kubejoin.kube.listing import for_each
from kubejoin.pki.names import as_address
from kubejoin.run import Listener, start_run

_ADVERTISED = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint"


class ImportedNode(TypedDict):
    """One Node. The lists are its binding's, and are empty without one. `pending` is for a run that failed."""

    node: str
    state: Literal["imported", "kept", "skipped", "pending"]
    ips: list[str]
    dns: list[str]
    control_plane: bool
    reason: str


class ImportResult(TypedDict, total=False):
    """The result of `binding import`."""

    nodes: list[ImportedNode]
    changed: bool
    dry_run: bool


def import_bindings(options: ImportOptions, recognise: Recogniser, progress: Listener | None) -> Report:
    """`binding import`."""
    run = start_run(options, progress)
    result: ImportResult = {}

    def everything() -> None:
        named = dict.fromkeys(read_name(text, "The name", how="") for text in listed(options.nodes))
        if options.nodes and not named:
            raise bad_input("A node's name is empty.", fix="Name a Node, or give no name to import them all.")
        with connect(options, run, recognise) as (api, distribution):
            distribution.require_nodes("A binding")
            around = _read_surroundings(api)
            chosen = {node.name: node for node in around.nodes if not named or node.name in named}
            for name in (name for name in named if name not in chosen):
                fix = "See which there are: kubectl get nodes"
                run.note(error(Cause.NODE_NOT_REGISTERED, f"There is no Node {name}.", fix=fix))
            binder = BatchBinder()
            plan = plan_import(around, read_bindings(api), chosen)

            def choose(found: Bindings) -> Mapping[str, Binding]:
                nonlocal plan
                plan = plan_import(around, found, chosen)
                return plan.new

            try:
                if plan.new and not options.dry_run:
                    run.say("bind", f"Writing {len(plan.new)} of {len(chosen)} Nodes' bindings")
                    _write(api, binder, choose)
            finally:
                plan.skipped.update(binder.refused)
                rows = [_row(node, plan, binder.sent, options.dry_run) for node in chosen.values()]
                result["nodes"], result["dry_run"] = rows, options.dry_run
                result["changed"] = any(row["state"] == "imported" for row in rows)
                # Each is about another node, so `Run.note` need not search for its like.
                run.findings += plan.skipped.values()
                run.findings += plan.outgrown.values()

    return run.report(everything, result)


def read_candidates(api: Api) -> list[Candidate]:
    """Every Node, with the address that its API server advertises where kubeadm's static pod says so."""
    nodes: list[Candidate] = []
    for_each(api, "/api/v1/nodes", lambda body: nodes.append(Candidate.of(body)), nodes.clear)
    pods = list_all(api, "/api/v1/namespaces/kube-system/pods", labelSelector="component=kube-apiserver")
    advertised = {
        text_at(pod, "spec", "nodeName"): as_address(
            text_at(pod, "metadata", "annotations", _ADVERTISED).rpartition(":")[0].strip("[]")
        )
        for pod in pods
    }
    return [replace(node, advertised=advertised.get(node.name)) for node in nodes]


def _read_surroundings(api: Api) -> Surroundings:
    services: dict[str, str] = {}
    aliases: dict[str, str] = {}

    def take(service: Json) -> None:
        inner, outer = service_names(service)
        name = f"{text_at(service, 'metadata', 'namespace')}/{name_of(service)}"
        services.update(dict.fromkeys(inner, name))
        aliases.update(dict.fromkeys(outer, name))

    for_each(api, "/api/v1/services", take, lambda: None)
    nodes = read_candidates(api)
    is_forgeable = any(node.is_control_plane for node in nodes) and restricts_nodes(api) is False
    return Surroundings(nodes, load_reserved(api, strict=True), services, aliases, is_forgeable)


def _write(api: Api, binder: BatchBinder, choose: Callable[[Bindings], Mapping[str, Binding]]) -> None:
    ensure_namespace(api, dry_run=False, made=[])
    try:
        binder.bind(api, choose)
    except BaseException:
        if binder.has_written:
            left = warning(
                Cause.INTERRUPTED,
                "Some bindings may have been written, or be half made.",
                fix="Run the same command again.",
            )
            clean_up(api, lambda patient: choose(binder.settle(patient)), left)
        raise


def _row(node: Candidate, plan: ImportPlan, sent: Mapping[str, Binding], dry_run: bool) -> ImportedNode:
    state: Literal["imported", "kept", "skipped", "pending"]
    binding, why = plan.kept.get(node.name), plan.skipped.get(node.name)
    if why:
        state = "skipped"
    elif binding:
        state = "imported" if node.name in sent and sent[node.name].listed == binding.listed else "kept"
    elif dry_run:
        state, binding = "imported", plan.new[node.name]
    else:
        state = "pending"
    return {
        "node": printable(node.name),
        "state": state,
        "ips": [str(ip) for ip in binding.listed.ips] if binding else [],
        "dns": list(binding.listed.dns) if binding else [],
        "control_plane": node.is_control_plane,
        "reason": "; ".join(why.evidence or [why.summary]) if why else "",
    }
