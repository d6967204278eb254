"""A node's settings, from its variables, configuration files and flags (pkg/configfilearg/parser.go). Pure."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field

from kubejoin.findings import Malformed
from kubejoin.formats import documents
from kubejoin.frozen import frozen
from kubejoin.systems.k3s.config_file import read_pairs
from kubejoin.systems.k3s.distribution import Distribution

# The settings that kubejoin reads, each with its variable's name after K3S_ or RKE2_.
_VARIABLES = {
    "server": "URL",
    "token": "TOKEN",
    "token-file": "TOKEN_FILE",
    "data-dir": "DATA_DIR",
    "node-name": "NODE_NAME",
    "supervisor-port": "SUPERVISOR_PORT",
    "cloud-provider-name": "CLOUD_PROVIDER_NAME",
    "node-name-from-cloud-provider-metadata": "NODE_NAME_FROM_CLOUD_PROVIDER_METADATA",
}
_SWITCHES = ("with-node-id", "disable-agent", "disable-apiserver", "node-name-from-cloud-provider-metadata")
_KEYS = (*_VARIABLES, *_SWITCHES, "config")
_SHORT = {"s": "server", "t": "token", "d": "data-dir", "c": "config"}


@frozen
class Setting:
    """One value, and the file or variable that gave it."""

    value: str = field(repr=False)
    origin: str


@frozen
class Settings:
    """Each key's values in the order in which the program meets them. Of a single value, the last counts."""

    values: Mapping[str, tuple[Setting, ...]] = field(default_factory=dict)

    def get(self, key: str) -> Setting | None:
        given = self.values.get(key)
        return given[-1] if given and given[-1].value else None

    def text(self, key: str) -> str:
        return setting.value if (setting := self.get(key)) else ""

    def is_on(self, key: str) -> bool:
        return is_true(self.text(key))

    def then(self, later: "Settings") -> "Settings":
        keys = {*self.values, *later.values}
        return Settings({key: (*self.values.get(key, ()), *later.values.get(key, ())) for key in keys})


Entries = list[tuple[str, bool, tuple[Setting, ...]]]
"""A file's keys in order: each one's name, whether it ends in `+`, and its values."""


def is_true(text: str) -> bool:
    return text in ("1", "t", "T") or documents.BOOLEANS.get(text, False)


def from_environment(distribution: Distribution, environment: Mapping[str, Setting]) -> Settings:
    named = ((key, environment.get(distribution.variable(suffix))) for key, suffix in _VARIABLES.items())
    return Settings({key: (setting,) for key, setting in named if setting and setting.value})


def from_arguments(arguments: Sequence[str], origin: str) -> Settings:
    """As Go reads flags: one hyphen or two, and a switch takes a value only after `=`."""
    values: dict[str, list[Setting]] = {}
    words = iter(arguments)
    for word in words:
        name, equals, value = word.lstrip("-").partition("=")
        if word.startswith("-") and (key := _SHORT.get(name, name)) in _KEYS:
            value = value if equals else "true" if key in _SWITCHES else next(words, "")
            values.setdefault(key, []).append(Setting(value, origin))
    return Settings({key: tuple(given) for key, given in values.items()})


def parse_file(text: str, origin: str) -> Entries:
    entries: Entries = []
    for spelt, value in read_pairs(text):
        name = spelt.removesuffix("+")
        if (key := _SHORT.get(name, name)) in _KEYS:
            if value is None:
                raise Malformed(f"{key} must be a string")
            entries.append((key, spelt != name, tuple(Setting(each, origin) for each in value)))
    return entries


def from_files(files: Iterable[Entries]) -> Settings:
    """A later key replaces an earlier one, unless it ends in `+`."""
    values: dict[str, tuple[Setting, ...]] = {}
    for key, appends, given in (entry for entries in files for entry in entries):
        values[key] = (*values.get(key, ()), *filter(lambda each: each.value, given)) if appends else given
    return Settings(values)
