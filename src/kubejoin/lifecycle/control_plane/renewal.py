"""Decides which of a control plane's certificates are replaced, and until when the new ones last. Pure."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from kubejoin.cluster.ca_keys import keys_of
from kubejoin.findings import Cause
from kubejoin.lifecycle.certificates import (
    AUTHORITY,
    CA_NOTICE,
    CONTROL_PLANE,
    CONTROL_PLANE_NOTICE,
    DUE,
    seconds_until,
)
from kubejoin.lifecycle.control_plane.model import Authority, ControlPlane, Leaf
from kubejoin.lifecycle.model import Action, CertificateSpec, Desired, Need, Renewal, Step
from kubejoin.pki.certificate import Bundle, Certificate, stamp
from kubejoin.pki.names import SubjectAltNames
from kubejoin.pki.succession import with_successors

# cmd/kubeadm/app/constants/constants.go
_LIFETIME, _CA_LIFETIME = timedelta(days=365), timedelta(days=3650)
_HAS_A_SUCCESSOR = "A newer certificate exists for the same CA key."


class RenewalSchedule:
    """When each certificate of one control plane is due, and what replaces it."""

    def __init__(self, plane: ControlPlane, desired: Desired, now: datetime) -> None:
        self._plane, self._desired, self._now = plane, desired, now.replace(microsecond=0)
        published = plane.published
        self._lifetime = (published and published.lifetime) or _LIFETIME
        self._ca_lifetime = (published and published.ca_lifetime) or _CA_LIFETIME
        # Where certificates are meant to be short-lived, a new one must not get a warning.
        self.notice = min(CONTROL_PLANE_NOTICE, self._lifetime * (1 - DUE))
        self.ca_notice = min(CA_NOTICE, self._ca_lifetime * (1 - DUE))
        authorities = plane.files.authorities.values() if desired.control_plane else ()
        self._renewals = {each.path: action for each in authorities if (action := self._renewal(each))}

    def actions(self) -> Iterator[Action]:
        """The CAs come first, so that what they sign may last as long as they now do."""
        yield from self._renewals.values()
        yield from self._followers()
        yield from filter(None, map(self._reissue, self._plane.files.leaves.values()))
        yield from self._copies_of_the_ca()

    def end_of(self, authority: Authority) -> datetime:
        """When a CA expires, once it has been renewed."""
        renewal = self._renewals.get(authority.path)
        return (renewal and renewal.ends) or authority.certificate.not_after

    def next_end(self, leaf: Leaf) -> datetime | None:
        """When its replacement would expire. None if this host cannot sign one.

        One that was made to last longer than new ones do keeps its expiry date, on which its owner relies.
        """
        issuer, held = self._plane.files.issuer_of(leaf), leaf.certificate
        ends = self._now + self._lifetime
        ends = max(ends, held.not_after) if held.not_before <= self._now else ends
        return min(ends, self.end_of(issuer)) if issuer else None

    def due_in(self, certificate: Certificate) -> float:
        """It is due once 70% of its own life has passed, if less than 30% of a new one's is left.

        It is also due from when it gets a warning.
        """
        lifetime, notice = (
            (self._ca_lifetime, self.ca_notice) if certificate.is_ca else (self._lifetime, self.notice)
        )
        left = certificate.not_after - self._now
        by_age = max(
            seconds_until(DUE, certificate, self._now), (left - lifetime * (1 - DUE)).total_seconds()
        )
        return min(by_age, (left - notice).total_seconds())

    def first_due(self) -> float | None:
        """The seconds until the next certificate that this host can sign is due."""
        files = self._plane.files
        waits = (self.due_in(leaf.certificate) for leaf in files.leaves.values() if files.issuer_of(leaf))
        return min((wait for wait in waits if wait > 0), default=None)

    def renews_the_clusters_ca(self) -> bool:
        return self._holds_a_renewed_key(self._plane.files.ca)

    def missing_names(self, leaf: Leaf) -> SubjectAltNames:
        """Those of --api-san that the API server's certificate lacks."""
        is_served = leaf.path == self._plane.files.api_certificate
        wanted = self._desired.spec(CONTROL_PLANE).extra_names if is_served else SubjectAltNames()
        return wanted - leaf.certificate.names

    def why_wanted(self, leaf: Leaf) -> str:
        """Why this command would replace `leaf` if it could, or "" if it would not."""
        if missing := self.missing_names(leaf):
            return f"It is not valid for {missing}."
        return self._why(leaf.certificate, self._desired.spec(CONTROL_PLANE))

    def why_ca_wanted(self, authority: Authority) -> str:
        spec = self._desired.spec(AUTHORITY)
        is_asked = spec.need is Need.ALWAYS
        return self._why(authority.certificate, spec) if is_asked else ""

    def _why(self, certificate: Certificate, spec: CertificateSpec) -> str:
        if certificate.not_after < self._now:
            return f"It expired at {stamp(certificate.not_after)}."
        if certificate.not_before > self._now and self._desired.force:
            return f"It is not valid before {stamp(certificate.not_before)}."
        if spec.renewal is Renewal.NOW:
            return "--force was given."
        return (
            "It is due for renewal."
            if spec.renewal is Renewal.WHEN_DUE and self.due_in(certificate) <= 0
            else ""
        )

    def _renewal(self, authority: Authority) -> Action | None:
        """A newer certificate from cluster-info is preferred, so that all hosts end up with the same one."""
        held, plane = authority.certificate, self._plane
        offered = [*(plane.published.cluster_info if plane.published else ()), *plane.files.cas]
        [later] = with_successors((held,), offered, self._now)
        why, ends = self.why_ca_wanted(authority), self._now + self._ca_lifetime
        signs = why and can_renew(authority) and (ends > held.not_after or held.not_before > self._now)
        if later != held and not self._desired.has_revived and not (signs and self.due_in(later) <= 0):
            return replace(_ca_action(authority, _HAS_A_SUCCESSOR), ends=later.not_after, given=later)
        return replace(_ca_action(authority, why), ends=ends) if signs else None

    def _followers(self) -> Iterator[Action]:
        """The CA files that hold a copy of one that is renewed in another file."""
        files = self._plane.files
        for authority in files.authorities.values():
            is_behind = with_successors(authority.bundle, files.cas, self._now) != authority.bundle
            if authority.path not in self._renewals and (
                is_behind or self._holds_a_renewed_key(authority.bundle)
            ):
                yield _ca_action(authority, _HAS_A_SUCCESSOR)

    def _holds_a_renewed_key(self, bundle: Bundle) -> bool:
        renewed = (self._plane.files.authorities[path].certificate for path in self._renewals)
        return not keys_of(renewed).isdisjoint(keys_of(bundle))

    def _reissue(self, leaf: Leaf) -> Action | None:
        why, ends, held = self.why_wanted(leaf), self.next_end(leaf), leaf.certificate
        if not why or ends is None or ends <= self._now:
            return None
        missing, is_forced = (
            self.missing_names(leaf),
            self._desired.spec(CONTROL_PLANE).renewal is Renewal.NOW,
        )
        if ends <= held.not_after and not (missing or is_forced or held.not_before > self._now):
            return (
                None  # Its CA expires no later than it does, or it was made to last longer than new ones do.
            )
        what = f"certificate {leaf.path}" if leaf.key_path else f"certificate in {leaf.path}"
        action = Action(Step.REISSUE, what, why, CONTROL_PLANE.expired, CONTROL_PLANE, missing)
        return replace(action, paths=(leaf.path,), ends=ends)

    def _copies_of_the_ca(self) -> Iterator[Action]:
        files = self._plane.files
        for config in files.kubeconfigs.values():
            held = config.server.ca or ()
            is_behind = with_successors(held, files.cas, self._now) != held
            if config.holds_its_ca and (is_behind or self._holds_a_renewed_key(held)):
                what = f"CA in {config.path}"
                yield Action(Step.COPY_CA, what, _HAS_A_SUCCESSOR, Cause.CA_EXPIRED, paths=(config.path,))


def _ca_action(authority: Authority, why: str) -> Action:
    what = f"CA certificate {authority.path}"
    return Action(Step.RENEW_CA, what, why, Cause.CA_EXPIRED, AUTHORITY, paths=(authority.path,))


def can_renew(authority: Authority) -> bool:
    """Only a root signs for itself."""
    return authority.signer is not None and authority.certificate.issued_by(authority.certificate)
