"""Decides whether the CA or the endpoint that an agent has must change. Pure."""

from collections.abc import Iterable

from kubejoin.findings import Cause
from kubejoin.kube.server import Server
from kubejoin.lifecycle.model import Action, Step
from kubejoin.pki.certificate import Bundle
from kubejoin.pki.pin import pins_of


def server_changes(held: Server | None, cas: Iterable[Bundle | None], verified: Server) -> list[Action]:
    """What takes an agent that has `held`, and trusts each of `cas`, to the `verified` server."""
    actions = []
    if any(ca != verified.ca for ca in cas):
        why = f"The cluster's is {', '.join(pins_of(verified.ca))}."
        actions.append(Action(Step.REPLACE_CA, "CA", why, Cause.NODE_CA_WRONG))
    if held and held.endpoint != verified.endpoint:
        why = f"It moves from {held.endpoint} to {verified.endpoint}."
        actions.append(Action(Step.MOVE_ENDPOINT, "endpoint", why, Cause.ENDPOINT_WRONG))
    return actions
