"""Decides how the CA in cluster-info must change after a renewal or during a change of key. Pure.

A control plane's hosts change one by one, and kube-root-ca.crt only when the controller manager restarts. So
cluster-info may be ahead of it, and nothing here takes it back.
"""

from kubejoin.cluster.ca_keys import described, first_seen, keys_of, one_for_each_key, signers_of
from kubejoin.cluster.client_cas import ClientCas
from kubejoin.frozen import frozen
from kubejoin.pki.certificate import Bundle, Certificate, chains_to
from kubejoin.pki.succession import is_same_ca


@frozen
class Update:
    """What cluster-info should hold, and how what it holds falls short of that."""

    ca: Bundle
    reasons: tuple[str, ...] = ()


def update_for(
    published: Bundle, root: Bundle, served: Bundle, clients: ClientCas, own: Bundle = ()
) -> Update:
    """`published` is cluster-info's CA, `root` that of kube-root-ca.crt, and `served` the API server's chain.

    `own` is the administrator's copy, which shows a renewal where the cluster has no `root`.
    """
    lacking = _lacking(published, root, served, clients)
    retired = [each for each in published if _is_retired(each, published, root, served, clients)]
    kept = [member for member in published if member not in retired]
    later = {member: successor for member in kept if (successor := _later(member, published, root or own))}
    return Update(
        tuple(dict.fromkeys([*(later.get(member, member) for member in kept), *lacking])),
        (
            *(f"it lacks {described(member)}" for member in lacking),
            *(f"it still holds the retired {described(member)}" for member in retired),
            *(f"it holds an earlier certificate than {described(member)}" for member in later.values()),
        ),
    )


def _lacking(published: Bundle, root: Bundle, served: Bundle, clients: ClientCas) -> Bundle:
    """Kubelets accept clients of every published CA, so one is added only if a join or the cluster needs it."""
    known, held = (*published, *root, *clients.accepted), keys_of(published)
    newest = max(first_seen(member, known) for member in published)
    coming = [
        member
        for member in root
        if member.public_key in keys_of(clients.accepted) - held and first_seen(member, known) >= newest
    ]
    needed = () if chains_to(served, published) else signers_of(served, (*root, *clients.accepted))
    return one_for_each_key([*coming, *needed])


def _is_retired(
    member: Certificate, published: Bundle, root: Bundle, served: Bundle, clients: ClientCas
) -> bool:
    if member.public_key in keys_of((*root, *clients.accepted)):
        return False
    if not (current := signers_of(served, root)) or any(each.issued_by(member) for each in current):
        return False
    known = (*published, *root)
    return member.public_key in keys_of(clients.dropped) or any(
        each.subject == member.subject and first_seen(member, known) < first_seen(each, known)
        for each in current
    )


def _later(member: Certificate, published: Bundle, root: Bundle) -> Certificate | None:
    """The certificate in `root` for the same CA that outlasts every published one."""
    same = [each for each in (*published, *root) if is_same_ca(each, member)]
    latest = max(same, key=lambda each: each.not_after)
    return None if latest in published else latest
