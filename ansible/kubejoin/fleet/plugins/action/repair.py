"""Repairs a node in place, whichever tool joined it."""

from ..plugin_utils.repair import Repair
from ..plugin_utils.report import Report, flags
from ..plugin_utils.task import Task

_UNKNOWN_CLUSTER = (
    "The host has lost its CA, and this cluster does not accept its certificate, so it may be another cluster's. "
    "Check `kubeconfig` and `context`. If it is this cluster's, set `replace_ca: true`."
)


class ActionModule(Task):
    TASK = "repair"

    def converge(self) -> Report:
        options = self.options
        status = self.host.run("status")
        if "node_name" not in (node := status.result):
            return status
        if options["name"]:
            self.require_name(node)
        signs_here = options["control_plane"] and "control_plane" in node
        # A node that has lost its CA or its kubeconfig is told them again.
        pins = (
            self.cluster.facts["ca_cert_hashes"]
            if options["replace_ca"] or not node["ca_cert_hashes"]
            else ()
        )
        endpoint = options["endpoint"] or (
            None if node["server"] or signs_here else self.cluster.facts["endpoint"]
        )
        words = [
            f"--serving-cert={options['serving_cert']}",
            *flags("--node-ip", *(options["ips"] or ())),
            *flags("--san", *(options["dns"] or ())),
            *flags("--server", endpoint),
            *flags("--discovery-token-ca-cert-hash", *pins),
            *["--control-plane"] * signs_here,
            *(options["repair_args"] or ()),
        ]
        no_token = "" if node["ca_cert_hashes"] or options["replace_ca"] else _UNKNOWN_CLUSTER
        repair = Repair(self, words, moves=True, no_token=no_token, new_ca=bool(pins), signs_here=signs_here)
        return repair.converge(status)
