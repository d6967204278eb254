"""Predicts, without filing one, whether the CSRs of a join would become certificates."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from kubejoin.approver.request import parse_csr
from kubejoin.cluster.token_secret import server_time
from kubejoin.doctor.csrs import explain, newest_first, read_csrs, subject_of
from kubejoin.enroll import serving
from kubejoin.enroll.base import Identity
from kubejoin.enroll.bootstrap import NODE_CLIENT_ROLE, user_of
from kubejoin.enroll.csr_enrollment import held_by_policy
from kubejoin.findings import Cause, Failure, Finding, Malformed, command, error, info
from kubejoin.formats.fields import dig, text_at, texts_at
from kubejoin.frozen import frozen
from kubejoin.host.pending import PendingStore
from kubejoin.kube import csr as csr_api
from kubejoin.kube.admission import Kind, kind_of, token_kind
from kubejoin.kube.api import Api
from kubejoin.kube.csr import Csr
from kubejoin.kube.identities import load_reserved
from kubejoin.pki.names import SubjectAltNames, node_user

_REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
_ASK_THE_CLUSTER = "to check, run `kubejoin binding list` and `kubejoin doctor cluster` on the control plane"


@frozen
class Forecast:
    """Who would approve a CSR or, unless `known`, why this machine cannot find that out."""

    detail: str
    known: bool = True


def listed(api: Api, signer: str) -> list[Csr]:
    """The CSRs for one signer, newest first, or none if the credential may not list them."""
    try:
        return newest_first(read_csrs(api, fieldSelector=f"spec.signerName={signer}"))
    except Failure as failure:
        if failure.finding.cause != Cause.PERMISSION_DENIED:
            raise
        return []


def is_bound(api: Api) -> bool:
    """Whether the credential is a token that kubejoin's approver binds to one name: a bound one, or a pool's."""
    if groups := texts_at(_who(api), "groups"):
        return token_kind(groups) is not None
    # There is no SelfSubjectReview before 1.28, but only those tokens have this permission.
    automatic = api.can_i("create", csr_api.GROUP, csr_api.RESOURCE, subresource="nodeclient")
    return not automatic and bool(api.can_i("get", "", "events", namespace="default"))


def _who(api: Api) -> object:
    return dig(api.call("POST", _REVIEWS, {}).json(), "status", "userInfo")


class Approval:
    """Notes what would stop each request. `api` is the joining secret's; `pending` is None if unreadable."""

    def __init__(self, api: Api, identity: Identity, pending: PendingStore | None) -> None:
        self._api, self._run, self._identity, self._pending = api, api.run, identity, pending
        self._node = node_user(identity.name)
        self._automatic = api.can_i("create", csr_api.GROUP, csr_api.RESOURCE, subresource="nodeclient")
        self._user = text_at(_who(api), "username") or user_of(api.credential)
        self.is_bound = is_bound(api)

    @property
    def _now(self) -> datetime:
        return server_time(self._api)

    def _may_hold(self, label: str) -> bool:
        return self._pending is None or self._pending.holds(label)

    def _explain(self, csr: Csr, readers: Sequence[Api]) -> Finding | None:
        held = held_by_policy(csr, readers) if csr.undecided else None
        return explain(csr, self._now, automatic=self._automatic, held=held)

    def client(self) -> Forecast:
        """Note what would stop the client CSR, going by the token's permissions and its earlier CSRs."""
        csrs = listed(self._api, csr_api.CLIENT_SIGNER)
        filed = [csr for csr in csrs if csr.requester == self._user]
        # The approver judges a bound token's request by its name, so one for another name shows nothing.
        own = next((csr for csr in filed if not self.is_bound or subject_of(csr) == self._node), None)
        spent = self._spent([csr for csr in filed if kind_of(csr) is Kind.BOUND])
        stuck = spent or (self._explain(own, [self._api]) if own else None)
        self._run.note(stuck)
        # Whether the signer signed the last request that it got.
        if approved := next((c for c in csrs if c.condition("Approved") and not c.condition("Failed")), None):
            self._run.note(self._explain(approved, ()))

        if not self.is_bound:
            if self._automatic is False and not (stuck and stuck.cause == Cause.CLIENT_CSR_UNAPPROVED):
                self._run.note(_needs_manual_approval(self._user))
            return Forecast("automatic")
        if own and own.certificate:
            if self._may_hold("client"):
                return Forecast(f"CSR {own.name} was issued")
            own = None  # It is for a key that is not here.
        why = (
            f"CSR {own.name} is too new to judge"
            if own
            else "it has not requested a certificate for this name yet"
        )
        return Forecast(f"this is a bound or pool token, and {why}; {_ASK_THE_CLUSTER}", known=False)

    def _spent(self, filed: Sequence[Csr]) -> Finding | None:
        """The approver gives a bound token one certificate: for one name, and for one key."""
        used = next(
            (c for c in filed if text_at(c.condition("Approved"), "reason") == "KubejoinApproved"), None
        )
        if used is None:
            return None
        same_name = subject_of(used) == self._node
        # A join that holds another key has filed a later request.
        if same_name and self._may_hold("client") and used is filed[0]:
            return None
        create = ("kubejoin", "token", "create", "--node", self._identity.name)
        addresses = (word for ip in self._identity.ips for word in ("--ip", ip))
        return error(
            Cause.CLIENT_CSR_UNAPPROVED,
            "The bound token has already been used, so the approver will not approve another CSR from it.",
            f"CSR {used.name} was approved for {subject_of(used)}",
            fix="On the control plane, create a new token: "
            + command(*create, *addresses, *(["--replace"] if same_name else [])),
        )

    def serving(
        self, names: SubjectAltNames, others: Sequence[Api], *, approve: bool, insist: bool
    ) -> Forecast:
        """`others` are the join's other credentials. Unless it would `insist`, a fault is only a warning."""
        readers = [self._api, *others]
        csrs = listed(self._api, csr_api.SERVING_SIGNER)
        own = next((c for c in csrs if c.requester == self._node and _asks_for(c, names)), None)
        if own and own.certificate:
            if self._may_hold(serving.LABEL):
                return Forecast(f"serving CSR {own.name} was issued")
            own = None  # It is from an earlier life of the node, and the join would file another.
        if approve and (own is None or own.undecided) and _would_approve(readers, names):
            return Forecast("--approve will approve the serving CSR")
        if own:
            finding = self._explain(own, readers)
            self._run.note(finding.as_warning() if finding and not insist else finding)
            return Forecast(f"serving CSR {own.name} is too new to judge", known=False)
        if self.is_bound:
            return Forecast(f"there is no serving CSR yet; {_ASK_THE_CLUSTER}", known=False)
        self._run.note(_needs_an_approver(names, approve=approve, insist=insist))
        return Forecast("the serving CSR, which does not exist yet, will need an approver", known=not insist)


def _asks_for(csr: Csr, names: SubjectAltNames) -> bool:
    with suppress(Malformed):
        requested = parse_csr(csr.request)
        return set(SubjectAltNames(requested.dns, requested.ips).texts()) == set(names.texts())
    return False


def _would_approve(readers: Sequence[Api], names: SubjectAltNames) -> bool:
    may = any(api.can_i("update", csr_api.GROUP, csr_api.RESOURCE, subresource="approval") for api in readers)
    return may and not load_reserved(*readers).objections(names)


def _needs_an_approver(names: SubjectAltNames, *, approve: bool, insist: bool) -> Finding:
    return info(
        Cause.SERVING_CSR_UNAPPROVED,
        "The join will request a serving certificate, and Kubernetes does not approve those by itself.",
        f"it will be for {names}",
        "the join waits for it"
        if insist
        else "the join finishes without it, but kubectl logs and exec need it",
        "--approve needs permission to approve CSRs, and names that are not reserved" if approve else "",
        fix="On the control plane, run `kubejoin approver run`, or the command that the join will print.",
    )


def _needs_manual_approval(user: str) -> Finding:
    grant = ("create", "clusterrolebinding", f"kubejoin:approve:{user.rpartition(':')[2]}")
    return error(
        Cause.CLIENT_CSR_UNAPPROVED,
        "This token's CSRs are not approved automatically, so a join would wait for manual approval.",
        f"{user} may not create {csr_api.RESOURCE}/nodeclient",
        fix="Approve its CSR when it appears, or use a bound token (kubejoin token create --node). To "
        f"approve this token's CSRs automatically, run on the control plane: "
        f"{command('kubectl', *grant, f'--clusterrole={NODE_CLIENT_ROLE}', f'--user={user}')}",
    )
