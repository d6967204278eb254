"""kubejoin cluster remove-node: takes a node out of its cluster, a dead control-plane host too."""

from kubejoin.admin_options import RemoveNodeOptions
from kubejoin.cluster.removal import RemovalResult, remove_from_cluster
from kubejoin.findings import Cause, Failure, Report, error, warning
from kubejoin.host.root import Root
from kubejoin.kube.admin import connect_admin
from kubejoin.kube.api import Api
from kubejoin.kube.etcd import EtcdAccess
from kubejoin.kube.inputs import read_name
from kubejoin.kubelet.settings import KubeletSettings
from kubejoin.lifecycle.control_plane.clients import etcd_access
from kubejoin.pki.certificate import chains_to
from kubejoin.pki.names import as_address
from kubejoin.run import Listener, start_run
from kubejoin.systems import registry


def remove_node(options: RemoveNodeOptions, *, progress: Listener | None = None) -> Report:
    """Delete a Node, its binding and token, and its etcd member. For the last, run it on a control-plane host."""
    run, result = start_run(options, progress), RemovalResult()

    def everything() -> None:
        # A member that has never started has no name, and goes by its address.
        name = str(as_address(options.node) or read_name(options.node, "The name", how=""))
        with connect_admin(options, run) as api:
            api.request_or_fail("GET", "/version")
            own_name, access = _this_host(api)
            if name == own_name:
                summary = f"{name} is this host, whose API server would stop before the removal is complete."
                raise Failure(
                    error(Cause.CONTROL_PLANE_HOST, summary, fix="Run: kubejoin leave --control-plane")
                )
            gone = remove_from_cluster(
                api,
                name,
                access,
                result,
                holder=f"remove-node {name}",
                force=options.force,
                dry_run=options.dry_run,
            )
        if not result["deleted"]:
            summary = f"Nothing was deleted: the cluster has no objects for {name}."
            run.note(warning(Cause.NODE_NOT_REGISTERED, summary, fix="Check the name: kubectl get nodes"))
        elif gone.is_a_host or gone.member:
            summary = f"{name} still has the cluster's CA keys and etcd's data on its disk."
            fix = "Take it out of the load balancer. Then wipe its disk, or run there: kubejoin leave --control-plane"
            run.note(warning(Cause.LEFTOVER_STATE, summary, fix=fix))

    return run.report(everything, result)


def _this_host(api: Api) -> tuple[str | None, EtcdAccess | None]:
    """Its name and its way to etcd, if it is a control-plane host of the very cluster that `api` reaches."""
    profile = registry.DEFAULT(Root(), {}, KubeletSettings())
    files = profile.control_plane()
    if files is None or not chains_to(api.peer.chain if api.peer else (), files.ca):
        return None, None
    return profile.read().node_name, etcd_access(files, api.run)
