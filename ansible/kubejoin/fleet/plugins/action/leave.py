"""Undoes a host's join, and can remove its Node and its binding from the cluster."""

from dataclasses import replace

from ..plugin_utils.report import Json, Report, refusal
from ..plugin_utils.task import Task


class ActionModule(Task):
    TASK = "leave"

    def converge(self) -> Report:
        """Whatever could refuse is asked before anything changes."""
        options, node = self.options, self.host.run("status").result
        if options["name"] or options["remove_node"]:
            self.require_name(node)
        words = self._control_plane_flags(node)
        plan = self.host.run("leave", *words, "--dry-run").checked()
        # A control plane removes itself, and a Node stays while the machine's other agent goes by its name.
        keeps_node = bool(words) or ("node_name" in plan.result and "delete_command" not in plan.result)
        removes = options["remove_node"] and not keeps_node
        deleted = []
        if removes:
            self.require_name(plan.result)
            self.require_cluster(node)
            deleted = self.cluster.remove_node(force=options["force"], dry_run=True)
        done = plan
        if self.check_mode:
            self.changed = bool(deleted or plan.result["removed"] or "node_name" in plan.result)
        else:
            done = self.host.run("leave", *words)
            self.changed = bool(done.result.get("changed"))
            done.checked()
            # The kubelet has stopped by now, so it cannot register again.
            deleted = deleted and self.cluster.remove_node(force=options["force"], dry_run=False)
            self.changed |= bool(deleted)
        return replace(done, result={"deleted": deleted} | done.result)

    def _control_plane_flags(self, node: Json) -> list[str]:
        if "control_plane" not in node:
            return []
        if not self.options["control_plane"]:
            raise refusal(
                "control-plane-host",
                "This is a control-plane host, which the task removes only when told to.",
                fix="To remove it from the control plane, set `control_plane: true`.",
            )
        return ["--control-plane", *["--force"] * self.options["force"]]
