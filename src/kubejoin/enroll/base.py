"""What a join needs of an issuer."""

from typing import Protocol

from kubejoin.formats.version import Release
from kubejoin.frozen import frozen
from kubejoin.host.pending import PendingStore
from kubejoin.kube.api import Api
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.server import Server
from kubejoin.pki.certificate import Bundle, chains_to
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.names import Address, SubjectAltNames
from kubejoin.run import Run


@frozen
class Identity:
    """Who the node is. `extra` is what `--san` adds to its serving certificate."""

    name: str
    ips: tuple[Address, ...]
    extra: SubjectAltNames

    @property
    def names(self) -> SubjectAltNames:
        return SubjectAltNames.of([self.name, *self.ips]) | self.extra


@frozen
class ClusterFacts:
    """What a verified cluster showed before any secret was spent.

    `vouched` is false when no pin or CA of the operator's stands behind the verification. `means` names
    what does, if it is something else. `signs_serving` is set when the secret buys a serving certificate too.
    """

    endpoint: Endpoint
    chain: Bundle
    vouched: bool
    local_address: Address | None
    release: Release | None
    clock_offset: float | None
    advertised: Endpoint | None = None
    means: str = ""
    signs_serving: bool = False

    def answers_to(self, ca: Bundle) -> bool:
        """Whether a node that trusts `ca` is a node of this cluster."""
        return chains_to(self.chain, ca)


@frozen
class IssuedCredentials:
    """A node's credentials. `bound` means that kubejoin's approver gave the machine this very name.

    `serving` is for all the identity's names. Credentials that spent their secret are not `replaceable`.
    """

    server: Server
    client: KeyPair
    bound: bool = False
    serving: KeyPair | None = None
    replaceable: bool = True


class Session(Protocol):
    """An issuer's verified connection to a cluster."""

    @property
    def contact(self) -> ClusterFacts: ...

    @property
    def api(self) -> Api | None:
        """The API as the joining secret sees it, if that secret is an API credential."""

    def server_for(self, installed: Server | None) -> Server | None:
        """The API server as this session verified it, for a node that has `installed`."""

    def check_secret(self) -> None:
        """Fail if the cluster refuses the secret, where that can be learnt without spending it."""

    def check_rights(self) -> None:
        """For a dry run: fail if the secret could not obtain a certificate."""

    def resume(self, identity: Identity, pending: PendingStore) -> IssuedCredentials | None:
        """What an earlier, unfinished run obtained."""

    def obtain(self, identity: Identity, pending: PendingStore) -> IssuedCredentials: ...

    def close(self) -> None: ...


class Issuer(Protocol):
    @property
    def has_secret(self) -> bool:
        """False for a repair that was given nothing to obtain a certificate with."""

    @property
    def target_names_a_ca(self) -> bool:
        """Whether the target itself says which cluster to trust, as a pin does."""

    def connect(self, run: Run) -> Session: ...
