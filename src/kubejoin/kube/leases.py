"""What a Lease says."""

from contextlib import suppress
from datetime import datetime, timedelta

from kubejoin.findings import Json, Malformed
from kubejoin.formats.fields import dig, objects_at, text_at
from kubejoin.formats.rfc3339 import parse_time
from kubejoin.frozen import frozen

_USUAL_SECONDS, _MOST_SECONDS = 40, 3600


@frozen
class NodeLease:
    """When a Node was last heard from, if ever, and for how long that counts."""

    renewed: datetime | None = None
    lasts: timedelta = timedelta(seconds=_USUAL_SECONDS)

    @classmethod
    def of(cls, lease: Json) -> "NodeLease":
        """`renewTime` is by the node's clock, which may be far off. The server dates a kubelet's writes by its own."""
        written = [
            text_at(entry, "time")
            for entry in objects_at(lease, "metadata", "managedFields")
            # MicroK8s's kubelet writes as kubelite.
            if text_at(entry, "manager").startswith(("kubelet", "kubelite"))
            and dig(entry, "fieldsV1", "f:spec", "f:renewTime") is not None
        ]
        renewed, seconds = None, dig(lease, "spec", "leaseDurationSeconds")
        with suppress(Malformed):
            renewed = parse_time(max(written, default="") or text_at(lease, "spec", "renewTime"))
        seconds = (
            min(max(seconds, _USUAL_SECONDS), _MOST_SECONDS) if isinstance(seconds, int) else _USUAL_SECONDS
        )
        return cls(renewed, timedelta(seconds=seconds))

    def is_fresh(self, now: datetime) -> bool:
        """Whether the kubelet has renewed it in time. `now` is by the API server's clock."""
        return self.renewed is not None and now - self.renewed <= self.lasts


def is_held(lease: Json, now: datetime) -> bool:
    """Whether a leader's Lease has a holder that renewed it in time. For a Node's, use `NodeLease`."""
    try:
        age = now - datetime.fromisoformat(text_at(lease, "spec", "renewTime"))
    except ValueError:
        return False
    lasts = dig(lease, "spec", "leaseDurationSeconds") or 0
    return bool(text_at(lease, "spec", "holderIdentity")) and age.total_seconds() <= lasts
