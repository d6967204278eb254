"""Finds out by trying what a control plane does. Each probe ends as soon as it sees success."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta

from kubejoin.cluster.new_token import NewToken
from kubejoin.cluster.publication import PATH, publish
from kubejoin.cluster.remedies import Remedies
from kubejoin.cluster.session import eventually, remove
from kubejoin.cluster.token_secret import BOOTSTRAPPERS, StoredToken, server_time
from kubejoin.findings import Cause, Failure, Finding, error, warning
from kubejoin.formats.fields import dig, text_at, texts_at
from kubejoin.kube.api import Api, path_of
from kubejoin.kube.cluster_info import ClusterInfo
from kubejoin.kube.csr import CLIENT_SIGNER, Csr, Csrs
from kubejoin.kube.server import Credential
from kubejoin.pki.keys import PrivateKey
from kubejoin.pki.request import Subject, signing_request
from kubejoin.pki.token import BootstrapToken

CACHE_SECONDS = 3.0  # How long a new Secret or grant may take to reach the API server's caches.

_REMEMBERED_SECONDS = 12.0  # The API server remembers for 10 s whom it took a token for.
_BOOTSTRAP_SIGNER_SECONDS = 1.5
_CSR_SIGNER_SECONDS = 5.0
_SHORTEST_CERTIFICATE = 600


def authenticates(api: Api, token: BootstrapToken, groups: Sequence[str] | None = None) -> bool:
    """Given `groups`, it also waits while the API server has those of a deleted token that was the same."""
    outdated = False

    def look() -> bool:
        nonlocal outdated
        # A review reaches the API server even through a gateway that takes only its own tokens.
        review = {"spec": {"token": token.reveal()}}
        reply = api.call("POST", "/apis/authentication.k8s.io/v1/tokenreviews", review)
        if reply.ok:
            seen = texts_at(reply.json(), "status", "user", "groups")
            extra = {group for group in seen if group.startswith(f"{BOOTSTRAPPERS}:")}
            outdated = groups is not None and bool(seen) and extra != set(groups)
            return dig(reply.json(), "status", "authenticated") is True
        with Api(api.server, Credential(token.reveal()), api.run) as holder:
            return holder.call("GET", "/version").status != 401

    accepted = eventually(api.run, CACHE_SECONDS, look)
    if accepted and outdated:
        api.run.say("token", f"Waiting for the API server to forget the earlier token {token.id}")
        if not eventually(api.run, _REMEMBERED_SECONDS, lambda: look() and not outdated):
            summary = f"The API server still has the deleted token {token.id} in its cache."
            raise Failure(error(Cause.TOKEN_EXISTS, summary, fix="Let kubejoin choose the token."))
    return accepted


def probe_anonymous(api: Api, remedies: Remedies, *, retry_for: float = 0) -> Finding | None:
    with Api(api.server, Credential(), api.run) as nobody:
        eventually(api.run, retry_for, lambda: not retry_for or nobody.call("GET", PATH).status != 403)
        reply = nobody.call("GET", PATH)
    if reply.ok:
        return None
    if reply.status == 401:
        return remedies.anonymous_off(str(reply))
    return warning(
        Cause.CLUSTER_INFO_MISSING,
        "cluster-info is absent or private, so a join command with a pin cannot fetch the CA.",
        str(reply),
        fix=remedies.prepare,
    )


def probe_tokens(api: Api, remedies: Remedies) -> list[Finding]:
    """The token is in no group that kubejoin grants anything to, and nobody ever sees its secret."""
    token = BootstrapToken.generate()
    expires = server_time(api) + timedelta(minutes=2)
    stored = StoredToken(token.id, token, expires, description="A probe by kubejoin cluster prepare")

    def is_signed() -> bool:
        return ClusterInfo.of(api.get_or_empty(PATH)).signature(token) == "valid"

    new = NewToken(api, stored)
    try:
        new.store()
        accepted = authenticates(api, token)
        signed = eventually(api.run, _BOOTSTRAP_SIGNER_SECONDS, is_signed)
    finally:
        new.discard()
    # Without room, a missing signature says nothing of the signer.
    unsigned = publish(api, to_come=1) or (None if signed else remedies.no_bootstrap_signer())
    return [*([] if accepted else [remedies.tokens_off()]), *([unsigned] if unsigned else [])]


def probe_signer(api: Api, remedies: Remedies) -> Finding | None:
    """Has a certificate issued for a node that does not exist, to a key that is thrown away."""
    csrs, name = Csrs(api), f"kubejoin-probe-{BootstrapToken.generate().id}"
    request = signing_request(Subject.node(name), PrivateKey.generate())

    def issued() -> bool:
        csr = Csr(api.expect(csrs.get(name)))
        if csr.undecided:
            reply = csrs.decide(csr, "Approved", "KubejoinProbe", "A probe by kubejoin cluster prepare")
            if reply.status != 409:  # The built-in approver may have been first.
                api.expect(reply)
        if denial := csr.condition("Denied"):
            api.run.note(_signer_unchecked(name, text_at(denial, "reason")))
        return bool(csr.certificate or denial)

    api.expect(csrs.create(name, request, CLIENT_SIGNER, _SHORTEST_CERTIFICATE))
    with _then_deleted(api, path_of(csrs.path + "/{}", name)):
        # The first look approves. Over a slow link, that alone can take as long as the signer is given.
        if api.run.retry(issued) or eventually(api.run, _CSR_SIGNER_SECONDS, lambda: api.run.retry(issued)):
            return None
    return remedies.no_csr_signer(f"an approved CSR had no certificate after {_CSR_SIGNER_SECONDS:.0f} s")


def _signer_unchecked(csr_name: str, reason: str) -> Finding:
    return warning(
        Cause.SECOND_APPROVER,
        "Another approver denied kubejoin's test CSR, so the CSR signer was not checked.",
        f"CSR {csr_name} was denied with the reason {reason or 'left empty'}",
        fix="Make sure that it does not deny your nodes' client CSRs too. `kubectl get csr` shows them.",
    )


@contextmanager
def _then_deleted(api: Api, path: str) -> Iterator[None]:
    try:
        yield
    finally:
        with suppress(Failure):  # What a probe leaves behind expires.
            remove(api, path)
