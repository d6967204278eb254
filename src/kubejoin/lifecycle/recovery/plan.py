"""Decides whether a node can recover, and what its recovery key needs. Pure."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from enum import Enum, auto

from kubejoin.cluster.recovery import copy_warning, new_binding
from kubejoin.enroll.csr_enrollment import START_OR_UPGRADE
from kubejoin.findings import Cause, Finding, command, info, warning
from kubejoin.lifecycle.certificates import CLIENT
from kubejoin.lifecycle.model import Action, Check, Desired, Fault, Observed, Step
from kubejoin.lifecycle.recovery.keys import RecoveryKeys, id_of
from kubejoin.lifecycle.recovery.model import Offer
from kubejoin.pki.pin import pins_of


class KeyState(Enum):
    """How the node's recovery keys compare with the key in its binding."""

    CURRENT = auto()
    UNBOUND = auto()
    PROMISED = auto()
    """The binding has an unused token, so the name is meant for another machine."""
    UNREGISTERED = auto()
    UNCONFIRMED = auto()
    """The binding has the next key, and the node has not noted that yet."""
    AGED = auto()
    """The client certificate has changed since. A new key then leaves nothing of use on an earlier disk."""
    OTHERS = auto()


def takes_part(observed: Observed) -> bool:
    """A control plane signs for its own kubelet, and some systems get their certificates in another way."""
    installed = observed.installed
    is_other = installed.control_plane_file or observed.advice.target_from or installed.unsupported
    return bool(installed.node_name) and not is_other and CLIENT not in installed.settings.obstacles


def own_keys(observed: Observed) -> RecoveryKeys | None:
    """Those of another name or cluster are never used, nor is their token sent."""
    keys, installed = observed.recovery and observed.recovery.keys, observed.installed
    return keys if keys and keys.are_for(installed.node_name or "", installed.ca) else None


def can_recover(observed: Observed) -> bool:
    """Whether the node may have a registered key. Only the approver can tell, once the certificate has expired."""
    keys, server = own_keys(observed), observed.cluster.server
    return bool(keys and server and takes_part(observed) and set(pins_of(server.ca)) <= set(keys.ca_pins))


def key_state(keys: RecoveryKeys | None, offer: Offer, client_key: str) -> KeyState:
    if offer.binding is None:
        return KeyState.UNBOUND
    if offer.awaits_a_machine:
        return KeyState.PROMISED
    if (registered := offer.binding.recovery) is None:
        return KeyState.UNREGISTERED
    if keys and registered.key == id_of(keys.next_key):
        return KeyState.UNCONFIRMED
    if keys and registered.key == id_of(keys.key):
        return KeyState.CURRENT if keys.client_key == client_key else KeyState.AGED
    return KeyState.OTHERS


def client_key_of(observed: Observed) -> str:
    client = observed.installed.client
    return id_of(client.key if client else None)


def refreshed(keys: RecoveryKeys, observed: Observed, offer: Offer) -> RecoveryKeys:
    """With the token and the CA keys that the cluster has now."""
    return replace(keys, token=offer.token, ca_pins=pins_of(observed.installed.ca))


def recovery_faults(observed: Observed, desired: Desired, now: datetime) -> Iterator[Fault]:
    """None is an error: the node works, and only could not come back by itself."""
    if not (observed.recovery and (offer := observed.recovery.offer)):
        return
    name, advice, keys = observed.installed.node_name or "", observed.advice, own_keys(observed)
    state, cannot = key_state(keys, offer, client_key_of(observed)), "so it cannot recover by itself"
    renew = START_OR_UPGRADE if desired.has_registered else advice.run("renew")
    if state is KeyState.UNBOUND:
        bind = command("kubejoin", "binding", "import", name)
        fix = f"On the control plane, run `{bind}`. Then here: {advice.kubejoin('renew')}"
        yield _fault(_unavailable(f"The node has no binding, {cannot}.", fix=fix))
    elif state is KeyState.PROMISED and offer.binding:
        delete = command("kubejoin", "token", "delete", offer.binding.token_id)
        fix = f"If this machine is to stay, run on the control plane `{delete}`. Then here: {advice.kubejoin('renew')}"
        yield _fault(
            _unavailable(f"An unused token gives the node's name to another machine, {cannot}.", fix=fix)
        )
    elif state is KeyState.OTHERS:
        yield _fault(_another_key(observed, offer))
    elif state is KeyState.UNREGISTERED:
        summary = f"The node's binding has no recovery key, {cannot}."
        yield _fault(_unavailable(summary, fix=renew), Step.REGISTER)
    elif keys and keys.token != offer.token:
        summary = f"The cluster's recovery token has changed, and the node has the old one, {cannot}."
        yield _fault(_unavailable(summary, fix=renew), Step.REGISTER)
    elif state is KeyState.AGED and desired.has_registered:
        summary = "The recovery key was not replaced, so earlier copies of this disk still have it."
        yield _fault(_unavailable(summary, fix=renew))
    if offer.binding and (copied := copy_warning(offer.binding, now)):
        yield _fault(copied)
    has_timer = observed.record and observed.record.timer
    if observed.host.live and not has_timer and not desired.certificates:
        summary = "The renewal timer is not installed, so nothing may run the `kubejoin renew` that recovers the node."
        fix = f"Unless something else runs it at boot, run: {advice.kubejoin('renew', '--install-timer')}"
        yield _fault(info(Cause.RECOVERY_UNAVAILABLE, summary, fix=fix))


def registration(observed: Observed, desired: Desired) -> Action | None:
    """Any command that may change the node tries it, once."""
    offer = observed.recovery.offer if observed.recovery else None
    if offer is None or not desired.certificates or desired.has_registered:
        return None
    keys = own_keys(observed)
    state = key_state(keys, offer, client_key_of(observed))
    why = {
        KeyState.UNREGISTERED: "The cluster offers recovery, and the node's binding has no key.",
        KeyState.UNCONFIRMED: "An earlier run registered a new one, and did not finish.",
        KeyState.AGED: "It is replaced together with the client certificate.",
    }.get(state)
    if keys and state is KeyState.CURRENT and refreshed(keys, observed, offer) != keys:
        why = "The cluster's recovery token or CA has changed."
    return Action(Step.REGISTER, "recovery key", why, Cause.RECOVERY_UNAVAILABLE) if why else None


def _another_key(observed: Observed, offer: Offer) -> Finding:
    assert observed.recovery and offer.binding and offer.binding.recovery
    keys, damage = own_keys(observed), observed.recovery.damage
    fix = (
        f"If no other machine uses this name, run on the control plane {new_binding(offer.binding)}. "
        f"Then here: {observed.advice.kubejoin('renew')}"
    )
    if keys and id_of(keys.key) in offer.binding.recovery.retired:
        summary = "This disk is an older copy: another copy has since replaced the node's recovery key."
        return warning(Cause.RECOVERY_KEY_COPIED, summary, fix=fix)
    summary = "The node's binding has a recovery key that this machine lacks, so it cannot recover by itself."
    return _unavailable(
        summary, f"{observed.recovery.path} cannot be used: {damage}" if damage else "", fix=fix
    )


def _unavailable(summary: str, *evidence: str, fix: str) -> Finding:
    return warning(Cause.RECOVERY_UNAVAILABLE, summary, *evidence, fix=fix)


def _fault(finding: Finding, remedy: Step | None = None) -> Fault:
    return Fault(Check.CLIENT, finding, remedy)
