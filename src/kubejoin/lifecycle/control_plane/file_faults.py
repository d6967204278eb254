"""Finds what is wrong with a control plane's certificates, and with the copies of them. Pure."""

from collections.abc import Iterator
from datetime import datetime

from kubejoin.findings import Cause, Finding, command, error, info, warning
from kubejoin.formats.duration import format_duration
from kubejoin.host.checks import clock_finding
from kubejoin.lifecycle.advice import Advice
from kubejoin.lifecycle.certificates import CONTROL_PLANE, end_finding
from kubejoin.lifecycle.control_plane.model import Authority, ControlPlane, Leaf
from kubejoin.lifecycle.control_plane.renewal import RenewalSchedule, can_renew
from kubejoin.lifecycle.model import Check, Desired, Fault, Step
from kubejoin.pki.certificate import stamp
from kubejoin.pki.succession import with_successors


def file_faults(
    plane: ControlPlane, schedule: RenewalSchedule, desired: Desired, advice: Advice, now: datetime
) -> Iterator[Fault]:
    """Root causes first. A fault that is `blocking` prevents any change to the files."""
    files = plane.files
    for finding in files.faults:
        yield Fault(Check.CONTROL_PLANE, finding, blocking=finding.severity == "error")
    if skew := _clock(plane, desired, advice, now):
        yield Fault(Check.CONTROL_PLANE, skew, blocking=True)
        return  # By a wrong clock, no date means anything.
    for authority in files.authorities.values():
        yield from _authority_faults(authority, plane, schedule, desired, advice, now)
    for leaf in files.leaves.values():
        yield from _leaf_faults(leaf, plane, schedule, desired, advice, now)
    for config in files.kubeconfigs.values():
        held = config.server.ca or ()
        if config.holds_its_ca and with_successors(held, files.cas, now) != held:
            summary = f"{config.path} has an older version of the CA certificate than {files.cluster_ca}."
            graded = warning if any(each.valid_at(now) for each in held) else error
            finding = graded(Cause.CA_EXPIRED, summary, fix=advice.run("renew", "--control-plane"))
            yield Fault(Check.CONTROL_PLANE, finding, Step.COPY_CA, config.path)
    for copy in plane.copies:
        left = copy.ends - now
        span = format_duration(left.total_seconds())
        finding = (warning if left <= schedule.notice else info)(
            Cause.KUBECONFIG_COPY_OLD,
            f"{copy.path} is an outdated copy of {copy.original.name}.",
            f"it works for another {span}" if copy.ends > now else f"it stopped working {span} ago",
            "copies on other machines need updating too",
            fix=f"If it holds no other cluster, run: {command('cp', copy.original, copy.path)}",
        )
        yield Fault(Check.CONTROL_PLANE, finding)


def _clock(plane: ControlPlane, desired: Desired, advice: Advice, now: datetime) -> Finding | None:
    """Another host's clock shows that this one is wrong, and so does a certificate from the future."""
    platform, files = advice.system.platform, plane.files
    if (skew := clock_finding(plane.clock_offset, None, platform)) and skew.severity == "error":
        return skew
    held: list[Authority | Leaf] = [*files.authorities.values(), *files.leaves.values()]
    early = [each for each in held if each.certificate.not_before > now]
    if not early or (desired.control_plane and desired.force):
        return None
    return error(
        Cause.CLOCK_SKEW,
        f"By this machine's clock, {early[0].path} is not valid yet.",
        f"it is valid from {stamp(early[0].certificate.not_before)}, and the clock says {stamp(now)}",
        fix=f"To set this machine's time, {platform.set_clock}. If the clock is right, run: "
        + advice.kubejoin("repair", "--control-plane", "--force"),
    )


def _authority_faults(
    authority: Authority,
    plane: ControlPlane,
    schedule: RenewalSchedule,
    desired: Desired,
    advice: Advice,
    now: datetime,
) -> Iterator[Fault]:
    # A bundle may hold a copy of a CA whose key lies beside another file.
    key, path = authority.certificate.public_key, authority.path
    is_ours = any(
        can_renew(each) and each.certificate.public_key == key for each in plane.files.authorities.values()
    )
    elsewhere = f"Have the CA's owner renew it with the same key, and put the new certificate in {path}."
    fix = advice.run("renew", "--control-plane", "--ca") if is_ours else elsewhere
    what = f"The CA certificate {path}"
    if dated := end_finding(authority.certificate, now, schedule.ca_notice, Cause.CA_EXPIRED, what, fix=fix):
        # An expired CA can sign nothing, so no file changes unless the CA is renewed too.
        is_final = is_ours and dated.severity == "error"
        yield Fault(Check.CONTROL_PLANE, dated, Step.RENEW_CA, path, blocking=is_final)
    elif not is_ours and (why := schedule.why_ca_wanted(authority)):
        summary = f"{what} was not renewed, because another CA issued it or its key is not on this host."
        yield Fault(Check.CONTROL_PLANE, warning(Cause.CA_KEY_UNUSABLE, summary, why, fix=elsewhere))


def _leaf_faults(
    leaf: Leaf,
    plane: ControlPlane,
    schedule: RenewalSchedule,
    desired: Desired,
    advice: Advice,
    now: datetime,
) -> Iterator[Fault]:
    held, issuer = leaf.certificate, plane.files.issuer_of(leaf)
    what = f"The certificate {leaf.path}" if leaf.key_path else f"The certificate in {leaf.path}"
    elsewhere = f"Have {held.issuer} sign a new one, put it in {leaf.path}, and run: " + advice.kubejoin(
        "renew", "--control-plane"
    )
    if issuer is None:
        fix = elsewhere
    elif issuer.certificate.not_after > max(held.not_after, now):
        fix = advice.run("renew", "--control-plane")
    elif can_renew(issuer):
        fix = advice.run("renew", "--control-plane", "--ca")
    else:
        fix = f"Have {issuer.path} renewed first, then run: {advice.kubejoin('renew', '--control-plane')}"
    cause = Cause.API_CERT_EXPIRED if leaf.path == plane.files.api_certificate else CONTROL_PLANE.expired
    if dated := end_finding(held, now, schedule.notice, cause, what, fix=fix):
        yield Fault(Check.CONTROL_PLANE, dated, Step.REISSUE, leaf.path)
    missing = schedule.missing_names(leaf)
    if (
        issuer is None
        and desired.control_plane
        and (missing or not dated)
        and (why := schedule.why_wanted(leaf))
    ):
        summary = f"{what} was not renewed, because the key of {held.issuer} is not on this host."
        graded = error if missing else warning
        yield Fault(Check.CONTROL_PLANE, graded(Cause.CA_KEY_UNUSABLE, summary, why, fix=elsewhere))
