"""Stores a token's Secret, and deletes it again without touching another's of the same name."""

import secrets

from kubejoin.cluster.session import remove
from kubejoin.cluster.token_secret import SECRETS, StoredToken, secret_path
from kubejoin.cluster.undoing import clean_up, left_behind
from kubejoin.findings import Cause, Failure, Json, error
from kubejoin.formats.fields import text_at
from kubejoin.kube.api import Api

_MARK = "kubejoin/run"


class NewToken:
    """A token that this run makes. A random mark tells its Secret from one that holds the very same token."""

    def __init__(self, api: Api, stored: StoredToken) -> None:
        self._api, self._stored = api, stored
        self._path, self._mark = secret_path(stored.id), secrets.token_hex(8)
        self._is_stored: bool | None = None  # None until the server has said.

    def store(self) -> None:
        api, secret, token_id = self._api, self._stored.secret(), self._stored.id
        secret["metadata"]["annotations"] = {_MARK: self._mark}
        reply = api.call("POST", SECRETS, secret)
        # A refusal may be that of a second try, such as by a quota that the first one used up.
        self._is_stored = reply.ok or self._is_own(api.get_or_empty(self._path))
        if reply.status == 409 and not self._is_stored:
            fix = f"Let kubejoin choose the token, or first run: kubejoin token delete {token_id}"
            raise Failure(error(Cause.TOKEN_EXISTS, f"A token with the id {token_id} exists.", fix=fix))
        if reply.ok or not self._is_stored:
            api.expect(reply)

    def confirm(self) -> None:
        """Raises `Failure` if someone has deleted it. An administrator who may not read it cannot tell."""
        reply = self._api.call("GET", self._path)
        if reply.status == 403:
            return
        found = None if reply.status == 404 else self._api.expect(reply)
        if self._is_own(found) and not text_at(found, "metadata", "deletionTimestamp"):
            return
        self._is_stored = False
        raise Failure(
            error(
                Cause.TOKEN_EXPIRED_OR_UNKNOWN,
                f"Token {self._stored.id} was deleted while it was being made.",
                "a new token for a node deletes the one before it, even one that is not finished",
                fix="Use the token of the run that came between, if there was one. Otherwise run this again.",
            )
        )

    def discard(self) -> None:
        """Delete it, however far `store` got. It raises no `Failure`, and warns of what it cannot delete."""
        if self._is_stored is False:
            return
        token_id, was = self._stored.id, "was" if self._is_stored else "may have been"
        left = left_behind(token_id, f"Token {token_id} {was} stored, and could not be deleted again.")
        clean_up(self._api, self._delete, left)

    def _delete(self, api: Api) -> None:
        found = api.get_or_none(self._path) if self._is_stored is None else None
        if self._is_stored or self._is_own(found):
            remove(api, self._path)
        elif found is None:
            summary = (
                f"Token {self._stored.id} is not stored, but the request for it may still be on its way."
            )
            api.run.warn(left_behind(self._stored.id, summary))

    def _is_own(self, secret: Json | None) -> bool:
        return text_at(secret, "metadata", "annotations", _MARK) == self._mark
