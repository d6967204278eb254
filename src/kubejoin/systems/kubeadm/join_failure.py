"""Names the cause of a failed `kubeadm join --control-plane`, by the phase and the checks that it names. Pure."""

import re

from kubejoin.cluster.shared_keys import NEW_TOKEN_COMMAND
from kubejoin.findings import Cause, Finding, error
from kubejoin.host.programs import ProgramResult
from kubejoin.kube.etcd import Member
from kubejoin.systems.kubeadm.images import how_to_get

_MOST_LINES = 6
_IMAGE = re.compile(r"\[ERROR ImagePull\]: failed to pull image \"?([\w.:/@-]{0,300}\w)")
# The member is added in control-plane-join/etcd, or in later releases in etcd-join.
_ETCD = re.compile(r"error execution phase (check-etcd|etcd-join|control-plane-join/etcd)")
_KEYS = re.compile(r"phase control-plane-prepare/download-certs|failure loading (certificate|key) for")
_AGAIN = "Then run the same command again."
_MEMBER_FIX = (
    "Open TCP ports 2379 and 2380 between all control-plane hosts, in both directions, and check this host's "
    f"advertised address and any patch of etcd's manifest. {_AGAIN}"
)


def why_it_failed(outcome: ProgramResult) -> Finding:
    said = _complaints(outcome)
    if image := _IMAGE.search(outcome.errors):
        summary = f"kubeadm could not pull {image[1]}."
        return error(Cause.JOIN_IMAGE_UNAVAILABLE, summary, *said, fix=how_to_get(image[1]))
    if _ETCD.search(outcome.errors):
        return error(
            Cause.ETCD_JOIN_FAILED, "kubeadm could not add this host to etcd.", *said, fix=_MEMBER_FIX
        )
    if _KEYS.search(outcome.errors):
        summary = "kubeadm did not find the control plane's shared keys on this host."
        fix = f"On a control-plane host, create a new join command: {NEW_TOKEN_COMMAND}"
        return error(Cause.CONTROL_PLANE_CERTS_MISSING, summary, *said, fix=fix)
    return error(
        Cause.CONTROL_PLANE_JOIN_FAILED,
        "kubeadm could not add this host to the control plane.",
        *said,
        fix=f"Fix the problem that kubeadm reports. {_AGAIN}",
    )


def with_its_learner(finding: Finding, learner: Member) -> Finding:
    """A kubeadm that the deadline ends names no phase. The learner that it leaves shows where it waited."""
    if finding.cause is not Cause.CONTROL_PLANE_JOIN_FAILED:
        return finding
    return error(
        Cause.ETCD_JOIN_FAILED,
        "This host was added to etcd as a learner, and never became a voting member.",
        f"{learner}: {learner.problem or 'it had not caught up'}",
        *(f"kubeadm: {line}" for line in finding.evidence),
        fix=_MEMBER_FIX,
    )


def _complaints(outcome: ProgramResult) -> list[str]:
    """Its errors, without the warnings that each retry logs."""
    lines = [line.strip() for line in outcome.errors.splitlines()]
    telling = [line for line in lines if line.lower().startswith(("error", "[error"))]
    return telling[-_MOST_LINES:] or outcome.words()
