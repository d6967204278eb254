"""Krustlet. With its three files in place it skips its own bootstrap, which no current cluster accepts."""

import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kubejoin.enroll.base import Identity
from kubejoin.findings import Cause, Finding, Malformed, as_input, command, error
from kubejoin.host import machine
from kubejoin.host.accounts import find_owner, refuse_planted_links
from kubejoin.host.files import PRIVATE, PUBLIC, File, Link, State
from kubejoin.host.root import Root
from kubejoin.host.services import Services, manager_of
from kubejoin.kube import kubeconfig
from kubejoin.kube.server import Server
from kubejoin.kubelet.settings import KubeletSettings
from kubejoin.lifecycle.installed import AgentSettings, FileReader, Installed
from kubejoin.lifecycle.node import name_is_a_neighbours
from kubejoin.lifecycle.profile import Credentials, Enrolment, Profile
from kubejoin.lifecycle.service import AgentService
from kubejoin.pki.certificate import bundle_pem
from kubejoin.pki.keys import KeyPair
from kubejoin.run import Run

# A standalone MicroK8s host has joined nothing, and has a kubelet all the same.
_STANDALONE_KUBELET = "/var/snap/microk8s/current/credentials/kubelet.config"


class KrustletProfile(Profile):
    """Krustlet's kubeconfig, serving certificate and key, which belong to the user who runs it."""

    name = "krustlet"
    unit = "krustlet"
    takes = frozenset(("data_dir", "owner"))
    dials_directly = True
    runs_beside_a_kubelet = True

    def __init__(self, root: Root, options: Mapping[str, str], settings: KubeletSettings) -> None:
        super().__init__(root, options, settings)
        given = Path(self.options.get("data_dir", "/etc/krustlet"))
        folder = Path(os.path.normpath((Path.cwd() if root.is_host else root.top) / given))
        self.options["data_dir"] = (
            root.logical(folder) if folder.is_relative_to(root.top) else folder.as_posix()
        )
        self._owner: tuple[int, int] | None = None
        if "owner" in self.options:
            with as_input("--owner", fix="Name the user that runs Krustlet, as USER or USER:GROUP."):
                self._owner = find_owner(self.options["owner"], root)
        elif machine.is_privileged():
            with suppress(Malformed):
                self._owner = find_owner("krustlet", root)

    def _file(self, name: str) -> Path:
        path = self.root.path(f"{self.options['data_dir']}/config/{name}")
        refuse_planted_links(path)
        return path

    @property
    def kubeconfig(self) -> Path:
        return self._file("kubeconfig")

    def paths(self) -> list[Path]:
        return [self._file("krustlet.key"), self._file("krustlet.crt"), self.kubeconfig]

    def read(self) -> Installed:
        """Krustlet's files are its own, so it may run beside a control plane."""
        reader = FileReader(self.root, distrust_other_users=True)
        found = reader.kubeconfig(self.kubeconfig)
        serving = reader.pair(self._file("krustlet.crt"), self._file("krustlet.key"))
        # As Krustlet reads it: kube-rs 0.58 knows no tls-server-name, and never uses proxy-url.
        server = found.server and Server(found.server.endpoint, found.server.ca)
        return replace(
            found, server=server, serving=serving, settings=AgentSettings(port=3000, needs_serving=True)
        )

    def preflight(self, enrolment: Enrolment, run: Run) -> list[Finding]:
        name, beside = enrolment.identity.name, self.root.path(_STANDALONE_KUBELET)
        return (
            [name_is_a_neighbours(name, "microk8s")] if beside.exists() and name == machine.hostname() else []
        )

    def store(self, credentials: Credentials) -> list[State]:
        before, steps = self.read(), []
        if credentials.serving:
            steps += self._serving(before.serving, credentials.serving)
        if credentials.client and (before.server, before.client) != (credentials.server, credentials.client):
            config = kubeconfig.render(
                credentials.server, kubeconfig.inline_user(credentials.client), ("krustlet",) * 3
            )
            steps.append(self._owned(self.kubeconfig, config))
        return steps

    def _serving(self, old: KeyPair | None, new: KeyPair) -> list[State]:
        certificate, key = self._file("krustlet.crt"), self._file("krustlet.key")
        if (
            old == new
            and not certificate.is_symlink()
            and b"CERTIFICATE" not in FileReader(self.root).content(key)
        ):
            return []
        # Krustlet tests only for the certificate, so on a new node the key comes first.
        final: list[State] = [
            self._owned(key, new.key.pem()),
            self._owned(certificate, bundle_pem(new.chain), PUBLIC),
        ]
        if old is None:
            return final
        # Two files cannot change together. Meanwhile both names lead to one file that holds both parts.
        together: list[State] = [
            self._owned(key, old.pem()),
            Link(certificate, key.name),
            self._owned(key, new.pem()),
        ]
        return [*together, *reversed(final)]

    def _owned(self, path: Path, content: str, mode: int = PRIVATE) -> File:
        return File(path, content.encode(), mode, self._owner or self._present_owner())

    def _present_owner(self) -> tuple[int, int] | None:
        """Files that another tool made stay with the user who runs Krustlet."""
        with suppress(OSError):
            status = self.kubeconfig.stat()
            return status.st_uid, status.st_gid
        return None

    def service(self, run: Run) -> AgentService | None:
        services = manager_of(self.unit, run)
        return _Krustlet(services, self.kubeconfig) if services else None

    def start_command(self, identity: Identity) -> str:
        words = [f"--data-dir={self.kubeconfig.parent.parent}", f"--node-name={identity.name}"]
        words += [f"--hostname={identity.name}", *(f"--node-ip={ip}" for ip in identity.ips[:1])]
        return f"KUBECONFIG={shlex.quote(str(self.kubeconfig))} {command('krustlet-wasi', *words)}"


class _Krustlet(AgentService):
    def __init__(self, services: Services, kubeconfig: Path) -> None:
        super().__init__(services, KrustletProfile.unit, KrustletProfile.advice)
        self._kubeconfig = kubeconfig

    def has_initialized(self) -> bool:
        return False  # The socket that a kubelet would open may be that of one beside it.

    def why_dead(self, exit_status: int | None, then: str) -> Finding:
        return error(
            Cause.HOST_NOT_READY,
            "Krustlet stopped." if exit_status is None else f"Krustlet exited with status {exit_status}.",
            *self.log()[-3:],
            fix=f"Check that its unit sets KUBECONFIG={self._kubeconfig} and this node's name and address, and "
            f"that the user who runs it can read the files in {self._kubeconfig.parent}, {then}",
        )
