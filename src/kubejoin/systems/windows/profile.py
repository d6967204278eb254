"""A Windows kubelet as Calico's manual install starts it: flags only, and `C:\\k\\config`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from kubejoin.enroll.base import ClusterFacts, Identity
from kubejoin.findings import Cause, Failure, Finding, Malformed, error
from kubejoin.host.files import PUBLIC, Absent, File, State
from kubejoin.host.services import Services, find_services
from kubejoin.kube import kubeconfig
from kubejoin.kube.kubeconfig import Kubeconfig
from kubejoin.kubelet.store import Store, as_two_files
from kubejoin.lifecycle.certificates import CLIENT, Validity, validity
from kubejoin.lifecycle.installed import AgentSettings, FileReader, Installed
from kubejoin.lifecycle.profile import Credentials, Enrolment, Profile
from kubejoin.lifecycle.service import AgentService
from kubejoin.pki.certificate import bundle_pem, chains_to
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.names import node_name_of
from kubejoin.run import Run
from kubejoin.systems.rotating import control_plane_file
from kubejoin.systems.windows.advice import ADVICE
from kubejoin.systems.windows.script import judge_flags, rotates_client
from kubejoin.systems.windows.start_scripts import (
    CALICO_SCRIPT,
    calicos_flags,
    calicos_identity,
    place_of_calicos,
)


class WindowsProfile(Profile):
    """kube-proxy and Calico's installer use `C:\\k\\config` too, so one that exists is never replaced.

    One that kubejoin writes names `client_file`, and so stays as it is when the certificate is renewed.
    """

    name = "windows"
    advice = ADVICE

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

    @property
    def _store(self) -> Store:
        return Store(self.root, self.client_file.parent, "client")

    def _pki(self, name: str) -> Path:
        return self.root.path(f"/var/lib/kubelet/pki/{name}")

    def paths(self) -> list[Path]:
        config = [] if self.is_present() else [self.kubeconfig]
        return [self.ca_file, *self._pair, self.client_file, *config]

    def given_flags(self) -> Mapping[str, str]:
        return calicos_identity(self.root)

    def place_of(self, flag: str) -> str:
        return str(place_of_calicos(self.root, flag))

    def read(self) -> Installed:
        reader, (certificate, key) = FileReader(self.root), self._pair
        found, flags = reader.kubeconfig(self.kubeconfig), calicos_flags(self.root)
        serving, client, spare = reader.pair(certificate, key), found.client, None
        if key.exists() and not certificate.exists():
            reader.broken[certificate] = Malformed(
                "it is missing, and the kubelet does not start with its key alone"
            )
        if not found.present:
            client = reader.pair(self.client_file, self.client_file)
        elif not found.node_name:
            spare = FileReader(self.root).pair(self.client_file, self.client_file)
        is_theirs = found.present and not self._names_client_file()
        # The kubelet's store goes with the kubeconfig that it was rotated from. A join notes what was there.
        has_store = not is_theirs and (not found.present or rotates_client(flags))
        return replace(
            found,
            client=client,
            spare=spare,
            serving=serving,
            control_plane_file=control_plane_file(self),
            key_files=(*filter(Path.exists, self._pair), *(self._store.files() if has_store else [])),
            settings=AgentSettings(
                # A kubeconfig that another tool wrote does not make the machine a node of kubejoin's.
                complete=not is_theirs or bool(spare or found.node_name),
                name=self.given_flags().get("hostname-override") or _name_in(serving, self._rotated()),
                obstacles={CLIENT: self._in_the_way("its credential needs replacing")} if is_theirs else {},
                needs_serving=True,
                keeps_kubeconfig=True,
                faults=tuple(judge_flags(flags, self.root.path(CALICO_SCRIPT), self.ca_file)),
            ),
        )

    def preflight(self, enrolment: Enrolment, run: Run) -> list[Finding]:
        """These come before the token is spent."""
        facts, name = enrolment.cluster, enrolment.identity.name
        why = self._unfit(facts, name, run.clock.now()) if facts and self.is_present() else None
        return [self._in_the_way(why)] if why else []

    def _unfit(self, contact: ClusterFacts, name: str, now: datetime) -> str | None:
        held = self.read()
        if problem := held.broken.get(self.kubeconfig):
            return str(problem)
        if not (held.ca and contact.answers_to(held.ca)):
            return "it is for another cluster"
        if self._names_client_file():
            return None
        if not held.credential:
            return "it holds no certificate and no token"
        if held.node_name not in (None, name):
            return f"it is for the node {held.node_name}"
        expired = held.client and validity(held.client.leaf, now) is Validity.EXPIRED
        return "its certificate has expired" if expired else None

    def leftovers(self) -> list[State]:
        """A link that `repair` removed comes back with `leave`, which also removes the key that it names."""
        link = self._store.current
        is_dangling = link.is_symlink() and not self.root.locate(link.name, link.parent).exists()
        return [Absent(link)] if is_dangling else []

    def store(self, credentials: Credentials) -> list[State]:
        before, server, client = self.read(), credentials.server, credentials.client
        if self.is_present() and (before.server is None or before.server != server):
            moved = "its server address or CA is no longer the cluster's"
            raise Failure(self._in_the_way(str(before.broken.get(self.kubeconfig, moved))))
        steps = self._without_a_stale_rotated(credentials)
        if credentials.serving and credentials.serving != before.serving:
            steps.append(File(self.ca_file, bundle_pem(server.ca or ()).encode(), PUBLIC))
            steps += as_two_files(credentials.serving, *self._pair)
        elif self._pair[0] in before.broken:
            steps += map(Absent, self._pair)  # With neither, the kubelet starts and makes its own.
        if client and client not in (before.client, before.spare):
            if before.node_name and (obstacle := before.settings.obstacles.get(CLIENT)):
                raise Failure(obstacle)
            steps.append(File(self.client_file, client.pem().encode()))
        if client and not self.is_present():
            user = dict.fromkeys(("client-certificate", "client-key"), str(self.client_file))
            steps.append(File(self.kubeconfig, kubeconfig.render(server, user).encode()))
        return steps

    def _rotated(self) -> KeyPair | None:
        """The certificate that a rotating kubelet prefers to its kubeconfig's (client-go's certificate_store.go)."""
        current = self._store.current
        return (
            FileReader(self.root).pair(current, current) if rotates_client(calicos_flags(self.root)) else None
        )

    def _without_a_stale_rotated(self, credentials: Credentials) -> list[State]:
        """A kubelet whose store is empty asks for a new certificate with its kubeconfig's credential."""
        rotated, name = self._rotated(), _name_in(credentials.client, credentials.serving)
        if rotated is None or credentials.server.ca is None:
            return []
        fits = chains_to(rotated.chain, credentials.server.ca) and name in (None, _name_in(rotated))
        return [] if fits else [Absent(self._store.current)]

    def service(self, run: Run) -> AgentService | None:
        services = find_services(run)
        return _Service(services, self) if services else None

    def start_command(self, identity: Identity) -> str:
        return "Restart-Service kubelet -Force"

    def _names_client_file(self) -> bool:
        with suppress(Malformed):
            _, user = Kubeconfig.parse(FileReader(self.root).content(self.kubeconfig), Path).select()
            return user.fields.text("client-certificate").endswith(self.client_file.name)
        return False

    def _in_the_way(self, why: str) -> Finding:
        return error(
            Cause.LEFTOVER_STATE,
            f"{self.kubeconfig} needs replacing, but kubejoin never overwrites it.",
            why,
            "kube-proxy and Calico's installer use that file too",
            fix="Put a working kubeconfig for this cluster there (on MicroK8s, `microk8s config` prints one). "
            "Or move it away and run `kubejoin join --profile windows`, which writes one with the node's identity.",
        )


def _name_in(*pairs: KeyPair | None) -> str | None:
    """The node that the first of these certificates names, of those that name one."""
    return next(filter(None, (node_name_of(pair.leaf.common_name) for pair in pairs if pair)), None)


class _Service(AgentService):
    def __init__(self, services: Services, profile: WindowsProfile) -> None:
        super().__init__(services, profile.unit, ADVICE)
        self._profile = profile

    def resume_earlier_role(self) -> None:
        if self._profile.is_present() and self.state().exists:
            self.restart()
