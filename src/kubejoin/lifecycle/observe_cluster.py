"""Asks the cluster about a node: as the node itself, or else with the run's secret. It changes nothing."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from kubejoin.enroll.base import Identity, IssuedCredentials, Session
from kubejoin.enroll.renewed_ca import published_cas
from kubejoin.findings import Failure, TransientFailure
from kubejoin.kube.api import Api, node_path
from kubejoin.kube.leases import NodeLease
from kubejoin.kube.nodes import Node, lease_path, renewed_at
from kubejoin.kube.server import Credential
from kubejoin.kube.settings import ClusterSettings, read_settings
from kubejoin.kube.transport import Reply
from kubejoin.lifecycle.address import route_ips
from kubejoin.lifecycle.certificates import CA_NOTICE, SERVING
from kubejoin.lifecycle.connections import Connections
from kubejoin.lifecycle.endpoint import probe
from kubejoin.lifecycle.membership import Membership
from kubejoin.lifecycle.model import Access, ClusterView, Desired, Observed
from kubejoin.lifecycle.node import LocalNode
from kubejoin.lifecycle.recovery.model import Offer
from kubejoin.lifecycle.recovery.observe import read_offer
from kubejoin.lifecycle.recovery.plan import takes_part
from kubejoin.pki.certificate import Bundle
from kubejoin.pki.names import node_name_of
from kubejoin.pki.succession import with_successors
from kubejoin.run import Run


class ClusterObserver:
    """Keeps what the secret has obtained, and the cluster's settings once they have been read."""

    def __init__(self, node: LocalNode, session: Session | None, connections: Connections) -> None:
        self.issued: IssuedCredentials | None = None
        self.token_is_bound: Callable[[], bool] = lambda: False
        """How a doctor finds out whether the token is bound, before there is a CSR to show it."""
        self.node_apis: list[Api] = []
        """The client with the node's own identity, if the last view had one."""
        self.offer: Offer | None = None
        self.knows_offer = False
        """What the cluster offers for recovery is read once, and again after the node has changed."""
        self._node, self._session, self._connections = node, session, connections
        self._settings = ClusterSettings()
        self._node_has_read_settings = False
        self._published: Bundle | None = None

    def view(self, observed: Observed, desired: Desired, member: Membership, run: Run) -> ClusterView:
        """A failure to ask is part of the view, beside what was learnt before it."""
        view, readers, own = (
            self._with_later_cas(observed, desired, member, run),
            [],
            observed.installed.server,
        )
        if (
            (desired.join or observed.installed.proxy)
            and not member.is_new
            and own
            and view.server
            and own.endpoint != view.server.endpoint
        ):
            view = replace(view, own_endpoint_failure=probe(own, run))
        try:
            if view.server and member.credential:
                api = self._connections.api(view.server, member.credential, run)
                view = _as_the_agent(view, api, _certified_name(member))
                readers += [api] if view.access is Access.ACCEPTED else []
            if self._session and desired.has_secret and (member.is_new or not readers):
                view = self._with_the_secret(self._session, view, observed, desired, member)
            elif self.issued and not readers and self.issued.client != member.credential.pair:
                # It was obtained with the recovery key, and is not stored yet.
                view = replace(view, issued=self.issued, bound_token=self.issued.bound)
            if view.issued and not readers:
                readers.append(
                    self._connections.api(view.issued.server, Credential(pair=view.issued.client), run)
                )
            self.node_apis = readers
            is_a_member = view.access is Access.ACCEPTED and not member.is_new
            if not self.knows_offer and is_a_member and observed.recovery and takes_part(observed):
                self.offer, self.knows_offer = read_offer(readers[0], member.name), True
            return self._as_far_as_allowed(view, readers, observed, desired, member)
        except Failure as failure:
            may_pass = isinstance(failure, TransientFailure) or isinstance(
                failure.__cause__, TransientFailure
            )
            # A run that retries has waited for it to pass already.
            return replace(view, failure=failure.finding, failure_may_pass=may_pass and not run.retries)

    def _with_later_cas(
        self, observed: Observed, desired: Desired, member: Membership, run: Run
    ) -> ClusterView:
        """The server is verified against the latest certificate of each key that the node trusts.

        cluster-info may be large, so it is read only by a command that would use it, or when the CA is ending.
        """
        view, installed, now = observed.cluster, observed.installed, run.clock.now()
        if member.is_new or view.server is None or not installed.ca:
            return view
        local = observed.control_plane.files.ca if observed.control_plane else ()
        trusted = with_successors(installed.ca, (*local, *(view.server.ca or ())), now)
        is_ending = max(each.not_after for each in trusted) - now <= CA_NOTICE
        if self._published is None and (is_ending or (desired.certificates and not desired.join)):
            self._published = published_cas(replace(view.server, ca=trusted), run)
        later = with_successors(trusted, self._published or (), now)
        server = (
            replace(view.server, ca=with_successors(view.server.ca, later, now))
            if view.server.ca
            else view.server
        )
        return replace(view, server=server, later_cas=later)

    def _with_the_secret(
        self, session: Session, view: ClusterView, observed: Observed, desired: Desired, member: Membership
    ) -> ClusterView:
        ips = desired.ips or route_ips(view.route, observed.host.addresses)
        identity = Identity(member.name, ips, desired.spec(SERVING).extra_names)
        # What an unfinished run saved is more than the files that it got as far as writing.
        with suppress(PermissionError):
            self.issued = self.issued or session.resume(identity, self._node.ledger.pending)
        if self.issued is None and view.access is not Access.ACCEPTED:
            session.check_secret()
        bound = self.issued.bound if self.issued else self.token_is_bound()
        return replace(view, facts=session.contact, issued=self.issued, bound_token=bound)

    def _as_far_as_allowed(
        self, view: ClusterView, readers: list[Api], observed: Observed, desired: Desired, member: Membership
    ) -> ClusterView:
        """The Node, its Lease and the cluster's settings, each from the first credential that may read it."""
        token = self._session.api if self._session and desired.has_secret else None
        everyone = [*readers, *([token] if token else [])]
        if view.registered is None and everyone and view.access is not Access.ANONYMOUS:
            view = _with_node(view, everyone[0].call("GET", node_path(member.name)))
        if not self._node_has_read_settings and None in (self._settings.kubeadm, self._settings.kubelet):
            release = view.facts.release if view.facts else view.node.release if view.node else None
            try:
                self._settings = read_settings(everyone, release)
            except Failure:
                if member.is_new:  # A node that has joined does not depend on them.
                    raise
            self._node_has_read_settings = bool(readers)
        view = replace(view, settings=self._settings)
        if view.node and view.access is Access.ACCEPTED and observed.host.live and not member.is_new:
            lease = readers[0].get_or_empty(lease_path(member.name))
            lasts = NodeLease.of(lease).lasts.total_seconds()
            expected = self._node.profile.annotations(view.node.release, self._settings)
            return replace(view, lease_renewed=renewed_at(lease), lease_seconds=lasts, annotations=expected)
        return view


def _certified_name(member: Membership) -> str:
    """The only Node that a node's certificate may read is the one that it names, capitals included."""
    pair = member.credential.pair
    return (pair and node_name_of(pair.leaf.common_name)) or member.name


def _as_the_agent(view: ClusterView, api: Api, name: str) -> ClusterView:
    reply = api.call("GET", node_path(name))
    view = replace(
        view,
        reply=str(reply),
        clock_offset=api.clock_offset,
        route=view.route or (api.peer.local_address if api.peer else None),
    )
    if reply.status == 401:
        return replace(view, access=Access.REFUSED)
    if reply.status == 403 and "system:anonymous" in reply.message:
        return replace(view, access=Access.ANONYMOUS)
    if reply.status == 403:
        api.check_started()
    if reply.status != 404:
        api.expect(reply)
    return _with_node(replace(view, access=Access.ACCEPTED), reply)


def _with_node(view: ClusterView, reply: Reply) -> ClusterView:
    if reply.ok:
        return replace(view, registered=True, node=Node.of(reply.json()))
    return replace(view, registered=False) if reply.status == 404 else view
