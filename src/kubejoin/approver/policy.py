"""The policy, as pure functions. docs/approver.md lists the rules in this order."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from kubejoin.approver.model import ClusterSnapshot, Judgement, Policy, Ruling, Verdict
from kubejoin.approver.ownership import claims, names_to_look_up, ownership, reserved
from kubejoin.approver.pool_rule import lapsed_place, pool_token
from kubejoin.approver.recovery_rule import proves_the_key, recovery, registration
from kubejoin.approver.request import LARGEST_REQUEST, Requested, parse_csr
from kubejoin.approver.token_rule import bound_token
from kubejoin.cluster.binding import Binding
from kubejoin.findings import Malformed
from kubejoin.formats.fields import dig, texts_at
from kubejoin.kube.admission import PROOF_ANNOTATION, Kind, is_from_a_shared_token, kind_of
from kubejoin.kube.csr import CLIENT_SIGNER, SERVING_SIGNER, Csr
from kubejoin.pki.names import NODES_GROUP, SubjectAltNames, is_numeric, node_name_of, parse_dns_name

# Kubernetes' rule for a Node's name, which does not limit the length of a label.
_NODE_USER = re.compile(r"system:node:(?=.{1,253}$)[a-z0-9]+((-+|\.)[a-z0-9]+)*")

_RULES = {Kind.POOL: pool_token, Kind.RECOVERY: recovery, Kind.REGISTRATION: registration}
MOST_WAITING = 100
LONGEST_WAIT = timedelta(minutes=15)
_LARGEST_SHARED = 4096  # A request without names is far smaller, and this keeps a flood cheap to read.


def in_scope(csr: Csr, policy: Policy) -> bool:
    """Whether this approver is the one to decide on a CSR."""
    if (kind := kind_of(csr)) is Kind.SERVING:
        return bool(node_name_of(csr.requester)) or not policy.ignore_non_nodes
    return kind is not None


def node_asked_for(csr: Csr) -> str | None:
    """Whose binding the policy will need."""
    if csr.signer != CLIENT_SIGNER:
        return node_name_of(csr.requester)
    try:
        return _node_in(_parse(csr))
    except Malformed:
        return None


def lane_of(csr: Csr, bindings: Mapping[str, Binding]) -> str:
    """Whose turn a request takes. All nodes share the recovery token, so one that proves its key has its own."""
    with suppress(Malformed):
        if kind_of(csr) is Kind.RECOVERY and csr.annotation(PROOF_ANNOTATION):
            node = _node_in(requested := _parse(csr)) or ""
            if proves_the_key(csr, node, requested, bindings.get(node)):
                return f"{csr.requester} for {node}"
    return csr.requester


def judge(csr: Csr, policy: Policy, snapshot: ClusterSnapshot) -> Verdict:
    """Apply every rule to a CSR. It reads nothing but its arguments."""
    if (kind := kind_of(csr)) is None or not in_scope(csr, policy):
        why = "it is neither a node's serving request nor a client request from one of kubejoin's tokens"
        return Verdict("not-ours", (Ruling("scope", (why,)),))
    try:
        requested = _parse(csr)
    except Malformed as problem:
        found = Judgement([_ruling("shape", [f"the request cannot be read: {problem}"])])
    else:
        form = [
            _ruling("identity", _identity(csr, requested)),
            _ruling("shape", _shape(csr, requested, policy)),
        ]
        if kind is Kind.SERVING:
            found = _serving(requested, form, policy, snapshot)
        elif kind is Kind.BOUND or not any(ruling.objections for ruling in form):
            found = _for_a_client(kind, csr, requested, snapshot)
        else:
            found = Judgement([])
        found = replace(found, rulings=[*form, *found.rulings])
    rulings = [Ruling("scope"), *found.rulings]
    if is_shared := is_from_a_shared_token(csr):
        rulings.append(_ruling("backlog", _backlog(csr, rulings, snapshot)))
    denies = policy.deny or is_shared or kind is Kind.REGISTRATION  # These would only pile up.
    stops = [ruling for ruling in rulings if ruling.objections]
    if not stops:
        return Verdict("approve", tuple(rulings), found.look_up, found.on_approval)
    if denies and not all(ruling.patient for ruling in stops):
        return Verdict("deny", tuple(rulings), found.look_up, found.on_denial, found.needs_lease)
    return Verdict("wait", tuple(rulings), found.look_up, needs_lease=found.needs_lease)


def _serving(
    requested: Requested, form: list[Ruling], policy: Policy, snapshot: ClusterSnapshot
) -> Judgement:
    node = _node_in(requested) or ""
    names, spelling = _normalise(requested, node)
    rulings = [
        _ruling("names", spelling),
        reserved(node, names, snapshot),
        claims(node, names, policy, snapshot),
    ]
    rulings += lapsed_place(snapshot)
    # DNS is asked only about a request that nothing else stops, so a bad one cannot tie up a worker.
    hopeful = not any(ruling.objections for ruling in (*form, *rulings))
    # The rule `names` has the only word on a malformed name, which no pattern is made for.
    written = () if spelling else requested.dns
    look_up = names_to_look_up(node, names, written, policy, snapshot) if hopeful else ()
    return Judgement([*rulings, *ownership(node, names, written, policy, snapshot)], look_up=look_up)


def _for_a_client(kind: Kind, csr: Csr, requested: Requested, snapshot: ClusterSnapshot) -> Judgement:
    node, binding = _node_in(requested) or "", snapshot.binding
    if kind is Kind.BOUND:
        rulings = [reserved(node, SubjectAltNames(), snapshot), bound_token(csr, node, requested, snapshot)]
        if binding and not binding.key:  # A recovery key from before is an earlier machine's.
            return Judgement(rulings, replace(binding, key=requested.key, recovery=None))
        return Judgement(rulings)
    if snapshot.now is None:
        return Judgement([Ruling("token", ("the API server's time is not known",), patient=True)])
    return _RULES[kind](csr, node, requested, snapshot, snapshot.now)


def _backlog(csr: Csr, rulings: Sequence[Ruling], snapshot: ClusterSnapshot) -> Iterator[str]:
    """The machine behind an old request has mostly given up, and approving it would hold a place for nobody."""
    stops = [ruling for ruling in rulings if ruling.objections]
    if not all(ruling.patient for ruling in stops):
        return
    waits = f", and it cannot be approved yet because {stops[0].objections[0]}" if stops else ""
    if csr.created and snapshot.now and snapshot.now - csr.created > LONGEST_WAIT:
        yield f"it is more than {LONGEST_WAIT.seconds // 60} minutes old{waits}"
    elif stops and snapshot.others_waiting >= MOST_WAITING:
        yield f"{MOST_WAITING} requests from this token are already waiting{waits}"


def _parse(csr: Csr) -> Requested:
    return parse_csr(csr.request, _LARGEST_SHARED if is_from_a_shared_token(csr) else LARGEST_REQUEST)


def _node_in(requested: Requested) -> str | None:
    return node_name_of(next(iter(requested.common_names), ""))


def _ruling(rule: str, objections: Iterable[str]) -> Ruling:
    return Ruling(rule, tuple(objections))


def _identity(csr: Csr, requested: Requested) -> Iterator[str]:
    if requested.organizations != (NODES_GROUP,):
        yield f"its only O must be {NODES_GROUP}"
    if len(requested.common_names) != 1 or not node_name_of(requested.common_names[0]):
        yield "it must have exactly one CN, system:node:NAME"
    elif not _NODE_USER.fullmatch(requested.common_names[0]):
        yield f"no Node can have the name in its CN, {requested.common_names[0][:100]!a}"
    elif csr.signer != CLIENT_SIGNER and requested.common_names[0] != csr.requester:
        yield f"the requester is {csr.requester}, but its CN is {requested.common_names[0]}"
    if csr.signer != CLIENT_SIGNER and NODES_GROUP not in csr.groups:
        yield f"{csr.requester} is not in group {NODES_GROUP}"


def _shape(csr: Csr, requested: Requested, policy: Policy) -> Iterator[str]:
    serving = csr.signer == SERVING_SIGNER
    needed = {"digital signature", "server auth" if serving else "client auth"}
    if set(texts_at(csr.body, "spec", "usages")) - {"key encipherment"} != needed:
        yield f"its usages must be {' and '.join(sorted(needed))}, with or without key encipherment"
    if requested.weakness:
        yield f"its key is {requested.weakness}"
    if requested.wants_ca:
        yield "it asks to be a CA"
    lifetime = dig(csr.body, "spec", "expirationSeconds")
    if isinstance(lifetime, int) and lifetime > policy.longest_lifetime:
        yield f"it asks for {lifetime} seconds, and the limit is {policy.longest_lifetime:.0f}"
    if requested.other_names:
        yield f"it has SANs that are neither DNS nor IP: {', '.join(sorted(set(requested.other_names)))}"
    count = len(requested.dns) + len(requested.ips)
    if not serving and count:
        yield "a client certificate may have no SANs"
    if serving and not 0 < count <= policy.most_names:
        yield f"it has {count} SANs, and 1 to {policy.most_names} are allowed"
    elif len(requested.dns) > policy.most_dns_names:
        yield f"it has {len(requested.dns)} DNS names, and the limit is {policy.most_dns_names}"


def _normalise(requested: Requested, node: str) -> tuple[SubjectAltNames, list[str]]:
    """The names that the other rules judge. Each DNS name is among them, or is objected to here."""
    dns, objections = [], []
    listed = set(map(str, requested.ips))
    for written in requested.dns:
        plain = written.lower().removesuffix(".")
        if not (written.isascii() and _is_dns_name(plain)):
            objections.append(f"{written[:100]!a} is not a plain DNS name")
        elif not is_numeric(plain) or (plain == node and "." not in node):
            dns.append(plain)
        elif written not in listed:
            objections.append(
                f"the DNS name {written} could be read as an IP address, and is not exactly one of the request's"
            )
    return SubjectAltNames.of([*dns, *requested.ips]), objections


def _is_dns_name(name: str) -> bool:
    try:
        return parse_dns_name(name) == name
    except Malformed:
        return False
