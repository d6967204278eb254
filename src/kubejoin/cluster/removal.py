"""Removes a node from its cluster: its etcd member, its token, its binding and its Node."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import TypedDict

from kubejoin.cluster import claims
from kubejoin.cluster.binding import Binding, binding_path
from kubejoin.cluster.control_plane import etcd_endpoints, read_configuration, read_hosts
from kubejoin.cluster.removal_plan import Departure, objections
from kubejoin.cluster.session import list_all, name_of, remove
from kubejoin.cluster.shared_keys import has_stacked_etcd, stable_endpoint
from kubejoin.cluster.token_secret import server_time
from kubejoin.cluster.tokens import drop_signatures
from kubejoin.cluster.turn import taking_a_turn
from kubejoin.findings import Cause, Failure, Json, Malformed, error
from kubejoin.formats.fields import dig, objects_at, text_at
from kubejoin.kube.api import Api, node_path, path_of
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.etcd import EtcdAccess
from kubejoin.kube.leases import NodeLease
from kubejoin.kube.nodes import Node, drain_command, lease_path


class RemovalResult(TypedDict, total=False):
    """The result of `cluster remove-node`. `deleted` says what went, or with `dry_run` what would."""

    node_name: str
    deleted: list[str]
    changed: bool
    dry_run: bool
    drain_command: str


def remove_from_cluster(
    api: Api,
    name: str,
    access: EtcdAccess | None,
    result: RemovalResult,
    *,
    holder: str,
    force: bool,
    dry_run: bool,
    manifest: tuple[str, tuple[Endpoint, ...]] | None = None,
) -> Departure:
    """The member goes first: while it is there, the Node and the binding say which one it is."""
    deleted: list[str] = []
    result.update({"node_name": name, "deleted": deleted, "changed": False, "dry_run": dry_run})
    departure = _departure(api, name)
    if departure.is_alive and departure.pods:
        result["drain_command"] = drain_command(name)
    may_be_a_member = replace(departure, manifest=manifest).may_be_a_member
    etcd = access(etcd_endpoints(api)) if access and may_be_a_member else None
    with ExitStack() as turn:
        if etcd and not dry_run:
            turn.enter_context(taking_a_turn(api, holder))
            departure = _departure(api, name)
        departure = replace(departure, manifest=manifest, members=etcd.members() if etcd else None)
        found = list(objections(departure, force=force))
        api.run.note(*found)
        if errors := [finding for finding in found if finding.severity == "error"]:
            raise Failure(*errors)

        def delete(what: str, action: Callable[[], object]) -> None:
            if not dry_run:
                action()
                result["changed"] = True
                api.run.say("remove", f"Deleted {what}")
            deleted.append(what)

        if etcd and (member := departure.member):
            rest = [each for each in departure.members or () if each != member and not each.problem]
            delete(f"etcd member {member}", lambda: etcd.remove(member, rest))
        if departure.bound is not None:
            token = ", with its token" if _has_token(api, name) else ""
            delete(f"the binding of {name}{token}", lambda: _unbind(api, name))
        if departure.has_a_node:
            delete(f"Node {name}", lambda: _delete_node(api, name))
    return departure


def _departure(api: Api, name: str) -> Departure:
    body, stored = api.get_or_none(node_path(name)), api.get_or_none(binding_path(name))
    configuration, endpoint = read_configuration(api), ""
    bound: tuple[str, ...] | None = None if stored is None else ()
    with suppress(Failure):
        endpoint = stable_endpoint(configuration).host
    with suppress(Malformed):
        bound = tuple(map(str, Binding.of(stored).listed.ips)) if stored else None
    hosts = read_hosts(api)
    pods = list_all(api, "/api/v1/pods", fieldSelector=f"spec.nodeName={name}") if body else []
    return Departure(
        name,
        has_a_node=body is not None,
        is_alive=body is not None and _is_alive(api, body),
        addresses=tuple(Node.of(body or {}).addresses.texts()),
        bound=bound,
        pods=tuple(
            f"{text_at(pod, 'metadata', 'namespace')}/{name_of(pod)}" for pod in pods if _is_evicted(pod)
        ),
        hosts=tuple(hosts),
        live_hosts=tuple(host for host, node in hosts.items() if _is_alive(api, node)),
        endpoint=endpoint,
        has_stacked_etcd=has_stacked_etcd(configuration),
        runs_etcd=bool(api.get_or_empty(path_of("/api/v1/namespaces/kube-system/pods/{}", f"etcd-{name}"))),
    )


def _is_alive(api: Api, node: Json) -> bool:
    if lease := api.get_or_empty(lease_path(name_of(node))):
        return NodeLease.of(lease).is_fresh(server_time(api))
    return not any(each.get("status") == "Unknown" for each in objects_at(node, "status", "conditions"))


def _is_evicted(pod: Json) -> bool:
    """As in kubectl's drain, which leaves static pods and a DaemonSet's."""
    owners = {text_at(owner, "kind") for owner in objects_at(pod, "metadata", "ownerReferences")}
    is_static = dig(pod, "metadata", "annotations", "kubernetes.io/config.mirror") is not None
    return not (
        is_static or "DaemonSet" in owners or text_at(pod, "status", "phase") in ("Succeeded", "Failed")
    )


def _has_token(api: Api, name: str) -> bool:
    """A pool's member has none of its own, and nor has an imported Node."""
    with suppress(Malformed):
        return claims.has_token(api, Binding.of(api.get_or_none(binding_path(name)) or {}))
    return False


def _unbind(api: Api, name: str) -> None:
    """The token goes first: only the binding says which it is."""
    with suppress(Malformed):
        if claims.revoke(api, Binding.of(api.get_or_none(binding_path(name)) or {})):
            drop_signatures(api)
    remove(api, binding_path(name))


def _delete_node(api: Api, name: str) -> None:
    remove(api, node_path(name))
    if dig(left := api.get_or_none(node_path(name)), "metadata", "finalizers"):
        raise Failure(
            error(
                Cause.API_REQUEST_REFUSED,
                f"Node {name} is marked for deletion, and a finalizer keeps it.",
                *map(str, dig(left, "metadata", "finalizers")),
                fix="Wait for the controller that owns the finalizer, and run the same command again.",
            )
        )
