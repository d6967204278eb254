"""Examines a k3s or RKE2 node, for the fields of `status` and the steps of `doctor node`."""

from pathlib import Path

from kubejoin.findings import Cause, Finding, printable
from kubejoin.frozen import frozen
from kubejoin.lifecycle.results import CertificateResult, CredentialsResult, FileResult, describe_certificate
from kubejoin.pki.certificate import Certificate
from kubejoin.pki.pin import pins_of
from kubejoin.run import Run
from kubejoin.systems.k3s.faults import Step, faults, has_a_kubelet
from kubejoin.systems.k3s.files import CLIENT, SERVING
from kubejoin.systems.k3s.installation import Installation
from kubejoin.systems.k3s.observe import Observed, observe

STEPS = tuple(step.value for step in Step)


class SupervisedResult(CredentialsResult, total=False):
    node_name: str | None
    profile: str
    joined_by: str
    role: str
    unit: str
    kubeconfig: str
    servers: list[str]
    certificates: list[FileResult]
    control_plane: list[FileResult]
    ca_certificates: list[CertificateResult]
    accepted: bool | None
    registered: bool | None
    ready: bool | None
    unchecked: list[str]


@frozen
class Examination:
    """`seen` says what each step observed, and `not_seen` why it may have nothing to show."""

    result: SupervisedResult
    faults: list[tuple[Step, Finding]]
    seen: dict[Step, str]
    not_seen: dict[Step, str]


def examine(installation: Installation, run: Run) -> Examination:
    observed = observe(installation, run, live=installation.root.is_host)
    found = faults(observed)
    # Where the files are closed to this user, nothing else was judged.
    is_judged = all(finding.cause is not Cause.FILE_ACCESS_FAILED for _, finding in found)
    seen, not_seen = (_seen(observed), _not_seen(observed)) if is_judged else ({}, {})
    return Examination(_described(observed), found, seen, not_seen)


def _described(observed: Observed) -> SupervisedResult:
    installation, files, answer, now = observed.installation, observed.files, observed.answer, observed.now

    def file(name: str, path: Path, certificate: Certificate) -> FileResult:
        kind = "ca" if certificate.is_ca else "certificate"
        facts = describe_certificate(certificate, now)
        return {**facts, "name": name, "path": str(path), "kind": kind, "external": False}

    client, serving = (
        describe_certificate(pair.leaf, now) if (pair := files.leaves.get(name)) else None
        for name in (CLIENT, SERVING)
    )
    cas = tuple(dict.fromkeys(bundle[0] for bundle in files.cas.values()))
    verdicts = [visit.accepted for visit in observed.api_servers if visit.accepted is not None]
    server = observed.server or (answer.endpoint if answer else files.kubelets_server)
    result: SupervisedResult = {
        "node_name": printable(files.node_name) if files.node_name else None,
        "profile": installation.distribution.name,
        "joined_by": "another tool",
        "role": installation.role,
        "unit": installation.unit.name,
        "kubeconfig": str(files.kubeconfig),
        "server": server.url if server else None,
        "servers": [visit.endpoint.url for visit in observed.supervisors],
        "ca_cert_hashes": list(pins_of(cas)),
        "ca_certificates": [describe_certificate(ca, now) for ca in cas],
        "client_certificate": client,
        "serving_certificate": serving,
        "certificates": [file(name, files.path(name), pair.leaf) for name, pair in files.leaves.items()],
        "accepted": any(verdicts) if verdicts else None,
        "registered": answer.node is not None if answer and has_a_kubelet(installation) else None,
        "ready": answer.node.ready if answer and answer.node else None,
        "unchecked": _unchecked(observed, has_verdict=bool(verdicts)),
    }
    if installation.is_server:
        result["control_plane"] = [file(name, *each) for name, each in files.of_the_server.items()]
    return result


def _unchecked(observed: Observed, *, has_verdict: bool) -> list[str]:
    seen = {
        "cluster": has_verdict,
        "process": observed.unit_state is not None,
        "heartbeat": bool(observed.answer and has_a_kubelet(observed.installation)),
        "port": False,
        "components": not observed.installation.is_server,
        "password": False,
        "token": False,
    }
    return [what for what, was_seen in seen.items() if not was_seen]


def _seen(observed: Observed) -> dict[Step, str]:
    installation, files, answer = observed.installation, observed.files, observed.answer
    sound = [visit for visit in observed.supervisors if not visit.fault]
    count = len(files.leaves) + len(files.cas) + len(files.of_the_server)
    has_hash = observed.token and observed.token.ca_hash and any(visit.published for visit in sound)
    has_time = any(visit.server_time for visit in sound) or (answer and answer.server_time)
    local = observed.loopback
    loopback = f", and its load balancer at {local.endpoint} works" if local and local.accepted else ""
    details = {
        Step.CLOCK: "agrees with the server's" if has_time else "",
        Step.SETTINGS: f"{installation.distribution.title} {installation.role}, with {files.folder}",
        Step.SERVERS: ", ".join(str(visit.endpoint) for visit in sound),
        Step.TOKEN: "its hash is that of the cluster's CA; its secret was not tried" if has_hash else "",
        Step.FILES: "each one loads, has its key, and is signed by the right CA",
        Step.CERTIFICATES: f"all {count} are valid" if count else "",
        Step.NAME: files.node_name or "",
        Step.CLUSTER: f"{answer.endpoint.url} accepts the node" if answer else "",
        Step.AGENT: f"{installation.unit.name} is active{loopback}" if observed.unit_state else "",
        Step.NODE: "it is Ready, and its heartbeat is recent"
        if answer and has_a_kubelet(installation)
        else "",
    }
    return {step: detail for step, detail in details.items() if detail}


def _not_seen(observed: Observed) -> dict[Step, str]:
    is_live = observed.hostname is not None
    return {
        Step.PASSWORD: "the node password was not checked: trying it could lock the agent out",
        Step.TOKEN: "no CA hash was compared, and no secret was tried",
        Step.AGENT: "systemd does not know the service"
        if is_live
        else "under --root, no process is examined",
    }
