"""Reads and writes kubeconfigs."""

import base64
import binascii
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kubejoin.findings import Json, Malformed
from kubejoin.formats import documents
from kubejoin.formats.fields import Fields
from kubejoin.formats.text import decode
from kubejoin.frozen import frozen
from kubejoin.host.reading import read_file
from kubejoin.kube.endpoint import Endpoint, parse_host
from kubejoin.kube.proxy import Proxy
from kubejoin.kube.server import Credential, Server
from kubejoin.pki.certificate import Bundle, bundle_pem, load_bundle
from kubejoin.pki.keys import KeyPair, PrivateKey

Locator = Callable[[str], Path]
"""Turns a path as a kubeconfig spells it into one that can be opened."""


@frozen
class Entry:
    """A cluster or a user. `locate` is None when it came over the network and so may name no file."""

    fields: Fields
    locate: Locator | None

    def path(self, key: str) -> Path | None:
        if not (named := self.fields.text(key)):
            return None
        if self.locate is None:
            raise Malformed(f"{self.fields.name(key)} names a local file, which a download may not do")
        return self.locate(named)

    def content(self, key: str) -> bytes | None:
        """What `key-data` holds, or the file that `key` names."""
        inline, path = self.fields.text(f"{key}-data"), self.path(key)
        if inline and path:
            raise Malformed(f"both {self.fields.name(key)} and {key}-data are set")
        with self.about(key):
            if path:
                return read_file(path)
            try:
                return base64.b64decode("".join(inline.split()), validate=True) if inline else None
            except (binascii.Error, ValueError):
                raise Malformed("it is not base64") from None

    @contextmanager
    def about(self, key: str) -> Iterator[None]:
        """Put a field's name, and the file that it names, in front of a complaint."""
        try:
            yield
        except Malformed as problem:
            name = self.fields.name(f"{key}-data" if self.fields.has(f"{key}-data") else key)
            named = key in ("certificate-authority", "client-certificate", "client-key", "tokenFile")
            where = f" ({self.path(key)})" if named and self.fields.text(key) else ""
            raise Malformed(f"{name}{where}: {problem}") from None


@frozen
class Kubeconfig:
    clusters: dict[str, Entry]
    users: dict[str, Entry]
    contexts: dict[str, Entry]
    current: str

    @classmethod
    def parse(cls, data: bytes | str, locate: Locator | None, *, may_be_empty: bool = False) -> "Kubeconfig":
        return cls.of({} if may_be_empty and not documents.load_all(data) else documents.load(data), locate)

    @classmethod
    def of(cls, document: Json, locate: Locator | None) -> "Kubeconfig":
        top = Fields(document)
        if top.text("kind") not in ("", "Config"):
            raise Malformed(f"it is not a kubeconfig: its kind is {top.text('kind')[:60]!r}, not 'Config'")
        clusters, users, contexts = (_entries(top, kind, locate) for kind in ("cluster", "user", "context"))
        return cls(clusters, users, contexts, top.text("current-context"))

    @classmethod
    def read(cls, path: Path, *, may_be_empty: bool = False) -> "Kubeconfig":
        folder = path.absolute().parent
        return cls.parse(read_file(path), lambda named: folder / named, may_be_empty=may_be_empty)

    @property
    def is_empty(self) -> bool:
        return not (self.clusters or self.users or self.contexts or self.current)

    def select(self, context: str | None = None) -> tuple[Entry, Entry]:
        """The cluster and user of a context. Without one, the only cluster and the only user."""
        nobody = Entry(Fields({}, "user"), None)
        if name := context or self.current:
            chosen = _named(self.contexts, "context", name).fields
            user = chosen.text("user")
            cluster = _named(self.clusters, "cluster", chosen.text("cluster"))
            return cluster, _named(self.users, "user", user) if user else nobody
        if not self.clusters:
            raise Malformed("it names no cluster")
        for kind, entries in (("clusters", self.clusters), ("users", self.users)):
            if len(entries) > 1:
                raise Malformed(f"it has several {kind} ({_listed(entries)}) and no current-context")
        return next(iter(self.clusters.values())), next(iter(self.users.values()), nobody)


def _entries(top: Fields, kind: str, locate: Locator | None) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for item in top.children(f"{kind}s"):
        if (name := item.text("name")) in entries:
            raise Malformed(f"two {kind}s are named {name!r}")
        entries[name] = Entry(Fields(item.child(kind).values, kind), locate)
    return entries


def _listed(entries: dict[str, Entry]) -> str:
    return ", ".join(map(repr, list(entries)[:10])) or "none"


def _named(entries: dict[str, Entry], kind: str, name: str) -> Entry:
    if name not in entries:
        raise Malformed(f"it has no {kind} named {name!r} (it has {_listed(entries)})")
    return entries[name]


def ca_of(cluster: Entry) -> Bundle | None:
    data = cluster.content("certificate-authority")
    with cluster.about("certificate-authority"):
        return None if data is None else load_bundle(data)


def endpoint_of(cluster: Entry) -> Endpoint:
    with cluster.about("server"):
        if not cluster.fields.text("server"):
            raise Malformed("it is empty")
        return Endpoint.parse(cluster.fields.text("server"), default_port=443)


def server_of(cluster: Entry) -> Server:
    if cluster.fields.flag("insecure-skip-tls-verify"):
        raise Malformed(
            "it sets insecure-skip-tls-verify, and kubejoin sends nothing to an unverified server"
        )
    name, proxy_url = cluster.fields.text("tls-server-name"), cluster.fields.text("proxy-url")
    with cluster.about("tls-server-name"):
        name = parse_host(name) if name else ""
    with cluster.about("proxy-url"):
        proxy = Proxy.parse(proxy_url, "the kubeconfig's proxy-url") if proxy_url else None
    return Server(endpoint_of(cluster), ca_of(cluster), name or None, proxy)


def pair_of(user: Entry) -> KeyPair | None:
    certificate, key = user.content("client-certificate"), user.content("client-key")
    if certificate is None and key is None:
        return None
    if certificate is None or key is None:
        raise Malformed("it has a client certificate or a client key, but not both")
    with user.about("client-certificate"):
        chain = load_bundle(certificate)
    with user.about("client-key"):
        return KeyPair(chain, PrivateKey.load(key))


def credential_of(user: Entry) -> Credential:
    """The token and certificate that `user` holds. Plug-ins are not run here."""
    token = user.fields.text("token")
    if path := user.path("tokenFile"):
        with user.about("tokenFile"):
            token = decode(read_file(path)) if path.exists() or not token else token
    return Credential(bearer(token) if token.strip() else None, pair_of(user))


def bearer(token: str) -> str:
    if not re.fullmatch("[!-~]+", token.strip()):
        raise Malformed("its token holds spaces or characters outside ASCII")
    return token.strip()


def inline(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def inline_user(pair: KeyPair) -> Json:
    return {
        "client-certificate-data": inline(bundle_pem(pair.chain)),
        "client-key-data": inline(pair.key.pem()),
    }


def cluster_fields(server: Server) -> Json:
    fields = {
        "certificate-authority-data": inline(bundle_pem(server.ca or ())),
        "server": server.endpoint.url,
        "tls-server-name": server.tls_server_name,
        "proxy-url": server.proxy and server.proxy.url,
    }
    return {key: value for key, value in fields.items() if value}


def edited(data: bytes | str, *, ca: Bundle | None = None, pair: KeyPair | None = None) -> str:
    """A kubeconfig with another CA or client certificate in its current context. Its other fields stay."""
    document = documents.load(data, typed=True)
    cluster, user = Kubeconfig.of(document, None).select()
    cluster.fields.values.update({"certificate-authority-data": inline(bundle_pem(ca))} if ca else {})
    user.fields.values.update(inline_user(pair) if pair else {})
    return documents.dump(document)


def render(
    server: Server,
    user: Json,
    names: tuple[str, str, str] = ("default-cluster", "default-auth", "default-context"),
) -> str:
    """A kubeconfig with one cluster, user and context, named as the kubelet names them."""
    cluster_name, user_name, context_name = names
    context = {"cluster": cluster_name, "namespace": "default", "user": user_name}
    return documents.dump(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": cluster_name, "cluster": cluster_fields(server)}],
            "users": [{"name": user_name, "user": user}],
            "contexts": [{"name": context_name, "context": context}],
            "current-context": context_name,
        }
    )
