"""Finds what is wrong with a node's serving certificate. Pure."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from kubejoin.findings import Cause, Finding, Severity, error, info, warning
from kubejoin.lifecycle.certificates import (
    SERVING,
    ServingFlaw,
    Validity,
    date_finding,
    serving_flaw,
    validity,
)
from kubejoin.lifecycle.model import Check, Desired, Fault, Need, Observed, Step, Waiver
from kubejoin.pki.certificate import Bundle
from kubejoin.pki.names import SubjectAltNames, node_name_of

ASK_AGAIN = "run the same command with --serving-cert always."


def serving_faults(observed: Observed, desired: Desired, now: datetime | None) -> Iterator[Fault]:
    """Where kubejoin cannot give the agent a certificate, each fault says what the operator must do."""
    obstacle = observed.installed.settings.obstacles.get(SERVING)
    for fault in _faults(observed, desired, now):
        yield replace(fault, finding=replace(fault.finding, fix=obstacle.fix)) if obstacle else fault


def _faults(observed: Observed, desired: Desired, now: datetime | None) -> Iterator[Fault]:
    installed, cluster, process = observed.installed, observed.cluster, observed.process
    ca = cluster.server.ca if cluster.server else installed.ca
    reported = cluster.node.addresses if cluster.node else SubjectAltNames()
    chain = installed.serving.chain if installed.serving else process.served if process else None
    flaw = serving_flaw(chain, ca, reported) if chain else None

    if installed.settings.serves_client:
        yield _nameless(observed)
    elif flaw is ServingFlaw.SELF_SIGNED or (not chain and installed.unused_serving):
        unused = installed.unused_serving
        fit = unused and now and validity(unused.leaf, now) is Validity.VALID
        fit = fit and unused and not serving_flaw(unused.chain, ca, reported)
        yield _self_signed(observed, desired, chain, Step.SERVE_STORED if fit else Step.REQUEST)
        if chain and now and (dated := _dates(observed, chain, now, renewable=False)):
            verified = cluster.settings.verification
            yield dated if verified is not False else replace(dated, finding=dated.finding.as_warning())
    elif not chain:
        yield from _missing(observed)
    elif installed.serving:  # A signed one that only the port shows is not kubejoin's to judge.
        renewable = bool(node_name_of(chain[0].common_name))
        if now and (dated := _dates(observed, chain, now, renewable=renewable)):
            yield dated
        if flaw:
            yield _unfit(observed, chain, flaw, reported)
        elif lost := _lost_at_upgrade(observed):
            yield lost


def _dates(observed: Observed, chain: Bundle, now: datetime, *, renewable: bool) -> Fault | None:
    only_due = renewable and validity(chain[0], now) is Validity.ENDING
    fix = "Run: " + observed.advice.signing("renew" if only_due else "repair")
    if (finding := date_finding(chain[0], now, SERVING, "the node's", fix=fix)) is None:
        return None
    # With no remedy, `repair` leaves it to `renew` or to the clock.
    remedy = None if only_due or finding.cause is Cause.CLOCK_SKEW else Step.REQUEST
    return Fault(Check.SERVING, finding, remedy, waiver=Waiver.FAULTY_SERVING)


def _missing(observed: Observed) -> Iterator[Fault]:
    settings, process = observed.installed.settings, observed.process
    seen = process is not None and process.served == ()
    if settings.needs_serving or SERVING in settings.rotates or seen:
        finding = (error if settings.needs_serving or seen else warning)(
            Cause.SERVING_CSR_UNAPPROVED,
            f"{observed.advice.unit} is configured to use a CA-signed serving certificate, and has none.",
            "kubectl logs and exec cannot work for this node",
            fix="Approve its CSR on the control plane (kubectl get csr), or run: "
            + observed.advice.signing("repair"),
        )
        yield Fault(Check.SERVING, finding, Step.REQUEST, waiver=Waiver.NO_SIGNED_SERVING)


def awaited_finding() -> Finding:
    """The warning for a new node whose kubelet requests its first serving certificate itself."""
    return warning(
        Cause.SERVING_CSR_UNAPPROVED,
        "The kubelet's first serving certificate awaits approval.",
        "kubectl logs and exec cannot work for this node until its CSR is approved",
        fix="On the control plane, find the node's newest CSR with `kubectl get csr` and approve it.",
    )


def self_signed_finding(verification: bool | None, summary: str, *evidence: str, remedy: str) -> Finding:
    """Grades a self-signed certificate, which is kubeadm's default and harmless until something verifies kubelets.

    `remedy` is the lower-case clause that gets the node a signed one.
    """
    gradings: dict[bool | None, tuple[Severity, str, str]] = {
        True: ("error", "the API server verifies kubelets, so kubectl logs and exec fail", "To replace it"),
        False: (
            "info",
            "the API server does not verify kubelets, so kubectl logs and exec work",
            "This is kubeadm's default, and needs no action. If metrics-server is to verify this kubelet",
        ),
        None: (
            "warning",
            "metrics-server rejects it by default, as does an API server with --kubelet-certificate-authority",
            "If either must verify this kubelet",
        ),
    }
    severity, consequence, when = gradings[verification]
    return Finding(
        Cause.SERVING_CERT_SELF_SIGNED, severity, summary, (*evidence, consequence), f"{when}, {remedy}"
    )


def _self_signed(observed: Observed, desired: Desired, chain: Bundle | None, step: Step) -> Fault:
    had_one, remedy = observed.installed.unused_serving is not None, _remedy(observed, desired)
    finding = self_signed_finding(
        observed.cluster.settings.verification,
        f"{observed.advice.unit} uses a self-signed serving certificate.",
        f"it is {chain[0].subject}, for {chain[0].names}" if chain else "",
        "it has no IP address" if chain and not chain[0].names.ips else "",
        "its certificate directory holds a CA-signed one, but serverTLSBootstrap is off" if had_one else "",
        remedy=remedy,
    )
    if had_one and finding.severity != "error":
        finding = replace(finding.as_warning(), fix=f"To use the CA-signed one again, {remedy}")
    return Fault(
        Check.SERVING, finding, step, waiver=Waiver.FAULTY_SERVING if had_one else Waiver.NO_SIGNED_SERVING
    )


def _remedy(observed: Observed, desired: Desired) -> str:
    """How to get a signed certificate. A join or a repair can do that itself, so neither ends by advising `repair`."""
    is_a_join = (
        desired.join or desired.spec(SERVING).need is Need.IF_EXPECTED
    )  # A control plane's has no goal.
    return ASK_AGAIN if is_a_join or desired.repairs else f"run: {observed.advice.signing('repair')}"


def _nameless(observed: Observed) -> Fault:
    """This is how the system's own join leaves a node that works, so only an explicit request changes it."""
    finding = info(
        Cause.SERVING_CERT_SELF_SIGNED,
        f"{observed.advice.unit} serves its client certificate, which has no SANs.",
        "metrics-server rejects it by default, as does an API server with --kubelet-certificate-authority",
        fix="To get one with the node's addresses, run: "
        + observed.advice.kubejoin("repair", "--serving-cert", "always", "--approve"),
    )
    return Fault(Check.SERVING, finding)


def _unfit(observed: Observed, chain: Bundle, flaw: ServingFlaw, reported: SubjectAltNames) -> Fault:
    fix, missing = f"Run: {observed.advice.signing('repair')}", reported - chain[0].names
    if flaw is ServingFlaw.REPLACED_CA:
        summary = "The serving certificate comes from a CA that the cluster no longer has."
        finding = error(Cause.NODE_CA_WRONG, summary, fix=fix)
    else:
        # kubeadm has the API server dial an address first; by default it dials the host name.
        finding = (error if missing.ips else warning)(
            Cause.NODE_IP_WRONG,
            f"The serving certificate is not valid for the Node's address {missing}.",
            f"it is valid for {chain[0].names}",
            fix=fix,
        )
    return Fault(Check.SERVING, finding, Step.REQUEST, waiver=Waiver.FAULTY_SERVING)


def _lost_at_upgrade(observed: Observed) -> Fault | None:
    """What the operator set up is theirs to keep. What kubejoin set up must last."""
    settings, ours = observed.cluster.settings, observed.record and observed.record.serving_names
    if not (ours and observed.installed.settings.upgrade_resets_serving):
        return None
    if settings.kubelet is None or settings.kubelet_asks:
        return None
    finding = warning(
        Cause.SERVING_CERT_SELF_SIGNED,
        "The kubelet will go back to a self-signed certificate at the node's next upgrade.",
        "serverTLSBootstrap is set only in a file that the upgrade rewrites from the cluster's kubelet-config",
        fix=observed.advice.run("repair"),
    )
    return Fault(Check.SERVING, finding, Step.SERVE_STORED, waiver=Waiver.FAULTY_SERVING)
