"""Bootstrap tokens as Kubernetes stores them, in the Secrets that kubeadm reads and writes too."""

import base64
import re
from collections.abc import Sequence
from dataclasses import field
from datetime import UTC, datetime, timedelta

from kubejoin.cluster.session import list_all, name_of
from kubejoin.findings import Json, Malformed
from kubejoin.formats.fields import text_at
from kubejoin.formats.rfc3339 import parse_time
from kubejoin.frozen import frozen
from kubejoin.kube.api import Api, path_of
from kubejoin.pki.certificate import stamp
from kubejoin.pki.token import BootstrapToken

SECRETS = "/api/v1/namespaces/kube-system/secrets"
USER_PREFIX = "system:bootstrap:"
BOOTSTRAPPERS = "system:bootstrappers"
PLAIN_GROUP = f"{BOOTSTRAPPERS}:kubeadm:default-node-token"
USAGES = ("authentication", "signing")
LONG_AGO = datetime.fromtimestamp(0, UTC)
ID = re.compile("[a-z0-9]{6}")
GROUP = re.compile(BOOTSTRAPPERS + ":[a-z0-9:-]{0,255}[a-z0-9]")

_SECRET = re.compile("[a-z0-9]{16}")
_TYPE = "bootstrap.kubernetes.io/token"
_PREFIX = "bootstrap-token-"


@frozen
class StoredToken:
    """A bootstrap token as its Secret stores it.

    `token` is None when the Secret holds none under its own id. `damage` says why the API server and the
    bootstrap signer both pass it over, and `refusal` why only the API server does: the signer looks at
    neither the groups, the secret's form nor a deletion.
    """

    id: str
    token: BootstrapToken | None
    expires: datetime | None
    usages: Sequence[str] = USAGES
    groups: Sequence[str] = ()
    description: str = field(default="", repr=False)
    damage: str = ""
    refusal: str = ""

    @classmethod
    def of(cls, secret: Json) -> "StoredToken":
        def value(key: str) -> str:
            return base64.b64decode(text_at(secret, "data", key)).decode(errors="replace")

        token_id, token, expires, damage = name_of(secret).removeprefix(_PREFIX), None, None, ""
        try:
            expires = parse_time(value("expiration")) if value("expiration") else None
        except Malformed as problem:
            expires, damage = LONG_AGO, f"its expiration counts as past, for {problem}"
        if not ID.fullmatch(token_id) or value("token-id") != token_id:
            damage = "its token-id is not the six small letters and digits that end its Secret's name"
        elif not value("token-secret"):
            damage = "it has no token-secret"
        else:
            token = BootstrapToken(token_id, value("token-secret"))
        groups = tuple(value("auth-extra-groups").split(",")) if value("auth-extra-groups") else ()
        usages = tuple(usage for usage in USAGES if value(f"usage-bootstrap-{usage}") == "true")
        refusal = _refusal(secret, value("token-secret"), groups if "authentication" in usages else ())
        return cls(token_id, token, expires, usages, groups, value("description"), damage, refusal)

    def problem(self, now: datetime) -> str:
        """Why it is not good for all that its usages promise, or "" if it is."""
        unused = "" if self.usages else 'none of its usages is "true"'
        return self.damage or ("it has expired" if self._expired(now) else self.refusal or unused)

    def live(self, now: datetime) -> bool:
        return not self.problem(now)

    def signs(self, now: datetime) -> bool:
        """Whether the bootstrap signer signs for it."""
        return "signing" in self.usages and not self.damage and not self._expired(now)

    def _expired(self, now: datetime) -> bool:
        return self.expires is not None and now >= self.expires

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
        return {"metadata": {"name": secret_name(self.id)}, "type": _TYPE, "stringData": data}


def secret_name(token_id: str) -> str:
    """The name of a token's Secret."""
    return _PREFIX + token_id


def secret_path(token_id: str) -> str:
    """The API path of a token's Secret."""
    return path_of(SECRETS + "/{}", secret_name(token_id))


def read_tokens(api: Api) -> list[StoredToken]:
    """Read every bootstrap token's Secret."""
    secrets = list_all(api, SECRETS, fieldSelector=f"type={_TYPE}")
    return [StoredToken.of(secret) for secret in secrets if name_of(secret).startswith(_PREFIX)]


def server_time(api: Api) -> datetime:
    """The clock that decides when a token expires.

    Its Date header has whole seconds and takes time to arrive, so a server that seems a little behind is not.
    """
    offset = api.clock_offset or 0.0
    return api.run.clock.now() - timedelta(seconds=0 if 0 < offset <= 5 else offset)


def _refusal(secret: Json, token_secret: str, groups: Sequence[str]) -> str:
    if text_at(secret, "metadata", "deletionTimestamp"):
        return "its Secret is deleted, and waits for a finalizer"
    if not _SECRET.fullmatch(token_secret):
        return "its token-secret is not 16 small letters and digits"
    if not all(map(GROUP.fullmatch, groups)):
        return f"one of its groups is not {BOOTSTRAPPERS}: and then small letters, digits, colons and hyphens"
    return ""
