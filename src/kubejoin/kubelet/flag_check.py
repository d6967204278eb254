"""Asks the installed kubelet whether it takes its flags, without starting it.

A kubelet parses and validates its flags, and only then opens its configuration (cmd/kubelet/app/server.go).
Given a --config that cannot exist, it ends there, having written nothing. That finds more than --version,
which returns before feature gates and node labels are judged.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from kubejoin.findings import Cause, Finding, error
from kubejoin.findings.platforms import THIS_PLATFORM
from kubejoin.host.programs import ProgramResult, execute
from kubejoin.kubelet.arguments import flags_among
from kubejoin.kubelet.command_line import NO_CONFIG, Argument, CommandLine, Variable
from kubejoin.kubelet.flags import KUBEADM_ARGS, Flag

_IN_EVERY_RELEASE = re.compile(r"--(config|kubeconfig|bootstrap-kubeconfig)=.*")
_LONGEST_LINE = 600
# What the kubelet says, what that means, and the flag that it is about unless the line names one.
_COMPLAINTS = (
    (r"unknown flag: --(?P<flag>[\w.-]+)", "does not know the flag --{flag}", ""),
    (r"unknown shorthand flag: .{3} in (?P<word>[^\s\"]+)", "does not know the flag {word}", ""),
    (
        r"(?:unknown command|bad flag syntax):? (?P<word>[^\s\"]*)",
        "takes only flags, and is given {word}",
        "",
    ),
    (r"flag needs an argument: --(?P<flag>[\w.-]+)", "needs a value for --{flag}", ""),
    (r"invalid argument .* for \\?\"(?:-\w, )?--(?P<flag>[\w.-]+)", "refuses the value of --{flag}", ""),
    (
        r"labels specified with --node-labels|invalid node labels",
        "refuses a label in --{flag}",
        "node-labels",
    ),
    (r"unrecognized feature gate|cannot set feature gate", "refuses a gate in --{flag}", "feature-gates"),
    (r"failed to (?:parse|validate) kubelet flag", "refuses its flags", ""),
)


def arguments_after_join(line: CommandLine | None, extra_args: Sequence[Flag]) -> list[Argument]:
    """What the unit passes once a join has replaced kubeadm-flags.env, less kubejoin's own flags."""
    kept = [
        (word, origin)
        for word, origin in (line.arguments if line else ())
        if not (isinstance(origin, Variable) and origin.name == KUBEADM_ARGS)
    ]
    return [*((f"--{name}={value}", None) for name, value in extra_args), *kept]


def check_flags(program: str, arguments: Sequence[Argument], timeout: float) -> Finding | None:
    """Why this kubelet would not start with these arguments, or None if it has no complaint.

    An argument without an origin is one of the join's. The kubelet is slow to start, so it is not asked about
    the flags of kubeadm's drop-in alone.
    """
    words = [word for word, _ in arguments]
    if all(map(_IN_EVERY_RELEASE.fullmatch, words)):
        return None
    # A wrapper may add a --config of its own, and so start the kubelet.
    stop = [] if _is_the_kubelet_itself(Path(program)) else ["--version"]
    return refusal(execute([program, *stop, *harmless(words)], timeout), program, arguments)


def harmless(words: Sequence[str]) -> list[str]:
    """The same flags, with a configuration that cannot be opened and no log file.

    It goes by single words, so that no doubt about which word is a value can let a real --config through.
    """
    result = [f"--config={NO_CONFIG}"]
    for previous, word in zip(["", *words], words, strict=False):
        name, equals, _ = word.partition("=")
        if previous == "--config":
            result.append(NO_CONFIG)
        elif name == "--config" and equals:
            result.append(result[0])
        else:
            result.append(name if name in ("--logtostderr", "--version") else word)
    return result


def refusal(outcome: ProgramResult, program: str, arguments: Sequence[Argument]) -> Finding | None:
    """What the kubelet's answer says about the arguments. One that is about something else says nothing."""
    if not outcome.status:
        return None
    for pattern, meaning, usual in _COMPLAINTS:
        for line in outcome.errors.splitlines():
            if found := re.search(pattern, line):
                named = {"flag": usual, "word": "", **found.groupdict()}
                places = _places(arguments, named["flag"].replace("_", "-"), named["word"])
                return error(
                    Cause.KUBELET_CONFIG_WRONG,
                    f"The kubelet would not start: it {meaning.format_map(named)}.",
                    f"{program} says: {line.strip()[:_LONGEST_LINE]}",
                    fix=f"Correct or remove it in {places}, then run the same command again.",
                )
    return None


def _places(arguments: Sequence[Argument], flag: str, word: str) -> str:
    """Where the flag or the word is set, or else every place that sets any."""
    given = [each.first for each in flags_among([text for text, _ in arguments]) if each.name == flag]
    origins = [origin for at, (text, origin) in enumerate(arguments) if at in given or text == word]
    return " or ".join(dict.fromkeys(map(_place, origins or [origin for _, origin in arguments])))


def _place(origin: Variable | Path | None) -> str:
    if isinstance(origin, Variable):
        return f"{origin.name} in {origin.path}"
    if origin:
        return f"{origin}{THIS_PLATFORM.reload_service}"
    return "the join's --kubelet-extra-arg or kubeletExtraArgs"


def _is_the_kubelet_itself(program: Path) -> bool:
    try:
        with program.open("rb") as file:
            return program.resolve().stem == "kubelet" and file.read(4).startswith((b"\x7fELF", b"MZ"))
    except OSError:
        return False
