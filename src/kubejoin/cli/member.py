"""The flags and summaries of commands about a member cluster."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from kubejoin.cli import flags
from kubejoin.cli.certificates import certificate_lines, line
from kubejoin.cli.console import Lines
from kubejoin.cli.flags import flag

where = flags.several(
    flag(
        "--kubeconfig", metavar="FILE", help="The Karmada member cluster's kubeconfig.  [default: kubectl's]"
    ),
    flag("--context", metavar="NAME", help="The context in that kubeconfig.  [default: the current one]"),
    flag(
        "-n", "--namespace", metavar="NAME", help="The namespace of karmada-agent.  [default: karmada-system]"
    ),
)
TOPIC = {"With --profile karmada": "--kubeconfig --context --namespace"}
control_plane = flags.several(
    flag(
        "--karmada-config",
        metavar="FILE",
        help="An administrator's kubeconfig for Karmada's control plane.",
    ),
    flag("--karmada-context", metavar="NAME", help="The context in that kubeconfig."),
)


def agent(*, hidden: bool) -> Callable[[Any], Any]:
    """karmadactl's flags. `join` takes them too, and leaves their help to `register`."""
    option = partial(flag, hidden=hidden)
    return flags.several(
        where,
        option("--cluster-name", metavar="NAME", help="The member's name.  [default: the kubeconfig's]"),
        option(
            "--cluster-namespace",
            metavar="NAME",
            help="Karmada's namespace for the member's credentials.  [default: karmada-cluster]",
        ),
        option("--cluster-provider", metavar="NAME", help="The member's cloud provider."),
        option("--cluster-region", metavar="NAME", help="The member's region."),
        option("--cluster-zones", metavar="NAMES", multiple=True, help="The member's zones."),
        option("--proxy-server-address", metavar="URL", help="The proxy through which Karmada reaches it."),
        option(
            "--karmada-agent-image", metavar="IMAGE", help="The agent's image; use your Karmada's release."
        ),
        option("--karmada-agent-replicas", type=int, help="The number of the agent's pods.  [default: 1]"),
        option("--cert-expiration-seconds", type=int, help="The certificate's lifetime.  [default: a year]"),
        option("--enable-cert-rotation", is_flag=True, help="Let the agent renew its own certificate."),
        option(
            "--ca-cert-path",
            metavar="FILE",
            help="Accepted for compatibility with karmadactl. No file is written.",
        ),
    )


def or_else(for_members: Lines, for_nodes: Lines) -> Lines:
    return lambda result: (for_members if "namespace" in result else for_nodes)(result)


def name_in(result: Mapping[str, Any]) -> str:
    return str(result.get("cluster_name") or result["node_name"])


def registered(result: Mapping[str, Any]) -> Iterator[str]:
    name, server = result["cluster_name"], result["server"]
    if result["registered"] and not result["changed"]:
        state = "" if result["ready"] else ", and is not Ready"
        yield f"{name} is already a member of {server}{state}. Nothing was changed."
    elif result["dry_run"]:
        yield f"Dry run: {name} can ask to join {server}. Nothing was created."
    elif result["ready"]:
        yield f"{name} is registered with {server}."
    else:
        yield f"The agent of {name} is deployed, and will register with {server}."
    yield from certificate_lines(result)


def status(result: Mapping[str, Any]) -> Iterator[str]:
    yield f"{result['cluster_name']} (karmada, joined by {result['joined_by']})"
    yield line("control plane", result["server"])
    yield from certificate_lines(result, issuers=True)
    yield line("agent pods", f"{result['available_replicas']} available")
    yield line("accepted", {True: "yes", False: "no", None: "unknown"}[result["accepted"]])
    if result["registered"] is not None:
        yield line("Cluster", {True: "Ready", False: "not Ready", None: "not registered"}[result["ready"]])


def left(result: Mapping[str, Any]) -> Iterator[str]:
    if "cluster_name" not in result:
        yield "This cluster is not registered with Karmada."
    else:
        yield (
            "Dry run. These would be:" if result["dry_run"] else f"{result['cluster_name']} has left Karmada."
        )
    yield from (f"  removed  {title}" for title in result["removed"])
    yield from (f"  kept     {each['what']}: {each['why']}" for each in result["kept"])
