"""The fields that the node's commands share in their results."""

from typing import TypedDict

from kubejoin.findings import printable
from kubejoin.lifecycle.engine import Lifecycle
from kubejoin.lifecycle.model import Access
from kubejoin.lifecycle.results import ComponentResult, CredentialsResult, FileResult, describe
from kubejoin.run import Run


class ActionResult(TypedDict):
    what: str
    why: str


class ControlPlaneResult(TypedDict, total=False):
    control_plane: list[FileResult]
    components: list[ComponentResult]


class NodeResult(CredentialsResult, ControlPlaneResult, total=False):
    node_name: str
    unchecked: list[str]


class ChangeResult(NodeResult, total=False):
    changed: bool
    files: list[str]
    started: bool
    restarted: list[str]
    backup: str | None


def note_changes(result: ChangeResult, lifecycle: Lifecycle, run: Run) -> None:
    """Put the node's current state in `result`, also after a run that failed halfway."""
    changes, installed, joins = lifecycle.changes, lifecycle.installed(), lifecycle.desired.join
    # A join reports what it obtained, and the others what the agent uses.
    client = (installed.spare if joins else None) or installed.node_client
    serving = installed.signed_serving if joins else installed.serving
    fields: ChangeResult = {
        "node_name": lifecycle.plan.identity.name,
        **describe(installed.server, client, serving, run.clock.now()),
        **control_plane(lifecycle, run),
        "restarted": changes.restarted,
        "backup": str(changes.backup) if changes.backup else None,
        "changed": changes.changed,
        "files": changes.files,
        "started": changes.started,
        "unchecked": unchecked(lifecycle),
    }
    if not lifecycle.desired.control_plane:
        del fields["restarted"], fields["backup"]
    result.update(fields)


def control_plane(lifecycle: Lifecycle, run: Run) -> ControlPlaneResult:
    """The fields that only a control-plane host has."""
    if (plane := lifecycle.control_plane()) is None:
        return {}
    from kubejoin.lifecycle.control_plane.results import describe_components, describe_files

    now = run.clock.now()
    return {"control_plane": describe_files(plane.files, now), "components": describe_components(plane, now)}


def actions(lifecycle: Lifecycle) -> list[ActionResult]:
    return [{"what": printable(each.what), "why": printable(each.why)} for each in lifecycle.changes.actions]


def unchecked(lifecycle: Lifecycle) -> list[str]:
    """What the report does not vouch for, because it could not be observed or was not to be."""
    observed = lifecycle.observed
    process, cluster = observed.process, observed.cluster
    seen = {
        "cluster": cluster.access is not Access.UNTRIED,
        "process": process is not None and process.state != "unknown",
        "heartbeat": process is not None and cluster.registered is not None,
        "port": process is not None,
        "components": observed.control_plane is None or bool(observed.control_plane.states),
    }
    return [what for what, was_seen in seen.items() if not was_seen]
