"""The state files of the kubelet's CPU and memory managers, beside the policies that it is set to."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import field
from pathlib import Path
from typing import NamedTuple

from kubejoin.findings import Malformed
from kubejoin.formats.fields import dig
from kubejoin.frozen import frozen
from kubejoin.host.reading import Unreadable, read_file
from kubejoin.host.root import Root
from kubejoin.host.text_files import followed


class _Manager(NamedTuple):
    flag: str
    key: str
    default: str


# By the name of the file (pkg/kubelet/cm/cpumanager and memorymanager).
_MANAGERS = {
    "cpu_manager_state": _Manager("cpu-manager-policy", "cpuManagerPolicy", "none"),
    "memory_manager_state": _Manager("memory-manager-policy", "memoryManagerPolicy", "None"),
}


@frozen
class RootFolder:
    """A kubelet's --root-dir. `policies` are those of its next start, by state file, where they are known."""

    path: Path
    policies: Mapping[str, str] = field(default_factory=dict)


@frozen
class Checkpoint:
    """`written` is the policy in the file, or None if the kubelet could not read one from it."""

    path: Path
    setting: str
    configured: str
    written: str | None


def policies(setting: Callable[[str, str], str | None]) -> dict[str, str]:
    """`setting` gives the value of a flag, or else of a field of the configuration."""
    return {name: setting(each.flag, each.key) or each.default for name, each in _MANAGERS.items()}


def read_checkpoints(root: Root, folder: RootFolder) -> Iterator[Checkpoint]:
    """Those that exist and that this user may read."""
    for name, policy in folder.policies.items():
        path = folder.path / name
        try:
            if not (real := followed(root, path)).is_file():
                continue
            written = _policy_in(read_file(real))
        except (OSError, Unreadable):
            continue
        except Malformed:
            written = None
        yield Checkpoint(path, _MANAGERS[name].key, policy, written)


def _policy_in(content: bytes) -> str | None:
    """As strict as the kubelet, which takes no byte order mark and no UTF-16."""
    try:
        policy = dig(json.loads(content.decode()), "policyName")
    except (ValueError, RecursionError):
        return None
    return policy if isinstance(policy, str) else None
