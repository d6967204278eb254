"""Installs the timer that renews a node's certificates."""

from ..plugin_utils.report import Report, flags
from ..plugin_utils.task import Task

_TIMER = "renewal timer"


class ActionModule(Task):
    TASK = "timer"

    def converge(self) -> Report:
        options = self.options
        status = self.host.run("status")
        if "node_name" not in status.result:
            return status
        is_a_control_plane = options["control_plane"] and "control_plane" in status.result
        done = self.host.run(
            "renew",
            "--install-timer",
            *flags("--metrics-file", options["metrics_file"]),
            *["--approve"] * options["approve"],
            *["--control-plane"] * is_a_control_plane,
            *["--ca"] * (is_a_control_plane and options["ca"]),
            *["--dry-run"] * self.check_mode,
        )
        self.changed = done.changes
        done.checked()
        if self.check_mode and done.replaces - {_TIMER}:
            return done  # The renewal may remove what `status` complains of.
        # A stopped kubelet is only a warning for `renew`, and must stop a rollout.
        if done.result["renewed"] or not status.ok:
            status = self.host.run("status")
        return done if status.ok else status
