"""Takes back what a command stored, even after its deadline, or else says what is left."""

from collections.abc import Callable
from dataclasses import replace

from kubejoin.findings import Cause, Failure, Finding, command, warning
from kubejoin.kube.api import Api

_SECONDS = 30.0  # A new connection and a few requests, over a slow link.


def clean_up(api: Api, action: Callable[[Api], object], left: Finding) -> None:
    """Give `action` a client that has a little time, and no more. If it fails, the run warns with `left`."""
    run, seconds = api.run, api.run.stretched(_SECONDS)
    try:
        if run.left() >= seconds:
            with run.at_most(seconds):
                action(api)
        else:
            with api.for_run(run.at_least(_SECONDS)) as patient:
                action(patient)
    except Failure as failure:
        why = failure.finding
        run.warn(replace(left, evidence=(*left.evidence, why.summary, *why.evidence)))
    except BaseException:
        run.warn(left)  # Shown at once, for a run that is interrupted has no report.
        raise


def left_behind(token_id: str, summary: str) -> Finding:
    """The warning for a token that should be gone."""
    return warning(
        Cause.TOKEN_LEFT_BEHIND, summary, fix=f"Run: {command('kubejoin', 'token', 'delete', token_id)}"
    )


def unsettled(node: str) -> Finding:
    """The warning for a binding that a failed run may have written."""
    return warning(
        Cause.INTERRUPTED,
        f"The binding of {node} may have been written, or be half made.",
        fix="See it with `kubejoin binding list`. Run the same command again, or remove it: "
        + command("kubejoin", "binding", "delete", node),
    )
