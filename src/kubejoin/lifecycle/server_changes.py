"""Decides whether the CA or the endpoint that an agent has must change. Pure."""

from collections.abc import Iterable
from dataclasses import replace

from kubejoin.findings import Cause
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.server import Server
from kubejoin.lifecycle.model import Action, Desired, Observed, Step
from kubejoin.pki.certificate import Bundle
from kubejoin.pki.pin import pins_of


def server_changes(held: Server | None, cas: Iterable[Bundle | None], wanted: Server) -> list[Action]:
    """What takes an agent that has `held`, and trusts each of `cas`, to the `wanted` server."""
    actions = []
    if any(ca != wanted.ca for ca in cas):
        why = f"The cluster's is {', '.join(pins_of(wanted.ca))}."
        actions.append(Action(Step.REPLACE_CA, "CA", why, Cause.NODE_CA_WRONG))
    if held and held.endpoint != wanted.endpoint:
        why = f"It moves from {held.endpoint} to {wanted.endpoint}."
        actions.append(Action(Step.MOVE_ENDPOINT, "endpoint", why, Cause.ENDPOINT_WRONG))
    return actions


def for_a_node(observed: Observed, desired: Desired) -> list[Action]:
    """The same for a joined node, whose command is a repair or brings new credentials."""
    installed, verified = observed.installed, observed.cluster.server
    if verified is None:
        return []
    cas = dict(installed.cas) if desired.names_a_ca else {}
    was_cut_short = observed.record and observed.record.phase == "mending"
    if installed.ca == verified.ca and not was_cut_short:
        # While the cluster's CA stays, a file that holds it among others is the operator's bundle.
        cas = {path: ca for path, ca in cas.items() if not set(ca) >= set(verified.ca or ())}
    wanted = replace(verified, endpoint=_endpoint(observed, desired) or verified.endpoint)
    return [
        replace(action, paths=tuple(cas)) for action in server_changes(installed.server, cas.values(), wanted)
    ]


def _endpoint(observed: Observed, desired: Desired) -> Endpoint | None:
    """The agent's endpoint, if that is not to be the target's. A join leaves it one that works."""
    goal, own, cluster = desired.join, observed.installed.server, observed.cluster
    proxy = observed.installed.proxy
    is_listed = proxy and cluster.server and cluster.server.endpoint in proxy.usable
    if own and is_listed and not cluster.own_endpoint_failure:
        return own.endpoint  # The agent uses the target already, among others.
    if goal is None or own is None or cluster.facts is None:
        return None
    if observed.installed.settings.keeps_kubeconfig or not (goal.server or cluster.own_endpoint_failure):
        return own.endpoint
    return cluster.facts.advertised if goal.server == "advertised" else goal.server
