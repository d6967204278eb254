"""Prints a new token while it can still be taken back."""

from dataclasses import replace

from kubejoin.admin_options import TokenOptions
from kubejoin.cli.console import Console, Lines
from kubejoin.cli.streams import AGAIN, Unprinted, output_fault, unprinted
from kubejoin.cluster.token_create import create_token
from kubejoin.findings import Cause, Finding, Report, command
from kubejoin.pki.token import BootstrapToken
from kubejoin.systems.control_planes import recognise


def create_and_print(console: Console, options: TokenOptions, lines: Lines) -> int:
    """Gives the exit code. What is found after the printing has been shown as progress."""
    shown: list[Report] = []

    def deliver(report: Report) -> None:
        shown.append(report)
        console.show(report, lines if report.ok else None)
        if fault := output_fault():
            raise Unprinted(unprinted(fault))

    report = create_token(options, recognise, console.progress, None if options.dry_run else deliver)
    if not shown:
        console.show(report, lines if report.ok else None)
    elif output_fault():
        raise Unprinted(_fate(shown[0], report, options))
    return report.exit_code


def _fate(lost: Report, ending: Report, options: TokenOptions) -> Finding:
    """Says what became of the token that `lost` holds."""
    token_id, file = BootstrapToken.parse(lost.result["token"]).id, lost.result["discovery_file"]
    if not any(finding.cause == Cause.TOKEN_LEFT_BEHIND for finding in ending.findings):
        evidence = (
            f"Nobody received the token {token_id}, so it was deleted again.",
            f"The token in {file} no longer works." if file else "",
        )
        return replace(ending.findings[0], evidence=evidence)
    where = {"--kubeconfig": options.kubeconfig, "--context": options.context}
    flags = [word for name, value in where.items() if value for word in (name, str(value))]
    return replace(
        ending.findings[0],
        evidence=(f"Nobody received the token {token_id}, and it may still be live: deleting failed.",),
        fix=f"{AGAIN} Delete this token: {command('kubejoin', 'token', 'delete', token_id, *flags)}",
    )
