"""Bootstrap tokens as Kubernetes stores them, in the Secrets that kubeadm reads and writes too."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from kubejoin.cluster.session import list_all, name_of
from kubejoin.findings import Json, Malformed
from kubejoin.formats.fields import text_at
from kubejoin.kube.api import Api, path_of
from kubejoin.pki.certificate import stamp
from kubejoin.pki.token import BootstrapToken

SECRETS = "/api/v1/namespaces/kube-system/secrets"
USER_PREFIX = "system:bootstrap:"
BOOTSTRAPPERS = "system:bootstrappers"
PLAIN_GROUP = f"{BOOTSTRAPPERS}:kubeadm:default-node-token"
USAGES = ("authentication", "signing")

_TYPE = "bootstrap.kubernetes.io/token"
_PREFIX = "bootstrap-token-"
_LONG_AGO = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class StoredToken:
    """A bootstrap token as its Secret stores it.

    `token` is None when the Secret is damaged, and so of no use to anyone.
    """

    id: str
    token: BootstrapToken | None
    expires: datetime | None
    usages: Sequence[str] = USAGES
    groups: Sequence[str] = ()
    description: str = field(default="", repr=False)

    @classmethod
    def of(cls, secret: Json) -> "StoredToken":
        def value(key: str) -> str:
            return base64.b64decode(text_at(secret, "data", key)).decode(errors="replace")

        token_id, token = name_of(secret).removeprefix(_PREFIX), None
        with suppress(Malformed):
            # `parse` forgives padding and capitals, and the API server does not.
            parsed = BootstrapToken.parse(text := f"{value('token-id')}.{value('token-secret')}")
            token = parsed if parsed.reveal() == text and parsed.id == token_id else None
        return cls(
            token_id,
            token,
            _moment(value("expiration")),
            tuple(usage for usage in USAGES if value(f"usage-bootstrap-{usage}") == "true"),
            tuple(group for group in value("auth-extra-groups").split(",") if group),
            value("description"),
        )

    def live(self, now: datetime) -> bool:
        return self.token is not None and (self.expires is None or now < self.expires)

    def secret(self) -> Json:
        values = {
            "token-id": self.id,
            "token-secret": self.token and self.token.secret,
            "expiration": self.expires and stamp(self.expires),
            "auth-extra-groups": ",".join(self.groups),
            "description": self.description,
            **{f"usage-bootstrap-{usage}": "true" for usage in self.usages},
        }
        data = {key: value for key, value in values.items() if value}
        return {"metadata": {"name": _PREFIX + self.id}, "type": _TYPE, "stringData": data}


def secret_path(token_id: str) -> str:
    """The API path of a token's Secret."""
    return path_of(SECRETS + "/{}", _PREFIX + token_id)


def read_tokens(api: Api) -> list[StoredToken]:
    """Read every bootstrap token's Secret."""
    secrets = list_all(api, SECRETS, fieldSelector=f"type={_TYPE}")
    return [StoredToken.of(secret) for secret in secrets if name_of(secret).startswith(_PREFIX)]


def server_time(api: Api) -> datetime:
    """The clock that decides when a token expires. Its Date header has whole seconds, hence the margin."""
    offset = api.clock_offset or 0.0
    return api.run.clock.now() - timedelta(seconds=offset if abs(offset) > 5 else 0)


def _moment(text: str) -> datetime | None:
    """Kubernetes counts a time that it cannot read as past."""
    if not text:
        return None
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else _LONG_AGO
    except (ValueError, OverflowError):
        return _LONG_AGO
