"""Deletes a new token that could not be printed."""

from collections.abc import Mapping
from typing import Any

import kubejoin
from kubejoin.cli.streams import AGAIN, unprinted
from kubejoin.findings import Cause, Finding, command
from kubejoin.pki.token import BootstrapToken
from kubejoin.run import Listener

_SECONDS = 30.0  # The command's own deadline may have passed.


def withdraw(
    result: Mapping[str, Any], options: kubejoin.AdminOptions, fault: str, progress: Listener
) -> Finding:
    """Says what became of the token in `result`."""
    token_id = BootstrapToken.parse(result["token"]).id
    where = {"--kubeconfig": options.kubeconfig, "--context": options.context}
    deletion = kubejoin.DeleteOptions(
        names=[token_id], kubeconfig=options.kubeconfig, context=options.context, timeout=_SECONDS
    )
    try:
        report = kubejoin.delete_tokens(deletion, progress=progress)
    except KeyboardInterrupt:
        report = kubejoin.Report({}, (), 1)
    # The token is gone too if a try whose reply was lost deleted it.
    is_absent = any(finding.cause == Cause.TOKEN_EXPIRED_OR_UNKNOWN for finding in report.findings)
    if report.result.get("deleted") or is_absent:
        file = f"The token in {result['discovery_file']} no longer works." if result["discovery_file"] else ""
        return unprinted(fault, f"Nobody received the token {token_id}, so it was deleted again.", file)
    flags = [word for name, value in where.items() if value for word in (name, str(value))]
    return unprinted(
        fault,
        f"Nobody received the token {token_id}, and it is still live: deleting it failed.",
        *(finding.summary for finding in report.findings),
        fix=f"{AGAIN} Delete this token: {command('kubejoin', 'token', 'delete', token_id, *flags)}",
    )
