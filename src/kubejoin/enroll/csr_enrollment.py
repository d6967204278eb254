"""Requests one certificate through the CSR API, in a way that a second run can resume."""

import time
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

from kubejoin.findings import Cause, Failure, Finding, Malformed, Pending, command, error, operands, warning
from kubejoin.formats.fields import dig, text_at
from kubejoin.host.pending import PendingStore, label_for
from kubejoin.kube.admission import PROOF_ANNOTATION, TIME_TO_REGISTER, Kind, kind_of
from kubejoin.kube.api import Api
from kubejoin.kube.csr import SERVING_SIGNER, Csr, Csrs
from kubejoin.kube.transport import Reply
from kubejoin.pki.certificate import load_bundle
from kubejoin.pki.keys import KeyPair, PrivateKey
from kubejoin.pki.request import Subject, requested_key, signing_request

START_APPROVER = "If the approver is not running, start it on the control plane: kubejoin approver run"
START_OR_UPGRADE = f"{START_APPROVER}. If it is version 0.1.0, upgrade it and apply its new manifests."

_TOKENS: dict[Kind | None, str] = {Kind.BOUND: "bound", Kind.POOL: "pool", Kind.RECOVERY: "recovery"}
_WHILE_HELD = {
    Kind.POOL: "On the control plane, see which nodes are in the pool: kubejoin binding list. "
    "Deleting the Node of a machine that is gone frees its name and addresses. For more nodes, create a pool "
    "token with a larger --max-nodes.",
    Kind.RECOVERY: "If this machine has only just stopped being that Node, wait: its Lease runs out within a minute.",
}

# The reasons in the approver's Events for the rules that no --allow-cidr or --allow-name lifts.
_ABOUT_THE_CLUSTER = ("KubejoinReserved", "KubejoinControlPlane")
_QUIET_SECONDS = 0.7  # A healthy cluster has signed by then; after it, the wait is explained.
_LOOK_SECONDS = 3.0
_LONGEST_LOOK = 30.0
_MARGIN = 0.1
_ANSWER_SECONDS = 0.3  # With less time left, a request would only be cut short.


class CSREnrollment:
    """`label` names the pending key. `refusal` words a 401 or 403 for the credential in use.

    The CSR's name follows from the key and the requester, so a rerun finds the same object, and a new
    token files a new one: approval depends on who asked. So do other `annotations`, for a pool.
    `proof` gives one more annotation, for a CSR's name and key.
    """

    def __init__(
        self,
        api: Api,
        pending: PendingStore,
        label: str,
        subject: Subject,
        signer: str,
        *,
        requester: str,
        refusal: Callable[[Reply], Failure] | None = None,
        lifetime: int | None = None,
        annotations: Mapping[str, str] | None = None,
        proof: Callable[[str, PrivateKey], str] | None = None,
    ) -> None:
        self._annotations, self._proof = dict(annotations or {}), proof
        self.csrs = Csrs(api)
        self.subject = subject
        self._run = api.run
        self._pending = pending
        self._label = label
        self._signer = signer
        self._requester = requester
        self._refusal = refusal or api.refusal
        self._lifetime = lifetime
        self._outdated = False  # Whether the server's history no longer reaches back to the CSR's version.
        self._key, self.csr = self._begin()
        # When the CSR was first seen, or first seen approved; and when the server last showed it unchanged.
        self._changed_at = self._confirmed_at = time.monotonic()

    def wait(self, why_pending: Callable[[Csr], Finding], seconds: float | None = None) -> KeyPair:
        """The certificate. After `seconds`, or at the deadline, `Pending` says why there is none yet."""
        started = time.monotonic()
        seconds = seconds and self._run.stretched(seconds)
        finding: Finding | None = None
        while not (pair := self._outcome()):
            looked = time.monotonic()
            waited = looked - started
            left = min(self._run.left() - _MARGIN, self._run.left() if seconds is None else seconds - waited)
            try:
                if left <= 0:
                    finding = self._why(why_pending)
                    break
                if is_explained := not self._quiet_left:
                    self._run.announce(finding := self._why(why_pending))
                span = min(left, self._quiet_left or self._look(waited, left))
                if not (csr := self._run.retry(partial(self._changed, span, is_explained=is_explained))):
                    finding = self._why(why_pending)
                    break
                self._keep(csr)
            except Failure:
                # Only the deadline cut this look short.
                is_cut_short = time.monotonic() - looked <= self._run.stretched(_LOOK_SECONDS + 1)
                if self._run.left() or not finding or not is_cut_short:
                    raise
                if not self.csr.undecided:  # The approval may have come during this look.
                    finding = self._why(why_pending)
                break
        if pair:
            return pair
        assert finding is not None
        waits = self.csr.undecided or finding.cause is Cause.INTERRUPTED
        raise Pending(finding) if waits else Failure(finding)

    def _keep(self, csr: Csr) -> None:
        self._confirmed_at = time.monotonic()
        if self.csr.undecided and not csr.undecided:
            self._changed_at = self._confirmed_at
        self.csr = csr

    @property
    def _quiet_left(self) -> float:
        """For how much longer the server must show the CSR unchanged before its wait is explained."""
        return max(0.0, _QUIET_SECONDS - (self._confirmed_at - self._changed_at))

    def _look(self, waited: float, left: float) -> float:
        """A look ends early with the outcome, so its length delays only a change of explanation.

        Each costs the server a watch, which adds up in a fleet. The last one is short.
        """
        wanted = 2 * waited if self.csr.undecided else _LONGEST_LOOK
        return max(_LOOK_SECONDS, int(min(wanted, _LONGEST_LOOK, left - _LOOK_SECONDS)))

    def _begin(self) -> tuple[PrivateKey, Csr]:
        if key := self._pending.saved_key(self._label):
            csr = self._file(key)
            if not (_is_dead(csr) or self._has_lapsed(csr)):
                return key, csr
            self._run.say(
                "request", f"The earlier request {csr.name} can no longer be used; submitting a new one"
            )
        key = self._pending.new_key(self._label)
        return key, self._file(key, is_new=True)

    def _has_lapsed(self, csr: Csr) -> bool:
        """Whether the pool that admitted it may since have given the machine's place to another."""
        now = self._run.clock.now() - timedelta(seconds=self.csrs.api.clock_offset or 0)
        is_old = csr.created is not None and now - csr.created > TIME_TO_REGISTER
        return is_old and kind_of(csr) is Kind.POOL

    def _file(self, key: PrivateKey, *, is_new: bool = False) -> Csr:
        csr = self._file_as(key, (), is_new=is_new)
        is_outdated = any(csr.annotation(name) != value for name, value in self._annotations.items())
        if is_outdated and not csr.refusal and kind_of(csr) is Kind.POOL:
            return self._file_as(key, tuple(self._annotations.values()), is_new=False)
        return csr

    def _file_as(self, key: PrivateKey, facts: tuple[str, ...], *, is_new: bool) -> Csr:
        kind = f"kubejoin-{self._label.partition('-')[0]}"
        name = label_for(kind, key.public_key.hex(), self._requester, *facts)
        annotations = self._annotations | ({PROOF_ANNOTATION: self._proof(name, key)} if self._proof else {})
        request = signing_request(self.subject, key)
        reply = self.csrs.create(name, request, self._signer, self._lifetime, annotations)
        if reply.status == 409:
            reply = self.csrs.get(name)
        elif is_new and not reply.ok:
            self._pending.discard(self._label)  # No server holds a request for it.
        if reply.status in (401, 403):
            raise self._refusal(reply)
        csr = Csr(self.csrs.api.expect(reply))
        self._check_is_ours(csr, key)
        return csr

    def _check_is_ours(self, csr: Csr, key: PrivateKey) -> None:
        # Before 1.18 a CSR has no signer.
        if requested_key(csr.request) != key.public_key or csr.signer not in (self._signer, ""):
            self._pending.discard(self._label)
            raise Failure(
                error(
                    Cause.CERTIFICATE_UNUSABLE,
                    f"CSR {csr.name} is not the request that this node made.",
                    f"it was filed by {csr.requester} for {csr.signer}",
                    fix="Run the same command again to file a new one, and find out who replaced it.",
                )
            )

    def _changed(self, seconds: float, *, is_explained: bool) -> Csr | None:
        """The CSR once it is signed or refused, or as it is after `seconds`. None if no time is left to ask."""
        seconds = min(seconds, max(_MARGIN, self._run.left() - _MARGIN))  # A retry has less time left.
        name, until = self.csr.name, time.monotonic() + seconds
        selector = f"metadata.name={name}"
        # A watch from "0" begins with the CSR as it is, and with nothing if it is gone.
        version, exists = ("0", False) if self._outdated else (self.csr.version, True)
        for event in self.csrs.api.watch(self.csrs.path, version, seconds, fieldSelector=selector):
            body = dig(event, "object")
            if event.get("type") not in ("ADDED", "MODIFIED") or not isinstance(body, dict):
                self._outdated |= dig(body, "code") == 410
                break
            self._check_is_ours(csr := Csr(body), self._key)
            before, exists = self.csr, True
            self._keep(csr)
            if csr.certificate or _is_dead(csr):
                return csr
            if is_explained and before.undecided and not csr.undecided:
                self._run.say("request", f"CSR {name} is approved, and waits for its signer")
        else:
            # A dead connection is quiet too, so a first explanation does not rest on a short watch alone.
            if exists and time.monotonic() >= until - _MARGIN:
                if not self._quiet_left:
                    return self.csr
                if self._run.left() < _ANSWER_SECONDS:
                    return None
        # It may have been deleted, or cannot be watched from here: ask for it by name, at a polite pace.
        self._run.sleep(min(0.25, max(0.0, until - time.monotonic())))
        reply = self.csrs.get(name)
        if reply.status == 404:
            return self._file(self._key)
        if reply.status in (401, 403):
            raise self._refusal(reply)
        csr = Csr(self.csrs.api.expect(reply))
        self._check_is_ours(csr, self._key)
        return csr

    def _outcome(self) -> KeyPair | None:
        csr = self.csr
        if csr.refusal:
            self._pending.discard(self._label)
            whose = f"CSR {csr.name} for {self.subject.user}"
            asked = f"it asked for {self.subject.names}" if self.subject.names else ""
            raise Failure(refused(csr, whose, asked, then="run the same command again: it files a new CSR"))
        if not csr.certificate:
            return None
        try:
            pair = KeyPair(load_bundle(csr.certificate), self._key)
            if pair.leaf.common_name != self.subject.user:
                raise Malformed(f"it is for {pair.leaf.common_name}")
        except Malformed as problem:
            self._pending.discard(self._label)
            raise Failure(
                error(
                    Cause.CERTIFICATE_UNUSABLE,
                    f"The certificate in CSR {csr.name} cannot be used: {problem}.",
                    fix=f"Correct whatever signs for {self._signer}, and run the same command again.",
                )
            ) from None
        return pair

    def _why(self, why_pending: Callable[[Csr], Finding]) -> Finding:
        # Nothing is known to approve a serving request, so that it waits is news however recent it is.
        if self._quiet_left and not (self.csr.undecided and self._signer == SERVING_SIGNER):
            return error(
                Cause.INTERRUPTED,
                f"The time ran out before the cluster could answer CSR {self.csr.name}.",
                fix="Run the same command again, with a longer --timeout. It resumes the same CSR.",
            )
        if self.csr.undecided:
            return why_pending(self.csr)
        return unsigned(f"CSR {self.csr.name} is approved", self._signer)


def refused(csr: Csr, whose: str, *evidence: str, then: str) -> Finding:
    """For a CSR that has a `refusal`. `then` is how to ask again."""
    denied = text_at(csr.refusal, "type") == "Denied"
    return error(
        Cause.CSR_DENIED if denied else Cause.CSR_SIGNER_MISSING,
        f"{whose} was {'denied' if denied else 'refused by its signer'}.",
        f"{text_at(csr.refusal, 'reason')}: {text_at(csr.refusal, 'message')}",
        *evidence,
        fix=f"Correct the names or the policy that the reason mentions, and {then}.",
    )


def unsigned(approved: str, signer: str) -> Finding:
    return error(
        Cause.CSR_SIGNER_MISSING,
        f"{approved}, and nothing has signed it.",
        f"its signer is {signer}",
        fix="On the control plane, check that kube-controller-manager runs, with "
        "--cluster-signing-cert-file and --cluster-signing-key-file naming a CA that has not expired.",
    )


def approve_command(csr_name: str) -> str:
    return command("kubectl", "certificate", "approve", *operands(csr_name))


def held_by_policy(csr: Csr, readers: Sequence[Api]) -> Finding | None:
    """Why kubejoin's approver leaves the request waiting, where one of `readers` may read its Event."""
    events = (api.get_or_empty(csr.event_path) for api in readers)
    event = next((each for each in events if text_at(each, "message")), None)
    if event is None:
        return None
    said = text_at(event, "message")
    summary = f"The approver has not approved CSR {csr.name}, because of {said}."
    if (kind := kind_of(csr)) and kind in _WHILE_HELD:
        return error(Cause.CLIENT_CSR_UNAPPROVED, summary, fix=_WHILE_HELD[kind])
    if csr.signer != SERVING_SIGNER:
        # Approving it by hand would undo the token's single use.
        return error(
            Cause.CLIENT_CSR_UNAPPROVED,
            summary,
            fix="On the control plane, see what the token is for: kubejoin binding list. If it is spent, find out "
            "which machine has that name; to give the name to this one, run: "
            "kubejoin token create --node NAME --ip IP --replace",
        )
    if text_at(event, "reason") in _ABOUT_THE_CLUSTER:
        return error(
            Cause.SERVING_CSR_UNAPPROVED,
            summary,
            fix="No flag of the approver allows this, because the certificate could impersonate the API server or a "
            "Service. On a worker, request only the machine's own name and addresses: correct --node-name, --node-ip "
            "or --san. For a control-plane host, `kubejoin doctor cluster` gives the steps.",
        )
    return error(
        Cause.SERVING_CSR_UNAPPROVED,
        summary,
        fix="On the control plane, list the node's names with `kubejoin binding set`, or widen the approver's "
        f"--allow-cidr or --allow-name. To overrule the policy: {approve_command(csr.name)}",
    )


def not_looked_at(csr: Csr) -> Finding:
    """For a request that only kubejoin's approver decides on, and about which it has said nothing."""
    if kind_of(csr) is Kind.REGISTRATION:
        summary = f"CSR {csr.name} registers a node's recovery key, and kubejoin's approver has not reviewed it yet."
        return warning(Cause.RECOVERY_UNAVAILABLE, summary, fix=START_OR_UPGRADE)
    is_bound = kind_of(csr) is Kind.BOUND
    return error(
        Cause.CLIENT_CSR_UNAPPROVED,
        f"CSR {csr.name} is from a {_TOKENS[kind_of(csr)]} token, and kubejoin's approver has not reviewed it yet.",
        fix=START_APPROVER if is_bound else START_OR_UPGRADE,
    )


def _is_dead(csr: Csr) -> bool:
    if csr.refusal:
        return True
    try:
        return bool(csr.certificate) and load_bundle(csr.certificate)[0].not_after < datetime.now(UTC)
    except Malformed:
        return True
