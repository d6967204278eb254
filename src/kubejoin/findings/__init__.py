"""Findings, reports and the catalogue of causes. Nothing here does I/O."""

from kubejoin.findings.causes import Cause
from kubejoin.findings.model import (
    BadInput,
    Failure,
    Finding,
    Json,
    Malformed,
    Pending,
    Report,
    Severity,
    TransientFailure,
    as_input,
    bad_input,
    error,
    info,
    unsupported,
    warning,
)
from kubejoin.findings.text import command, operands, printable

__all__ = [
    "BadInput",
    "Cause",
    "Failure",
    "Finding",
    "Json",
    "Malformed",
    "Pending",
    "Report",
    "Severity",
    "TransientFailure",
    "as_input",
    "bad_input",
    "command",
    "error",
    "info",
    "operands",
    "printable",
    "unsupported",
    "warning",
]
