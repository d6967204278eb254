"""Finds the flags among the kubelet's arguments as its parser does (flag.go of spf13/pflag)."""

from collections.abc import Iterator, Sequence

from kubejoin.frozen import frozen

# The flags that take a value only after an equals sign, in any release from 1.18.
_SWITCHES = """
    add-dir-header alsologtostderr anonymous-auth authentication-token-webhook cgroups-per-qos
    contention-profiling cpu-cfs-quota docker-only docker-tls enable-cadvisor-json-endpoints
    enable-controller-attach-detach enable-debugging-handlers enable-load-reader enable-server
    exit-on-lock-contention experimental-allocatable-ignore-eviction
    experimental-check-node-capabilities-before-mount experimental-dockershim
    experimental-kernel-memcg-notification experimental-logging-sanitization fail-cgroupv1 fail-swap-on help
    keep-terminated-pod-volumes kernel-memcg-notification local-storage-capacity-isolation
    log-cadvisor-usage log-json-split-stream log-text-split-stream logtostderr make-iptables-util-chains
    one-output protect-kernel-defaults really-crash-for-testing redirect-container-streaming register-node
    register-schedulable rotate-certificates rotate-server-certificates runonce seccomp-default
    serialize-image-pulls skip-headers skip-log-headers storage-driver-secure version windows-service
"""
SWITCHES = frozenset(_SWITCHES.split())
_BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}


@frozen
class Given:
    """One flag, and the positions of its first and last word."""

    name: str
    value: str
    first: int
    last: int


def flags_among(words: Sequence[str]) -> Iterator[Given]:
    """Every flag in order. Any but a switch takes the next word for its value, whatever that looks like."""
    remaining = enumerate(words)
    for first, word in remaining:
        if word == "--":
            return
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
        elif word.startswith("-v"):
            name, equals, value = "v", word[2:], word[2:].removeprefix("=")
        elif word == "-h":
            name, equals, value = "help", "", ""
        else:
            continue
        name, last = name.replace("_", "-"), first
        if not equals:
            last, value = (first, "true") if name in SWITCHES else next(remaining, (first, ""))
        yield Given(name, value, first, last)


def boolean(value: str | None) -> bool | None:
    """What Go's strconv.ParseBool makes of a value, or None."""
    return _BOOLEANS.get(value or "")
