"""What a run has learnt about the way to its servers."""

import math
import time
from collections.abc import Hashable, Iterable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)

LONGEST_ROUND_TRIP = 5.0  # A server that dawdles cannot stretch a run's waits any further.


class Network:
    """Shared by every part of a run, and by its threads. Servers are known by their HOST:PORT.

    `overdue` has the requests whose last try got no answer in time. `stalls` has, for each server whose
    stalled handshake was examined, whether small packets made the difference.
    """

    def __init__(self) -> None:
        self.round_trip = 0.0
        """The seconds that an answer takes from the farthest server, or 0 before any has answered."""
        self.overdue: set[Hashable] = set()
        self.stalls: dict[str, bool] = {}
        self._quickest: dict[str, float] = {}
        self._outages: dict[str, float] = {}
        self._refusing: dict[str, float] = {}
        self._faults: dict[Hashable, float] = {}

    def note_round_trip(self, server: str, seconds: float) -> None:
        """Only a server's quickest counts: the others include lost packets and a busy processor."""
        self._quickest[server] = min(seconds, self._quickest.get(server, LONGEST_ROUND_TRIP))
        self.round_trip = max(self._quickest.copy().values())

    def has_reached(self, server: str) -> bool:
        """Whether a TLS handshake with `server` has been completed."""
        return server in self._quickest

    def note_outage(self, server: str) -> None:
        self._outages[server] = time.monotonic()

    def note_ready(self, server: str) -> None:
        self._outages.pop(server, None)
        self._refusing.pop(server, None)

    def since_outage(self, server: str) -> float:
        """The seconds since `server` last failed to answer."""
        return time.monotonic() - self._outages.get(server, -math.inf)

    def refusing_for(self, server: str, *, refuses: bool) -> float:
        """Note an answer, and return the seconds for which `server` has given nothing but refusals."""
        if not refuses:
            self._refusing.pop(server, None)
            return 0.0
        return time.monotonic() - self._refusing.setdefault(server, time.monotonic())

    def note_fault(self, address: Hashable) -> None:
        self._faults[address] = time.monotonic()

    def soundest_first(self, addresses: Iterable[T]) -> list[T]:
        """Those that have not failed, in their order, and then the others, with the latest to fail last."""
        return sorted(addresses, key=lambda address: self._faults.get(address, -math.inf))
