"""What the approver knows of the cluster, trimmed to names and addresses."""

import threading
from collections.abc import Callable
from dataclasses import replace

from kubejoin.approver.binding_cache import BindingCache
from kubejoin.approver.index import Index
from kubejoin.approver.informer import Informer
from kubejoin.approver.model import ClusterSnapshot
from kubejoin.cluster import binding as bindings
from kubejoin.cluster.binding import Binding
from kubejoin.cluster.binding_parts import Place
from kubejoin.cluster.claims import read_bindings
from kubejoin.cluster.intent import Intent
from kubejoin.cluster.pool import PoolToken, pool_token_path
from kubejoin.cluster.rights import open_bootstrap
from kubejoin.cluster.token_secret import USER_PREFIX, server_time
from kubejoin.findings import Failure, Json, Malformed
from kubejoin.kube.api import Api, node_path
from kubejoin.kube.csr import Csr
from kubejoin.kube.identities import load_reserved, service_names
from kubejoin.kube.leases import NodeLease
from kubejoin.kube.nodes import Node, lease_path
from kubejoin.pki.names import SubjectAltNames
from kubejoin.pki.reserved import Reserved

_REFRESH_SECONDS = 20.0


class View:
    """The approver's cached view of the cluster, from which it takes a snapshot for each CSR.

    `extra` is what the operator reserves. `changed` is told which rules deserve another look; () is all.
    """

    def __init__(self, api: Api, extra: Reserved, changed: Callable[[tuple[str, ...]], None]) -> None:
        self._api = api
        self._extra = extra
        self._changed = changed
        self._nodes, self._services, self._aliases = Index(), Index(), Index()
        self._departed: dict[str, Place] = {}  # The place that each deleted Node of a pool had.
        self.cache = BindingCache(api, changed)
        self._reserved: Reserved | None = None
        self._api_servers = extra.api_servers
        self._open_bootstrap: list[str] = []
        self.informers = [
            self.cache.informer,
            Informer(api, "/api/v1/nodes", self._take_node),
            Informer(api, "/api/v1/services", self._take_service),
        ]

    @property
    def knows_reserved(self) -> bool:
        return self._reserved is not None

    def load(self) -> None:
        self._refresh()
        for informer in self.informers:
            informer.load()

    def keep_fresh(self, stop: threading.Event) -> None:
        while not stop.wait(_REFRESH_SECONDS if self._reserved else 1):
            try:
                self._refresh()
            except Failure as failure:
                self._reserved = None
                self._api.run.say(
                    "reserved",
                    f"Approving nothing until the reserved names can be loaded: {failure.finding.summary}",
                    level="error",
                )

    def snapshot(self, csr: Csr, node: str | None, own: Intent | None = None) -> ClusterSnapshot:
        """The cluster as the watches have it, for a request about `node`."""
        outside = ClusterSnapshot(
            reserved=self._reserved,
            reported_by=self._nodes.owners,
            services_at=self._services.owners,
            aliased_by=self._aliases.owners,
            open_bootstrap=self._open_bootstrap,
            now=server_time(self._api),
        )
        return self.cache.add_to(outside, node or "", csr.requester.removeprefix(USER_PREFIX), own)

    def has_node(self, name: str) -> bool:
        return self._nodes.has(name)

    def has_registered(self, binding: Binding) -> bool:
        """Whether a pool's machine has a Node, or had one while this process watched."""
        return self.has_node(binding.node) or self._departed.get(binding.node) == binding.place

    def with_lease(self, snapshot: ClusterSnapshot, node: str) -> ClusterSnapshot:
        lease = NodeLease.of(self._api.get_or_none(lease_path(node)) or {})
        return replace(snapshot, lease=lease, now=server_time(self._api))

    def with_pool_token(self, snapshot: ClusterSnapshot, csr: Csr) -> ClusterSnapshot:
        """`snapshot` with the requester's rules as the server has them now."""
        token_id = csr.requester.removeprefix(USER_PREFIX)
        stored = self._api.get_or_none(pool_token_path(token_id)) if _is_path_segment(token_id) else None
        try:
            return replace(snapshot, pool_token=PoolToken.of(stored) if stored else None)
        except Malformed:
            return replace(snapshot, pool_token=None)

    def afresh(
        self, snapshot: ClusterSnapshot, node: str | None, *, with_node: bool = False
    ) -> ClusterSnapshot:
        """`snapshot` with the node's binding as the server has it now, and whether its Node exists."""
        if not (node and _is_path_segment(node)):
            return snapshot
        if with_node:
            snapshot = replace(snapshot, node_exists=self._api.get_or_none(node_path(node)) is not None)
        stored = self._api.get_or_none(bindings.binding_path(node))
        if stored and (intent := Intent.of(stored)) and intent.alone:
            stored = None  # It holds the place of a binding that is not written yet.
        if stored is None and snapshot.binding:
            # The watch is behind, so it may not know either which node has those names now.
            found, bound = read_bindings(self._api), Index()
            for owner, binding in found.readable.items():
                bound.put(owner, binding.names.texts())
            snapshot = replace(snapshot, bound_to=bound.owners, unreadable=set(found.unreadable))
        snapshot = replace(snapshot, now=server_time(self._api))
        try:
            return replace(snapshot, binding=Binding.of(stored) if stored else None)
        except Malformed:
            return replace(snapshot, binding=None, unreadable={node})

    def check_bootstrap(self) -> list[str]:
        self._open_bootstrap = open_bootstrap(self._api)
        return self._open_bootstrap

    def _refresh(self) -> None:
        before = self._reserved, self._open_bootstrap
        found, extra = load_reserved(self._api, strict=True), self._extra
        self.check_bootstrap()
        # Each control plane has a certificate of its own, so names that were seen once stay reserved.
        self._api_servers |= found.api_servers
        self._reserved = replace(
            found,
            api_servers=self._api_servers,
            shared=found.shared | extra.api_servers,
            service_networks=(*found.service_networks, *extra.service_networks),
            domains=(*found.domains, *extra.domains),
        )
        if (self._reserved, self._open_bootstrap) != before:
            self._changed(())

    def _take_node(self, key: str, item: Json | None) -> None:
        if item is None and (binding := self.cache.bindings.get(key)) and binding.place:
            kept = {node: held for node, held in self._departed.items() if node in self.cache.bindings}
            self._departed = kept | {key: binding.place}
        if self._nodes.put(
            key, (SubjectAltNames.of([key]) | Node.of(item).addresses).texts() if item else ()
        ):
            self._changed(("consistency", "token", "vacancy"))

    def _take_service(self, key: str, item: Json | None) -> None:
        """Pods reach a Service as NAME.NAMESPACE too, and older clusters do not publish their service range."""
        inner, outer = service_names(item) if item else ([], [])
        if self._services.put(key, inner) | self._aliases.put(key, outer):
            self._changed(("reserved",))


def _is_path_segment(name: str) -> bool:
    """The API server answers 400, not 404, to a name that could never be an object's."""
    return len(name) < 240 and name.isascii() and name.replace("-", "").replace(".", "").isalnum()
