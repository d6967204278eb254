"""Leader election on a Lease. It only saves duplicate work: every write is safe without it."""

import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from kubejoin.cluster.binding import LEASE, NAMESPACE
from kubejoin.findings import Failure, Json
from kubejoin.formats.fields import dig, text_at
from kubejoin.host.machine import hostname
from kubejoin.kube.api import Api

_COLLECTION = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"
_PATH = f"{_COLLECTION}/{LEASE}"
_TICK = 0.05


class Election:
    """Leader election among approvers, through a Lease."""

    def __init__(self, api: Api, seconds: float) -> None:
        self._api = api
        self._seconds = seconds
        self._identity = f"{hostname()}_{secrets.token_hex(4)}"
        self._until = 0.0
        # Another's lease runs out by this machine's clock, from when its last change was seen here.
        self._seen, self._seen_at = "", 0.0

    @property
    def leading(self) -> bool:
        return time.monotonic() < self._until

    def campaign(self, is_able: Callable[[], bool], stop: threading.Event) -> None:
        """Hold the Lease, or wait for it. While this replica `is_able` is false, another should have it."""
        announced = None
        while not stop.is_set():
            started, able = time.monotonic(), is_able()
            if able:
                with suppress(Failure):  # The watches report an outage, and the lease runs out by itself.
                    self._until = started + self._seconds if self._hold() else 0.0
            elif self.leading:
                self._release()
            if announced != self.leading and (able or announced):
                announced = self.leading
                self._api.run.say("lease", "Leading" if announced else "Standing by", identity=self._identity)
            stop.wait(min(2.0, self._seconds / 4) if able else _TICK)
        self._release()

    def _release(self) -> None:
        self._until = 0.0
        with suppress(Failure):
            lease = self._api.attempt("GET", _PATH).json()
            if text_at(lease, "spec", "holderIdentity") == self._identity:
                self._api.attempt("PUT", _PATH, lease | {"spec": lease["spec"] | {"holderIdentity": ""}})

    def _hold(self) -> bool:
        reply = self._api.attempt("GET", _PATH)
        if reply.status == 404:
            reply = self._api.attempt(
                "POST", _COLLECTION, {"metadata": {"name": LEASE}, "spec": self._claim({})}
            )
        elif reply.ok:
            lease = reply.json()
            if not self._is_free(lease):
                return False
            reply = self._api.attempt("PUT", _PATH, lease | {"spec": self._claim(dig(lease, "spec") or {})})
        # Where there can be no Lease, as before the namespace exists, working alone beats not working.
        return reply.ok or reply.status in (403, 404)

    def _is_free(self, lease: Json) -> bool:
        version, now = text_at(lease, "metadata", "resourceVersion"), time.monotonic()
        if version != self._seen:
            self._seen, self._seen_at = version, now
        seconds = dig(lease, "spec", "leaseDurationSeconds")
        expired = now - self._seen_at > (seconds if isinstance(seconds, int) else self._seconds)
        return expired or text_at(lease, "spec", "holderIdentity") in ("", self._identity)

    def _claim(self, spec: Json) -> Json:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        taken = {} if spec.get("holderIdentity") == self._identity else {"acquireTime": now}
        mine = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": round(self._seconds),
            "renewTime": now,
        }
        return spec | taken | mine
