"""Recognises a write that reached the server although its reply was lost."""

import base64

from kubejoin.findings import Json

_SET_BY_THE_SERVER = ("resourceVersion", "managedFields", "generation")


def has_landed(method: str, sent: Json, stored: Json) -> bool:
    """Whether `stored` is what the POST, PUT or merge patch of `sent` leaves behind."""
    wanted, found = _comparable(sent), _comparable(stored)
    # A PUT also removes whatever it leaves out.
    return _holds(found, wanted) and (method != "PUT" or _holds(wanted, found))


def _comparable(body: Json) -> Json:
    metadata = {
        key: value for key, value in body.get("metadata", {}).items() if key not in _SET_BY_THE_SERVER
    }
    plain = {key: value for key, value in body.items() if key not in ("apiVersion", "kind", "stringData")}
    if texts := body.get("stringData"):
        encoded = {key: base64.b64encode(text.encode()).decode() for key, text in texts.items()}
        plain["data"] = body.get("data", {}) | encoded
    return plain | {"metadata": metadata}


def _holds(found: object, wanted: object) -> bool:
    """The server adds defaults, and leaves out what is empty."""
    if isinstance(wanted, dict) and (found is None or isinstance(found, dict)):
        return all(_holds((found or {}).get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(found, list):
        return len(found) == len(wanted) and all(map(_holds, found, wanted))
    return found == wanted or (found is None and not wanted)
