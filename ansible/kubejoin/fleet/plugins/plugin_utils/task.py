"""What every task does: read its options, do its work, and turn kubejoin's report into Ansible's result."""

from abc import abstractmethod
from functools import partial
from importlib import import_module
from typing import ClassVar

import yaml
from ansible.plugins.action import ActionBase

from ..doc_fragments.options import ModuleDocFragment
from . import advice
from .cluster import Cluster
from .host import Host
from .report import Json, Refused, Report, refusal


class Task(ActionBase):
    TASK: ClassVar[str]
    _supports_check_mode = True

    @abstractmethod
    def converge(self) -> Report:
        """Do the task's work, and set `changed` as soon as something has changed or would."""

    def run(self, tmp: None = None, task_vars: Json | None = None) -> Json:
        result: Json = super().run(tmp, task_vars)
        _, self.options = self.validate_argument_spec(argument_spec=argument_spec(self.TASK))
        self.name = (self.options.get("name") or (task_vars or {})["inventory_hostname"]).lower()
        self.check_mode, self.changed = bool(self._task.check_mode), False
        self.cluster = Cluster(self.options, self.name, check_mode=self.check_mode)
        try:
            _require_no_facts(task_vars or {})
            self.host = Host(self, self.options)
            report, is_worded = self.converge(), False
        except Refused as refused:
            report, is_worded = refused.report, refused.is_worded
        own = {word.partition("=")[0] for word in self.options.get(f"{self.TASK}_args") or ()}
        found = report.plus(self.cluster.findings).findings
        for_task = partial(
            advice.for_task,
            task=self.TASK,
            own_flags=own,
            causes={each["cause"] for each in found},
            has_endpoint=bool(self.options.get("endpoint")),
        )
        findings = [each if is_worded and each["severity"] == "error" else for_task(each) for each in found]
        for finding in findings:
            if finding["severity"] == "warning":
                self._display.warning(f"{self.name}: {advice.one_line(finding)}")
        if not report.ok:
            errors = [advice.one_line(each) for each in findings if each["severity"] == "error"]
            result.update(failed=True, msg="\n".join(errors))
        return result | {"changed": self.changed, "node": report.result, "findings": findings}

    def require_name(self, node: Json) -> None:
        """The cluster is changed only for the node that the inventory names, whatever the host says it is."""
        if (held := node.get("node_name", self.name)) != self.name:
            raise refusal(
                "node-name-mismatch",
                f"This host is node {held}, and the task is about {self.name}.",
                fix="If that is the right host, give its node's name in `name`.",
            )

    def require_cluster(self, node: Json, *, otherwise: str = "") -> None:
        """Refuse a host that trusts another cluster's CA. One that has lost its CA file cannot be checked."""
        if node.get("ca_cert_hashes") and not self.cluster.is_trusted_by(node):
            raise refusal(
                "node-ca-wrong",
                f"This host does not trust the CA of the cluster at {self.cluster.facts['endpoint']}.",
                f"it is {node['node_name']} of {node['server']}",
                fix=f"Name the host's own cluster with `kubeconfig` and `context`. {otherwise}".strip(),
            )


def _require_no_facts(task_vars: Json) -> None:
    """A host chooses its facts, and Ansible lets them override the inventory's variables."""
    if named := sorted(key for key in task_vars.get("ansible_facts") or () if key.startswith("kubejoin_")):
        raise refusal(
            "host-not-ready",
            f"This host's facts set {', '.join(named)}, which only the inventory or the play may.",
            fix="Find out what gave it those facts, remove that, and run the play with --flush-cache.",
        )


def argument_spec(task: str) -> Json:
    """The options that `ansible-doc` shows for a task."""
    page = yaml.safe_load(import_module(f"..modules.{task}", __package__).DOCUMENTATION)
    options = {}
    for fragment in page["extends_documentation_fragment"]:
        options |= yaml.safe_load(getattr(ModuleDocFragment, fragment.rpartition(".")[2].upper()))["options"]
    return {
        name: {key: value for key, value in option.items() if key != "description"}
        for name, option in (options | page["options"]).items()
    }
