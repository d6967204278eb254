"""Issuers for an agent that dials its server's host and verifies that host, whatever its kubeconfig says.

They verify the server in the same way, so a target that the agent could not use fails before a secret is spent.
"""

from kubejoin.enroll.base import Issuer, Session
from kubejoin.enroll.bootstrap import BootstrapIssuer
from kubejoin.enroll.discovery import Trust
from kubejoin.findings import Cause, Failure, error
from kubejoin.frozen import frozen
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.server import Credential, UnverifiedServer
from kubejoin.run import Run
from kubejoin.systems.microk8s.issuer import MicroK8sIssuer


def direct(issuer: Issuer, chosen: Endpoint | None) -> Issuer:
    """`chosen` is the server that the operator wants the agent to use in place of the target."""
    if isinstance(issuer, BootstrapIssuer):
        return _Bootstrap(**vars(issuer), chosen=chosen)
    assert isinstance(issuer, MicroK8sIssuer)
    return _MicroK8s(issuer, chosen)


@frozen
class _Bootstrap(BootstrapIssuer):
    chosen: Endpoint | None = None

    def plan(self, run: Run) -> tuple[list[UnverifiedServer], Trust, Credential]:
        candidates, trust, credential = super().plan(run)
        plain = [
            UnverifiedServer(each.endpoint) if self.chosen in (None, each.endpoint) else each
            for each in candidates
        ]
        return plain, trust, credential


@frozen
class _MicroK8s:
    issuer: MicroK8sIssuer
    chosen: Endpoint | None

    @property
    def has_secret(self) -> bool:
        return self.issuer.has_secret

    @property
    def target_names_a_ca(self) -> bool:
        return self.issuer.target_names_a_ca

    def connect(self, run: Run) -> Session:
        session = self.issuer.connect(run)
        names = session.contact.chain[0].names  # The API server has the cluster agent's certificate.
        if session.tls_server_name is None or (self.chosen and self.chosen.host in names.texts()):
            return session
        session.close()
        host = (self.chosen or session.contact.endpoint).host
        raise Failure(
            error(
                Cause.API_CERT_SAN_MISSING,
                f"The API server's certificate is not valid for {host}, and this agent cannot be told to "
                "expect another name.",
                f"it is valid for {names}",
                "the token has not been used",
                fix=f"Put an address that it lists in place of {host}. Or, on the control plane, add {host} to "
                "certs/csr.conf.template and run `microk8s refresh-certs --cert server.crt`.",
            )
        )
