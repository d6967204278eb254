"""Reads which credential plug-ins kubectl's preferences allow."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from kubejoin.findings import Malformed, as_input
from kubejoin.formats import documents
from kubejoin.formats.fields import Fields
from kubejoin.frozen import frozen
from kubejoin.host.reading import read_file

_GROUP = "kubectl.config.k8s.io"
_POLICY, _ALLOWLIST = "credentialPluginPolicy", "credentialPluginAllowlist"
_LIKE_A_POLICY = re.compile("credential|policy|allowlist", re.IGNORECASE)
_FIX = "No credential plug-in runs until it can be read. Correct it, or do without it: set KUBERC=off."


@frozen
class PluginPolicy:
    """`allowed` is None when every plug-in may run, and empty when none may."""

    allowed: frozenset[str] | None = None

    def allows(self, command: str, find: Callable[[str], str | None]) -> bool:
        """Whether `command` is listed, or is the same program as an entry. `find` gives a command's path."""
        if self.allowed is None or command in self.allowed:
            return True
        program = find(command)
        return program is not None and program in map(find, self.allowed)


def read_policy(environment: Mapping[str, str]) -> tuple[PluginPolicy, Path]:
    """The policy, and the file for it. One that cannot be read is refused, where kubectl may only warn."""
    named = environment.get("KUBERC", "")
    path = Path(named or os.path.expanduser("~/.kube/kuberc"))  # noqa: PTH111
    is_off = named == "off" or environment.get("KUBECTL_KUBERC", "").lower() == "false"
    if is_off or (not named and _is_absent(path)):
        return PluginPolicy(), path
    with as_input(f"The kuberc {path}", fix=_FIX):
        return parse_policy(read_file(path)), path


def _is_absent(path: Path) -> bool:
    """A broken link is there, and so may be a file in a directory that cannot be searched."""
    try:
        path.lstat()
    except OSError as problem:
        return isinstance(problem, FileNotFoundError | NotADirectoryError)
    return False


def parse_policy(data: bytes | str) -> PluginPolicy:
    """A file may hold a document for each version, and every kubectl takes the first that it knows."""
    found = [Fields(document) for document in documents.load_all(data)]
    if found and not any(map(_is_preference, found)):
        raise Malformed(f"it holds no document with kind Preference and apiVersion {_GROUP}/v1beta1")
    stated = {policy for each in found if (policy := _stated_in(each))}
    if len(stated) > 1:
        raise Malformed(f"its documents disagree on {_POLICY}")
    return stated.pop() if stated else PluginPolicy()


def _is_preference(document: Fields) -> bool:
    return document.text("kind") == "Preference" and document.text("apiVersion").startswith(f"{_GROUP}/")


def _stated_in(document: Fields) -> PluginPolicy | None:
    for key in filter(_LIKE_A_POLICY.search, document.unknown(_POLICY, _ALLOWLIST)):
        raise Malformed(f"the key {key[:60]!r} is neither {_POLICY} nor {_ALLOWLIST}")
    kind = document.text(_POLICY)
    if kind == "Allowlist":
        if not (entries := document.children(_ALLOWLIST)):
            raise Malformed(f"{_POLICY} is Allowlist, and {_ALLOWLIST} lists nothing")
        return PluginPolicy(frozenset(map(_command_in, entries)))
    if kind not in ("", "AllowAll", "DenyAll"):
        raise Malformed(f"{_POLICY} must be AllowAll, DenyAll or Allowlist")
    if document.has(_ALLOWLIST):
        raise Malformed(f"it has a {_ALLOWLIST}, and {_POLICY} is not Allowlist")
    return PluginPolicy(frozenset() if kind == "DenyAll" else None) if kind else None


def _command_in(entry: Fields) -> str:
    # kubectl 1.35 calls the field `name`.
    spellings = {entry.text("command"), entry.text("name")} - {""}
    if len(spellings) != 1:
        raise Malformed(f"{entry.path} must have one command")
    command = spellings.pop()
    if command != os.path.normpath(command):
        raise Malformed(f"{entry.path} must be a name, or a path in its shortest form")
    return command
