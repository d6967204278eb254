"""What the flags in Calico's kubelet-service.ps1 mean for the node. The script is read, never run."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from kubejoin.findings import Cause, Finding, warning

_COMMENT = re.compile(r"<#.*?(?:#>|\Z)|(?:^|(?<=\s))#[^\n]*", re.DOTALL)
_FLAG = re.compile(r"""(?<![\w-])--([a-z][a-z0-9-]*)(?:=[`"']*([^\s`"',]*))?""")
_FALSE = ("false", "f", "0")
_USUAL_FOLDER = re.compile(r"(c:|\$env:systemdrive)?/var/lib/kubelet/pki/?")


def flags_in_script(script: str) -> dict[str, str]:
    """Values are as written, variables included. The last of a name wins, as in the kubelet."""
    found = _FLAG.finditer(_COMMENT.sub("", script))
    return {flag[1]: "true" if flag[2] is None else flag[2] for flag in found}


def judge_flags(flags: Mapping[str, str], script: Path, ca_file: Path) -> Iterator[Finding]:
    if not flags:
        return
    # Without --config, the kubelet's defaults are the open ones.
    by_flags = "config" not in flags
    anonymous = flags.get("anonymous-auth", str(by_flags)).lower() not in _FALSE
    if anonymous and flags.get("authorization-mode", "AlwaysAllow" if by_flags else "") == "AlwaysAllow":
        yield warning(
            Cause.KUBELET_API_OPEN,
            "The kubelet's API is open to anonymous callers: whoever reaches port 10250 can run commands "
            "in this node's pods.",
            f"{script} passes neither --anonymous-auth=false nor --authorization-mode=Webhook",
            "" if ca_file.exists() else f"kubejoin writes {ca_file} when it installs a serving certificate",
            fix=f'Add "--anonymous-auth=false", "--read-only-port=0" and "--client-ca-file={ca_file}" to '
            "$argList in that script, then run: Restart-Service kubelet -Force",
        )
    if diverting := list(_diverting(flags)):
        yield warning(
            Cause.KUBELET_CONFIG_WRONG,
            "The kubelet is started so that it does not serve the kubelet.crt that kubejoin looks after.",
            f"{script} passes {', '.join(diverting)}",
            fix="Take that out of $argList in the script, then run: Restart-Service kubelet -Force",
        )


def _diverting(flags: Mapping[str, str]) -> Iterator[str]:
    def plain(name: str) -> str:
        return flags.get(name, "").lower().replace("\\", "/")

    if plain("rotate-server-certificates") not in ("", *_FALSE):
        yield "--rotate-server-certificates"
    if plain("tls-cert-file"):
        if not _USUAL_FOLDER.fullmatch(plain("tls-cert-file").removesuffix("kubelet.crt")):
            yield "--tls-cert-file and --tls-private-key-file"
    elif plain("cert-dir") and not _USUAL_FOLDER.fullmatch(plain("cert-dir")):
        yield "--cert-dir"
