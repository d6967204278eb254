"""Reads the line that `microk8s add-node` prints, and the flags that go with it."""

from collections.abc import Sequence

from kubejoin.enroll.base import Issuer
from kubejoin.enroll.discovery import Trust
from kubejoin.enroll.inputs import read_ca, read_pins, read_tokens
from kubejoin.findings import Malformed, as_input, bad_input, unsupported
from kubejoin.host.root import Root
from kubejoin.kube.server import Server
from kubejoin.options import TrustOptions
from kubejoin.systems.microk8s import snap
from kubejoin.systems.microk8s.faults import NEW_TOKEN_COMMAND
from kubejoin.systems.microk8s.issuer import MicroK8sIssuer
from kubejoin.systems.microk8s.target import AGENT_PORT, AgentTarget
from kubejoin.systems.microk8s.tree import SnapTree


def check_worker(*, has_target: bool, as_worker: bool) -> None:
    """Refuse a join with the microk8s profile that cannot make a worker."""
    if not has_target:
        raise bad_input(
            "The microk8s profile needs HOST:PORT/TOKEN/FINGERPRINT.", fix=f"To get it, {NEW_TOKEN_COMMAND}."
        )
    if not as_worker:
        raise unsupported(
            "Joining MicroK8s as a control plane",
            fix="Add --worker, or use `microk8s join` for a control plane.",
        )


def read_issuer(
    targets: Sequence[str], options: TrustOptions, known: Server | None, root: Root, *, needs_proxy: bool
) -> Issuer:
    with as_input("The MicroK8s target", fix=f"Copy the whole line again, or {NEW_TOKEN_COMMAND}."):
        if len(targets) > 1:
            raise Malformed("several targets are given, but its token works on only one host")
        target = AgentTarget.parse(targets[0])
    if any(read_tokens(options)) or options.discovery_file or options.unsafe_skip_ca_verification:
        raise bad_input(
            "A MicroK8s target includes its token, and is always verified.",
            fix="Leave out the bootstrap token, the discovery file and the unsafe flag.",
        )
    trust = Trust(read_pins(options.pins), read_ca(options.ca_file))
    if not target.fingerprint and not trust.vouched:
        if not (known and known.ca):
            raise bad_input(
                "The MicroK8s target has no fingerprint, so the cluster cannot be verified.",
                fix="Copy the whole line again, or give the control plane's certs/ca.crt as --ca-file.",
            )
        trust = Trust(ca=known.ca)
    if options.agent_port is not None and not 0 < options.agent_port < 65536:
        raise bad_input("--agent-port is not a port.", fix="Give a number from 1 to 65535.")
    port = options.agent_port or snap.agent_port(root) or AGENT_PORT
    ipv4_only = needs_proxy and not SnapTree(root).has_traefik
    return MicroK8sIssuer(target, trust, port, needs_proxy=needs_proxy, ipv4_only=ipv4_only)
