"""A control plane's files and processes on this host, and what its cluster publishes."""

from collections.abc import Mapping
from dataclasses import field
from datetime import datetime, timedelta
from enum import Enum, auto
from pathlib import Path

from kubejoin.findings import Finding, Json
from kubejoin.frozen import frozen
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.etcd import Member, member_of
from kubejoin.kube.server import Server
from kubejoin.lifecycle.certificates import Role
from kubejoin.pki.certificate import Bundle, Certificate
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.names import SubjectAltNames

SIGNING_DURATION = timedelta(days=365)
"""How long the cluster's signer lets a kubelet's certificate last, unless it is told otherwise."""


@frozen
class Authority:
    """A CA file. `signer` is its certificate whose key is on this host. An external CA has none."""

    name: str
    path: Path
    bundle: Bundle
    signer: KeyPair | None = None

    @property
    def certificate(self) -> Certificate:
        return self.signer.leaf if self.signer else max(self.bundle, key=lambda each: each.not_after)


@frozen
class Leaf:
    """A certificate and its key, in files of their own or inside the kubeconfig at `path`."""

    name: str
    path: Path
    pair: KeyPair
    key_path: Path | None = None
    """None where the kubeconfig holds both."""

    @property
    def certificate(self) -> Certificate:
        return self.pair.leaf


@frozen
class ClientConfig:
    """A kubeconfig of the control plane's. `leaf` is its client certificate, if it uses one."""

    path: Path
    server: Server
    leaf: Leaf | None
    holds_its_ca: bool


class Job(Enum):
    """What a component is, as far as that decides how its health is checked."""

    ETCD = auto()
    API_SERVER = auto()
    CLIENT = auto()


@frozen
class Component:
    """A static pod. Its process runs `name` as `user`, and has the argument `mark`."""

    name: str
    job: Job
    manifest: Path
    mark: str = ""
    user: int = 0
    endpoint: Endpoint | None = None
    """Where it answers this host."""
    serves: Mapping[Endpoint, Path] = field(default_factory=dict)
    reads_once: tuple[Path, ...] = ()
    """The files that it reads when it starts, and never again."""


@frozen
class EtcdSettings:
    """The member on this host."""

    name: str
    peers: tuple[Endpoint, ...]
    data: Path
    ca: Path
    client: Path


@frozen
class ControlPlaneFiles:
    """What the control plane's files hold. `components` are in the order in which they restart."""

    cluster_ca: Path
    api_certificate: Path
    authorities: Mapping[Path, Authority] = field(default_factory=dict)
    leaves: Mapping[Path, Leaf] = field(default_factory=dict)
    kubeconfigs: Mapping[Path, ClientConfig] = field(default_factory=dict)
    administrators: tuple[Path, ...] = ()
    """The kubeconfigs that people copy."""
    components: tuple[Component, ...] = ()
    etcd: EtcdSettings | None = None
    kubelet_signers: Mapping[Role, Path] = field(default_factory=dict)
    kubelet_lifetime: timedelta = SIGNING_DURATION
    faults: tuple[Finding, ...] = ()
    """The files that are missing or cannot be used. While one is an error, nothing is changed."""
    changed: Mapping[Path, datetime] = field(default_factory=dict)
    paths: tuple[Path, ...] = ()
    """Every file that was read, keys and manifests included."""

    def issuer_of(self, leaf: Leaf) -> Authority | None:
        """The CA that signed `leaf`, if its key is on this host."""
        held = (each for each in self.authorities.values() if each.signer)
        return next((each for each in held if leaf.certificate.issued_by(each.certificate)), None)

    def signer_for(self, role: Role) -> Authority | None:
        """The CA with which the cluster signs a kubelet's certificates, if its key is on this host."""
        found = self.authorities.get(self.kubelet_signers.get(role, self.cluster_ca))
        return found if found and found.signer else None

    @property
    def ca(self) -> Bundle:
        found = self.authorities.get(self.cluster_ca)
        return found.bundle if found else ()

    @property
    def cas(self) -> Bundle:
        """The certificates in all of its CA files."""
        return tuple(member for each in self.authorities.values() for member in each.bundle)

    @property
    def admin(self) -> ClientConfig | None:
        return next(
            (self.kubeconfigs[path] for path in self.administrators if path in self.kubeconfigs), None
        )

    def component(self, job: Job) -> Component | None:
        return next((each for each in self.components if each.job is job), None)


@frozen
class ComponentState:
    """A component's current process. `problem` is empty if it was seen to be healthy."""

    problem: str
    pid: int | None = None
    started: datetime | None = None
    served: Mapping[Path, Certificate] = field(default_factory=dict)
    """What a handshake showed, by the file that should hold it."""


@frozen
class Published:
    """What the cluster says of its control plane."""

    server: Server
    """The API server that answered."""
    configuration: Json | None = None
    """The ClusterConfiguration."""
    cluster_info: Bundle = ()
    root_bundle: Bundle = ()
    hosts: tuple[str, ...] = ()
    """The names of the control plane's Nodes."""
    api_names: SubjectAltNames = SubjectAltNames()
    lifetime: timedelta | None = None
    ca_lifetime: timedelta | None = None


@frozen
class OldCopy:
    """Someone's copy of the kubeconfig `original`, which has since been renewed."""

    path: Path
    original: Path
    ends: datetime


@frozen
class ControlPlane:
    """All that was observed of it. `states` is empty under --root, and `published` is None if nothing answered."""

    files: ControlPlaneFiles
    states: Mapping[str, ComponentState] = field(default_factory=dict)
    members: tuple[Member, ...] = ()
    published: Published | None = None
    failure: Finding | None = None
    """Why nothing answered."""
    clock_offset: float | None = None
    copies: tuple[OldCopy, ...] = ()

    @property
    def own_member(self) -> Member | None:
        etcd = self.files.etcd
        return member_of(self.members, etcd.name, etcd.peers) if etcd else None
