"""A host's way back to its own cluster of one. Upstream's side is in scripts/wrappers/{join,leave}.py."""

import csv

from kubejoin.findings import Cause, Finding, warning
from kubejoin.host.files import PRIVATE, Absent, File, State, observe
from kubejoin.lifecycle.installed import FileReader
from kubejoin.pki.certificate import Bundle, chains_to
from kubejoin.pki.keys import PrivateKey
from kubejoin.systems.microk8s import contents
from kubejoin.systems.microk8s.tree import DATASTORE_LOCK, HOLDERS, REMOTE_CA, WORKER_LOCK, SnapTree

_IN_PROGRESS = "var/lock/join-in-progress"
_SIGNING_KEY = "certs/serviceaccount.key"
_USERS = {"proxy": "system:kube-proxy", "kubelet": "system:node:"}


def missing_backups(tree: SnapTree) -> list[File]:
    """Up to 1.27, `microk8s leave` wipes the datastore and then fails unless it finds these."""
    if not tree.is_up_to(27):
        return []
    wanted = {f"credentials/{holder}.config.backup": _own_kubeconfig(tree, holder) for holder in HOLDERS}
    return [tree.file(name, text) for name, text in wanted.items() if text and not _is_own(tree, name)]


def undo_failed_join(tree: SnapTree) -> list[State]:
    """Puts back what `microk8s join` changed before it failed. The signs of the failure go last."""
    if not _has_failed_join(tree):
        return []
    steps: list[State] = [*_signing_key(tree)]
    for holder in HOLDERS:
        steps += _credentials(tree, holder)
    for name, undo in (
        ("args/kubelet", contents.standalone_kubelet_arguments),
        ("args/kube-proxy", contents.standalone_proxy_arguments),
    ):
        if (text := undo(tree.text(name))) != tree.text(name):
            steps.append(tree.file(name, text))
    return [*steps, *(Absent(tree.path(name)) for name in (REMOTE_CA, _IN_PROGRESS) if tree.has(name))]


def lost_credentials(tree: SnapTree) -> list[Finding]:
    """From 1.28, a join that fails at its very end has replaced them, and kept no copy."""
    if not _has_failed_join(tree) or all(_own_kubeconfig(tree, holder) for holder in HOLDERS):
        return []
    return [
        warning(
            Cause.LEFTOVER_STATE,
            "A failed `microk8s join` replaced the standalone cluster's kubeconfigs, so `kubejoin leave` "
            "cannot bring that cluster back.",
            fix="When this worker is to leave, run `microk8s leave`, which makes a new standalone cluster.",
        )
    ]


def _has_failed_join(tree: SnapTree) -> bool:
    # Upstream writes both locks at its end. kubejoin writes the datastore's first, so its own join is not one.
    is_begun = tree.has(REMOTE_CA) or tree.has(_IN_PROGRESS)
    return is_begun and not tree.has(WORKER_LOCK) and not tree.has(DATASTORE_LOCK)


def _own_ca(tree: SnapTree) -> Bundle:
    reader = FileReader(tree.root)
    reader.ca(path := tree.path("certs/ca.crt"))
    return reader.cas.get(path, ())


def _is_own(tree: SnapTree, name: str) -> bool:
    return tree.kubeconfig(name).ca == _own_ca(tree)


def _own_kubeconfig(tree: SnapTree, holder: str) -> str | None:
    """The standalone cluster's kubeconfig: as it is, as it was backed up, or made again from its static token."""
    for name in (f"credentials/{holder}.config", f"credentials/{holder}.config.backup"):
        if _is_own(tree, name):
            return tree.text(name)
    rows = csv.reader(tree.text("credentials/known_tokens.csv").splitlines())
    token = next((row[0] for row in rows if len(row) > 1 and row[1].startswith(_USERS[holder])), None)
    ca = _own_ca(tree)
    return tree.local_kubeconfig(ca, holder, {"token": token}) if token and ca else None


def _credentials(tree: SnapTree, holder: str) -> list[State]:
    name, steps = f"credentials/{holder}.config", list[State]()
    if not _is_own(tree, name):
        if not (text := _own_kubeconfig(tree, holder)):
            return []
        steps.append(tree.file(name, text))
    held, own, ca = tree.pair(holder), tree.kubeconfig(name).client, _own_ca(tree)
    if own and chains_to(own.chain, ca):
        return [*steps, *(tree.pair_files(holder, own) if held != own else ())]
    reader = FileReader(tree.root)
    reader.ca(tree.path(REMOTE_CA))
    if held and chains_to(held.chain, reader.cas.get(tree.path(REMOTE_CA), ())):
        # Without the two files, the kubelet signs a certificate for itself again.
        steps += [Absent(tree.path(f"certs/{holder}.{kind}")) for kind in ("key", "crt")]
    return steps


def _signing_key(tree: SnapTree) -> list[File]:
    """Early builds of 1.24 empty the key that the API server cannot start without. A second try empties its backup."""
    found = observe(tree.path(_SIGNING_KEY))
    if not isinstance(found, File) or found.content:
        return []
    if backup := tree.text(f"{_SIGNING_KEY}.backup"):
        return [tree.file(_SIGNING_KEY, backup)]
    # The API server takes the public key from this file too, and cannot from an EC key in PKCS#8.
    return [tree.file(_SIGNING_KEY, PrivateKey.generate_rsa().pem(), PRIVATE)]
