"""Observes a control plane: its processes, etcd's members, and what its cluster publishes. It changes nothing."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from kubejoin.background import Background
from kubejoin.cluster.control_plane import read_configuration, read_hosts
from kubejoin.cluster.publication import survey
from kubejoin.findings import Failure, Finding, Json, Malformed
from kubejoin.formats.duration import parse_duration
from kubejoin.formats.fields import text_at, texts_at
from kubejoin.host import processes
from kubejoin.host.reading import read_file
from kubejoin.host.root import Root
from kubejoin.kube.api import Api
from kubejoin.kube.dial import Route
from kubejoin.kube.etcd import Member
from kubejoin.kube.kubeconfig import Kubeconfig, ca_of, pair_of
from kubejoin.kube.server import Credential, Server
from kubejoin.kube.tls import unverified_context
from kubejoin.kube.transport import Transport
from kubejoin.kubelet.port import served_at
from kubejoin.lifecycle.control_plane import clients
from kubejoin.lifecycle.control_plane.model import (
    Component,
    ComponentState,
    ControlPlane,
    ControlPlaneFiles,
    Job,
    OldCopy,
    Published,
)
from kubejoin.pki.certificate import Bundle
from kubejoin.pki.names import SubjectAltNames
from kubejoin.run import Run

_SECONDS = 4.0


def observe_control_plane(files: ControlPlaneFiles, root: Root, run: Run, *, may_sign: bool) -> ControlPlane:
    """Observe everything concurrently, so that the timeouts of components that are down overlap."""
    credential = clients.administrator(files, run.clock.now(), may_sign=may_sign)
    components = files.components if root.is_host else ()
    states = Background(partial(states_of, components, files, credential, run))
    members = Background(lambda: members_of(files, run) if root.is_host else ())
    servers = [clients.shared_api_server(files), clients.own_api_server(files) if root.is_host else None]
    published, failure, clock_offset = _ask([*filter(None, servers)], credential, run)
    return ControlPlane(
        files,
        states.result(),
        members.result(),
        published,
        failure,
        clock_offset,
        tuple(_old_copies(files, root)),
    )


def members_of(files: ControlPlaneFiles, run: Run) -> tuple[Member, ...]:
    """etcd's members, or none if the one on this host does not answer."""
    if not (files.etcd and (etcd := clients.own_etcd(files, run))):
        return ()
    for peer in files.etcd.peers[:1]:
        with suppress(Failure):
            if members := etcd.members_by_peer(peer):
                return members
    with suppress(Failure):
        return etcd.members()
    return ()


def process_of(component: Component) -> processes.Process | None:
    found = processes.on_the_hosts_network(component.name, component.user)
    return next((each for each in found if any(w.endswith(component.mark) for w in each.arguments)), None)


def states_of(
    components: Sequence[Component], files: ControlPlaneFiles, credential: Credential, run: Run
) -> dict[str, ComponentState]:
    asked = {each.name: Background(partial(state_of, each, files, credential, run)) for each in components}
    return {name: state.result() for name, state in asked.items()}


def state_of(
    component: Component, files: ControlPlaneFiles, credential: Credential, run: Run
) -> ComponentState:
    if (process := process_of(component)) is None:
        return ComponentState(f"no process is running for {component.manifest}")
    asked = {path: Background(partial(served_at, at, _brief(run))) for at, path in component.serves.items()}
    try:
        problem = _problem(component, files, credential, _brief(run))
    except Failure as failure:
        problem = " ".join([failure.finding.summary, *failure.finding.evidence[:1]])
    chains = {path: chain.result() for path, chain in asked.items()}
    started = run.clock.now() - timedelta(seconds=processes.age(process))
    return ComponentState(problem, process.pid, started, {path: c[0] for path, c in chains.items() if c})


def _brief(run: Run) -> Run:
    return run.for_its_own(_SECONDS).without_retries()


def _problem(component: Component, files: ControlPlaneFiles, credential: Credential, run: Run) -> str:
    if (endpoint := component.endpoint) is None:
        return ""
    if component.job is Job.ETCD:
        etcd = clients.own_etcd(files, run)
        return (
            etcd.problem_at(endpoint) if etcd else "its CA or the API server's certificate for it is unusable"
        )
    if component.job is Job.API_SERVER:
        if (server := clients.own_api_server(files)) is None:
            return "its certificate or the cluster's CA is unusable"
        with Api(server, credential, run) as api:
            reply = api.relay("/readyz", _SECONDS)
        failed = [line for line in reply.body.decode(errors="replace").splitlines() if line.startswith("[-]")]
        return "" if reply.ok else f"/readyz answers {reply.status}: {'; '.join(failed[:3]) or reply.message}"
    # It serves a self-signed certificate, and its health check takes no credential.
    with closing(Transport(Route(endpoint, endpoint.host), unverified_context(), run)) as transport:
        reply = transport.request("GET", "/healthz", {})
    return _refusal(component, files, run) if reply.ok else str(reply)


def _refusal(component: Component, files: ControlPlaneFiles, run: Run) -> str:
    """A client whose credential is refused does no work, and still passes its health check."""
    for config in filter(None, map(files.kubeconfigs.get, component.reads_once)):
        credential = Credential(pair=config.leaf.pair if config.leaf else None)
        with suppress(Failure), Api(config.server, credential, run) as api:
            if credential and api.attempt("GET", "/version").status == 401:
                return f"the API server refuses the certificate in {config.path}"
    return ""


def _ask(
    servers: list[Server], credential: Credential, run: Run
) -> tuple[Published | None, Finding | None, float | None]:
    """What the first of `servers` to answer publishes, or why none does; and how far this clock is from theirs."""
    failures: list[Finding] = []
    offsets: list[float] = []
    for server in servers:
        with Api(server, credential, _brief(run)) as api:
            try:
                return _published(api), None, [*offsets, api.clock_offset][0]
            except Failure as failure:
                failures.append(failure.finding)
                offsets += [] if api.clock_offset is None else [api.clock_offset]
    return None, next(iter(failures), None), next(iter(offsets), None)


def _published(api: Api) -> Published:
    configuration, found = read_configuration(api), survey(api)
    in_cluster_info: Bundle = ()
    with suppress(Malformed):
        in_cluster_info = found.info.ca() if found.info else ()
    return Published(
        api.server,
        configuration,
        in_cluster_info,
        found.root or (),
        tuple(read_hosts(api)),
        SubjectAltNames.of(name.lower() for name in texts_at(configuration, "apiServer", "certSANs")),
        _period(configuration, "certificateValidityPeriod"),
        _period(configuration, "caCertificateValidityPeriod"),
    )


def _period(configuration: Json | None, key: str) -> timedelta | None:
    with suppress(Malformed):
        return timedelta(seconds=parse_duration(text_at(configuration, key)))
    return None


def _old_copies(files: ControlPlaneFiles, root: Root) -> Iterator[OldCopy]:
    """Outdated copies of admin.conf. Each must hold its key, or a forged one could get the real file copied to it."""
    originals = [files.kubeconfigs[path] for path in files.administrators if path in files.kubeconfigs]
    for path in _usual_copies(root):
        with suppress(Malformed):
            config = Kubeconfig.parse(read_file(path), None)
            for name in config.contexts:
                cluster, user = config.select(name)
                if (pair := pair_of(user)) is None or not any(map(pair.leaf.issued_by, files.ca)):
                    continue
                ends = min(pair.leaf.not_after, _end(ca_of(cluster)) or pair.leaf.not_after)
                for original in originals:
                    leaf = original.leaf.certificate if original.leaf else None
                    is_same = leaf is not None and leaf.subject == pair.leaf.subject
                    is_behind = (_end(ca_of(cluster)) or ends) < (_end(original.server.ca) or ends)
                    if leaf and is_same and (pair.leaf.not_after < leaf.not_after or is_behind):
                        yield OldCopy(path, original.path, ends)


def _end(ca: Bundle | None) -> datetime | None:
    return max((each.not_after for each in ca or ()), default=None)


def _usual_copies(root: Root) -> Iterator[Path]:
    """Regular files only. A link leads to the original, or to a file that is someone else's."""
    with suppress(OSError):
        homes = [root.path("/root"), *sorted(root.path("/home").glob("*"))]
        named = os.environ.get("KUBECONFIG", "").split(os.pathsep) if root.is_host else []
        for path in dict.fromkeys(
            [*(home / ".kube/config" for home in homes), *map(Path, filter(None, named))]
        ):
            with suppress(OSError):
                if path.is_file() and not path.is_symlink() and not path.parent.is_symlink():
                    yield path
