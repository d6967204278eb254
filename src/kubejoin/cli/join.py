"""kubejoin join"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import click

import kubejoin
from kubejoin.cli import flags, member
from kubejoin.cli.certificates import certificate_lines, unchecked_lines
from kubejoin.cli.console import Console
from kubejoin.cli.flags import flag
from kubejoin.findings import Cause, Report, warning
from kubejoin.host.kubelet_binary import ask_version_early

_REFUSED_SWITCHES = {
    "--experimental-control-plane": "Use --control-plane.",
    "--controlplane": "Use `microk8s join` for a control plane.",
    "--skip-verify": "Keep the /FINGERPRINT at the end of the target, or give the cluster's CA as --ca-file.",
}
_REFUSED_VALUES = {
    "--rootfs": "Run kubejoin inside that root with chroot, or see --root.",
    "--vmodule": "Use -v.",
}
# Without --control-plane, kubeadm too warns and joins a worker (cmd/kubeadm/app/cmd/join.go).
_IGNORED_VALUES = ("--apiserver-advertise-address", "--apiserver-bind-port")

join_flags = flags.several(
    click.argument("targets", metavar="TARGET...", nargs=-1, envvar="KUBEJOIN_TARGET"),
    flags.trust,
    flag("--config", metavar="FILE", help="A kubeadm JoinConfiguration. Flags override it."),
    flag(
        "--profile",
        metavar="NAME",
        help="The kind of node: kubelet, microk8s, windows, puppet, krustlet or karmada.  [default: kubelet, or "
        "microk8s for a MicroK8s target]",
    ),
    flag("--worker", is_flag=True, help="Join MicroK8s as a worker. The microk8s profile requires it."),
    flag(
        "--control-plane",
        is_flag=True,
        help="Add this host to the control plane, with the installed kubeadm.",
    ),
    flag(
        "--certificate-key",
        metavar="KEY",
        help="The key that decrypts the certificates in the Secret kubeadm-certs.",
    ),
    flag(
        "--apiserver-advertise-address",
        metavar="IP",
        help="The address of this host's API server and etcd member.  [default: the node's]",
    ),
    flag(
        "--apiserver-bind-port",
        type=int,
        metavar="PORT",
        help="The port of this host's API server.  [default: 6443]",
    ),
    flag("--node-name", metavar="NAME", help="The node's name.  [default: the host name]"),
    flag(
        "--node-ip",
        "node_ips",
        metavar="IP",
        multiple=True,
        help="The node's IP address. Give two for dual stack.  [default: the one that reaches the cluster]",
    ),
    flag("--san", "sans", metavar="NAME|IP", multiple=True, help="An additional SAN. May be repeated."),
    flag(
        "--serving-cert",
        type=click.Choice(["auto", "always", "never"]),
        default="auto",
        help="Whether to get a serving certificate that the cluster's CA signed. With auto, it gets one when the "
        "cluster expects one.  [default: auto]",
    ),
    flag("--approve", is_flag=True, help="Approve the serving CSR too, if the credential has the right to."),
    flag("--cluster-dns", metavar="IP", multiple=True, help="The DNS server for pods."),
    flag("--cluster-domain", metavar="DOMAIN", help="The cluster's DNS domain."),
    flag(
        "--server",
        metavar="URL|advertised",
        help="The API server in the kubelet's kubeconfig. `advertised` is the one in cluster-info.  [default: TARGET]",
    ),
    flag("--cri-socket", metavar="URL", help="The container runtime's socket.  [default: detected]"),
    flag("--taint", "taints", metavar="KEY=VALUE:EFFECT", multiple=True, help="Register with this taint."),
    flag(
        "--kubelet-extra-arg",
        "kubelet_extra_args",
        metavar="NAME=VALUE",
        multiple=True,
        help="An additional kubelet flag. May be repeated.",
    ),
    flag(
        "--patches",
        metavar="DIR",
        help="kubeadm patches for the kubelet's configuration and a control plane's manifests.",
    ),
    flag(
        "--ignore-preflight-errors",
        metavar="CHECKS",
        multiple=True,
        help="The preflight checks whose errors become warnings, or all.",
    ),
    flag(
        "--skip-phases", metavar="preflight", multiple=True, help="The same as --ignore-preflight-errors=all."
    ),
    flag("--data-dir", metavar="DIR", help="Krustlet's data directory.  [default: /etc/krustlet]"),
    flag(
        "--owner",
        metavar="USER[:GROUP]",
        help="The user who runs Krustlet.  [default: krustlet, if it exists]",
    ),
    flags.root,
    flag("--no-start", is_flag=True, help="Write the files, and do not start the kubelet."),
    flag("--no-wait", is_flag=True, help="Start the kubelet, and do not wait for its Node."),
    flag("--dry-run", is_flag=True, help="Run every check, and change nothing."),
    flag(
        "--force",
        is_flag=True,
        help="Replace another cluster's files (they are backed up), or take a node name that is in use.",
    ),
    flags.join_timeout,
    member.agent(hidden=True),
    *(click.option(name, is_flag=True, hidden=True) for name in _REFUSED_SWITCHES),
    *(click.option(name, hidden=True) for name in _REFUSED_VALUES),
)

JOIN_TOPICS = {
    **flags.TRUST_TOPICS,
    "The node": "--node-name --node-ip --taint --profile --config",
    "The kubelet's serving certificate": "--serving-cert --san --approve",
    "The kubelet's settings": "--server --cri-socket --cluster-dns --cluster-domain --kubelet-extra-arg --patches",
    "A control-plane host": "--control-plane --certificate-key --apiserver-advertise-address --apiserver-bind-port",
    "Checks and start-up": "--dry-run --force --ignore-preflight-errors --skip-phases --no-start --no-wait",
    "MicroK8s": "--worker --agent-port",
    "Krustlet": "--data-dir --owner",
    **member.TOPIC,
}


def with_options(given: dict[str, Any], action: Callable[["kubejoin.JoinOptions"], Report]) -> Report:
    """The report of a command that has `join_flags`, with what must be said of kubeadm's other flags."""
    if refused := flags.refusal(given, _REFUSED_SWITCHES | _REFUSED_VALUES):
        return refused
    ignored = [name for name in _IGNORED_VALUES if given[name[2:].replace("-", "_")] is not None]
    report = action(kubejoin.JoinOptions(**given))
    if not ignored or given["control_plane"] or "control_plane" in report.result:
        return report
    note = warning(
        Cause.OPTION_UNSUPPORTED,
        f"A worker's join ignores {' and '.join(ignored)}, which only a control-plane host uses.",
        fix="To choose this node's address, use --node-ip. Otherwise leave that out.",
    )
    errors = sum(finding.severity == "error" for finding in report.findings)
    return replace(report, findings=(*report.findings[:errors], note, *report.findings[errors:]))


@click.command(
    "join",
    cls=flags.Command,
    topics=JOIN_TOPICS,
    epilog="\b\nExamples:\n"
    "  kubejoin join 10.0.0.10:6443 --token TOKEN --discovery-token-ca-cert-hash sha256:HASH\n"
    "  kubejoin join 10.0.0.10:25000/TOKEN/FINGERPRINT --worker\n"
    "  kubejoin join --discovery-file cluster.conf --serving-cert always",
)
@join_flags
@flags.with_console
def command(console: Console, **given: Any) -> None:
    """Join this machine to a cluster.

    TARGET is the API server, as HOST:PORT, [IPV6]:PORT or an https:// URL. If you give several, the first
    that can be verified is used. For MicroK8s, it is the HOST:PORT/TOKEN/FINGERPRINT that `microk8s add-node`
    printed. kubejoin does not join k3s or RKE2 nodes, but `kubejoin doctor join` checks their server and token.

    Every flag has an environment variable too: --node-name is KUBEJOIN_NODE_NAME.
    """
    if given["profile"] in (None, "kubelet") and given["root"] is None:
        ask_version_early()
    report = with_options(given, lambda options: kubejoin.join(options, progress=console.progress))
    console.finish(report, member.or_else(member.registered, joined))


def joined(result: Mapping[str, Any]) -> Iterator[str]:
    name, server = result["node_name"], result["server"]
    if result["dry_run"] and result["files"]:
        yield f"Dry run: {name} can join {server}. It would write:"
        yield from (f"  {path}" for path in result["files"])
        return
    if result["dry_run"] and result["actions"]:
        yield f"Dry run: {name} is already a node of {server}. It would change:"
        yield from (f"  - the {action['what']}" for action in result["actions"])
        return
    if not result["changed"]:
        yield f"{name} is already a node of {server}. Nothing was changed."
    elif result["registered"] and result["started"]:
        yield f"{name} joined {'the control plane of ' * ('control_plane' in result)}{server}."
    else:
        yield f"{name} has its credentials for {server}."
    yield from certificate_lines(result)
    yield f"  {'kubeconfig:':<21}{result['kubeconfig']}"
    yield from unchecked_lines(result)
    if "control_plane" in result and result["changed"]:
        yield "Next, add it to the load balancer, and run: kubejoin renew --control-plane --install-timer"
    if "start_command" in result:
        yield f"  {'start it with:':<21}{result['start_command']}"
