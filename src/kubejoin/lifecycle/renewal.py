"""Decides when each of a node's certificates is kubejoin's to renew. Pure."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from kubejoin.lifecycle.certificates import CLIENT, DUE, SERVING, Role, seconds_until, threshold
from kubejoin.lifecycle.diagnose import cluster_time
from kubejoin.lifecycle.model import Action, Desired, Observed, Renewal, Step
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.names import node_name_of


def due_in(observed: Observed, desired: Desired, now: datetime) -> dict[Role, float]:
    """The seconds until each certificate is due."""
    runs = observed.process is not None and observed.process.state == "running"
    # Where this node approves for itself, nobody approves the kubelet's own serving requests.
    approves = desired.approve or (observed.record and observed.record.approve)
    rotated = observed.installed.settings.rotates - ({SERVING} if approves else set())
    moment = cluster_time(observed.cluster, now) or now
    return {
        role: seconds_until(threshold(agent_rotates=runs and role in rotated), pair.leaf, moment)
        for role, pair in _renewable(observed).items()
    }


def requests(observed: Observed, desired: Desired, due: Mapping[Role, float]) -> Iterator[Action]:
    held = _renewable(observed)
    for spec in desired.certificates:
        is_due = spec.renewal is Renewal.WHEN_DUE and due.get(spec.role, 1) <= 0
        if spec.role in held and (is_due or spec.renewal is Renewal.NOW):
            role, why = spec.role, "It is due for renewal." if is_due else "--force was given."
            names = held[role].leaf.names
            yield Action(Step.REQUEST, f"{role.name} certificate", why, role.expired, role, names)


def left_to_the_agent(
    observed: Observed, desired: Desired, due: Mapping[Role, float], now: datetime
) -> Iterator[Role]:
    """The certificates that would be due, if the agent did not rotate them."""
    for role, pair in _renewable(observed).items():
        is_left = due[role] > 0 >= seconds_until(DUE, pair.leaf, now)
        if is_left and desired.spec(role).renewal is Renewal.WHEN_DUE:
            yield role


def _renewable(observed: Observed) -> dict[Role, KeyPair]:
    """A certificate that the operator brought from elsewhere is not the cluster's to replace."""
    installed = observed.installed
    held = {CLIENT: installed.client, SERVING: installed.signed_serving}
    return {
        role: pair
        for role, pair in held.items()
        if pair and node_name_of(pair.leaf.common_name) and role not in installed.settings.obstacles
    }
