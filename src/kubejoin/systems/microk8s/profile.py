"""The MicroK8s snap, turned from a cluster of its own into a worker."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from kubejoin.enroll.base import Identity
from kubejoin.findings import Cause, Finding, error
from kubejoin.host import checks, machine
from kubejoin.host.disk import disk_at
from kubejoin.host.files import Absent, State, observe
from kubejoin.kube import kubeconfig
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kubelet.checkpoints import RootFolder, policies
from kubejoin.kubelet.node_ip import pinned_ips
from kubejoin.lifecycle.installed import AgentSettings, FileReader, Installed, LocalProxy
from kubejoin.lifecycle.profile import Adjustment, Credentials, Enrolment, Profile
from kubejoin.lifecycle.service import AgentService
from kubejoin.pki.certificate import Bundle, bundle_pem, chains_to
from kubejoin.pki.keys import KeyPair
from kubejoin.run import Run
from kubejoin.systems.microk8s import contents, services, snap, standalone
from kubejoin.systems.microk8s.advice import ADVICE
from kubejoin.systems.microk8s.cluster_agent import API_NAME
from kubejoin.systems.microk8s.credentials import WorkerCredentials
from kubejoin.systems.microk8s.tree import DATASTORE_LOCK, HOLDERS, REMOTE_CA, WORKER_LOCK, SnapTree
from kubejoin.systems.rotating import control_plane_file

_CALLBACK_TOKEN = "credentials/callback-token.txt"
_PROVIDER = "args/traefik/provider.yaml"
_MEMBERS = "var/kubernetes/backend/cluster.yaml"
_ARGUMENTS = ("args/kubelet", "args/kube-proxy", "args/kube-apiserver")
_LOCKS = (DATASTORE_LOCK, "var/lock/no-cert-reissue")


class MicroK8sProfile(Profile):
    """The snap's files, as `microk8s join --worker` leaves them."""

    name = "microk8s"
    advice = ADVICE
    unit = services.KUBELITE
    target_from = ("microk8s add-node", "HOST:25000/TOKEN/FINGERPRINT")
    takes = frozenset({"taints", "kubelet_extra_args", "cluster_dns", "cluster_domain"})
    cni_folder = f"{snap.DATA}/args/cni-network"

    @cached_property
    def _tree(self) -> SnapTree:
        return SnapTree(self.root)

    @property
    def kubeconfig(self) -> Path:
        return self._tree.path("credentials/kubelet.config")

    def paths(self) -> list[Path]:
        pairs = [f"certs/{holder}.{kind}" for holder in HOLDERS for kind in ("key", "crt")]
        kinds = ["config", "config.backup"] if self._tree.is_up_to(27) else ["config"]
        secrets = [_CALLBACK_TOKEN, *(f"credentials/{holder}.{kind}" for holder in HOLDERS for kind in kinds)]
        names = (*_LOCKS, *_ARGUMENTS, _PROVIDER, *pairs, *secrets, REMOTE_CA, WORKER_LOCK)
        return list(map(self._tree.path, names))

    def leftovers(self) -> list[State]:
        return standalone.undo_failed_join(self._tree)

    def is_present(self) -> bool:
        # A standalone host has a kubeconfig too, and a failed join leaves the CA. The lock is a join's last file.
        return self._tree.has(REMOTE_CA) and self._tree.has(WORKER_LOCK)

    def given_flags(self) -> Mapping[str, str]:
        return dict(self.settings.extra_args)

    def preflight(self, enrolment: Enrolment, run: Run) -> list[Finding]:
        if missing := next((path for path in map(self._tree.path, _ARGUMENTS) if not path.exists()), None):
            return [
                error(
                    Cause.MICROK8S_MISSING,
                    "MicroK8s is not installed here. The token was not sent.",
                    f"there is no {missing}",
                    fix="Install it in the cluster's release (snap install microk8s --classic --channel=1.MINOR), "
                    "or name this machine's agent with --profile. Then run the same command again.",
                )
            ]
        if not self._tree.path("var/lock/ha-cluster").exists():
            summary = (
                "This machine's MicroK8s has the ha-cluster add-on disabled, which kubejoin does not support."
            )
            fix = "Run `microk8s enable ha-cluster` here, which resets it, and then the same command again."
            return [error(Cause.MICROK8S_MISSING, summary, fix=fix)]
        for path in self.paths():
            observe(path)  # A file that cannot be backed up fails here, before the token is used.
        folder = self.root_folder() if self.root.is_host else None
        disk = checks.disk_finding(disk_at(folder.path) if folder else None, enrolment.ignore)
        return [*standalone.lost_credentials(self._tree), *filter(None, [disk])]

    def root_folder(self) -> RootFolder | None:
        arguments = self._tree.text("args/kubelet")
        named = (snap.argument(arguments, "root-dir") or "").replace("${SNAP_COMMON}", snap.COMMON)
        if not named.startswith("/") or "$" in named:
            return None
        if snap.argument(arguments, "config") or snap.argument(arguments, "config-dir"):
            return RootFolder(self.root.path(named))
        return RootFolder(self.root.path(named), policies(lambda flag, _: snap.argument(arguments, flag)))

    def read(self) -> Installed:
        tree = self._tree
        if not self.is_present():
            is_member = contents.has_been_joined(tree.text(_MEMBERS))
            evidence = tree.path(_MEMBERS) if is_member else control_plane_file(self)
            return Installed(
                self.kubeconfig,
                control_plane_file=evidence,
                standalone_folder="" if tree.has(WORKER_LOCK) else snap.DATA,
                settings=AgentSettings(can_pin=True),
            )
        reader = FileReader(self.root)
        found, server, proxy = reader.kubeconfig(self.kubeconfig), None, None
        reader.ca(tree.path(REMOTE_CA))
        with reader.noting(tree.path(_PROVIDER)):
            backends = contents.control_planes(tree.text(_PROVIDER))
            if found.server:
                proxy = self._proxy(found.server.endpoint, backends)
                server = replace(found.server, endpoint=proxy.preferred, tls_server_name=API_NAME)
        served, arguments = tree.pair("kubelet", reader), tree.text("args/kubelet")
        backups = [] if reader.broken else standalone.missing_backups(tree)
        return replace(
            found,
            present=True,
            server=server,
            proxy=proxy,
            serving=served if served and served.leaf.names else None,
            untidy={each.path: "`microk8s leave` needs the standalone kubeconfig there" for each in backups},
            control_plane_file=control_plane_file(self),
            settings=AgentSettings(
                name=snap.argument(arguments, "hostname-override"),
                pinned_ips=pinned_ips(snap.argument(arguments, "node-ip")),
                can_pin=True,
                external_cloud=bool(snap.argument(arguments, "cloud-provider")),
                serves_client=bool(served and not served.leaf.names),
            ),
        )

    def _proxy(self, endpoint: Endpoint, backends: list[Endpoint]) -> LocalProxy:
        name = self._tree.proxy_service
        return LocalProxy(
            services.unit_of(name),
            endpoint,
            tuple(backends),
            dials_ipv6=self._tree.has_traefik,
            restart_command=services.snap_command("restart", name),
            log_command=services.snap_command("logs", name),
        )

    def adjust(self, adjustment: Adjustment) -> list[State]:
        if not adjustment.pinned_ips:
            return []
        change = {"node-ip": ",".join(map(str, adjustment.pinned_ips))}
        return [self._tree.file("args/kubelet", snap.with_arguments(self._tree.text("args/kubelet"), change))]

    def configure(self, enrolment: Enrolment, run: Run) -> list[State]:
        tree, extras, hostname, name = (
            self._tree,
            enrolment.issued,
            machine.hostname(),
            enrolment.identity.name,
        )
        if not isinstance(extras, WorkerCredentials):  # An earlier run wrote every file, and got no further.
            return []
        override = name if name != hostname or tree.is_up_to(26) else None
        return [
            *(tree.file(lock, "", 0o700) for lock in _LOCKS),
            Absent(tree.path(f"var/lock/no-{tree.proxy_service}")),
            tree.file("args/kubelet", contents.kubelet_arguments(extras, enrolment, hostname, self.settings)),
            tree.file(
                "args/kube-proxy", contents.proxy_arguments(tree.text("args/kube-proxy"), extras, override)
            ),
        ]

    def store(self, credentials: Credentials) -> list[State]:
        tree, server, client = self._tree, credentials.server, credentials.client
        extras = credentials.issued if isinstance(credentials.issued, WorkerCredentials) else None
        ca, before = server.ca or (), self.read()
        steps: list[State] = [
            *standalone.missing_backups(tree),
            *self._provider(server.endpoint, before.proxy, extras),
        ]
        if extras:
            text = contents.apiserver_arguments(
                tree.text("args/kube-apiserver"), extras, server.endpoint.port
            )
            steps.append(tree.file("args/kube-apiserver", text))
            steps.append(tree.file(_CALLBACK_TOKEN, extras.callback_token))
            steps += tree.pair_files("proxy", extras.proxy) if extras.proxy else []
        proxy = extras.proxy if extras else tree.kubeconfig("credentials/proxy.config").client
        served = tree.pair("kubelet")
        # Without a serving certificate the kubelet serves its client one, as after `microk8s join`.
        wanted = credentials.serving or (served if served and chains_to(served.chain, ca) else client)
        serving = tree.pair_files("kubelet", wanted) if wanted and wanted != served else []
        # Up to 1.27 `microk8s join` makes the kubeconfig name those two files, so it first gets its own copy.
        steps += self._kubeconfig("proxy", ca, proxy) + self._kubeconfig(
            "kubelet", ca, client, anew=bool(serving)
        )
        steps += serving
        if before.cas.get(tree.path(REMOTE_CA)) != ca:
            steps.append(tree.file(REMOTE_CA, bundle_pem(ca)))
        return steps if before.present else [*steps, tree.file(WORKER_LOCK, "", 0o700)]

    def _provider(
        self, endpoint: Endpoint, proxy: LocalProxy | None, extras: WorkerCredentials | None
    ) -> list[State]:
        """The proxy's list, with `endpoint` as the one that kubejoin asks. A list that has it keeps the rest."""
        others = extras.control_planes if extras and self._tree.has_traefik else ()
        wanted = [endpoint, *(Endpoint(str(each), endpoint.port) for each in others)]
        if proxy and endpoint in proxy.backends:
            if proxy.preferred == endpoint and set(wanted) <= set(proxy.backends):
                return []
            wanted += () if others else proxy.backends
        return [self._tree.file(_PROVIDER, contents.provider(list(dict.fromkeys(wanted))))]

    def _kubeconfig(
        self, holder: str, ca: Bundle, pair: KeyPair | None, *, anew: bool = False
    ) -> list[State]:
        name = f"credentials/{holder}.config"
        held = self._tree.kubeconfig(name)
        if pair is None or (not anew and (held.client, held.ca) == (pair, ca)):
            return []
        text = self._tree.local_kubeconfig(ca, pair.leaf.common_name, kubeconfig.inline_user(pair))
        return [self._tree.file(name, text)]

    def service(self, run: Run) -> AgentService | None:
        manager = snap.find_snap(run)
        return services.Kubelite(manager, self._tree.proxy_service) if manager else None

    def start_command(self, identity: Identity) -> str:
        return services.snap_command("restart", *services.in_order(self._tree.proxy_service))
