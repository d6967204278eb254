"""A Windows kubelet as Calico's manual install starts it: flags only, and `C:\\k\\config`."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from kubejoin.enroll.base import ClusterFacts, Identity
from kubejoin.findings import Cause, Failure, Finding, Malformed, error
from kubejoin.formats.text import decode
from kubejoin.host.files import PUBLIC, Absent, File, State
from kubejoin.host.services import Services
from kubejoin.kube import kubeconfig
from kubejoin.kube.kubeconfig import Kubeconfig
from kubejoin.kube.server import Server
from kubejoin.kubelet.store import as_two_files
from kubejoin.lifecycle.profile import Credentials, Enrolment, Installed, Profile
from kubejoin.pki.certificate import bundle_pem
from kubejoin.pki.names import node_name_of
from kubejoin.systems.windows.script import flags_in_script, judge_flags

_SCRIPT = "/CalicoWindows/kubernetes/kubelet-service.ps1"


class WindowsProfile(Profile):
    """kube-proxy and Calico's installer use `C:\\k\\config` too, so one that exists is never replaced.

    One that kubejoin writes names `client_file`, and so stays as it is when the certificate is renewed.
    """

    name = "windows"
    needs_serving = True

    @property
    def kubeconfig(self) -> Path:
        return self.root.path("/k/config")

    @property
    def client_file(self) -> Path:
        return self._pki("kubejoin-client.pem")

    @property
    def ca_file(self) -> Path:
        """For the kubelet's --client-ca-file."""
        return self._pki("kubejoin-ca.crt")

    @property
    def _pair(self) -> tuple[Path, Path]:
        return self._pki("kubelet.crt"), self._pki("kubelet.key")

    def _pki(self, name: str) -> Path:
        return self.root.path(f"/var/lib/kubelet/pki/{name}")

    def paths(self) -> list[Path]:
        config = [] if self.is_present() else [self.kubeconfig]
        return [self.ca_file, *self._pair, self.client_file, *config]

    def key_files(self) -> list[Path]:
        return [path for path in self._pair if path.exists()]

    def installed(self) -> Installed:
        found = self.read_kubeconfig(self.kubeconfig)
        certificate, key = self._pair
        found.serving = self.read_pair(certificate, key, found)
        if key.exists() and not certificate.exists():
            found.broken[certificate] = "it is missing, and the kubelet does not start with its key alone"
        if not self.is_present():
            found.client = self.read_pair(self.client_file, self.client_file, found)
        elif not found.node_name:
            found.spare = self.read_pair(self.client_file, self.client_file, Installed())
        return found

    def configured_name(self) -> str | None:
        serving = self.installed().serving
        return node_name_of(serving.leaf.common_name) if serving else None

    def client_obstacle(self) -> Finding | None:
        if not self.is_present() or self._names_client_file():
            return None
        return self._in_the_way("its credential needs replacing")

    def preflight(self, contact: ClusterFacts, enrolment: Enrolment, ignore: Sequence[str]) -> list[Finding]:
        """These come before the token is spent."""
        found = self.check_clock(contact, ignore)
        if self.is_present() and (why := self._unfit(contact, enrolment.identity.name)):
            found.append(self._in_the_way(why))
        return found

    def _unfit(self, contact: ClusterFacts, name: str) -> str | None:
        held = self.installed()
        if problem := held.broken.get(self.kubeconfig):
            return problem
        if not (held.ca and contact.answers_to(held.ca)):
            return "it is for another cluster"
        if self._names_client_file():
            return None
        if not held.credential:
            return "it holds no certificate and no token"
        if held.node_name not in (None, name):
            return f"it is for the node {held.node_name}"
        expired = held.client and held.client.leaf.not_after < datetime.now(UTC)
        return "its certificate has expired" if expired else None

    def kept_server(self) -> Server | None:
        return self.installed().server

    def store(self, credentials: Credentials) -> list[State]:
        before, server, client = self.installed(), credentials.server, credentials.client
        if self.is_present() and (before.server is None or before.server != server):
            moved = "it names another address or CA than the cluster now has"
            raise Failure(self._in_the_way(before.broken.get(self.kubeconfig, moved)))
        steps: list[State] = []
        if credentials.serving and credentials.serving != before.serving:
            steps.append(File(self.ca_file, bundle_pem(server.ca or ()).encode(), PUBLIC))
            steps += as_two_files(credentials.serving, *self._pair)
        elif self._pair[0] in before.broken:
            steps += map(Absent, self._pair)  # With neither, the kubelet starts and makes its own.
        if client and client not in (before.client, before.spare):
            if before.node_name and (obstacle := self.client_obstacle()):
                raise Failure(obstacle)
            steps.append(File(self.client_file, client.pem().encode()))
        if client and not self.is_present():
            user = dict.fromkeys(("client-certificate", "client-key"), str(self.client_file))
            steps.append(File(self.kubeconfig, kubeconfig.render(server, user).encode()))
        return steps

    def cautions(self) -> list[Finding]:
        script = self.root.path(_SCRIPT)
        with suppress(Malformed):
            return list(judge_flags(flags_in_script(decode(self.read(script))), script, self.ca_file))
        return []

    def start_command(self, identity: Identity) -> str:
        return "Restart-Service kubelet -Force"

    def after_leaving(self, services: Services) -> None:
        if self.is_present() and services.state(self.unit).exists:
            services.restart(self.unit)

    def _names_client_file(self) -> bool:
        with suppress(Malformed):
            _, user = Kubeconfig.parse(self.read(self.kubeconfig), Path).select()
            return user.fields.text("client-certificate").endswith(self.client_file.name)
        return False

    def _in_the_way(self, why: str) -> Finding:
        return error(
            Cause.LEFTOVER_STATE,
            f"{self.kubeconfig} cannot stay as it is, and kubejoin never overwrites it.",
            why,
            "kube-proxy and Calico's installer use that file too",
            fix="Put a working kubeconfig for this cluster there (on MicroK8s, `microk8s config` prints one). "
            "Or move it away, and `kubejoin join --profile windows` writes one for the node alone.",
        )
