"""The ways in which a control-plane host reaches the API and etcd, with its own files."""

from dataclasses import replace
from datetime import datetime, timedelta

from kubejoin.kube.etcd import Etcd, EtcdAccess
from kubejoin.kube.server import Credential, Server
from kubejoin.lifecycle.control_plane.model import ControlPlaneFiles, Job
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.request import Subject
from kubejoin.pki.signing import issue
from kubejoin.run import Run

_ADMINISTRATOR = Subject("kubejoin", ("system:masters",))
_LIFETIME = timedelta(hours=1)


def short_lived_administrator(ca: KeyPair, now: datetime) -> KeyPair:
    """A one-hour administrator's certificate, which works even when admin.conf has expired or is missing."""
    return issue(_ADMINISTRATOR, "client", ca, now, now + _LIFETIME)


def short_lived_etcd_client(ca: KeyPair, now: datetime) -> KeyPair:
    return issue(Subject("kubejoin"), "client", ca, now, now + _LIFETIME)


def administrator(files: ControlPlaneFiles, now: datetime, *, may_sign: bool) -> Credential:
    """An administrator's credential. A read-only command signs nothing, and uses admin.conf."""
    authority = files.authorities.get(files.cluster_ca)
    if may_sign and authority and authority.signer and authority.certificate.valid_at(now):
        return Credential(pair=short_lived_administrator(authority.signer, now))
    leaf = files.admin.leaf if files.admin else None
    return Credential(pair=leaf.pair if leaf and leaf.certificate.valid_at(now) else None)


def shared_api_server(files: ControlPlaneFiles) -> Server | None:
    """The control plane's endpoint, which any of its hosts may answer."""
    return replace(files.admin.server, ca=files.ca) if files.admin and files.ca else None


def own_api_server(files: ControlPlaneFiles) -> Server | None:
    """This host's API server. Its certificate may lack a loopback SAN, so it is verified by one that it has."""
    component, leaf = files.component(Job.API_SERVER), files.leaves.get(files.api_certificate)
    if not (component and component.endpoint and leaf and files.ca):
        return None
    name = next((name for name in leaf.certificate.names.texts() if "*" not in name), None)
    # Its issuer may be another CA than the cluster's, and then the certificate itself is the anchor.
    return Server(component.endpoint, (*files.ca, leaf.certificate), name)


def etcd_access(files: ControlPlaneFiles, run: Run) -> EtcdAccess | None:
    """Access to etcd with the API server's client certificate. The member on this host is asked first."""
    component, settings = files.component(Job.ETCD), files.etcd
    if not (component and settings):
        return None
    ca, client = files.authorities.get(settings.ca), files.leaves.get(settings.client)
    own = [component.endpoint] if component.endpoint else []
    return (lambda others: Etcd([*own, *others], ca.bundle, client.pair, run)) if ca and client else None


def own_etcd(files: ControlPlaneFiles, run: Run) -> Etcd | None:
    """The member on this host."""
    return access(()) if (access := etcd_access(files, run)) else None
