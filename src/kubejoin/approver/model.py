"""What the policy is given, and what it answers."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import field
from datetime import datetime
from typing import Literal

from kubejoin.cluster.binding import Binding
from kubejoin.cluster.pool import PoolToken
from kubejoin.formats.go_regexp import GoRegexp
from kubejoin.frozen import frozen
from kubejoin.kube.leases import NodeLease
from kubejoin.pki.names import Address
from kubejoin.pki.reserved import Network, Reserved

Outcome = Literal["approve", "deny", "wait", "not-ours"]
Holders = Callable[[str], Collection[str]]
"""Who has a name or an address."""


@frozen
class Provider:
    """kubelet-csr-approver's conditions on DNS names. Without `pattern`, a node may have only its own name."""

    pattern: GoRegexp | None
    needs_dns: bool
    needs_node_name: bool
    most_names: int


@frozen
class Policy:
    """What the operator allows to nodes that have no binding, and the caps for all."""

    networks: tuple[Network, ...] = ()
    patterns: tuple[re.Pattern[str], ...] = ()
    verify_dns: bool = False
    provider: Provider | None = None
    shared_networks: tuple[Network, ...] = ()
    longest_lifetime: float = 367 * 86400
    most_names: int = 256
    most_dns_names: int = 256
    deny: bool = False
    ignore_non_nodes: bool = False


@frozen
class ClusterSnapshot:
    """The cluster as one request sees it.

    `binding` is that of the node which the request is for. `unreadable` names nodes whose binding cannot
    be read. `open_bootstrap` lists what lets a token become any node. In `resolved`, None is a look-up that
    got no answer. `reserved` is None while it cannot be loaded. `aliased_by` gives the Services that have a
    name as their bare one, or as an external one. `now` is the time by the API server's clock.
    """

    reserved: Reserved | None
    binding: Binding | None = None
    bound_to: Holders = lambda _: ()
    reported_by: Holders = lambda _: ()
    services_at: Holders = lambda _: ()
    aliased_by: Holders = lambda _: ()
    unreadable: Collection[str] = ()
    node_exists: bool = False
    open_bootstrap: Collection[str] = ()
    resolved: Mapping[str, tuple[Address, ...] | None] = field(default_factory=dict)
    now: datetime | None = None
    pool_token: PoolToken | None = None
    """The rules that are stored under the requester's token id."""
    pool_size: Callable[[str], int] = lambda _: 0
    """The places that are taken, or being taken by other requests."""
    being_bound: Callable[[str], bool] = lambda _: False
    """Whether someone else has announced a binding with that name or address."""
    lease: NodeLease | None = None
    """None until it has been read."""
    others_waiting: int = 0
    """How many of the requester's other CSRs wait."""


@frozen
class Ruling:
    """One rule's answer. `patient` objections may go away by themselves, so they never cause a denial."""

    rule: str
    objections: tuple[str, ...] = ()
    patient: bool = False


@frozen
class Judgement:
    """What the rules for one kind of request say, and the node's binding after an approval or a denial."""

    rulings: Sequence[Ruling]
    on_approval: Binding | None = None
    on_denial: Binding | None = None
    look_up: tuple[str, ...] = ()
    needs_lease: bool = False


class Stale(Exception):
    """The request or its binding changed after it was judged."""


@frozen
class Verdict:
    """The policy's decision on one CSR.

    `look_up` are names whose addresses could change it, as the Node's Lease could with `needs_lease`. `binding`
    is to be stored before the decision is: it spends a token, takes a place in a pool, or retires a recovery key.
    """

    outcome: Outcome
    rulings: tuple[Ruling, ...]
    look_up: tuple[str, ...] = ()
    binding: Binding | None = None
    needs_lease: bool = False

    @property
    def stopped_by(self) -> Ruling | None:
        stops = [ruling for ruling in self.rulings if ruling.objections]
        return min(stops, key=lambda ruling: self.outcome == "deny" and ruling.patient, default=None)

    @property
    def failed_rules(self) -> frozenset[str]:
        return frozenset(ruling.rule for ruling in self.rulings if ruling.objections)

    @property
    def message(self) -> str:
        stop = self.stopped_by
        if stop is None:
            return "every rule passed"
        more = f"; and {len(stop.objections) - 3} more" if len(stop.objections) > 3 else ""
        return f"rule {stop.rule}: {'; '.join(stop.objections[:3])[:900]}{more}"
