"""Says what a node is, and whether its cluster still accepts it."""

from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from kubejoin.commands.local import LocalNode, open_node
from kubejoin.findings import Cause, Failure, Report, warning
from kubejoin.host import files
from kubejoin.host.backups import write_named
from kubejoin.host.checks import clock_finding
from kubejoin.kube.api import Api, node_path
from kubejoin.kube.nodes import Node
from kubejoin.lifecycle import health, standing
from kubejoin.lifecycle.describe import describe_certificate, describe_pair
from kubejoin.lifecycle.metrics import textfile
from kubejoin.options import StatusOptions
from kubejoin.pki.pin import pins_of
from kubejoin.run import Listener, Run

_TIMEOUT = 15.0


def status(options: StatusOptions, *, progress: Listener | None = None) -> Report:
    """It fails when a certificate has expired or the cluster refuses the node. It asks once."""
    return reported(_look, options, progress)


def _look(options: StatusOptions, run: Run) -> None:
    with open_node(options, run, lock=False) as node:
        node.require(changing=False)
        examine(node, run)


def reported(
    look: Callable[[StatusOptions, Run], None], options: StatusOptions, progress: Listener | None
) -> Report:
    """What `look` finds, as a report and in the metrics file."""
    run = Run(options.timeout or _TIMEOUT, progress)
    report = run.report(lambda: look(options, run))
    if options.metrics_file is None or report.exit_code == 2:
        return report
    run.note(*report.findings)
    path, text = Path(options.metrics_file), textfile(report).encode()
    return run.report(
        lambda: write_named(path, text, files.PUBLIC, is_spent=lambda old: b"\nkubejoin_ok " in old)
    )


def examine(node: LocalNode, run: Run) -> Node | None:
    """Put the node's facts in the result and its faults in the findings. Returns its Node."""
    installed, now = node.installed, datetime.now(UTC)
    run.result.update(
        node_name=node.name,
        profile=node.profile.name,
        joined_by="kubejoin" if node.record and node.record.origin == "join" else "another tool",
        kubeconfig=str(node.profile.kubeconfig),
        server=installed.server.endpoint.url if installed.server else None,
        ca_cert_hashes=list(pins_of(installed.ca)),
        ca_certificates=[describe_certificate(member) for member in installed.ca or ()],
        client_certificate=describe_pair(installed.client),
        serving_certificate=describe_pair(installed.serving),
        accepted=None,
        registered=None,
        ready=None,
    )
    if node.record and node.record.phase in ("installing", "leaving"):
        run.note(standing.unfinished(node.record, node.profile.root))
    run.note(*health.file_faults(node), *health.ca_faults(node), *health.client_faults(node, now))
    try:
        registered = _ask_the_cluster(node, run, now)
    except Failure as failure:
        run.note(health.with_repair_advice(failure.finding, node))
        registered = None
    run.note(*health.serving_faults(node, registered, installed.ca, now), *node.profile.cautions())
    return registered


def _ask_the_cluster(node: LocalNode, run: Run, now: datetime) -> Node | None:
    installed = node.installed
    if installed.server is None or not installed.credential:
        return None
    with Api(installed.server, installed.credential, run) as api:
        reply = api.attempt("GET", node_path(node.name))
    if skew := clock_finding(api.clock_offset):
        run.findings.insert(0, skew)  # It may be why a certificate seems to have expired.
    run.result["accepted"] = reply.status != 401 and not health.is_anonymous(reply)
    if reply.status == 401:
        raise Failure(health.refused(node, reply, now))
    if reply.status == 404:
        run.result["registered"] = False
        if node.profile.root.is_host:
            fix = f"The agent registers when it starts: restart {node.profile.unit}."
            run.note(warning(Cause.NODE_NOT_REGISTERED, f"The cluster has no Node {node.name}.", fix=fix))
        return None
    if health.is_anonymous(reply):
        raise Failure(health.arrives_anonymous(installed.server.endpoint, reply))
    registered = Node.of(api.expect(reply))
    run.result.update(registered=True, ready=registered.ready)
    return registered
