"""The Lease under which one host at a time changes the control plane."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kubejoin.background import Background
from kubejoin.cluster.token_secret import server_time
from kubejoin.findings import Cause, Failure, Json, TransientFailure, error
from kubejoin.formats.fields import dig, text_at
from kubejoin.kube.api import Api
from kubejoin.kube.leases import is_held

NAME = "kubejoin-control-plane"
_COLLECTION = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
_PATH = f"{_COLLECTION}/{NAME}"
_SECONDS = 120  # Longer than the holder's own API server may take to restart.
_RENEW_SECONDS = 10.0


@contextmanager
def taking_a_turn(api: Api, holder: str) -> Iterator[None]:
    """Wait for the Lease, and hold it. A `holder` that was killed gets its own back at once."""
    api.run.retry(lambda: _hold(api, holder))
    api.run.say("lease", f"Holding Lease kube-system/{NAME}")
    done = threading.Event()

    def keep() -> None:
        while not done.wait(_RENEW_SECONDS):
            _briefly(api, holder, holder)

    keeper = Background(keep)
    try:
        yield
    finally:
        done.set()
        keeper.result()
        _briefly(api, holder, "")


def _briefly(api: Api, holder: str, successor: str) -> None:
    """Renew the Lease or hand it on. If that fails, it runs out by itself."""
    run = api.run.for_its_own(_RENEW_SECONDS)
    with suppress(Failure), api.for_run(run) as patient:
        lease = patient.get_or_empty(_PATH)
        if text_at(lease, "spec", "holderIdentity") == holder:
            patient.call("PUT", _PATH, lease | {"spec": _claim(patient, successor)})


def _hold(api: Api, holder: str) -> None:
    lease = api.get_or_none(_PATH)
    other = text_at(lease, "spec", "holderIdentity")
    if lease is None:
        reply = api.call("POST", _COLLECTION, {"metadata": {"name": NAME}, "spec": _claim(api, holder)})
    elif other == holder or not is_held(lease, server_time(api)):
        reply = api.call("PUT", _PATH, lease | {"spec": _claim(api, holder)})
    else:
        raise _wait_for(other, dig(lease, "spec", "leaseDurationSeconds"))
    if reply.status == 409:
        raise _wait_for("Another host", _SECONDS)
    api.expect(reply)


def _claim(api: Api, holder: str) -> Json:
    now = server_time(api).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    return {"holderIdentity": holder, "leaseDurationSeconds": _SECONDS, "renewTime": now}


def _wait_for(other: str, seconds: object) -> TransientFailure:
    return TransientFailure(
        error(
            Cause.ANOTHER_RUN_ACTIVE,
            f"{other} is changing the control plane, and only one host may at a time.",
            f"it holds Lease kube-system/{NAME}, which runs out {seconds} s after its holder stops",
            fix="Let it finish, and run this command again.",
        )
    )
