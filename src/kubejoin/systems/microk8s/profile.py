"""The MicroK8s snap, turned from a cluster of its own into a worker."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kubejoin.enroll.base import Identity
from kubejoin.findings import Cause, Finding, Malformed, command, error
from kubejoin.host import machine
from kubejoin.host.files import PRIVATE, Absent, File, State, observe
from kubejoin.host.services import Services
from kubejoin.kube import kubeconfig
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.server import Server
from kubejoin.kubelet.node_ip import pinned_ips
from kubejoin.lifecycle.installed import AgentSettings, FileReader, Installed
from kubejoin.lifecycle.profile import Adjustment, Credentials, Enrolment, Profile
from kubejoin.lifecycle.service import AgentService
from kubejoin.pki.certificate import Bundle, bundle_pem, chains_to
from kubejoin.pki.keys import KeyPair
from kubejoin.run import Run
from kubejoin.systems.microk8s import contents, snap
from kubejoin.systems.microk8s.cluster_agent import API_NAME
from kubejoin.systems.microk8s.issuer import WorkerCredentials
from kubejoin.systems.rotating import control_plane_file

_DAEMON = "snap.microk8s.daemon-"
_CA = "certs/ca.remote.crt"
_PROVIDER = "args/traefik/provider.yaml"
_MEMBERS = "var/kubernetes/backend/cluster.yaml"
_ARGUMENTS = ("args/kubelet", "args/kube-proxy", "args/kube-apiserver")
_LOCKS = ("var/lock/no-cert-reissue", "var/lock/clustered.lock", "var/lock/no-k8s-dqlite")


class MicroK8sProfile(Profile):
    """The snap's files, as `microk8s join --worker` leaves them."""

    name = "microk8s"
    unit = f"{_DAEMON}kubelite"
    target_from = ("microk8s add-node", "HOST:25000/TOKEN/FINGERPRINT")
    takes = frozenset({"taints", "kubelet_extra_args", "cluster_dns", "cluster_domain"})

    def _own(self, name: str) -> Path:
        return self.root.path(f"{snap.DATA}/{name}")

    def _text(self, name: str) -> str:
        return snap.read_text(self.root, f"{snap.DATA}/{name}")

    @property
    def kubeconfig(self) -> Path:
        return self._own("credentials/kubelet.config")

    @property
    def _proxy_service(self) -> str:
        manifest = snap.read_text(self.root, "/snap/microk8s/current/meta/snap.yaml")
        return "traefik" if re.search(r"(?m)^version: \W?v?1\.2[34]\b", manifest) else "apiserver-proxy"

    def paths(self) -> list[Path]:
        pairs = [f"certs/{holder}.{kind}" for holder in ("proxy", "kubelet") for kind in ("key", "crt")]
        secrets = [f"credentials/{name}" for name in ("callback-token.txt", "proxy.config", "kubelet.config")]
        return [self._own(name) for name in (*_LOCKS, *_ARGUMENTS, _PROVIDER, *pairs, *secrets, _CA)]

    def is_present(self) -> bool:
        # A standalone host has a kubeconfig too, for its own control plane. The CA is a join's last file.
        return self._own(_CA).exists()

    def given_flags(self) -> Mapping[str, str]:
        return dict(self.settings.extra_args)

    def preflight(self, enrolment: Enrolment, run: Run) -> list[Finding]:
        if missing := next((path for path in map(self._own, _ARGUMENTS) if not path.exists()), None):
            return [
                error(
                    Cause.MICROK8S_MISSING,
                    "MicroK8s is not installed here. The token was not sent.",
                    f"there is no {missing}",
                    fix="Install it in the cluster's release (snap install microk8s --classic --channel=1.MINOR), "
                    "or name this machine's agent with --profile. Then run the same command again.",
                )
            ]
        if not self._own("var/lock/ha-cluster").exists():
            summary = "This machine's MicroK8s is the kind with etcd and flannel, which kubejoin cannot join."
            fix = "Run `microk8s enable ha-cluster` here, which resets it, and then the same command again."
            return [error(Cause.MICROK8S_MISSING, summary, fix=fix)]
        for path in self.paths():
            observe(path)  # A file that cannot be backed up fails here, while the token is whole.
        return []

    def read(self) -> Installed:
        if not self.is_present():
            is_member = contents.has_been_joined(self._text(_MEMBERS))
            evidence = self._own(_MEMBERS) if is_member else control_plane_file(self)
            return Installed(
                self.kubeconfig, control_plane_file=evidence, settings=AgentSettings(can_pin=True)
            )
        reader = FileReader(self.root)
        found, server = reader.kubeconfig(self.kubeconfig), None
        reader.ca(self._own(_CA))
        # The kubeconfig leads to the local proxy. kubejoin goes straight on, so it works while that is down.
        with reader.noting(self._own(_PROVIDER)):
            endpoint = contents.control_planes(self._text(_PROVIDER))[0]
            server = (
                replace(found.server, endpoint=endpoint, tls_server_name=API_NAME) if found.server else None
            )
        served, arguments = self._served(reader), self._text("args/kubelet")
        return replace(
            found,
            present=True,
            server=server,
            serving=served if served and served.leaf.names else None,
            control_plane_file=control_plane_file(self),
            settings=AgentSettings(
                name=snap.argument(arguments, "hostname-override"),
                pinned_ips=pinned_ips(snap.argument(arguments, "node-ip")),
                can_pin=True,
                external_cloud=bool(snap.argument(arguments, "cloud-provider")),
            ),
        )

    def _served(self, reader: FileReader) -> KeyPair | None:
        return reader.pair(self._own("certs/kubelet.crt"), self._own("certs/kubelet.key"))

    def adjust(self, adjustment: Adjustment) -> list[State]:
        if not adjustment.pinned_ips:
            return []
        change = {"node-ip": ",".join(map(str, adjustment.pinned_ips))}
        return [self._file("args/kubelet", snap.with_arguments(self._text("args/kubelet"), change))]

    def configure(self, enrolment: Enrolment, run: Run) -> list[State]:
        extras, hostname = enrolment.issued, machine.hostname()
        if not isinstance(extras, WorkerCredentials):  # An earlier run wrote every file, and got no further.
            return []
        kubelet = contents.kubelet_arguments(extras, enrolment, hostname, self.settings)
        proxy = contents.proxy_arguments(self._text("args/kube-proxy"), extras, enrolment.identity, hostname)
        return [
            *(self._file(name, "", 0o700) for name in _LOCKS),
            Absent(self._own(f"var/lock/no-{self._proxy_service}")),
            self._file("args/kubelet", kubelet),
            self._file("args/kube-proxy", proxy),
        ]

    def store(self, credentials: Credentials) -> list[State]:
        server, client = credentials.server, credentials.client
        extras = credentials.issued if isinstance(credentials.issued, WorkerCredentials) else None
        ca, before = server.ca or (), self.read()
        steps: list[State] = []
        if server.endpoint not in self._control_planes():
            steps.append(self._file(_PROVIDER, contents.provider(server.endpoint)))
        if extras:
            text = contents.apiserver_arguments(
                self._text("args/kube-apiserver"), extras, server.endpoint.port
            )
            steps.append(self._file("args/kube-apiserver", text))
            steps.append(self._file("credentials/callback-token.txt", extras.callback_token))
            steps += self._pair("proxy", extras.proxy) if extras.proxy else []
        proxy = (
            extras.proxy
            if extras
            else FileReader(self.root).kubeconfig(self._own("credentials/proxy.config")).client
        )
        served = self._served(FileReader(self.root))
        # Without a serving certificate the kubelet serves its client one, as after `microk8s join`.
        wanted = credentials.serving or (served if served and chains_to(served.chain, ca) else client)
        if wanted and wanted != served:
            steps += self._pair("kubelet", wanted)
        steps += self._kubeconfig("proxy", ca, proxy) + self._kubeconfig("kubelet", ca, client)
        if before.cas.get(self._own(_CA)) != ca:
            steps.append(self._file(_CA, bundle_pem(ca)))
        return steps

    def _control_planes(self) -> list[Endpoint]:
        with suppress(Malformed):
            return contents.control_planes(self._text(_PROVIDER))
        return []

    def _pair(self, holder: str, pair: KeyPair) -> list[State]:
        key = self._file(f"certs/{holder}.key", pair.key.pem(), PRIVATE)
        return [key, self._file(f"certs/{holder}.crt", bundle_pem(pair.chain))]

    def _kubeconfig(self, holder: str, ca: Bundle, pair: KeyPair | None) -> list[State]:
        name = f"credentials/{holder}.config"
        held = FileReader(self.root).kubeconfig(self._own(name))
        if pair is None or (held.client, held.ca) == (pair, ca):
            return []
        user = {
            "client-certificate-data": kubeconfig.inline(bundle_pem(pair.chain)),
            "client-key-data": kubeconfig.inline(pair.key.pem()),
        }
        server = Server(contents.local_proxy(self._text("args/traefik/traefik-template.yaml")), ca)
        names = ("microk8s-cluster", pair.leaf.common_name, "microk8s")
        return [self._file(name, kubeconfig.render(server, user, names))]

    def _file(self, name: str, text: str, mode: int | None = None) -> File:
        """With the group that the snap gave its own files, which depends on its confinement."""
        model = observe(self._own("args/kubelet"))
        usual = PRIVATE if self._own("var/lock/cis-hardening").exists() else 0o660
        return File(
            self._own(name), text.encode(), mode or usual, model.owner if isinstance(model, File) else None
        )

    def service(self, run: Run) -> AgentService | None:
        services = snap.find_snap(run)
        return _Kubelite(services, self._proxy_service) if services else None

    def start_command(self, identity: Identity) -> str:
        return command(
            "snap", "restart", *(unit.removeprefix("snap.") for unit in _units(self._proxy_service))
        )


class _Kubelite(AgentService):
    """The snap's services, of which kubelite holds the kubelet."""

    def __init__(self, services: Services, proxy: str) -> None:
        super().__init__(services, MicroK8sProfile.unit)
        self._proxy = proxy

    @property
    def restart_command(self) -> str:
        return command(
            "snap", "restart", *(unit.removeprefix("snap.") for unit in (self.unit, _DAEMON + self._proxy))
        )

    def restart(self) -> None:
        for unit in _units(self._proxy):
            self.services.restart(unit)

    def stop(self) -> None:
        self.services.stop(self.unit)
        self.services.stop(_DAEMON + self._proxy)

    def resume_earlier_role(self) -> None:
        for unit in reversed(_units(self._proxy)):  # The datastore before the API server that needs it.
            self.services.restart(unit)


def _units(proxy: str) -> list[str]:
    """In MicroK8s's own order. On a worker, the locks make the control plane's services end at once."""
    return [_DAEMON + name for name in ("kubelite", "etcd", "apiserver-kicker", proxy, "k8s-dqlite")]
