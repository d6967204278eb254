"""Fetches kubelets' metrics through the API server's node proxy, a few at a time."""

from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress

from kubejoin.background import Background
from kubejoin.cluster.token_secret import server_time
from kubejoin.doctor.cluster.kubelet_metrics import ReportedExpiry, Unknown, parse
from kubejoin.findings import Failure
from kubejoin.kube.api import Api, node_path

_AT_ONCE = 16  # A page has 100 kB or more, so further requests would only share the same link.


def scrape(
    api: Api, names: Iterable[str], seconds: float, tell: Callable[[int], None]
) -> dict[str, ReportedExpiry]:
    """Each kubelet has `seconds` for its whole reply, however it paces it. `tell` gets the number done."""
    waiting, told = deque(names), dict[str, ReportedExpiry]()

    def work() -> None:
        # A client of its own, because the deadline that it sets is the whole client's.
        with api.for_run(api.run.share()) as client, suppress(IndexError):
            while True:
                name = waiting.popleft()
                with client.run.at_most(client.run.stretched(seconds)):
                    told[name] = _one(client, api, name, seconds)
                tell(len(told))

    for worker in [Background(work) for _ in range(min(_AT_ONCE, len(waiting)))]:
        worker.result()
    return told


def _one(client: Api, api: Api, name: str, seconds: float) -> ReportedExpiry:
    with suppress(Failure):
        if client.run.left() and (reply := client.relay(node_path(name) + "/proxy/metrics", seconds)).ok:
            # The proxy passes on the kubelet's own Date, so a wrong clock on the node cancels out.
            return parse(reply.body, name, reply.date or server_time(api).replace(microsecond=0))
    return ReportedExpiry.nothing(Unknown.NO_REPLY)
