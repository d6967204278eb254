"""The kubelet's command line: what the operator may add to it, and the env file that carries it."""

import re
from collections.abc import Sequence

from kubejoin.findings import Cause, Failure, Malformed, error
from kubejoin.formats.version import Release
from kubejoin.frozen import frozen
from kubejoin.host import words
from kubejoin.host.env_file import assignment

Flag = tuple[str, str]

KUBEADM_ARGS = "KUBELET_KUBEADM_ARGS"

_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_LABEL = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,251}[a-z0-9])?")
_FLAG_NAME = re.compile(r"[a-z0-9][-a-z0-9]{0,79}")
_OWN_FLAGS = ("kubeconfig", "bootstrap-kubeconfig", "config", "cert-dir")
_UNSAFE = {
    "\n": "a line break",
    "\r": "a line break",
    '"': "a quote",
    "'": "a quote",
    "$": "a dollar sign",
    "`": "a backtick",
    "\\": "a backslash",
}


@frozen
class Taint:
    key: str
    value: str
    effect: str

    def __post_init__(self) -> None:
        prefix, slash, name = self.key.rpartition("/")
        prefix_valid = len(prefix) <= 253 and all(map(_DNS_LABEL.fullmatch, prefix.split(".")))
        if not _LABEL.fullmatch(name) or (slash and not prefix_valid):
            raise Malformed("the taint's key is not a name such as dedicated or example.com/gpu")
        if self.value and not _LABEL.fullmatch(self.value):
            raise Malformed(
                "the taint's value must be at most 63 letters and digits, with -, _ or . between them"
            )
        if self.effect not in _EFFECTS:
            raise Malformed(f"the taint's effect must be one of {', '.join(_EFFECTS)}")

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


def parse_taint(text: str) -> Taint:
    """`key=value:Effect` or `key:Effect`."""
    pair, colon, effect = text.strip().rpartition(":")
    if not colon:
        raise Malformed("a taint is written key=value:Effect or key:Effect")
    key, _, value = pair.partition("=")
    return Taint(key, value, effect)


def parse_extra_arg(text: str) -> Flag:
    """`name=value` or `--name=value`."""
    name, equals, value = text.strip().partition("=")
    if not equals:
        raise Malformed("a kubelet argument is written name=value")
    return extra_arg(name, value)


def extra_arg(name: str, value: str) -> Flag:
    """A flag that can go into the env file as it is, and that leaves the join intact."""
    name = name.removeprefix("--").replace("_", "-")  # The kubelet reads cert_dir as cert-dir.
    if not _FLAG_NAME.fullmatch(name):
        raise Malformed("the name of a kubelet argument may hold only lower-case letters, digits and hyphens")
    if name in _OWN_FLAGS:
        raise Malformed(f"--{name} cannot be set: the kubelet would not find the files that the join writes")
    _check_one_word(value, f"the value of --{name}")
    return name, value


def parse_cri_socket(text: str) -> str:
    """The runtime's endpoint as a URL, from a URL or a path."""
    text = text.strip()
    if text.startswith(("\\\\.\\pipe\\", "//./pipe/")):
        text = "npipe://" + text.replace("\\", "/")
    elif "://" not in text:
        text = "unix://" + text
    if not re.match(r"unix:///.|npipe:/{2,4}\./pipe/.", text):
        raise Malformed(
            "a CRI socket is an absolute path, or a URL such as unix:///run/containerd/containerd.sock "
            "or npipe:////./pipe/containerd-containerd"
        )
    _check_one_word(text, "the CRI socket")
    return text


def _check_one_word(text: str, what: str) -> None:
    for character in text:
        if character in _UNSAFE or character.isspace() or not character.isprintable():
            kind = _UNSAFE.get(character, "white space" if character.isspace() else "a control character")
            raise Malformed(f"{what} holds {kind}, which the kubelet's env file cannot carry safely")


def before(release: Release | None, minor: int) -> bool:
    """Whether the kubelet is older than 1.`minor`. An unknown one counts as the newest."""
    return release is not None and release < (1, minor)


def node_ip_flags(ips: Sequence[str], release: Release | None, *, cloud: bool) -> list[Flag]:
    """The first address, and the first of the other family where the kubelet takes a pair."""
    if not ips:
        return []
    others = [ip for ip in ips if (":" in ip) != (":" in ips[0])]
    takes_pair = not before(release, 29 if cloud else 21)
    return [("node-ip", ",".join([ips[0], *others[:1]]) if takes_pair else ips[0])]


def with_extra_args(own: Sequence[Flag], extra: Sequence[Flag]) -> list[Flag]:
    """All flags by name. The operator's replace ours, and a repeated one keeps its order."""
    names = dict(extra)
    return sorted([*(flag for flag in own if flag[0] not in names), *extra], key=lambda flag: flag[0])


def env_file(flags: Sequence[Flag]) -> str:
    """The content of kubeadm-flags.env, which systemd and sh read as the same inert text."""
    listed = []
    for name, value in flags:
        if not value.isprintable():
            raise Failure(
                error(
                    Cause.KUBELET_CONFIG_WRONG,
                    f"The value of the kubelet's --{name} holds a control character: {value}",
                    fix="Choose a name or a --root directory without one.",
                )
            )
        # Only a --root directory can need quotes. systemd honours them when it splits the variable.
        listed.append(words.quote(f"--{name}={value}"))
    return assignment(KUBEADM_ARGS, " ".join(listed))
