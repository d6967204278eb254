"""Reads bindings, and decides whether one may be written."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from kubejoin.cluster import key_secret
from kubejoin.cluster.binding import COLLECTION, COMPONENT, LABELS, Binding, node_of
from kubejoin.cluster.intent import PLACEHOLDER, Intent
from kubejoin.cluster.recovery import copy_warning
from kubejoin.cluster.session import list_all, remove
from kubejoin.cluster.token_secret import StoredToken, secret_path
from kubejoin.findings import (
    Cause,
    Failure,
    Finding,
    Json,
    Malformed,
    as_input,
    bad_input,
    command,
    error,
    info,
    warning,
)
from kubejoin.formats.fields import text_at
from kubejoin.frozen import frozen
from kubejoin.kube.admission import BOUND_GROUP
from kubejoin.kube.api import Api
from kubejoin.kube.identities import load_reserved
from kubejoin.kube.inputs import listed, read_addresses, read_name
from kubejoin.pki.names import SubjectAltNames, is_numeric, parse_alternative_name
from kubejoin.pki.reserved import Reserved

_COMPONENTS = (LABELS[COMPONENT], PLACEHOLDER)


@frozen
class Bindings:
    """By node. `unreadable` has the reason for each that this release cannot read."""

    readable: dict[str, Binding]
    unreadable: dict[str, str]
    intents: dict[str, Intent]

    @classmethod
    def of(cls, config_maps: Iterable[Json]) -> "Bindings":
        found = cls({}, {}, {})
        for config_map in config_maps:
            if intent := Intent.of(config_map):
                found.intents[intent.node] = intent
            try:
                if not (intent and intent.alone):
                    found.readable[node_of(config_map)] = Binding.of(config_map)
            except Malformed as problem:
                found.unreadable[node_of(config_map)] = str(problem)
        return found

    @staticmethod
    def lists(config_map: Json) -> bool:
        """Whether `read_bindings` sees a ConfigMap."""
        return text_at(config_map, "metadata", "labels", COMPONENT) in _COMPONENTS

    def findings(self) -> list[Finding]:
        """All that is amiss with them."""
        unfinished = [_unfinished(node) for node, intent in self.intents.items() if intent.alone]
        return [*self.clashes(), *map(self.complaint, self.unreadable), *unfinished]

    def clashes(self) -> list[Finding]:
        """One warning for each set of nodes whose bindings have something in common."""
        holders: dict[str, list[str]] = {}
        for binding in self.readable.values():
            for held in binding.holds:
                holders.setdefault(held, []).append(binding.node)
        shared: dict[tuple[str, ...], list[str]] = {}
        for held, nodes in holders.items():
            if len(nodes) > 1:
                shared.setdefault(tuple(nodes), []).append(held)
        return [
            warning(
                Cause.IDENTITY_TAKEN,
                f"The bindings of {' and '.join(nodes)} each hold {', '.join(held)}.",
                "the approver gives no node a name or an address that two bindings hold",
                fix="Correct each that is wrong with `kubejoin binding set NODE --ip IP`, or remove it: "
                "kubejoin binding delete NODE",
            )
            for nodes, held in shared.items()
        ]

    def copies(self, now: datetime) -> list[Finding]:
        return [finding for each in self.readable.values() if (finding := copy_warning(each, now))]

    def complaint(self, node: str) -> Finding:
        return warning(
            Cause.BINDING_UNREADABLE,
            f"The binding of {node} cannot be read: {self.unreadable[node]}.",
            fix=f"Use the kubejoin that wrote it, or remove it: {command('kubejoin', 'binding', 'delete', node)}",
        )


def _unfinished(node: str) -> Finding:
    return info(
        Cause.INTERRUPTED,
        f"A command that binds {node} is still running, or was killed before it finished.",
        fix=f"If it was killed, run it again, or run: {command('kubejoin', 'binding', 'delete', node)}",
    )


def read_claim(node: str, ips: Sequence[str], dns: Sequence[str]) -> Binding:
    """The binding that the operator's flags ask for."""
    name, addresses = read_name(node, "The name", how=""), read_addresses(ips, "--ip")
    with as_input("--dns", fix="Give DNS names without wildcards; addresses go in --ip."):
        names = [parse_alternative_name(text) for text in listed(dns)]
        if not all(isinstance(each, str) for each in names):
            raise Malformed("it holds an IP address")
        if numbers := [each for each in map(str, names) if is_numeric(each) and each != name]:
            raise Malformed(f"{numbers[0]!r} is a number, which clients read as an IP address")
    if not addresses:
        raise bad_input(f"No address is given for {name}.", fix="Add --ip with the machine's address.")
    return Binding(name, SubjectAltNames.of([*(each for each in names if each != name), *addresses]))


def read_bindings(api: Api) -> Bindings:
    return Bindings.of(list_all(api, COLLECTION, labelSelector=f"{COMPONENT} in ({','.join(_COMPONENTS)})"))


def service_identities(api: Api) -> Reserved:
    """An API server's own name and address are left out: a control-plane host's binding lists them."""
    return replace(load_reserved(api), api_servers=SubjectAltNames())


def check_claim(wanted: Binding, bindings: Bindings, reserved: Reserved) -> None:
    """Raises `Failure` if `wanted` lists what is not this node's to have."""
    if wanted.node in bindings.unreadable:
        raise Failure(replace(bindings.complaint(wanted.node), severity="error"))
    if objections := reserved.objections(wanted.names):
        summary = f"{wanted.node} cannot be bound to a name or address that is reserved."
        fix = "Give only the machine's own name and addresses."
        raise Failure(error(Cause.IDENTITY_RESERVED, summary, *objections, fix=fix))
    asked = wanted.holds
    for other in bindings.readable.values():
        shared = [held for held in other.holds if held in asked]
        if shared and other.node != wanted.node:
            delete = command("kubejoin", "binding", "delete", other.node)
            raise Failure(
                error(
                    Cause.IDENTITY_TAKEN,
                    f"The binding of {other.node} already holds {', '.join(shared)}.",
                    fix=f"Choose another, or, if {other.node} is gone, run: {delete}",
                )
            )


def check_vacant(wanted: Binding, earlier: Binding | None, node_exists: bool) -> None:
    """Raises `Failure` if a token for `wanted` would take a name that is in use, unasked."""
    if wanted.replace or not (node_exists or (earlier and earlier.key)):
        return
    raise Failure(
        error(
            Cause.NODE_NAME_TAKEN,
            f"Node {wanted.node} exists."
            if node_exists
            else f"A machine has already obtained a certificate as {wanted.node}.",
            fix="Choose another name. For a machine that was rebuilt, or whose certificate expired, add --replace.",
        )
    )


def has_token(api: Api, binding: Binding) -> bool:
    """Whether a binding's token exists. A plain token that has since been given the same id is not its token."""
    secret = api.get_or_none(secret_path(binding.token_id)) if binding.token_id else None
    return secret is not None and BOUND_GROUP in StoredToken.of(secret).groups


def revoke(api: Api, binding: Binding) -> bool:
    """Delete a binding's token, if it has one."""
    bound = has_token(api, binding)
    if bound:
        key_secret.delete(api, binding.token_id)
    return bound and remove(api, secret_path(binding.token_id))
