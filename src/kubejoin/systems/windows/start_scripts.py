"""Reads the PowerShell scripts that start a Windows kubelet: kubeadm's and Calico's."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kubejoin.findings import Malformed
from kubejoin.host import machine
from kubejoin.host.root import Root
from kubejoin.host.text_files import read_text
from kubejoin.kubelet.command_line import CommandLine
from kubejoin.systems.windows.script import flags_in_script, identity_flags, name_in_settings

CALICO_SCRIPT = "/CalicoWindows/kubernetes/kubelet-service.ps1"
_CALICO_SETTINGS = "/CalicoWindows/config.ps1"
# Written by hostprocess/PrepareNode.ps1 in kubernetes-sigs/sig-windows-tools.
_KUBEADM_SCRIPT = "/k/StartKubelet.ps1"
_KUBEADM_ARGS = "$global:KubeletArgs"


def with_kubeadms_script(line: CommandLine, root: Root) -> CommandLine:
    """`line`, with the name and address that StartKubelet.ps1 passes after kubeadm's flags, and so imposes."""
    after = flags_in_script(_text(root, _KUBEADM_SCRIPT), after=_KUBEADM_ARGS)
    if not (flags := identity_flags(after, _hostname(root))):
        return line
    origins = dict.fromkeys(flags, root.path(_KUBEADM_SCRIPT))
    return replace(line, flags={**line.flags, **flags}, origins={**line.origins, **origins})


def calicos_flags(root: Root) -> Mapping[str, str]:
    return flags_in_script(_text(root, CALICO_SCRIPT))


def calicos_identity(root: Root) -> Mapping[str, str]:
    """The name and address flags of Calico's kubelet, as far as they can be told without running anything."""
    variable = os.environ.get("NODENAME") if root.is_host else None
    name = name_in_settings(_text(root, _CALICO_SETTINGS), _hostname(root), variable)
    return identity_flags(calicos_flags(root), _hostname(root), name)


def place_of_calicos(root: Root, flag: str) -> Path:
    """The file in which one of `calicos_identity` is changed."""
    is_a_setting = calicos_flags(root).get(flag, "").startswith("$env:")
    return root.path(_CALICO_SETTINGS if is_a_setting else CALICO_SCRIPT)


def _hostname(root: Root) -> str | None:
    """Under --root, the script will run on another machine."""
    return machine.hostname() if root.is_host else None


def _text(root: Root, logical: str) -> str:
    with suppress(Malformed, OSError):
        return read_text(root, root.path(logical)) or ""
    return ""
