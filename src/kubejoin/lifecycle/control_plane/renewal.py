"""Decides which of a control plane's certificates are replaced, and until when the new ones last. Pure."""

from collections.abc import Iterator
from datetime import datetime, timedelta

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
from kubejoin.pki.certificate import Certificate, stamp
from kubejoin.pki.names import SubjectAltNames
from kubejoin.pki.succession import with_successors

# cmd/kubeadm/app/constants/constants.go
_LIFETIME, _CA_LIFETIME = timedelta(days=365), timedelta(days=3650)


class Calendar:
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
        yield from filter(None, map(self._reissue, self._plane.files.leaves.values()))
        yield from self._copies_of_the_ca()

    def end_of(self, authority: Authority) -> datetime:
        """When a CA ends, once it has been renewed."""
        renewal = self._renewals.get(authority.path)
        return (renewal and renewal.ends) or authority.certificate.not_after

    def next_end(self, leaf: Leaf) -> datetime | None:
        """When a certificate that replaced `leaf` would end. None if this host cannot sign one."""
        issuer = self._plane.files.issuer_of(leaf)
        return min(self._now + self._lifetime, self.end_of(issuer)) if issuer else None

    def due_in(self, leaf: Leaf) -> float:
        return self._due_in(leaf.certificate, self.notice)

    def first_due(self) -> float | None:
        """The seconds until a certificate is due whose replacement would last longer."""
        waits = [
            self.due_in(leaf)
            for leaf in self._plane.files.leaves.values()
            if self.due_in(leaf) > 0 and self._plane.files.issuer_of(leaf)
        ]
        return min(waits, default=None)

    def missing_names(self, leaf: Leaf) -> SubjectAltNames:
        """Those of --api-san that the API server's certificate lacks."""
        is_served = leaf.path == self._plane.files.api_certificate
        wanted = self._desired.spec(CONTROL_PLANE).extra_names if is_served else SubjectAltNames()
        return wanted - leaf.certificate.names

    def why_wanted(self, leaf: Leaf) -> str:
        """Why this command would replace `leaf` if it could, or "" if it would not."""
        if missing := self.missing_names(leaf):
            return f"It is not valid for {missing}."
        return self._why(leaf.certificate, self._desired.spec(CONTROL_PLANE), self.notice)

    def why_ca_wanted(self, authority: Authority) -> str:
        spec = self._desired.spec(AUTHORITY)
        is_asked = spec.need is Need.ALWAYS
        return self._why(authority.certificate, spec, self.ca_notice) if is_asked else ""

    def _why(self, certificate: Certificate, spec: CertificateSpec, notice: timedelta) -> str:
        if certificate.not_after < self._now:
            return f"It expired at {stamp(certificate.not_after)}."
        if certificate.not_before > self._now and self._desired.force:
            return f"It is not valid before {stamp(certificate.not_before)}."
        if spec.renewal is Renewal.NOW:
            return "That was asked for."
        return (
            "It is due."
            if spec.renewal is Renewal.WHEN_DUE and self._due_in(certificate, notice) <= 0
            else ""
        )

    def _due_in(self, certificate: Certificate, notice: timedelta) -> float:
        warned_in = (certificate.not_after - notice - self._now).total_seconds()
        return min(seconds_until(DUE, certificate, self._now), warned_in)

    def _renewal(self, authority: Authority) -> Action | None:
        held, what = authority.certificate, f"CA certificate {authority.path}"
        published = self._plane.published.cluster_info if self._plane.published else ()
        [later] = with_successors((held,), published, self._now)
        is_good_enough = self._desired.spec(AUTHORITY).renewal is not Renewal.NOW
        if later != held and is_good_enough and self._due_in(later, self.ca_notice) > 0:
            why, ends, given = "The cluster has a later one for the same key.", later.not_after, later
        else:
            why, ends, given = self.why_ca_wanted(authority), self._now + self._ca_lifetime, None
            gains = ends > held.not_after or held.not_before > self._now
            if not (why and can_renew(authority) and gains):
                return None
        return Action(
            Step.RENEW_CA,
            what,
            why,
            Cause.CA_EXPIRED,
            AUTHORITY,
            paths=(authority.path,),
            ends=ends,
            given=given,
        )

    def _reissue(self, leaf: Leaf) -> Action | None:
        why, ends, held = self.why_wanted(leaf), self.next_end(leaf), leaf.certificate
        if not why or ends is None or ends <= self._now:
            return None
        missing, is_forced = (
            self.missing_names(leaf),
            self._desired.spec(CONTROL_PLANE).renewal is Renewal.NOW,
        )
        if ends <= held.not_after and not (missing or is_forced or held.not_before > self._now):
            return None  # Its CA ends as soon as it does, or it was made to last longer than new ones do.
        what = f"certificate {leaf.path}" if leaf.key_path else f"certificate in {leaf.path}"
        return Action(
            Step.REISSUE,
            what,
            why,
            CONTROL_PLANE.expired,
            CONTROL_PLANE,
            missing,
            paths=(leaf.path,),
            ends=ends,
        )

    def _copies_of_the_ca(self) -> Iterator[Action]:
        files = self._plane.files
        renewed = {files.authorities[path].certificate.public_key for path in self._renewals}
        for config in files.kubeconfigs.values():
            held = config.server.ca or ()
            is_behind = with_successors(held, files.ca, self._now) != held
            if config.holds_its_ca and (is_behind or any(each.public_key in renewed for each in held)):
                why = f"{files.cluster_ca} has a later certificate for the same key."
                yield Action(
                    Step.COPY_CA, f"CA in {config.path}", why, Cause.CA_EXPIRED, paths=(config.path,)
                )


def can_renew(authority: Authority) -> bool:
    """Only a root signs for itself."""
    return authority.signer is not None and authority.certificate.issued_by(authority.certificate)
