"""What a Lease says."""

from datetime import datetime

from kubejoin.findings import Json
from kubejoin.formats.fields import dig, text_at


def is_held(lease: Json, now: datetime) -> bool:
    """Whether a Lease has a holder that renewed it in time."""
    try:
        age = now - datetime.fromisoformat(text_at(lease, "spec", "renewTime"))
    except ValueError:
        return False
    lasts = dig(lease, "spec", "leaseDurationSeconds") or 0
    return bool(text_at(lease, "spec", "holderIdentity")) and age.total_seconds() <= lasts
