"""An index from names and addresses to those who have them."""

from collections.abc import Iterable


class Index:
    """Which owners have a name or an address. Readers need no lock: entries are replaced whole."""

    def __init__(self) -> None:
        self._held: dict[str, tuple[str, ...]] = {}
        self._owners: dict[str, tuple[str, ...]] = {}

    def put(self, owner: str, names: Iterable[str]) -> bool:
        """Says whether anything changed."""
        old, new = self._held.get(owner, ()), tuple(names)
        if old == new:
            return False
        for name in set(new) - set(old):
            self._owners[name] = (*self.owners(name), owner)
        for name in set(old) - set(new):
            if rest := tuple(other for other in self.owners(name) if other != owner):
                self._owners[name] = rest
            else:
                del self._owners[name]
        self._held[owner] = new
        if not new:
            del self._held[owner]
        return True

    def owners(self, name: str) -> tuple[str, ...]:
        return self._owners.get(name, ())

    def has(self, owner: str) -> bool:
        return owner in self._held
