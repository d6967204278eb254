"""Connects to a Karmada control plane with a bootstrap token, and detects its generation."""

from collections.abc import Sequence
from dataclasses import replace

from kubejoin.enroll import inputs
from kubejoin.enroll.base import Issuer
from kubejoin.enroll.bootstrap import BootstrapIssuer, BootstrapSession
from kubejoin.findings import Cause, Failure, error
from kubejoin.kube import csr as csr_api
from kubejoin.kube.api import Api
from kubejoin.kube.inputs import listed
from kubejoin.kube.server import Server
from kubejoin.options import TrustOptions
from kubejoin.run import Run
from kubejoin.systems.karmada.advice import CONTROL_PLANE
from kubejoin.systems.karmada.generation import GENERATIONS, Generation


class _KarmadaIssuer(BootstrapIssuer):
    """Only this connection gets Karmada's advice: the same run talks to the member, which is another cluster."""

    def connect(self, run: Run) -> BootstrapSession:
        return super().connect(run.advising(replace(run.advice, control_plane=CONTROL_PLANE)))


def read_issuer(targets: Sequence[str], options: TrustOptions, known: Server | None = None) -> Issuer:
    """Check the targets, the token and what to trust. Like karmadactl, it takes no port to mean 443."""
    urls = [target if "/" in target else f"https://{target}" for target in listed(targets)]
    return _KarmadaIssuer(**vars(inputs.read_issuer(urls, options, known, advice=CONTROL_PLANE)))


def detect(token: Api) -> Generation:
    """Learn from a token's rights how this Karmada registers agents."""
    for each in GENERATIONS:
        if token.can_i("create", csr_api.GROUP, csr_api.RESOURCE, subresource=each.subresource):
            return each
    raise Failure(
        error(
            Cause.BOOTSTRAP_RBAC_MISSING,
            f"{token.server.endpoint} accepts the token, but would not approve an agent's CSR from it.",
            *(f"it may not create {csr_api.RESOURCE}/{each.subresource}" for each in GENERATIONS),
            fix=f"If the token is not in Karmada's default group, make one that is with {CONTROL_PLANE.new_token}. "
            f"Otherwise give the control plane the roles that Karmada's operator leaves out: {CONTROL_PLANE.prepare}",
        )
    )
