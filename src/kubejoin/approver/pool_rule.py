"""The rules for a pool token's client request, and for how long a pool keeps a place. Pure."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from kubejoin.approver.model import ClusterSnapshot, Judgement, Ruling
from kubejoin.approver.ownership import reserved
from kubejoin.approver.request import Requested
from kubejoin.cluster.binding import Binding
from kubejoin.cluster.binding_parts import MOST_REQUESTS, Place
from kubejoin.cluster.pool import MOST_NAMES, PoolToken
from kubejoin.findings import Malformed
from kubejoin.kube.admission import NAMES_ANNOTATION, TIME_TO_REGISTER
from kubejoin.kube.csr import Csr
from kubejoin.pki.certificate import stamp
from kubejoin.pki.names import SubjectAltNames, parse_node_name


def pool_token(
    csr: Csr, node: str, requested: Requested, snapshot: ClusterSnapshot, now: datetime
) -> Judgement:
    """Whether the machine is one of the pool's, and there is room for it. If so, its binding."""
    token = snapshot.pool_token
    if token is None or not token.is_for(csr.groups) or (token.expires and now >= token.expires):
        return Judgement([Ruling("token", (f"{csr.requester} has expired, or is no longer a pool token",))])
    try:
        listed = _listed(csr, node)
    except Malformed as problem:
        return Judgement([Ruling("token"), Ruling("pool", (str(problem),))])
    rulings = [Ruling("token"), Ruling("pool", tuple(token.objections(node, listed)))]
    if rulings[-1].objections:
        return Judgement(rulings)

    held = snapshot.binding
    if held and held.place and not held.place.registered and held.key == requested.key:
        if set(listed.texts()) != set(held.listed.texts()):
            ends = stamp(held.place.admitted + TIME_TO_REGISTER)
            why = (
                f"this machine was admitted with {held.listed}, and cannot change its addresses before {ends}"
            )
            return Judgement([*rulings, Ruling("vacancy", (why,))])
        requests = tuple(dict.fromkeys([*held.place.requests, csr.uid]))
        too_many = (f"this key has already been issued {MOST_REQUESTS} certificates",) * (
            len(requests) > MOST_REQUESTS
        )
        again = replace(held, place=replace(held.place, requests=requests))
        return Judgement([*rulings, Ruling("vacancy", too_many)], again)

    wanted = Binding(node, listed, key=requested.key, place=Place(token.pool, now, (csr.uid,)))
    rulings += [
        reserved(node, wanted.names, replace(snapshot, binding=None)),
        Ruling("vacancy", tuple(_taken(wanted, snapshot)), patient=True),
        Ruling("pool-size", tuple(_full(token, snapshot)), patient=True),
    ]
    return Judgement(rulings, wanted)


def _listed(csr: Csr, node: str) -> SubjectAltNames:
    """The addresses and additional names that the machine says it has."""
    parse_node_name(node)
    texts = [text for text in csr.annotation(NAMES_ANNOTATION).split(",", MOST_NAMES) if text]
    if len(texts) > MOST_NAMES or any(len(text) > 253 for text in texts):
        raise Malformed(
            f"it asks for more than {MOST_NAMES} addresses and names, or for one that is too long"
        )
    listed = SubjectAltNames.parse(texts)
    if not listed.ips:
        raise Malformed(
            "it lists no IP address; a pool token works only with a `kubejoin join` that supports pools"
        )
    return SubjectAltNames(tuple(name for name in listed.dns if name != node), listed.ips)


def _taken(wanted: Binding, snapshot: ClusterSnapshot) -> Iterator[str]:
    if snapshot.node_exists:
        yield f"Node {wanted.node} exists"
    elif snapshot.binding:
        yield f"{wanted.node} has a binding"
    for node in sorted(snapshot.unreadable)[:1]:
        yield f"the binding of {node} cannot be read, and might list these names"
    for name in wanted.names.texts():
        yield from (f"Node {other} has {name}" for other in snapshot.reported_by(name))
        yield from (f"{name} is bound to node {other}" for other in snapshot.bound_to(name))
        if snapshot.being_bound(name):
            yield f"{name} is being bound to another machine"


def _full(token: PoolToken, snapshot: ClusterSnapshot) -> Iterator[str]:
    if snapshot.pool_size(token.pool) >= token.max_nodes:
        yield f"pool {token.pool} is full: its --max-nodes is {token.max_nodes}"


def lapsed_place(snapshot: ClusterSnapshot) -> list[Ruling]:
    """For a serving request. A binding that is about to be deleted vouches for nothing."""
    binding, now = snapshot.binding, snapshot.now
    if not (binding and binding.place and now):
        return []
    has_node = binding.node in snapshot.reported_by(binding.node)
    gone = (f"{binding.node} has no Node, and has lost its place in pool {binding.place.pool}",)
    return [Ruling("vacancy", gone * is_vacated(binding.place, now, node_exists=has_node), patient=True)]


def is_vacated(place: Place, now: datetime, *, node_exists: bool) -> bool:
    """Whether a place is free again: its Node has come and gone, or has not come in time."""
    return not node_exists and (place.registered or now - place.admitted >= TIME_TO_REGISTER)
