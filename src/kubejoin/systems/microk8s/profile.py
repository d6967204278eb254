"""The MicroK8s snap, turned from a cluster of its own into a worker."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kubejoin.enroll.base import ClusterFacts, Identity
from kubejoin.findings import Cause, Finding, Malformed, command, error
from kubejoin.host import machine
from kubejoin.host.files import PRIVATE, Absent, File, State, observe
from kubejoin.host.services import Services
from kubejoin.kube import kubeconfig
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.server import Server
from kubejoin.lifecycle.profile import Credentials, Enrolment, Installed, Profile
from kubejoin.pki.certificate import Bundle, bundle_pem, chains_to
from kubejoin.pki.keys import KeyPair
from kubejoin.run import Run
from kubejoin.systems.microk8s import contents, snap
from kubejoin.systems.microk8s.cluster_agent import API_NAME

_DAEMON = "snap.microk8s.daemon-"
_CA = "certs/ca.remote.crt"
_PROVIDER = "args/traefik/provider.yaml"
_MEMBERS = "var/kubernetes/backend/cluster.yaml"
_ARGUMENTS = ("args/kubelet", "args/kube-proxy", "args/kube-apiserver")
_LOCKS = ("var/lock/no-cert-reissue", "var/lock/clustered.lock", "var/lock/no-k8s-dqlite")


class MicroK8sProfile(Profile):
    name = "microk8s"
    unit = f"{_DAEMON}kubelite"
    runs_kube_proxy = True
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

    def agent_flag(self, name: str) -> str | None:
        return dict(self.settings.extra_args).get(name)

    def configured_name(self) -> str | None:
        return snap.argument(self._text("args/kubelet"), "hostname-override")

    def control_plane_file(self) -> Path | None:
        is_member = not self.is_present() and contents.has_been_joined(self._text(_MEMBERS))
        return self._own(_MEMBERS) if is_member else super().control_plane_file()

    def preflight(self, contact: ClusterFacts, enrolment: Enrolment, ignore: Sequence[str]) -> list[Finding]:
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

    def installed(self) -> Installed:
        if not self.is_present():
            return Installed()
        found = self.read_kubeconfig(self.kubeconfig)
        self.read_ca(self._own(_CA), found)
        # The kubeconfig leads to the local proxy. kubejoin goes straight on, so it works while that is down.
        local, found.server = found.server, None
        with found.reading(self._own(_PROVIDER)):
            endpoint = contents.control_planes(self._text(_PROVIDER))[0]
            found.server = replace(local, endpoint=endpoint, tls_server_name=API_NAME) if local else None
        served = self._served(found)
        found.serving = served if served and served.leaf.names else None
        return found

    def _served(self, found: Installed) -> KeyPair | None:
        return self.read_pair(self._own("certs/kubelet.crt"), self._own("certs/kubelet.key"), found)

    def configure(self, enrolment: Enrolment, run: Run) -> list[State]:
        extras, identity, hostname = enrolment.extras, enrolment.identity, machine.hostname()
        if extras is None:  # An earlier run wrote every file, and got no further.
            return []
        kubelet = contents.kubelet_arguments(extras, identity, hostname, self.settings)
        proxy = contents.proxy_arguments(self._text("args/kube-proxy"), extras, identity, hostname)
        return [
            *(self._file(name, "", 0o700) for name in _LOCKS),
            Absent(self._own(f"var/lock/no-{self._proxy_service}")),
            self._file("args/kubelet", kubelet),
            self._file("args/kube-proxy", proxy),
        ]

    def store(self, credentials: Credentials) -> list[State]:
        server, client, extras = credentials.server, credentials.client, credentials.extras
        ca, before = server.ca or (), self.installed()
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
        proxy = extras.proxy if extras else self.read_kubeconfig(self._own("credentials/proxy.config")).client
        served = self._served(Installed())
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
        held = self.read_kubeconfig(self._own(name))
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

    def _units(self) -> list[str]:
        """In MicroK8s's own order. On a worker, the locks make the control plane's services end at once."""
        return [
            _DAEMON + name
            for name in ("kubelite", "etcd", "apiserver-kicker", self._proxy_service, "k8s-dqlite")
        ]

    def services(self, run: Run) -> Services | None:
        return snap.find_snap(run) if self.root.is_host else None

    def restart(self, services: Services) -> None:
        for unit in self._units():
            services.restart(unit)

    def stop(self, services: Services) -> None:
        services.stop(self.unit)
        services.stop(_DAEMON + self._proxy_service)

    def after_leaving(self, services: Services) -> None:
        for unit in reversed(self._units()):  # The datastore before the API server that needs it.
            services.restart(unit)

    def start_command(self, identity: Identity) -> str:
        return command("snap", "restart", *(unit.removeprefix("snap.") for unit in self._units()))
