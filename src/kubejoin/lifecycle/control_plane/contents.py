"""Signs what a plan asks for, and gives the files that hold it. It writes nothing."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Literal

from kubejoin.host import files
from kubejoin.kube import kubeconfig
from kubejoin.lifecycle.certificates import CLIENT, Role
from kubejoin.lifecycle.control_plane.model import Authority, ControlPlaneFiles
from kubejoin.lifecycle.model import Action, Step
from kubejoin.pki import signing
from kubejoin.pki.certificate import Bundle, bundle_pem
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.request import Subject
from kubejoin.pki.succession import with_successors


def renewed_files(held: ControlPlaneFiles, actions: Sequence[Action], now: datetime) -> list[files.File]:
    """The new files, CAs first.

    Any mixture of these and the old files works, so a kill between two writes does no harm. For that, a certificate
    in a separate file keeps its key: no rename replaces two files at once. One inside a kubeconfig gets a new key.
    """
    changed: dict[Path, files.File] = {}

    def current(path: Path) -> files.File:
        found = changed.get(path) or files.observe(path)
        if not isinstance(found, files.File):
            raise OSError(0, "it was removed or replaced while kubejoin read it", str(path))
        return found

    def put(path: Path, text: str) -> None:
        changed[path] = replace(current(path), content=text.encode())

    for action in actions:
        path = action.paths[0] if action.paths else Path()
        if action.step is Step.RENEW_CA:
            authority = _renewed(held.authorities[path], action, held.cas, now)
            held = replace(held, authorities={**held.authorities, path: authority})
            signer, has_its_key = authority.signer, b"PRIVATE KEY" in current(path).content
            put(path, bundle_pem(authority.bundle) + (signer.key.pem() if signer and has_its_key else ""))
        elif action.step is Step.REISSUE:
            leaf = held.leaves[path]
            issuer, old = held.issuer_of(leaf), leaf.pair
            assert issuer and issuer.signer and action.ends, "a plan reissues only what this host can sign"
            key = old.key if leaf.key_path else old.key.another()
            pair = signing.reissue(old, key, issuer.signer, now, action.ends, action.names)
            if leaf.key_path:
                put(path, pair.pem() if leaf.key_path == path else bundle_pem(pair.chain))
            else:
                put(path, kubeconfig.edited(current(path).content, pair=pair))
        elif action.step is Step.COPY_CA:
            ca = with_successors(held.kubeconfigs[path].server.ca or (), held.cas, now)
            put(path, kubeconfig.edited(current(path).content, ca=ca))
    return list(changed.values())


def _renewed(authority: Authority, action: Action, others: Bundle, now: datetime) -> Authority:
    """The new certificate takes the old one's place: the cluster's signer refuses a file that holds two."""
    old, signer = authority.certificate, authority.signer
    if action.given or not (signer and action.ends):
        offered = [action.given] if action.given else others
        bundle, [new] = with_successors(authority.bundle, offered, now), with_successors((old,), offered, now)
    else:
        new = signing.renew_ca(signer, now, action.ends)
        bundle = tuple(dict.fromkeys(new if each == old else each for each in authority.bundle))
    return replace(authority, bundle=bundle, signer=signer and KeyPair((new,), signer.key))


def kubelets_certificate(held: ControlPlaneFiles, role: Role, subject: Subject, now: datetime) -> KeyPair:
    """What the cluster's signer would have issued to this host's kubelet."""
    authority = held.signer_for(role)
    assert authority and authority.signer, "a plan signs here only with a key that this host has"
    purpose: Literal["client", "server"] = "client" if role == CLIENT else "server"
    return signing.issue(subject, purpose, authority.signer, now, now + held.kubelet_lifetime)
