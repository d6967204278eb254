"""The kubelet's real command line: that of its process, or the one that its unit gives it."""

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from kubejoin.findings import Malformed
from kubejoin.formats.text import decode_unicode
from kubejoin.frozen import frozen
from kubejoin.host import env_file, processes, unit_file, units, words
from kubejoin.host.files import File
from kubejoin.host.root import Root
from kubejoin.host.text_files import read_text, with_text
from kubejoin.host.unit_file import Service
from kubejoin.kubelet.arguments import boolean, flags_among
from kubejoin.kubelet.flags import KUBEADM_ARGS

NO_CONFIG = f"{os.devnull}/kubejoin-flag-check"
"""The --config of a kubelet that kubejoin starts only to check flags. That one is not the node's."""
_KUBELET = re.compile(r"kubelet([-_.]v?[0-9][-.0-9a-z]*)?")
_KUBEADM_DROP_IN = "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf"
# Debian's package names the first file of the operator's, and the RPM the second.
_KUBEADM_SERVICE = f"""
[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
--kubeconfig=/etc/kubernetes/kubelet.conf"
Environment=KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/sysconfig/kubelet
EnvironmentFile=-/etc/default/kubelet
ExecStart=/usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS ${KUBEADM_ARGS} $KUBELET_EXTRA_ARGS
"""


@frozen
class Variable:
    """A variable of an EnvironmentFile that ExecStart expands into words."""

    path: Path
    name: str


Argument = tuple[str, Variable | Path | None]
"""A word of the command line, and where it is set if that is known."""


@frozen
class CommandLine:
    """The kubelet's flags, by their names with hyphens and without `--`. Of a repeated flag, the last.

    `origins` says where each is set: in a variable, or in a unit file or drop-in. `variables` are in the
    order of their expansion, and include those that are unset. Relative paths start at `folder`.
    `arguments` has every word after the program.
    """

    flags: Mapping[str, str]
    origins: Mapping[str, Variable | Path]
    variables: tuple[Variable, ...]
    folder: str
    program: str
    arguments: tuple[Argument, ...] = ()

    @property
    def kubeadm_args(self) -> Variable | None:
        """The variable in which kubeadm gives the kubelet its flags, if the unit reads it."""
        return next((each for each in self.variables if each.name == KUBEADM_ARGS), None)

    def switch(self, name: str) -> bool | None:
        """A boolean flag, or None if it is not given as one."""
        return boolean(self.flags.get(name))


def of_process() -> CommandLine | None:
    """The command line of the kubelet that runs on this machine."""
    for process in processes.run_by_root("kubelet"):
        line = _line(process.program, [(word, None) for word in process.arguments], (), process.folder)
        only_prints = line.flags.get("version", "false") != "false" or line.switch("help")
        if not only_prints and line.flags.get("config") != NO_CONFIG:
            return line
    return None


def of_unit(root: Root, unit: str = "kubelet") -> CommandLine | None:
    """What systemd would run at the next start. None without a unit, or if its flags cannot be known."""
    with suppress(Malformed):
        if service := units.read_service(root, unit):
            paths = units.environment_files(root, service)
            return of_service(service, [(path, read_text(root, path, decode_unicode)) for path in paths])
    return None


def of_kubeadm_drop_in(root: Root) -> CommandLine:
    """What kubeadm's packaged unit and drop-in would give, with the environment files under `root`."""
    service = unit_file.parse_service([(root.top / _KUBEADM_DROP_IN[1:], _KUBEADM_SERVICE)], {})
    texts: dict[Path, str | None] = dict.fromkeys(units.environment_files(root, service))
    for path in texts:
        with suppress(Malformed):  # systemd too passes over an optional file that it cannot read.
            texts[path] = read_text(root, path)
    line = of_service(service, list(texts.items()))
    assert line, "the drop-in runs the kubelet itself"
    return line


def of_service(service: Service, texts: Sequence[tuple[Path, str | None]]) -> CommandLine | None:
    """The command line of a service whose environment files have these texts, or are missing."""
    if len(service.commands) != 1 or not _KUBELET.fullmatch(posixpath.basename(service.commands[0].program)):
        return None
    command = service.commands[0]
    values = {name: value for name, (value, _) in service.environment.items()}
    origins: dict[str, Variable | Path] = {name: file for name, (_, file) in service.environment.items()}
    for path, text in texts:
        for name, value in env_file.parse(text or "").items():
            values[name], origins[name] = value, Variable(path, name)
    expanded = [origins.get(name) or _unset(name, texts) for name in unit_file.split_variables(command)]
    return _line(
        command.program,
        [(word, origins[name] if name else command.file) for word, name in unit_file.expand(command, values)],
        tuple(each for each in expanded if isinstance(each, Variable)),
        service.folder,
    )


def _unset(name: str, texts: Sequence[tuple[Path, str | None]]) -> Variable | None:
    """The file for a variable that is in none. kubeadm rewrites its own, so no other variable goes there."""

    def suits(file: tuple[Path, str | None]) -> tuple[bool, bool]:
        return (file[0].name == "kubeadm-flags.env") == (name == KUBEADM_ARGS), file[1] is not None

    return Variable(max(reversed(texts), key=suits)[0], name) if texts else None


def _line(
    program: str,
    arguments: Sequence[Argument],
    variables: tuple[Variable, ...],
    folder: str,
) -> CommandLine:
    given = list(flags_among([word for word, _ in arguments]))
    origins = {flag.name: origin for flag in given if (origin := arguments[flag.first][1])}
    flags = {flag.name: flag.value for flag in given}
    return CommandLine(flags, origins, variables, folder, program, tuple(arguments))


def with_flag(line: CommandLine, root: Root, name: str, value: str, prefer: str) -> File | None:
    """The environment file that gives the next start this value, as `with_flags` makes it."""
    files = with_flags(line, root, {name: value}, prefer)
    return files[0] if files else None


def with_flags(line: CommandLine, root: Root, changes: Mapping[str, str], prefer: str) -> list[File] | None:
    """The environment files, changed so that the next start has these values.

    A flag changes in the variable that sets it. A new one goes to the variable named `prefer`, or else to
    the last. None if a unit file itself sets one of them, or no environment file can take it.
    """
    usual = [each for each in line.variables if each.name == prefer] or line.variables
    texts: dict[Path, str] = {}
    for name, value in changes.items():
        variable = line.origins.get(name) or (usual[-1] if usual else None)
        if not isinstance(variable, Variable):
            return None
        try:
            old = texts.get(variable.path) or read_text(root, variable.path) or ""
        except Malformed:
            return None
        if (new := text_with_flag(old, variable.name, name, value)) is None:
            return None
        texts[variable.path] = new
    return [with_text(root, path, text) for path, text in texts.items()]


def text_with_flag(text: str, variable: str, name: str, value: str) -> str | None:
    """An environment file's text in which `variable` gives the flag this value, or None if it cannot."""
    listed = words.split(env_file.parse(text).get(variable, ""))
    given = list(flags_among([word.text for word in listed]))
    word = words.quote(f"--{name}={value}")
    if same := [flag for flag in given if flag.name == name]:
        if same[-1].value == value:
            return text
        start, end = listed[same[-1].first].start, listed[same[-1].last].end
    else:
        start = end = listed[-1].end if listed else 0
        word = f" {word}" if listed else word
    new = env_file.spliced(text, variable, start, end, word)
    # A quote that is left open, or a flag that lacks its value, would swallow the new word.
    wanted = {flag.name: flag.value for flag in given} | {name: value}
    return new if new and flags_of(new, variable) == wanted else None


def flags_of(text: str, variable: str) -> dict[str, str]:
    """The flags that an environment file's text assigns to `variable`."""
    listed = words.split(env_file.parse(text).get(variable, ""))
    return {flag.name: flag.value for flag in flags_among([word.text for word in listed])}
