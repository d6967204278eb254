"""Decides which server and which CA to trust. Nothing here can send a credential.

With pins, or with the unsafe flag:

1. Read cluster-info over an unverified connection. It is only a claim.
2. Choose anchors from it: what the pins vouch for, or, with the unsafe flag, what the token signed.
3. Read cluster-info again over a connection that verifies against those anchors alone.
4. Require both replies to be the same, and keep only the second.

When only the connection of step 3 fails, only that step is tried again: behind a balancer with a dead
backend, two connections in a row may never work.

With a CA file, that file is the anchor and cluster-info is not needed.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from kubejoin.enroll import discovery_findings
from kubejoin.findings import Failure, Malformed, TransientFailure
from kubejoin.frozen import frozen
from kubejoin.kube import cluster_info
from kubejoin.kube.api import Api, config_map_path, unverified_cluster_info
from kubejoin.kube.cluster_info import ClusterInfo, Signature
from kubejoin.kube.dial import Peer
from kubejoin.kube.faults import Rejected
from kubejoin.kube.server import Credential, Server, UnverifiedServer
from kubejoin.kube.transport import Reply
from kubejoin.pki.certificate import Bundle
from kubejoin.pki.pin import Pin, pinned
from kubejoin.pki.token import BootstrapToken
from kubejoin.run import Run


@frozen
class Trust:
    """What the operator gave to recognise the cluster by.

    With neither `pins` nor `ca`, the token's signature is all there is. A command that `fetches_the_ca`
    cannot be given one instead.
    """

    pins: tuple[Pin, ...] = ()
    ca: Bundle | None = None
    token: BootstrapToken | None = None
    fetches_the_ca: bool = False

    @property
    def vouched(self) -> bool:
        return bool(self.pins or self.ca)


@frozen
class Verified:
    """A server that proved itself. `info` is its cluster-info, if anyone may read that."""

    server: Server
    peer: Peer
    info: ClusterInfo | None
    clock_offset: float | None
    is_signed: bool = True

    def signature(self, token: BootstrapToken) -> Signature | None:
        """None where there is no cluster-info that a signer would have signed."""
        return self.info.signature(token) if self.info and self.is_signed else None


@frozen
class _Claim:
    """The unverified cluster-info, and the part of its CA that the operator's pins or token vouch for."""

    info: ClusterInfo
    ca: Bundle
    anchors: Bundle
    namespace: str


Keeper = Callable[[Api], object]
"""Is given each verified, anonymous client after its use, and must close it."""


def discover(
    candidates: Sequence[UnverifiedServer], trust: Trust, run: Run, keep: Keeper = Api.close
) -> Verified:
    """The first of `candidates` that verifies. Those whose fault may pass are tried again."""
    faults: dict[UnverifiedServer, Failure] = {}
    verifiers = {candidate: _Verifier(candidate, trust, run, keep) for candidate in candidates}

    def one_round() -> Verified:
        for candidate in candidates:
            if candidate in faults and not isinstance(faults[candidate], TransientFailure):
                continue
            try:
                verified = verifiers[candidate].attempt()
            except Failure as fault:
                faults[candidate] = fault
                if len(candidates) > 1:
                    run.announce(fault.finding)
            else:
                faults.pop(candidate, None)
                run.note(*(fault.finding.as_warning() for fault in faults.values()))
                return verified
        raise max(faults.values(), key=_worth_retrying)

    try:
        return run.retry(one_round)
    except Failure as fault:
        if len(candidates) == 1:
            raise
        raise Failure(*(each.finding for each in sorted(faults.values(), key=_worth_retrying))) from fault


def _worth_retrying(fault: Failure) -> float:
    return (fault.retry_for or math.inf) if isinstance(fault, TransientFailure) else 0


def verify(candidate: UnverifiedServer, trust: Trust, run: Run) -> Verified:
    """Try once to verify one server."""
    return _Verifier(candidate, trust, run, Api.close).attempt()


class _Verifier:
    """Verifies one server, and keeps its claim from a try whose second connection failed."""

    def __init__(self, candidate: UnverifiedServer, trust: Trust, run: Run, keep: Keeper) -> None:
        self._candidate, self._trust, self._run, self._keep = candidate, trust, run, keep
        self._claim: _Claim | None = None

    def attempt(self) -> Verified:
        candidate, trust, run = self._candidate, self._trust, self._run
        if trust.ca:
            return _verify_by_ca(candidate, trust.ca, trust, run, self._keep)
        self._claim = claim = self._claim or _vouched_claim(candidate, trust, run)
        try:
            second, verified = _read_verified(
                candidate.trusting(claim.anchors), run, self._keep, claim.namespace
            )
        except Rejected as rejected:
            raise Failure(
                discovery_findings.published_ca_rejects(
                    candidate.endpoint, rejected, claim.ca, claim.anchors, run.advice.control_plane
                )
            ) from None
        self._claim = None
        info, ca = _complete(candidate, second, verified.info, trust, run)
        if info.kubeconfig != claim.info.kubeconfig:
            raise Failure(discovery_findings.replies_differ(candidate.endpoint))
        for reply in (claim.info, info):
            _check_signature(reply, trust, run, required=not trust.pins)
        return replace(verified, server=candidate.trusting(ca))


def _vouched_claim(candidate: UnverifiedServer, trust: Trust, run: Run) -> _Claim:
    endpoint, advice = candidate.endpoint, run.advice.control_plane
    first, namespace = _read_claim(candidate, run)
    claimed, claimed_ca = _complete(candidate, first, _info_in(first), trust, run)
    if namespace != cluster_info.NAMESPACE and not trust.pins:
        raise Failure(discovery_findings.unsigned_source(endpoint))

    if trust.pins:
        anchors = pinned(claimed_ca, trust.pins, run.clock.now())
        if not anchors:
            raise Failure(
                discovery_findings.pin_mismatch(
                    f"the CA that {endpoint} publishes", claimed_ca, trust.pins, advice.new_token
                )
            )
    else:
        _check_signature(claimed, trust, run, required=True)
        anchors = claimed_ca
    return _Claim(claimed, claimed_ca, anchors, namespace)


def _verify_by_ca(candidate: UnverifiedServer, ca: Bundle, trust: Trust, run: Run, keep: Keeper) -> Verified:
    anchors = pinned(ca, trust.pins, run.clock.now()) if trust.pins else ca
    if not anchors:
        raise Failure(
            discovery_findings.pin_mismatch(
                "the CA that was given", ca, trust.pins, run.advice.control_plane.new_token
            )
        )
    _, verified = _read_verified(candidate.trusting(anchors), run, keep)
    if verified.info:
        _check_signature(verified.info, trust, run, required=False)
    return replace(verified, server=candidate.trusting(ca))


def _read_claim(candidate: UnverifiedServer, run: Run) -> tuple[Reply, str]:
    """The unverified cluster-info, and the namespace that it is in. Authorization answers before 404 can."""
    with unverified_cluster_info(candidate, run) as read:
        public = read(cluster_info.NAMESPACE)
        if public.status in (403, 404):
            other = read(cluster_info.PUPPET_NAMESPACE)
            if other.ok:
                return other, cluster_info.PUPPET_NAMESPACE
            if (public.status, other.status) == (403, 404) and other.json().get("kind") == "Status":
                raise Failure(discovery_findings.not_published_yet(candidate.endpoint, other))
    return public, cluster_info.NAMESPACE


def _read_verified(
    server: Server, run: Run, keep: Keeper, namespace: str = cluster_info.NAMESPACE
) -> tuple[Reply, Verified]:
    # Anonymous on purpose: kubeadm lets anyone read cluster-info except those who have a token.
    api = Api(server, Credential(), run)
    try:
        reply = api.attempt("GET", config_map_path(namespace, cluster_info.NAME))
        assert api.peer is not None
        info = _info_in(reply)
        return reply, Verified(server, api.peer, info, api.clock_offset, namespace == cluster_info.NAMESPACE)
    finally:
        keep(api)


def _info_in(reply: Reply) -> ClusterInfo | None:
    document = reply.json() if reply.ok else {}
    return ClusterInfo.of(document) if document.get("kind") == "ConfigMap" else None


def _complete(
    candidate: UnverifiedServer, reply: Reply, info: ClusterInfo | None, trust: Trust, run: Run
) -> tuple[ClusterInfo, Bundle]:
    advice = run.advice.control_plane
    if info is None:
        raise discovery_findings.no_cluster_info(
            candidate.endpoint, reply, advice, takes_a_ca=not trust.fetches_the_ca
        )
    try:
        return info, info.ca()
    except Malformed as problem:
        raise Failure(discovery_findings.cluster_info_unusable(candidate.endpoint, problem, advice)) from None


def _check_signature(info: ClusterInfo, trust: Trust, run: Run, *, required: bool) -> None:
    new_token = run.advice.control_plane.new_token
    signature = info.signature(trust.token) if trust.token else "missing"
    if trust.token and signature == "wrong":
        raise Failure(discovery_findings.token_wrong(trust.token, new_token))
    if required and signature != "valid":
        raise discovery_findings.signature_needed(trust.token, new_token, info)
