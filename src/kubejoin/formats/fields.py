"""Typed access to parsed documents."""

import re
from typing import Any

from kubejoin.findings import Json, Malformed
from kubejoin.formats.documents import BOOLEANS


class Fields:
    """A mapping from a file. An absent field reads as empty; one of the wrong type is named in full."""

    def __init__(self, values: Any, path: str = "") -> None:
        if values is not None and not isinstance(values, dict):
            raise Malformed(f"{path or 'the document'} must be a mapping")
        self.values: Json = values or {}
        self.path = path

    def name(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key

    def has(self, key: str) -> bool:
        return self.values.get(key) is not None

    def text(self, key: str) -> str:
        return _text(self.values.get(key), self.name(key))

    def flag(self, key: str) -> bool:
        value = self.values.get(key)
        if value is None or isinstance(value, bool):
            return bool(value)
        if isinstance(value, str) and value in BOOLEANS:
            return BOOLEANS[value]
        raise Malformed(f"{self.name(key)} must be true or false")

    def count(self, key: str) -> int:
        if not re.fullmatch("[0-9]{1,9}", text := self.text(key)):
            raise Malformed(f"{self.name(key)} must be a whole number")
        return int(text)

    def child(self, key: str) -> "Fields":
        return Fields(self.values.get(key), self.name(key))

    def children(self, key: str) -> list["Fields"]:
        return [Fields(item, f"{self.name(key)}[{index}]") for index, item in enumerate(self._list(key))]

    def texts(self, key: str) -> list[str]:
        return [_text(item, f"{self.name(key)}[{index}]") for index, item in enumerate(self._list(key))]

    def unknown(self, *known: str) -> list[str]:
        """The full names of the fields that are not among `known`."""
        return [self.name(key) for key in self.values if key not in known]

    def _list(self, key: str) -> list[Any]:
        value = self.values.get(key)
        if value is not None and not isinstance(value, list):
            raise Malformed(f"{self.name(key)} must be a list")
        return value or []


def _text(value: Any, name: str) -> str:
    if isinstance(value, dict | list):
        raise Malformed(f"{name} must be a string")
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def dig(value: Any, *keys: str) -> Any:
    """A nested value of a server's reply, or None where the reply has another shape."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text_at(value: Any, *keys: str) -> str:
    found = dig(value, *keys)
    return found if isinstance(found, str) else ""


def texts_at(value: Any, *keys: str) -> list[str]:
    found = dig(value, *keys)
    return [item for item in found if isinstance(item, str)] if isinstance(found, list) else []


def objects_at(value: Any, *keys: str) -> list[Json]:
    found = dig(value, *keys)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []
