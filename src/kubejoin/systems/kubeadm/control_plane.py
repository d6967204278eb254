"""Reads the files of a control plane that kubeadm laid out.

Its manifests say where they are. kubeadm's default paths are used only where there is no manifest.
"""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from kubejoin.findings import Cause, Finding, Malformed, error, warning
from kubejoin.formats.duration import parse_duration
from kubejoin.host.reading import read_file
from kubejoin.host.root import Root
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.etcd import endpoints_in
from kubejoin.kube.kubeconfig import Kubeconfig, pair_of, server_of
from kubejoin.lifecycle.certificates import CLIENT, SERVING
from kubejoin.lifecycle.control_plane.model import (
    SIGNING_DURATION,
    Authority,
    ClientConfig,
    Component,
    ControlPlaneFiles,
    EtcdSettings,
    Job,
    Leaf,
)
from kubejoin.lifecycle.installed import exists, is_denied
from kubejoin.pki.certificate import load_bundle
from kubejoin.pki.keys import KeyPair, PrivateKey
from kubejoin.pki.names import as_address
from kubejoin.systems.kubeadm.static_pods import StaticPod

FOLDER = "/etc/kubernetes"
PKI = f"{FOLDER}/pki"
MANIFESTS = f"{FOLDER}/manifests"
ETCD_DATA = "/var/lib/etcd"
ETCD, API_SERVER, MANAGER, SCHEDULER = "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"
PROGRAMS = (ETCD, API_SERVER, MANAGER, SCHEDULER)
PORTS = {API_SERVER: 6443, MANAGER: 10257, SCHEDULER: 10259}
ADMINISTRATORS = ("admin.conf", "super-admin.conf")

# By kubeadm's name for each: the program, its flag, and the usual file under pki/.
AUTHORITIES = {
    "ca": (API_SERVER, "client-ca-file", "ca"),
    "front-proxy-ca": (API_SERVER, "requestheader-client-ca-file", "front-proxy-ca"),
    "etcd-ca": (API_SERVER, "etcd-cafile", "etcd/ca"),
}
LEAVES = {
    "apiserver": (API_SERVER, "tls-cert-file", "tls-private-key-file", "apiserver"),
    "apiserver-kubelet-client": (
        *(API_SERVER, "kubelet-client-certificate", "kubelet-client-key"),
        "apiserver-kubelet-client",
    ),
    "front-proxy-client": (
        API_SERVER,
        "proxy-client-cert-file",
        "proxy-client-key-file",
        "front-proxy-client",
    ),
    "apiserver-etcd-client": (API_SERVER, "etcd-certfile", "etcd-keyfile", "apiserver-etcd-client"),
    "etcd-server": (ETCD, "cert-file", "key-file", "etcd/server"),
    "etcd-peer": (ETCD, "peer-cert-file", "peer-key-file", "etcd/peer"),
    "etcd-healthcheck-client": (ETCD, "", "", "etcd/healthcheck-client"),
}
KUBECONFIGS = {"controller-manager.conf": MANAGER, "scheduler.conf": SCHEDULER}
_KUBELET_SIGNERS = {CLIENT: "cluster-signing-kubelet-client", SERVING: "cluster-signing-kubelet-serving"}
_KUBECONFIG_FLAGS = ("kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig")
_READ_ONCE = {
    ETCD: ("trusted-ca-file", "peer-trusted-ca-file"),
    API_SERVER: ("etcd-cafile", "kubelet-certificate-authority"),
    MANAGER: (*_KUBECONFIG_FLAGS, "root-ca-file"),
    SCHEDULER: _KUBECONFIG_FLAGS,
}
_MARKS = {ETCD: "data-dir", API_SERVER: "tls-cert-file", MANAGER: "kubeconfig", SCHEDULER: "kubeconfig"}
_RESTORE = "Restore it from a backup."
_FROM_A_PEER = "Copy it from another control-plane host, or from a backup."


class ControlPlaneReader:
    """Reads the files once."""

    def __init__(self, root: Root, manifests: Path) -> None:
        self._root, self._manifests = root, manifests
        self._pods: dict[str, StaticPod] = {}
        self._authorities: dict[Path, Authority] = {}
        self._leaves: dict[Path, Leaf] = {}
        self._kubeconfigs: dict[Path, ClientConfig] = {}
        self._faults: list[Finding] = []
        self._read: dict[Path, None] = {}

    def read(self) -> ControlPlaneFiles:
        self._read_manifests()
        cas = {name: self._read_usual_authority(name) for name in AUTHORITIES}
        signers = {role: self._read_signer(flag) or cas["ca"] for role, flag in _KUBELET_SIGNERS.items()}
        for flag in _READ_ONCE[ETCD]:
            if path := self._named(ETCD, flag):
                self._read_authority(f"etcd-{flag.removesuffix('-file')}", path, None, is_needed=True)
        leaves = {name: self._read_leaf(name) for name in LEAVES}
        administrators = tuple(self._path(f"{FOLDER}/{name}") for name in ADMINISTRATORS)
        for path in administrators:
            self._read_kubeconfig(path.name, path, is_needed=False)
        for name, program in KUBECONFIGS.items():
            named = self._named(program, "kubeconfig")
            self._read_kubeconfig(name, named or self._path(f"{FOLDER}/{name}"), is_needed=bool(named))
        self._check_service_account_key()
        components = tuple(map(self._component, self._pods))
        etcd = self._pods.get(ETCD)
        peers = endpoints_in(etcd.flags.get("initial-advertise-peer-urls", "").split(",")) if etcd else ()
        data = self._named(ETCD, "data-dir") or self._path(ETCD_DATA)
        return ControlPlaneFiles(
            cluster_ca=cas["ca"],
            api_certificate=leaves["apiserver"],
            authorities=self._authorities,
            leaves=self._leaves,
            kubeconfigs=self._kubeconfigs,
            administrators=administrators,
            components=components,
            etcd=EtcdSettings(
                etcd.flags.get("name", ""), peers, data, cas["etcd-ca"], leaves["apiserver-etcd-client"]
            )
            if etcd
            else None,
            kubelet_signers=signers,
            kubelet_lifetime=self._signing_duration(),
            faults=tuple(self._faults),
            changed=dict(_changes(components)),
            paths=tuple(self._read),
        )

    def _read_manifests(self) -> None:
        paths = {program: self._manifests / f"{program}.yaml" for program in PROGRAMS}
        has_some = any(map(exists, paths.values()))
        for program, path in paths.items():
            if exists(path) or (has_some and program != ETCD):
                with self._noting(path, _RESTORE, is_needed=True):
                    self._pods[program] = StaticPod.parse(path, self._content(path), program)

    def _read_usual_authority(self, name: str) -> Path:
        program, flag, usual = AUTHORITIES[name]
        named = self._named(program, flag)
        path = named or self._path(f"{PKI}/{usual}.crt")
        self._read_authority(name, path, None, is_needed=bool(named))
        return path

    def _read_signer(self, prefix: str) -> Path | None:
        """The controller manager's own CA for one kind of certificate, or for all."""
        for each in (prefix, "cluster-signing"):
            if path := self._named(MANAGER, f"{each}-cert-file"):
                self._read_authority(each, path, self._named(MANAGER, f"{each}-key-file"), is_needed=True)
                return path
        return None

    def _read_authority(self, name: str, path: Path, key_path: Path | None, *, is_needed: bool) -> None:
        """A `key_path` that a flag names must be there. Otherwise a CA without its key is an external one."""
        if path not in self._authorities and (is_needed or exists(path)):
            with self._noting(path, _FROM_A_PEER, is_needed=True):
                self._authorities[path] = Authority(name, path, load_bundle(self._content(path)))
        held, beside = self._authorities.get(path), path.with_suffix(".key")
        if held is None or held.signer or not (key_path or exists(beside)):
            return
        with self._noting(key_path or beside, _FROM_A_PEER, is_needed=True, cause=Cause.CA_KEY_UNUSABLE):
            key = self._key(key_path or beside)
            if not (own := [each for each in held.bundle if each.public_key == key.public_key]):
                raise Malformed(f"it is not the key of a certificate in {path}")
            latest = max(own, key=lambda each: each.not_after)
            self._authorities[path] = Authority(held.name, path, held.bundle, KeyPair((latest,), key))

    def _read_leaf(self, name: str) -> Path:
        program, flag, key_flag, usual = LEAVES[name]
        named = self._named(program, flag)
        beside = self._named(ETCD, "cert-file") if program == ETCD else None
        file = posixpath.basename(usual) + ".crt"
        path = named or (beside.with_name(file) if beside else self._path(f"{PKI}/{usual}.crt"))
        key_path = self._named(program, key_flag) or path.with_suffix(".key")
        if path not in self._leaves and (named or exists(path)):
            fix = f"{_RESTORE} Or move it and its key away, and run: kubeadm init phase certs {name} --config FILE"
            with self._noting(path, fix, is_needed=bool(flag)):
                chain = load_bundle(self._content(path))
                try:
                    self._leaves[path] = Leaf(name, path, KeyPair(chain, self._key(key_path)), key_path)
                except Malformed as problem:
                    raise Malformed(f"with its key {key_path}, {problem}") from problem
        return path

    def _read_kubeconfig(self, name: str, path: Path, *, is_needed: bool) -> None:
        if not (is_needed or exists(path)):
            return
        phase = f"kubeadm init phase kubeconfig {name.removesuffix('.conf')} --config FILE"
        with self._noting(path, f"{_RESTORE} Or move it away, and run: {phase}", is_needed=is_needed):
            config = Kubeconfig.parse(
                self._content(path), lambda named: self._root.locate(named, path.parent)
            )
            cluster, user = config.select()
            pair, leaf = pair_of(user), None
            if pair:
                file = user.path("client-certificate")
                leaf = Leaf(name, file or path, pair, file and (user.path("client-key") or path))
                leaf = self._leaves.setdefault(leaf.path, leaf)
            holds_its_ca = cluster.fields.has("certificate-authority-data")
            self._kubeconfigs[path] = ClientConfig(path, server_of(cluster), leaf, holds_its_ca)

    def _check_service_account_key(self) -> None:
        """It never expires, but a component that is restarted without it does not come back."""
        named = (
            self._named(API_SERVER, "service-account-signing-key-file"),
            self._named(API_SERVER, "service-account-key-file"),
            self._named(MANAGER, "service-account-private-key-file"),
        )
        for path in dict.fromkeys(filter(None, named)):
            with self._noting(path, _FROM_A_PEER, is_needed=True):
                if not self._content(path).strip():
                    raise Malformed("it is empty")

    def _component(self, program: str) -> Component:
        pod = self._pods[program]
        if program == ETCD:
            client, peer = (
                _listener(pod.flags.get(f"listen-{kind}-urls", "")) for kind in ("client", "peer")
            )
            serves = {client: self._named(ETCD, "cert-file"), peer: self._named(ETCD, "peer-cert-file")}
            job, endpoint = Job.ETCD, client
        else:
            port = pod.flags.get("secure-port", str(PORTS[program]))
            is_open = port.isdecimal() and 0 < int(port[:6]) < 65536
            endpoint = _dialled(pod.flags.get("bind-address", ""), int(port)) if is_open else None
            serves = {endpoint: self._named(program, "tls-cert-file")}
            job = Job.API_SERVER if program == API_SERVER else Job.CLIENT
        return Component(
            program,
            job,
            pod.manifest,
            pod.flags.get(_MARKS[program], ""),
            pod.user,
            endpoint,
            {where: path for where, path in serves.items() if where and path},
            tuple(dict.fromkeys(filter(None, (self._named(program, flag) for flag in _READ_ONCE[program])))),
        )

    def _signing_duration(self) -> timedelta:
        flags = self._pods[MANAGER].flags if MANAGER in self._pods else {}
        with suppress(Malformed):
            return timedelta(seconds=parse_duration(flags.get("cluster-signing-duration", "")))
        return SIGNING_DURATION

    def _named(self, program: str, flag: str) -> Path | None:
        named = self._pods[program].host_path(flag) if program in self._pods else None
        return self._path(named) if named else None

    def _path(self, named: str) -> Path:
        """Links are followed, so that each file has one name, and a change replaces the file and not the link."""
        path = self._root.locate(named, self._root.top)
        return path.resolve() if self._root.is_host else path

    def _content(self, path: Path) -> bytes:
        self._read[path] = None
        return read_file(self._root.locate(path.name, path.parent))

    def _key(self, path: Path) -> PrivateKey:
        return PrivateKey.load(self._content(path))

    @contextmanager
    def _noting(
        self, path: Path, fix: str, *, is_needed: bool, cause: Cause = Cause.CREDENTIAL_FILE_BROKEN
    ) -> Iterator[None]:
        try:
            yield
        except Malformed as problem:
            summary = f"{path} cannot be used: {problem}."
            if is_denied(problem):
                summary = "The control plane's files cannot be read by this user."
                finding = error(Cause.FILE_ACCESS_FAILED, summary, fix="Run this as root.")
            else:
                finding = (error if is_needed else warning)(cause, summary, fix=fix)
            self._faults += [] if finding in self._faults else [finding]


def _changes(components: tuple[Component, ...]) -> Iterator[tuple[Path, datetime]]:
    for path in (path for component in components for path in component.reads_once):
        with suppress(OSError):
            yield path, datetime.fromtimestamp(path.stat().st_mtime, UTC)


def _listener(urls: str) -> Endpoint | None:
    return next((_dialled(each.host, each.port) for each in endpoints_in(urls.split(","))), None)


def _dialled(host: str, port: int) -> Endpoint:
    """Where this host reaches what listens on `host`."""
    address = as_address(host)
    return Endpoint("127.0.0.1" if not host or (address and address.is_unspecified) else host, port)
