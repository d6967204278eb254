"""Reads when a kubelet's certificates expire from the text of its /metrics. Pure.

The gauges come from upstream's cmd/kubelet/app/server.go and pkg/kubelet/certificate/kubelet.go. A kubelet has
one only for a certificate that it rotates, and it is about the one in memory.
"""

import math
import re
from datetime import UTC, datetime, timedelta
from enum import Enum

from kubejoin.frozen import frozen

_GAUGE = rb"\nkubelet_certificate_manager_%s (\S{1,40})(?: -?[0-9]{1,20})?[ \t\r]{0,20}\n"
_NODE_NAME = re.compile(rb'\nkubelet_node_name\{node="([^"\n]{1,253})"\}')
_EPOCH = datetime.fromtimestamp(0, UTC)


class Unknown(Enum):
    """Why a kubelet has not reported when a certificate expires. The value is evidence."""

    NOT_ASKED = "the kubelet was not reached through the API server"
    NO_REPLY = "the kubelet's /metrics was refused, too slow or too large"
    ANOTHER_NODE = "another node's kubelet answered"
    NO_GAUGE = "the kubelet has no metric for it, as when it does not rotate that certificate"
    NO_CERTIFICATE = "the kubelet's metric is +Inf, so it has no valid certificate"
    UNREADABLE = "the kubelet's metric is not a time"


End = datetime | Unknown


@frozen
class ReportedExpiry:
    """When a kubelet says that its certificates expire."""

    client: End
    serving: End

    @classmethod
    def nothing(cls, why: Unknown) -> "ReportedExpiry":
        return cls(why, why)


def parse(page: bytes, node: str, sent: datetime) -> ReportedExpiry:
    """`sent` is the time of the reply by the kubelet's own clock, from which it counts, in whole seconds."""
    page = b"\n" + page
    if (named := _NODE_NAME.search(page)) and named[1].decode(errors="replace") != node:
        return ReportedExpiry.nothing(Unknown.ANOTHER_NODE)
    return ReportedExpiry(_end(page, b"client", sent), _end(page, b"server", sent))


def _end(page: bytes, kind: bytes, sent: datetime) -> End:
    if left := re.search(_GAUGE % (kind + b"_ttl_seconds"), page):
        # Both the time and the gauge are rounded down, which together loses a second.
        return _after(sent, left[1], 1)
    # Old releases give the end itself. In 1.18 it is 0 until the kubelet has rotated the certificate.
    end = re.search(_GAUGE % (kind + b"_expiration_seconds"), page)
    return _after(_EPOCH, end[1], 0) if end and end[1] != b"0" else Unknown.NO_GAUGE


def _after(start: datetime, seconds: bytes, more: int) -> End:
    if seconds == b"+Inf":
        return Unknown.NO_CERTIFICATE
    try:
        end = (start + timedelta(seconds=math.floor(float(seconds)) + more)).astimezone(UTC)
    except (ValueError, OverflowError):
        return Unknown.UNREADABLE
    return end if end > _EPOCH else Unknown.UNREADABLE
