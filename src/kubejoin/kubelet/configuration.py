"""The kubelet's real configuration: the file that --config names, and the drop-ins of --config-dir."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import field
from pathlib import Path

from kubejoin.findings import Json, Malformed
from kubejoin.formats import documents
from kubejoin.frozen import frozen
from kubejoin.host.files import File
from kubejoin.host.root import Root
from kubejoin.host.text_files import followed, read_text, with_text

TYPE = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}


@frozen
class Configuration:
    """The merged `values`, and for each top-level key the file that has the last word in `origins`.

    `broken` has the reason for each file that is missing or cannot be parsed, and `layers` what each of the
    others holds.
    """

    values: Json
    origins: Mapping[str, Path]
    broken: Mapping[Path, str]
    layers: Mapping[Path, Json] = field(default_factory=dict, repr=False)


def read_configuration(root: Root, file: Path | None, folder: Path | None) -> Configuration:
    """The configuration of a kubelet with this --config and this --config-dir."""
    paths = [file] if file else []
    broken: dict[Path, str] = {}
    if folder:
        try:
            paths += _drop_ins(followed(root, folder))
        except OSError as problem:
            broken[folder] = f"it cannot be read ({problem.strerror})"
    layers: dict[Path, Json] = {}
    for path in paths:
        try:
            if (text := read_text(root, path)) is None:
                raise Malformed("it does not exist")
            layers[path] = _load(text)
        except Malformed as problem:
            broken[path] = str(problem)
    return merged(layers, broken)


def merged(layers: Mapping[Path, Json], broken: Mapping[Path, str]) -> Configuration:
    """Each file is a JSON merge patch of those before it (cmd/kubelet/app/server.go)."""
    values: Json = {}
    for layer in layers.values():
        values = _patched(values, layer)
    origins = {key: path for path, layer in layers.items() for key in layer}
    return Configuration(values, origins, broken, layers)


def with_settings(
    root: Root, configuration: Configuration, file: Path, changes: Mapping[str, bool | None]
) -> list[File]:
    """The files that must change for top-level keys to have these values.

    A key is set in the file that has the last word on it, or else in `file`. None removes it from every
    file, so that no earlier value shows through. It is `Malformed` if a file to change cannot be parsed.
    """
    by_file: dict[Path, dict[str, bool | None]] = {}
    for key, value in changes.items():
        if configuration.values.get(key) is value:
            continue
        holders = [path for path, layer in configuration.layers.items() if key in layer and value is None]
        for path in holders or [configuration.origins.get(key, file)]:
            by_file.setdefault(path, {})[key] = value
    return [
        with_text(root, path, text_with_settings(read_text(root, path) or documents.dump(TYPE), wanted))
        for path, wanted in by_file.items()
    ]


def text_with_settings(text: str, changes: Mapping[str, bool | None]) -> str:
    """A configuration's text with these top-level keys. JSON stays JSON, and block YAML keeps its comments."""
    wanted = _load(text) | dict(changes)
    wanted = {key: value for key, value in wanted.items() if value is not None or key not in changes}
    if re.match(r'\s*\{\s*["}]', text):
        indent = re.search(r'\n([ \t]+)"', text)
        return json.dumps(wanted, indent=indent[1] if indent else None, ensure_ascii=False) + "\n"
    for key, value in changes.items():
        text = _with_line(text, key, value)
    with suppress(Malformed):
        if _load(text) == wanted:
            return text
    return documents.dump(wanted)


def _with_line(text: str, key: str, value: bool | None) -> str:
    first = re.search(r"""(?m)^( *)["']?\w+["']? *:""", text)
    indent, spelt = first[1] if first else "", json.dumps(value)
    entry = rf"""(?m)^({indent}["']?{re.escape(key)}["']? *:)([^#\n]*?)([ \t]+#.*)?$(?:\n{indent} +[^#\s].*)*(\n?)"""
    if found := re.search(entry, text):
        line = "" if value is None else f"{found[1]} {spelt}{found[3] or ''}{found[4]}"
        return text[: found.start()] + line + text[found.end() :]
    if value is None:
        return text
    marker = re.compile(r"(?m)^(---|\.\.\.)(\s|$)").search(text, first.end() if first else 0)
    head, tail = (text[: marker.start()], text[marker.start() :]) if marker else (text, "")
    return head.removesuffix("\n") + f"\n{indent}{key}: {spelt}\n{tail}"


def _load(text: str) -> Json:
    return documents.load(text, typed=True)


def _patched(target: object, patch: Json) -> Json:
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = _patched(result.get(key), value) if isinstance(value, dict) else value
    return result


def _drop_ins(folder: Path) -> Iterator[Path]:
    """In the order of Go's filepath.WalkDir, which enters directories and follows no link to one."""
    for path in sorted(folder.iterdir(), key=lambda each: each.name):
        if not path.is_symlink() and path.is_dir():
            yield from _drop_ins(path)
        elif path.name.endswith(".conf"):
            yield path
