"""Bounds the CSRs that a pool's token or the recovery token leaves in the cluster. Many machines hold those."""

import threading

from kubejoin.kube.api import path_of
from kubejoin.kube.csr import Csr, Csrs

MOST_DENIED = 100
"""For one token. Kubernetes itself keeps a denied CSR for an hour, however many there are."""


class Surplus:
    """The denied CSRs of each token, oldest first, and the CSRs that are not worth a look."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._denied: dict[str, dict[str, str]] = {}
        self._doomed: dict[str, str] = {}

    def keep(self, csr: Csr) -> None:
        """A denied CSR stays for its machine and the administrator to read, until later ones push it out."""
        with self._lock:
            denied = self._denied.setdefault(csr.requester, {})
            denied[csr.name] = csr.uid
            if len(denied) > MOST_DENIED:
                oldest = next(iter(denied))
                self._doomed[oldest] = denied.pop(oldest)

    def discard(self, csr: Csr) -> None:
        with self._lock:
            self._doomed[csr.name] = csr.uid

    def forget(self, name: str) -> None:
        """For a CSR that is gone."""
        with self._lock:
            self._doomed.pop(name, None)
            for requester, denied in list(self._denied.items()):
                denied.pop(name, None)
                if not denied:
                    del self._denied[requester]

    def delete(self, csrs: Csrs) -> None:
        with self._lock:
            doomed = dict(self._doomed)
        for name, uid in doomed.items():
            self.forget(name)  # First, so that one which cannot be deleted holds up no other.
            delete_csr(csrs, name, uid)


def delete_csr(csrs: Csrs, name: str, uid: str) -> None:
    reply = csrs.api.attempt("DELETE", path_of(csrs.path + "/{}", name), {"preconditions": {"uid": uid}})
    if reply.status not in (404, 409):
        csrs.api.expect(reply)
