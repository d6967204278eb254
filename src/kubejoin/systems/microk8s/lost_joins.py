"""Counts the joins whose reply was never saved. Each may have left two signing tokens, which never expire."""

from kubejoin.host.pending import PendingStore, label_for

_KIND = "client-lost-joins"


class LostJoins:
    """One token's count. It has a file of its own, which is kept when the token's other files are discarded.

    A join is counted before it is sent, so that a kill loses none. One too many costs only two refusals.
    """

    def __init__(self, pending: PendingStore, token: str) -> None:
        self._pending, self._name = pending, label_for(_KIND, token)
        saved = pending.read(self._name)
        self.count = 0 if saved is None else int(saved) if saved.isdigit() else 1

    def set(self, count: int) -> None:
        if count:
            self._pending.write(self._name, str(count).encode())
        elif self.count:
            self._pending.discard(self._name)
        self.count = count

    def of_other_tokens(self) -> bool:
        """Only the token itself can spend those, and it is not kept."""
        return any(path.name.startswith(_KIND) and path.name != self._name for path in self._pending.paths())
