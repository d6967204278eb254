"""Works out from a cluster's CAs which phase a change of CA key is in. Pure."""

from collections.abc import Sequence

from kubejoin.cluster.ca_keys import described, first_seen, keys_of, signers_of
from kubejoin.cluster.client_cas import ClientCas
from kubejoin.findings import Cause, Finding, warning
from kubejoin.findings.advice import ControlPlaneAdvice
from kubejoin.frozen import frozen
from kubejoin.pki.certificate import Bundle, Certificate, chains_to


@frozen
class Authorities:
    """The cluster's own CAs, with one certificate for each key.

    Every node must trust those in `trusted`. Some of them are `retiring` once a newer one has begun to sign.
    The API server no longer accepts those that are `retired`. `anchors` are all that may verify a kubelet.
    """

    trusted: Bundle = ()
    retiring: Bundle = ()
    retired: Bundle = ()
    anchors: Bundle = ()

    @classmethod
    def of(cls, root: Bundle, clients: ClientCas, signed: Sequence[Bundle]) -> "Authorities":
        """`signed` are chains that show which CAs are in use. The API server's comes first.

        A CA that is only for clients, or only in kube-root-ca.crt, has no part in a change. Nor has the
        parent of an intermediate CA.
        """
        known, in_root = (*root, *clients.accepted), keys_of(root)
        serves = () if chains_to(signed[0], root) else signers_of(signed[0], clients.accepted)
        trusted = tuple(
            member
            for member in clients.accepted
            if (member.public_key in in_root or member in serves or _succeeds(member, root, known))
            and not any(each.issued_by(member) for each in root if each.public_key != member.public_key)
        )
        in_use = [member for chain in signed for member in signers_of(chain, trusted)]
        newest = max((first_seen(member, known) for member in in_use), default=None)
        retiring = tuple(member for member in trusted if newest and first_seen(member, known) < newest)
        in_force = [member for member in root if member.public_key not in keys_of(clients.dropped)]
        return cls(trusted, retiring, clients.dropped, (*in_force, *trusted))

    @property
    def is_changing(self) -> bool:
        return len(self.trusted) > 1

    @property
    def has_changed(self) -> bool:
        return self.is_changing or bool(self.retired)

    @property
    def phase(self) -> str:
        """The state of a change of key that is under way, in words."""
        signs = "the newer one signs" if self.retiring else "no certificate from the newer one was seen"
        return f"{len(self.trusted)} CAs are trusted, and {signs}" if self.is_changing else ""


def _succeeds(member: Certificate, root: Bundle, known: Bundle) -> bool:
    return any(
        each.subject == member.subject and first_seen(each, known) <= first_seen(member, known)
        for each in root
    )


def root_behind(root: Bundle, cas: Authorities, advice: ControlPlaneAdvice) -> Finding | None:
    """The controller manager reads --root-ca-file only when it starts, and the API server follows its own."""
    in_root = keys_of(root)
    lacking = [member for member in cas.trusted if member.public_key not in in_root]
    retired = [member for member in cas.retired if member.public_key in in_root]
    if not (lacking or retired):
        return None
    return warning(
        Cause.NODE_CA_WRONG,
        "kube-root-ca.crt, which pods trust, does not hold the CAs that the API server has.",
        *(f"it lacks {described(member)}" for member in lacking),
        *(f"it holds {described(member)}, which the API server no longer accepts" for member in retired),
        fix=f"Check that every host has the same copy of {advice.ca_file}. Then restart kube-controller-manager "
        "on each host, because it reads --root-ca-file only at startup. It starts only if its "
        "--cluster-signing-cert-file holds a single certificate.",
    )
