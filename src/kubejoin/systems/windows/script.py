"""What a PowerShell script that starts the kubelet means for the node. It is read, never run. Pure."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from kubejoin.findings import Cause, Finding, warning

_COMMENT = re.compile(r"<#.*?(?:#>|\Z)|(?:^|(?<=\s))#[^\n]*", re.DOTALL)
_FLAG = re.compile(r"""(?<![\w-])--([a-z][a-z0-9-]*)(?:=[`"']*([^\s`"',]*))?""")
_NODENAME = re.compile(
    r"""^[ \t]*(?:\$env:NODENAME[ \t]*=|Set-EnvVarIfNotSet +-var +["']NODENAME["'] +(?P<default>-defaultValue))"""
    r"(?P<value>.*)",
    re.IGNORECASE | re.MULTILINE,
)
_LITERAL = re.compile(r"[\w.:-]+")
_FALSE = ("false", "f", "0")
_USUAL_DIRECTORY = re.compile(r"(c:|\$env:systemdrive)?/var/lib/kubelet/pki/?")


def flags_in_script(script: str, *, after: str = "") -> dict[str, str]:
    """Values are as written, variables included. The last of a name wins, as in the kubelet.

    With `after`, only the flags that follow its last mention count, and none if there is no mention.
    """
    text = _COMMENT.sub("", script)
    if after not in text:
        return {}
    found = _FLAG.finditer(text.rpartition(after)[2] if after else text)
    return {flag[1]: "true" if flag[2] is None else flag[2] for flag in found}


def identity_flags(
    flags: Mapping[str, str], hostname: str | None, nodename: str | None = None
) -> dict[str, str]:
    """--hostname-override and --node-ip, where their values are known. `nodename` is $env:NODENAME."""
    values = {
        name: _value(flags.get(name, ""), hostname, nodename) for name in ("hostname-override", "node-ip")
    }
    return {name: value for name, value in values.items() if value}


def name_in_settings(settings: str, hostname: str | None, variable: str | None) -> str | None:
    """The NODENAME that Calico's config.ps1 leaves, where `variable` is the one in its environment.

    3.25 assigns it, and 3.29 gives it a default. Of a script that does so twice, nothing is known.
    """
    found = list(_NODENAME.finditer(_COMMENT.sub("", settings)))
    if len(found) != 1:
        return None
    if found[0]["default"] and variable:
        return variable
    written = found[0]["value"].strip()
    # A bare word would be a command.
    return _value(written.strip("\"'"), hostname, None) if written.startswith(("$", '"', "'")) else None


def rotates_client(flags: Mapping[str, str]) -> bool:
    """Calico's script passes this from 3.29."""
    return flags.get("rotate-certificates", "false").lower() not in _FALSE


def _value(written: str, hostname: str | None, nodename: str | None) -> str | None:
    known = {"$(hostname)": hostname, "$(hostname).tolower()": hostname, "$env:nodename": nodename}
    return written if _LITERAL.fullmatch(written) else known.get(written.lower())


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
            "The kubelet's flags stop it from serving the kubelet.crt that kubejoin manages.",
            f"{script} passes {', '.join(diverting)}",
            fix="Take that out of $argList in the script, then run: Restart-Service kubelet -Force",
        )


def _diverting(flags: Mapping[str, str]) -> Iterator[str]:
    def plain(name: str) -> str:
        return flags.get(name, "").lower().replace("\\", "/")

    if plain("rotate-server-certificates") not in ("", *_FALSE):
        yield "--rotate-server-certificates"
    if plain("tls-cert-file"):
        if not _USUAL_DIRECTORY.fullmatch(plain("tls-cert-file").removesuffix("kubelet.crt")):
            yield "--tls-cert-file and --tls-private-key-file"
    elif plain("cert-dir") and not _USUAL_DIRECTORY.fullmatch(plain("cert-dir")):
        yield "--cert-dir"
