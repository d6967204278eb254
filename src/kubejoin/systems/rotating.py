"""What the profiles share whose agent is a kubelet with a certificate store."""

import os
import posixpath
from abc import abstractmethod
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePath

from kubejoin.findings import Cause, Finding, Json, Malformed, error
from kubejoin.formats import documents
from kubejoin.formats.text import decode
from kubejoin.host.files import PUBLIC, Absent, File, Link, State, links_work
from kubejoin.kube import kubeconfig
from kubejoin.kube.kubeconfig import Kubeconfig
from kubejoin.kube.server import Server
from kubejoin.kubelet.flags import flags_in_env
from kubejoin.kubelet.store import Store
from kubejoin.lifecycle.profile import Credentials, Installed, Kind, Profile
from kubejoin.pki.certificate import bundle_pem
from kubejoin.pki.keys import KeyPair

PKI = "/var/lib/kubelet/pki"


class RotatingKubelet(Profile):
    _adopted_pki: str | None = None

    @property
    @abstractmethod
    def ca_file(self) -> Path: ...

    @property
    @abstractmethod
    def configuration_file(self) -> Path:
        """The KubeletConfiguration."""

    @property
    def pki(self) -> Path:
        folder = self._adopted_pki or self._chosen_pki
        # By way of a file in it, so that the root checks this folder too.
        return self.root.path(f"{folder}/kubelet.crt").parent

    @cached_property
    def _chosen_pki(self) -> str:
        return self.unusual(self.agent_flag("cert-dir"), PKI) or PKI

    def adopt(self) -> None:
        # The flag may be in a unit that cannot be read from here, but the kubelet names its store.
        named = self._named_pair()[0]
        beside = str(named.parent) if named and named.name == self.client_store.current.name else None
        self._adopted_pki = self.unusual(self.running_flag("cert-dir") or beside, PKI)

    def unusual(self, named: object, usual: str) -> str | None:
        """The absolute path that one of the kubelet's settings names, as seen from the root, unless usual."""
        if not isinstance(named, str) or not PurePath(named).root:
            return None
        if posixpath.normpath(named.replace("\\", "/")).endswith(usual):
            return None  # With or without a drive, or the folder of a root that has since been copied.
        with suppress(ValueError):  # It is on another drive.
            return self.root.logical(self.root.locate(os.path.normpath(named), self.root.top))
        return None

    def running_flag(self, name: str) -> str | None:
        """A flag that the kubelet has now, also where a join would rewrite it."""
        return self.agent_flag(name)

    @property
    def client_store(self) -> Store:
        return Store(self.root, self.pki, "client")

    @property
    def serving_store(self) -> Store:
        return Store(self.root, self.pki, "server")

    def configuration(self) -> Json | None:
        with suppress(Malformed):
            return documents.load(self.read(self.configuration_file), typed=True)
        return None

    def environment_flag(self, variable: str, name: str) -> str | None:
        """A flag from the file that the kubelet's unit takes `variable` from."""
        for logical in ("/etc/default/kubelet", "/etc/sysconfig/kubelet"):
            with suppress(Malformed):
                flags = flags_in_env(decode(self.read(self.root.path(logical))), variable)
                if name in flags:
                    return flags[name]
        return None

    def rotates(self, kind: Kind) -> bool:
        flag, key = {
            "client": ("rotate-certificates", "rotateCertificates"),
            "serving": ("rotate-server-certificates", "serverTLSBootstrap"),
        }[kind]
        given = self.running_flag(flag)
        return given == "true" if given else (self.configuration() or {}).get(key) is True

    def serving_obstacle(self) -> Finding | None:
        if not (named := self.running_flag("tls-cert-file")):
            return None
        return error(
            Cause.KUBELET_CONFIG_WRONG,
            f"The kubelet's --tls-cert-file makes it serve {named}, and not a certificate from the cluster.",
            fix="Replace that file yourself. Or take --tls-cert-file and --tls-private-key-file out of the "
            "kubelet's arguments (`systemctl cat kubelet` shows their files), and run `kubejoin repair`.",
        )

    def key_files(self) -> list[Path]:
        return [
            *self.client_store.files(),
            *self.serving_store.files(),
            *self.pki.glob("kubelet.[ck][re][ty]"),
        ]

    def installed(self) -> Installed:
        found = self.read_kubeconfig(self.kubeconfig)
        self.read_ca(self.ca_file, found)
        current = self.client_store.in_use[0]
        if found.node_name and not self._names(current):
            found.untidy[self.kubeconfig] = (
                "it holds a copy of the client certificate, which rotation never updates"
            )
        # A rotating kubelet prefers its store to whatever its kubeconfig holds.
        found.client = self.read_pair(current, current, found) or found.client
        stored = self.read_pair(*self.serving_store.in_use, found)
        if self.serving_obstacle():  # Files that flags name are served to whoever dials an address.
            found.serving = self._own_pair(found)
        elif self.rotates("serving"):
            found.serving = stored
        else:
            found.serving = (stored if self.configuration() is None else None) or self._own_pair(found)
        for store in (self.client_store, self.serving_store):
            if store.is_plain_file:
                found.untidy[store.current] = "it is a regular file where rotation needs a link"
        return found

    def store(self, credentials: Credentials) -> list[State]:
        before, server, client = self.installed(), credentials.server, credentials.client
        steps: list[State] = []
        if client and before.client and before.server and before.server.ca != server.ca:
            steps += self._changing_ca(before.server, before.client, server, client)
        elif client:
            steps += self.client_store.holding(client)
        unchanged = credentials.serving and credentials.serving == before.serving
        if not unchanged or self.serving_store.is_plain_file:
            steps += self.serving_store.holding(credentials.serving)
        if before.cas.get(self.ca_file) != server.ca:
            steps.append(File(self.ca_file, bundle_pem(server.ca or ()).encode(), PUBLIC))
        entry = self.client_store.entry_for(client) if client else None
        if entry and not (before.server == server and self._names(entry)):
            steps.append(self._kubeconfig_naming(server, entry))
        return steps

    def _changing_ca(self, old: Server, old_pair: KeyPair, new: Server, new_pair: KeyPair) -> list[State]:
        """The link and the kubeconfig cannot change together, so the link steps aside meanwhile."""
        file, store = self.client_store.file_for(new_pair), self.client_store
        return [
            file,
            File(self.kubeconfig, kubeconfig.render(old, kubeconfig.inline_user(old_pair)).encode()),
            Absent(store.current),
            self._kubeconfig_naming(new, file.path),
            *([Link(store.current, str(file.path))] if links_work() else store.holding(new_pair)),
        ]

    def _kubeconfig_naming(self, server: Server, pair: Path) -> File:
        user = {"client-certificate": str(pair), "client-key": str(pair)}
        return File(self.kubeconfig, kubeconfig.render(server, user).encode())

    def _names(self, entry: Path) -> bool:
        return all(path and path.name == entry.name for path in self._named_pair())

    def _named_pair(self) -> list[Path | None]:
        with suppress(Malformed):
            _, user = Kubeconfig.parse(self.read(self.kubeconfig), Path).select()
            return [user.path(key) for key in ("client-certificate", "client-key")]
        return [None]

    def _own_pair(self, found: Installed) -> KeyPair | None:
        """What the kubelet serves without serverTLSBootstrap."""
        configuration, folder = self.configuration() or {}, self.configuration_file.parent
        certificate = self.running_flag("tls-cert-file") or configuration.get("tlsCertFile")
        key = self.running_flag("tls-private-key-file") or configuration.get("tlsPrivateKeyFile")
        if isinstance(certificate, str) and isinstance(key, str) and certificate:
            return self.read_pair(self.root.locate(certificate, folder), self.root.locate(key, folder), found)
        return self.read_pair(self.pki / "kubelet.crt", self.pki / "kubelet.key", found)
