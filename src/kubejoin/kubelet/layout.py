"""Where one kubelet keeps its files, and what it is set to do, by its own flags and configuration."""

import posixpath
from pathlib import Path

from kubejoin.formats.fields import dig
from kubejoin.frozen import frozen
from kubejoin.host.root import Root
from kubejoin.kubelet.command_line import CommandLine
from kubejoin.kubelet.configuration import Configuration, read_configuration

ROOT_DIR = "/var/lib/kubelet"
PKI = "/var/lib/kubelet/pki"


@frozen
class Layout:
    """A flag overrides the configuration, as in the kubelet. Every path is under `root`."""

    root: Root
    line: CommandLine
    configuration_file: Path | None
    configuration: Configuration

    @classmethod
    def read(cls, root: Root, line: CommandLine) -> "Layout":
        file, folder = (path_in(root, line, flag) for flag in ("config", "config-dir"))
        return cls(root, line, file, read_configuration(root, file, folder))

    @property
    def is_configured(self) -> bool:
        """False while the file that --config names is missing, as before a join."""
        return self.configuration_file is None or self.configuration_file.exists()

    def switch(self, flag: str, key: str) -> bool:
        given = self.line.switch(flag)
        return self.configuration.values.get(key) is True if given is None else given

    def text(self, flag: str, *keys: str) -> str | None:
        value = self.line.flags.get(flag) or dig(self.configuration.values, *keys)
        return str(value) if value and isinstance(value, str | int) else None

    def path(self, flag: str, *keys: str) -> Path | None:
        """The file that a flag or a field names. A field's relative path starts at its own file's directory."""
        if flag in self.line.flags or not (named := self.text(flag, *keys)):
            return path_in(self.root, self.line, flag)
        origin = self.configuration.origins[keys[0]]
        return _under(self.root, named, self.root.logical(origin.parent))


def path_in(root: Root, line: CommandLine, flag: str) -> Path | None:
    """The file or directory that a flag names."""
    return _under(root, named, line.folder) if (named := line.flags.get(flag)) else None


def _under(root: Root, named: str, folder: str) -> Path:
    """A join under --root writes paths that hold the root already; an unpacked image's do not."""
    if root.folder and Path(named).is_relative_to(root.folder):
        named = root.logical(Path(named))
    elif Path(named).drive:
        return Path(named) if root.is_host else root.locate(named, root.top)
    return root.path(posixpath.normpath(posixpath.join("/", folder, named)))
