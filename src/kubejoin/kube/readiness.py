"""Distinguishes an API server that is still initialising from one that is down, by its /readyz. Pure."""

import re

from kubejoin.findings import Cause, TransientFailure, error
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.transport import Reply

_FAILED = re.compile(r"^\[-\](\S{1,200}) failed", re.MULTILINE)
# These checks fail from the start until they first pass, and then never again (k8s.io/apiserver/pkg/server).
_OF_THE_START = ("poststarthook/", "autoregister-completion")
_FILLING = "informer-sync"
_LONGEST = 20_000
_MOST_NAMES = 4


def still_initialising(endpoint: Endpoint, readyz: Reply) -> TransientFailure | None:
    """The failure for a server that has not finished its start, and has no other fault such as a lost etcd."""
    failed = [
        name for name in _FAILED.findall(readyz.body[:_LONGEST].decode(errors="replace")) if name != _FILLING
    ]
    if readyz.ok or not failed or not all(name.startswith(_OF_THE_START) for name in failed):
        return None
    return TransientFailure(
        error(
            Cause.CONTROL_PLANE_NOT_UP_YET,
            f"The API server at {endpoint} answers, and has not finished starting.",
            f"/readyz still waits for {', '.join(failed[:_MOST_NAMES])}",
            "until then it may refuse credentials that are good",
            fix="Run the same command again in a minute. If it stays so, read kube-apiserver's log on the "
            "control plane.",
        )
    )
