"""Finds what is wrong with a k3s or RKE2 node. Pure.

The node works when a real server accepts its client certificate, the lifecycle finds no fault in its Node, and
nothing shows that its service is down. What would break only the next start is a warning while it works.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from enum import StrEnum

from kubejoin.findings import Cause, Finding, Malformed, command, error, warning
from kubejoin.host.checks import clock_finding
from kubejoin.lifecycle.certificates import CA_NOTICE, end_finding
from kubejoin.lifecycle.installed import is_denied
from kubejoin.pki.certificate import chains_to, stamp
from kubejoin.systems.k3s.advice import advice_for
from kubejoin.systems.k3s.files import CLIENT, CLIENT_CA, SERVER_CA, SERVING, NodeFiles, issuer_of
from kubejoin.systems.k3s.installation import Installation, token_origin
from kubejoin.systems.k3s.node_health import node_findings
from kubejoin.systems.k3s.observe import Observed
from kubejoin.systems.k3s.replies import hash_mismatch

# A server renews at start only what expires within 120 days, or 90 in older releases.
_NOTICE = timedelta(days=90)
_BACKDATING = timedelta(minutes=5)


class Step(StrEnum):
    """The parts of an examination, with root causes before what follows from them."""

    CLOCK = "clock"
    SETTINGS = "settings"
    SERVERS = "servers"
    TOKEN = "token"
    FILES = "files"
    CERTIFICATES = "certificates"
    PASSWORD = "password"
    NAME = "name"
    CLUSTER = "cluster"
    AGENT = "agent"
    NODE = "node"


def faults(observed: Observed) -> list[tuple[Step, Finding]]:
    if denied := _denied(observed):  # The rest would be guesses.
        return [(Step.FILES, denied)]
    found = {
        Step.CLOCK: [*_clock(observed)],
        Step.SERVERS: [*_servers(observed)],
        Step.FILES: [*_files(observed)],
        Step.CERTIFICATES: [*_certificates(observed), *_authorities(observed)],
        Step.NAME: [*_name(observed)],
        Step.CLUSTER: [*_cluster(observed)],
        Step.AGENT: [*_agent(observed)],
        Step.NODE: _node(observed),
    }
    works = not any(each.severity == "error" for findings in found.values() for each in findings)
    for step, findings in (
        (Step.SETTINGS, _settings(observed)),
        (Step.TOKEN, _token(observed)),
        (Step.PASSWORD, filter(None, [lost_password(observed.installation, observed.files)])),
    ):
        found[step] = [_only_the_next_start(each) if works else each for each in findings]
    order = list(Step)
    if observed.installation.is_server:  # Its own service is the server that did not answer.
        order.insert(order.index(Step.SERVERS), order.pop(order.index(Step.AGENT)))
    return [(step, finding) for step in order for finding in found[step]]


def lost_password(installation: Installation, files: NodeFiles) -> Finding | None:
    if files.has_password is not False or not (name := files.node_name):
        return None
    secret = f"{name}.node-password.{installation.distribution.name}"
    return error(
        Cause.NODE_NAME_TAKEN,
        f"The node's password file {files.password_file} is missing or empty.",
        f"the next start generates a new password, which the servers refuse while they have the old one for {name}",
        fix="Restore the file. Or on a server, run: "
        + command("kubectl", "-n", "kube-system", "delete", "secret", secret),
    )


def expected_name(installation: Installation, files: NodeFiles, hostname: str | None) -> str | None:
    """The name that the next start asks for, if it is known. A new id is shown as ID."""
    given = installation.settings
    if given.is_on("node-name-from-cloud-provider-metadata") or given.text("cloud-provider-name") == "aws":
        return None  # RKE2 asks the cloud for it (pkg/rke2/rke2_linux.go).
    name = (given.text("node-name") or hostname or "").lower()
    return (name and name + f"-{files.node_id or 'ID'}" * given.is_on("with-node-id")) or None


def has_a_kubelet(installation: Installation) -> bool:
    return not (installation.is_server and installation.settings.is_on("disable-agent"))


def _only_the_next_start(finding: Finding) -> Finding:
    evidence = (*finding.evidence, "the node works now, and its next start may fail")
    return replace(finding.as_warning(), evidence=evidence)


def _is_denied(problem: Malformed) -> bool:
    return is_denied(problem) or isinstance(problem.__context__, PermissionError)


def _denied(observed: Observed) -> Finding | None:
    problems = {**observed.unusable, **{str(path): each for path, each in observed.files.broken.items()}}
    if not (closed := [what for what, problem in problems.items() if _is_denied(problem)]):
        return None
    summary = f"This user may not read the files of this {observed.installation.distribution.title} node."
    return error(Cause.FILE_ACCESS_FAILED, summary, closed[0], fix="Run the same command as root.")


def _restart(observed: Observed) -> str:
    installation = observed.installation
    return f"{installation.distribution.title} fetches these files at every start. Run: {installation.unit.restart}"


def _doctor_join(observed: Observed) -> str:
    installation = observed.installation
    if observed.server is None:
        return f"To find out why, run: {installation.unit.diagnose_log}"
    doctor = command("kubejoin", "doctor", "join", *installation.root.flags())
    return f"Run `{doctor}`, which tries the server and the token. For the log, run: {installation.unit.diagnose_log}"


def _clock(observed: Observed) -> Iterator[Finding]:
    times = [visit.server_time for visit in observed.supervisors if not visit.fault]
    if moment := next(filter(None, [*times, *(visit.server_time for visit in observed.api_servers)]), None):
        yield from filter(None, [clock_finding((observed.now - moment).total_seconds())])


def _settings(observed: Observed) -> Iterator[Finding]:
    installation = observed.installation
    restart, config = installation.unit.restart, installation.root.path(installation.distribution.config_file)
    for what, problem in observed.unusable.items():
        summary = f"{what} cannot be used: {problem}."
        yield error(Cause.JOIN_INPUT_MALFORMED, summary, fix=f"Correct it, and run: {restart}")
    # Without a service, the settings may be on a command line that kubejoin cannot see.
    if installation.environment is None or installation.is_server or observed.unusable:
        return
    needed = {"server": observed.server, "token": observed.token or CLIENT in observed.files.leaves}
    for key in (key for key, value in needed.items() if not value):
        summary = f"The {installation.unit.name} service has no `{key}` setting."
        yield error(Cause.JOIN_INPUT_MALFORMED, summary, fix=f"Set `{key}` in {config}, and run: {restart}")


def _servers(observed: Observed) -> Iterator[Finding]:
    """The agent fails over among its servers, so one that is down is an error only when all are."""
    installation = observed.installation
    told = {visit.endpoint.host for visit in observed.supervisors if visit.fault}
    for visits in (observed.supervisors, observed.api_servers):
        sound = [str(visit.endpoint) for visit in visits if not visit.fault]
        for visit in visits:
            if visit.fault is None:
                continue
            is_told = visits is observed.api_servers and visit.endpoint.host in told
            if not sound:
                # One fault of a host is enough, unless it was only a warning.
                if not (is_told and all(each.fault for each in observed.supervisors)):
                    yield visit.fault
            elif visit.endpoint == observed.server and not is_told:
                origin = setting.origin if (setting := installation.settings.get("server")) else ""
                yield warning(
                    visit.fault.cause,
                    f"The configured server {visit.endpoint} does not work. The node depends on {', '.join(sound)}.",
                    visit.fault.summary,
                    "a new node with the same settings could not join",
                    fix=f"Bring it back, or set `server` in {origin} to one that works.",
                )
            elif not is_told:
                evidence = (*visit.fault.evidence, f"the node can use {', '.join(sound)}")
                yield replace(visit.fault.as_warning(), evidence=evidence)
    for path, problem in observed.files.broken_balancers.items():
        yield warning(
            Cause.CREDENTIAL_FILE_BROKEN,
            f"The server list of the agent's load balancer, {path}, cannot be read: {problem}.",
            fix=f"Remove the file, and run: {installation.unit.restart}",
        )


def _token(observed: Observed) -> Iterator[Finding]:
    installation = observed.installation
    visits = sorted(observed.supervisors, key=lambda visit: bool(visit.fault))
    visit = next((visit for visit in visits if visit.published), None)
    if observed.token and visit and visit.published:
        origin = token_origin(installation.settings)
        if finding := hash_mismatch(observed.token, visit.published, visit.endpoint, installation, origin):
            yield finding


def _files(observed: Observed) -> Iterator[Finding]:
    installation, files = observed.installation, observed.files
    if not (files.leaves or files.broken or files.kubelets_server):
        yield error(
            Cause.NODE_NOT_JOINED,
            f"This {installation.distribution.title} {installation.role} has not joined: it has no credentials.",
            f"{files.folder} contains no kubeconfig and no node certificate",
            fix=_doctor_join(observed),
        )
        return
    if files.missing:
        summary = f"Files are missing from {files.folder}: {', '.join(path.name for path in files.missing)}."
        yield error(Cause.CREDENTIAL_FILE_BROKEN, summary, fix=_restart(observed))
    for path, problem in files.broken.items():
        fix = (
            _restart(observed)
            if path.parent == files.folder
            else "Restore it from a backup or another server."
        )
        yield error(Cause.CREDENTIAL_FILE_BROKEN, f"{path} cannot be used: {problem}.", fix=fix)
    for name, pair in files.leaves.items():
        if (ca := files.cas.get(issuer_of(name))) and not chains_to(pair.chain, ca):
            yield error(
                Cause.NODE_CA_WRONG,
                f"{files.path(name)} is not signed by the CA in {issuer_of(name)}.crt.",
                f"it is issued by {pair.leaf.issuer}; that CA is {ca[0].subject}",
                fix=_restart(observed),
            )
    if CLIENT in files.leaves and not files.node_name:
        summary = f"{files.path(CLIENT)} is not a node's certificate."
        evidence = f"it is {files.leaves[CLIENT].leaf.subject}"
        yield error(Cause.CREDENTIAL_FILE_BROKEN, summary, evidence, fix=_restart(observed))


def _certificates(observed: Observed) -> Iterator[Finding]:
    installation, files, now = observed.installation, observed.files, observed.now
    fix = f"{installation.distribution.title} renews certificates only when it starts. Run: {installation.unit.restart}"
    leaves = [
        (
            files.path(name),
            pair.leaf,
            Cause.SERVING_CERT_EXPIRED if name == SERVING else Cause.CLIENT_CERT_EXPIRED,
        )
        for name, pair in files.leaves.items()
    ]
    of_the_server = (each for each in files.of_the_server.values() if not each[1].is_ca)
    leaves += [(path, leaf, Cause.CONTROL_PLANE_CERT_EXPIRED) for path, leaf in of_the_server]
    # They are issued together, so those that expire on the same day share a finding.
    ends: dict[tuple[Cause, str, int], list[Finding]] = {}
    for path, leaf, cause in leaves:
        if leaf.not_before > now + _BACKDATING:
            summary = f"By this machine's clock, {path} is not valid yet."
            set_clock = (
                f"To set this machine's time, {advice_for(installation.distribution).platform.set_clock}."
            )
            finding: Finding | None = error(
                Cause.CLOCK_SKEW, summary, f"it is valid from {stamp(leaf.not_before)}", fix=set_clock
            )
        else:
            finding = end_finding(leaf, now, _NOTICE, cause, str(path), fix=fix)
        if finding:
            ends.setdefault((finding.cause, finding.severity, (leaf.not_after - now).days), []).append(
                finding
            )
    for first, *others in ends.values():
        yield replace(first, evidence=(*first.evidence, *(each.summary for each in others)))


def _authorities(observed: Observed) -> Iterator[Finding]:
    installation, files, now = observed.installation, observed.files, observed.now
    advice = advice_for(installation.distribution).control_plane
    # The first of a bundle signs. The rest may be earlier CAs, which may expire.
    held = {ca[0]: files.path(name) for name, ca in files.cas.items()}
    held |= {ca: path for path, ca in files.of_the_server.values() if ca.is_ca}
    for ca, path in held.items():
        what, fix = f"The CA in {path}", f"{advice.renew_ca}."
        yield from filter(None, [end_finding(ca, now, CA_NOTICE, Cause.CA_EXPIRED, what, fix=fix)])
    for visit in (visit for visit in observed.supervisors if visit.chain):
        what, fix = f"The certificate of the supervisor at {visit.endpoint}", f"{advice.renew_certificate}."
        yield from filter(
            None, [end_finding(visit.chain[0], now, _NOTICE, Cause.API_CERT_EXPIRED, what, fix=fix)]
        )
        present = {SERVER_CA: visit.published.bundle if visit.published else None, CLIENT_CA: visit.client_ca}
        for name, bundle in present.items():
            if bundle and name in files.cas and bundle[0] not in files.cas[name]:
                yield warning(
                    Cause.NODE_CA_WRONG,
                    f"The cluster has a new CA, which {files.path(name)} lacks.",
                    f"it is {bundle[0].subject}",
                    fix=_restart(observed),
                )


def _name(observed: Observed) -> Iterator[Finding]:
    installation, held = observed.installation, observed.files.node_name
    wanted = expected_name(installation, observed.files, observed.hostname)
    is_known = installation.environment is not None or installation.settings.get("node-name")
    if held and wanted and held != wanted and is_known and not observed.unusable:
        yield warning(
            Cause.NODE_NAME_MISMATCH,
            f"This node's certificates are for {held}, and its next start registers another Node, {wanted}.",
            fix=f"To keep the name, set `node-name: {held}` without `with-node-id`. Otherwise, after the next "
            f"start, run on a server: {command('kubectl', 'delete', 'node', held)}",
        )


def _cluster(observed: Observed) -> Iterator[Finding]:
    installation, files = observed.installation, observed.files
    for visit in observed.api_servers:
        if visit.accepted is False:
            finding = error(
                Cause.CREDENTIAL_REFUSED,
                f"The API server at {visit.endpoint} does not accept {files.path(CLIENT)}.",
                fix=_restart(observed),
            )
            yield finding.as_warning() if observed.answer else finding
    if not observed.api_servers and files.kubelets_server and SERVER_CA in files.cas:
        config = installation.root.path(installation.distribution.config_file)
        yield error(
            Cause.ENDPOINT_WRONG,
            "The node was not checked against the cluster: neither its settings nor its load balancer name a server.",
            fix=f"Set `server` in {config}.",
        )


def _agent(observed: Observed) -> Iterator[Finding]:
    unit, loopback = observed.installation.unit, observed.loopback
    state, detail = observed.unit_state or ("", "")
    sound = next((visit.endpoint for visit in observed.api_servers if not visit.fault), None)
    evidence = (
        f"its load balancer does not work: {loopback.fault.summary}" if loopback and loopback.fault else "",
        f"the server at {sound} answers" if sound else "",
    )
    if state == "activating":
        how = "keeps failing and being restarted" if "auto-restart" in detail else "has not finished starting"
        summary = f"The {unit.name} service {how}: it is still `activating`."
        yield error(Cause.AGENT_NOT_STARTED, summary, *evidence, fix=_doctor_join(observed))
    elif state not in ("", "active", "reloading"):
        fix = f"Run `{unit.restart}`. If it does not come up, run: {unit.diagnose_log}"
        yield error(Cause.AGENT_NOT_STARTED, f"The {unit.name} service is {state}.", *evidence, fix=fix)
    elif loopback and loopback.fault and sound:
        yield error(
            Cause.LOCAL_API_PROXY_DOWN,
            f"The kubelet cannot reach the cluster: the agent's load balancer at {loopback.endpoint} does not work.",
            loopback.fault.summary,
            evidence[1],
            fix=f"Run `{unit.restart}`. If that does not help, run: {unit.diagnose_log}",
        )


def _node(observed: Observed) -> list[Finding]:
    answer, name = observed.answer, observed.files.node_name
    return (
        node_findings(observed, answer, name)
        if answer and name and has_a_kubelet(observed.installation)
        else []
    )
