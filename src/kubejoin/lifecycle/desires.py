"""What `join`, `repair` and `renew` want of a node. Nothing else distinguishes the three. Pure."""

from dataclasses import replace

from kubejoin.lifecycle.certificates import AUTHORITY, CLIENT, CONTROL_PLANE, SERVING
from kubejoin.lifecycle.model import CertificateSpec, Desired, JoinGoal, Need, Renewal, Start, Waiver
from kubejoin.options import ServingMode
from kubejoin.pki.names import Address, SubjectAltNames

_ANY_SERVING = frozenset({Waiver.NO_SIGNED_SERVING, Waiver.FAULTY_SERVING})
_NO_NAMES = SubjectAltNames()


def for_join(
    goal: JoinGoal,
    *,
    serving: ServingMode = "auto",
    name: str | None = None,
    ips: tuple[Address, ...] = (),
    sans: SubjectAltNames = _NO_NAMES,
    approve: bool = False,
    force: bool = False,
    start: bool = True,
) -> Desired:
    need, waivers = {
        "auto": (Need.IF_EXPECTED, frozenset({Waiver.NO_SIGNED_SERVING})),
        "always": (Need.ALWAYS, frozenset()),
        "never": (Need.NEVER, _ANY_SERVING),
    }[serving]
    return Desired(
        (CertificateSpec(CLIENT, Need.ALWAYS), CertificateSpec(SERVING, need, extra_names=sans)),
        join=goal,
        name=name,
        ips=ips,
        has_secret=True,
        approve=approve,
        force=force,
        start=Start.AFTER_CHANGE if start else Start.NEVER,
        watches_agent=start,
        waivers=waivers,
    )


def for_repair(
    *,
    serving: ServingMode = "auto",
    name: str | None = None,
    ips: tuple[Address, ...] = (),
    sans: SubjectAltNames = _NO_NAMES,
    has_secret: bool = False,
    names_a_ca: bool = False,
    approve: bool = False,
    force: bool = False,
) -> Desired:
    need = {"auto": Need.FIT, "always": Need.ALWAYS, "never": Need.NEVER}[serving]
    return Desired(
        (CertificateSpec(CLIENT, Need.ALWAYS), CertificateSpec(SERVING, need, extra_names=sans)),
        repairs=True,
        name=name,
        ips=ips,
        has_secret=has_secret,
        names_a_ca=names_a_ca,
        approve=approve,
        force=force,
        start=Start.WHENEVER_NEEDED,
        waivers=_ANY_SERVING if need is Need.NEVER else frozenset(),
    )


def for_renew(*, force: bool = False, approve: bool = False) -> Desired:
    """`renew` only keeps the node's certificates valid, so a stopped agent or an outage does not fail it."""
    renewal = Renewal.NOW if force else Renewal.WHEN_DUE
    return Desired(
        tuple(CertificateSpec(role, Need.HELD, renewal) for role in (CLIENT, SERVING)),
        approve=approve,
        start=Start.UNLESS_STOPPED,
        waivers=frozenset({Waiver.OUTAGE, Waiver.STOPPED, Waiver.NO_SIGNED_SERVING}),
    )


def with_control_plane(
    desired: Desired, *, ca: bool = False, api_names: SubjectAltNames = _NO_NAMES
) -> Desired:
    """The same for the control plane on this host. A repair renews its CAs only once they have expired."""
    renewal = desired.spec(CLIENT).renewal
    specs = (
        CertificateSpec(
            AUTHORITY, Need.ALWAYS if ca or desired.repairs else Need.HELD, renewal if ca else Renewal.NO
        ),
        CertificateSpec(CONTROL_PLANE, Need.ALWAYS, renewal, api_names),
    )
    return replace(desired, certificates=(*desired.certificates, *specs))
