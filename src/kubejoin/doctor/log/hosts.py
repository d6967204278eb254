"""Distinguishes the machines in the output of Ansible, Vagrant and Terraform, which set up several at once."""

import re

_NAME = r"([\w.:-]{1,253}+)"
_RESULT = rf"(?:ok|changed|skipping|fatal|failed): \[{_NAME}"
_RECAP = rf"{_NAME} {{1,80}}+: ok=\d"
_HOST = re.compile(
    rf"(?:TASK \[[^\n]{{1,500}}+\n)?{_RESULT}|{_RECAP}"
    r"|(?:==> |    )([\w.-]{1,64}+): "
    r"|([\w.\[\]\"-]{1,200}+) \((?:remote|local)-exec\): "
)
_FAILED_TASK = re.compile(r"(?:TASK \[[^\n]{1,500}+\n)?(?:fatal|failed): \[")
_RECAP_ROW = re.compile(rf"{_RECAP}[^\n]{{1,60}}?unreachable=(\d{{1,6}}) {{1,8}}failed=(\d{{1,6}})")

# Lines that start a message of their own, however long the line before them is.
OPENING = (
    r"(?:ok|changed|skipping): \[|TASK \[|PLAY (?:\[|RECAP)|FAILED - RETRYING|\.\.\.ignoring|==> "
    r"|\S{1,253}+ {1,80}+: ok=\d"
)
IGNORED = "...ignoring"


def host_of(text: str) -> str:
    """The machine that a line or a record is about, or "" if it names none."""
    found = _HOST.match(text)
    return found[found.lastindex or 0] if found else ""


def starts_another_hosts(first_lines: list[str], line: str) -> bool:
    """Whether `line` is about another machine than the record that it would continue."""
    host = host_of(line)
    return bool(host) and host_of("\n".join(first_lines)) not in ("", host)


def is_a_failed_task(record: str) -> bool:
    return bool(_FAILED_TASK.match(record))


def failures_in_recap(record: str) -> int | None:
    """For a row of Ansible's PLAY RECAP, the tasks that failed and were neither ignored nor rescued."""
    row = _RECAP_ROW.match(record)
    return int(row[2]) + int(row[3]) if row else None
