"""Repairs a node that has joined, with whatever binding or token that takes from the controller."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address

from .report import Json, Refused, Report, refusal, reworded
from .task import Task

# A repair that fails with one of these, and has no token, lacks one.
_WANTS_A_TOKEN = {
    "client-cert-expired",
    "credential-file-broken",
    "credential-refused",
    "leftover-state",
    "node-ca-wrong",
}
_SERVING = "serving certificate"


@dataclass(frozen=True)
class Repair:
    """`words` are the arguments of `kubejoin repair`."""

    task: Task
    words: Sequence[str]
    moves: bool = False
    """Whether the task's `ips` take the place of the binding's, once the node no longer uses those."""
    no_token: str = ""
    """If the host may not be given a token, the fix that says how to allow it."""
    new_ca: bool = False
    signs_here: bool = False
    """Whether the host is a control plane that signs for itself. Its API server may be down until then."""

    def converge(self, status: Report) -> Report:
        """Whatever the repair says, the node is in order only if `status` says so afterwards."""
        task = self.task
        plan = task.host.run("repair", *self.words, "--dry-run")
        if self._wants_a_token(plan):
            done = self._with_a_token(plan, status.result)
        elif plan.replaces:
            done = self._without_a_token(plan, status.result)
        elif plan.ok:
            return status if status.ok else self._status()
        else:
            # What a repair may not touch, such as an expired control plane, is an error only to `status`.
            return plan.plus(each for each in status.findings if each["cause"] not in plan.errors)
        if task.check_mode:
            return done
        after = self._status()
        if after.ok and self.moves and task.options["ips"]:
            self._drop_former_addresses(status.result, after.result)
        return done.plus(after.findings) if after.ok else after

    def _wants_a_token(self, plan: Report) -> bool:
        if plan.cause == "node-ca-wrong" and not self.new_ca:
            return False
        # With a half-done join or leave there are no actions, and not even a name.
        is_examined = "actions" in plan.result
        return is_examined and plan.cause in _WANTS_A_TOKEN and not self.signs_here

    def _without_a_token(self, plan: Report, node: Json) -> Report:
        task, binds = self.task, _SERVING in plan.replaces
        if binds and self.signs_here:
            task.require_name(node)
        elif binds:
            self._bind(node)
        task.changed |= task.check_mode
        try:
            done = plan.checked() if task.check_mode else self._repair()
        except Refused as refused:
            if refused.report.cause != "recovery-refused":
                raise
            # The node tried its recovery key. Why that failed is worth knowing, even though a token repairs it.
            why = [each | {"severity": "warning"} for each in refused.report.findings]
            return self._with_a_token(refused.report, node).plus(why)
        if binds and self.signs_here and not task.check_mode:
            self._bind(node)  # The kubelet asks the approver for its next certificate.
        return done

    def _with_a_token(self, plan: Report, node: Json) -> Report:
        task = self.task
        if self.no_token:
            raise reworded(plan, self.no_token)
        with task.cluster.token(*self._claim(node), replaces=True) as made:
            task.changed = True
            return Report(result=node) if task.check_mode else self._repair(made["token"])

    def _bind(self, node: Json) -> None:
        self.task.changed |= self.task.cluster.bind(*self._claim(node))

    def _claim(self, node: Json) -> tuple[list[str], list[str]]:
        """The addresses and the names for its binding. They come from the task or the cluster, never the host."""
        task, ips, dns = self.task, self.task.options["ips"] or [], self.task.options["dns"] or []
        task.require_name(node)
        if not self.new_ca:
            task.require_cluster(node, otherwise="If this cluster's CA was replaced, set `replace_ca: true`.")
        held = task.cluster.binding() or (None if ips else task.cluster.reported())
        if not (held or ips):
            summary = f"{task.name} has neither a binding nor a Node, so its addresses are not known."
            raise refusal("binding-missing", summary, fix="Give them in `ips`.")
        if held is None and not self.moves:
            self._require_all_in(ips)
        held = held or {"ips": [], "dns": []}
        return list(dict.fromkeys([*held["ips"], *ips])), list(dict.fromkeys([*held["dns"], *dns]))

    def _require_all_in(self, ips: list[str]) -> None:
        """The node asks for all that its Node reports, so a first binding with less would leave its CSR pending."""
        reported = None
        with suppress(Refused):  # A clash or a reserved address is met again when the node is bound.
            reported = self.task.cluster.reported()
        if reported and (missing := [ip for ip in reported["ips"] if ip not in map(_canonical, ips)]):
            summary = f"Node {self.task.name} also reports {', '.join(missing)}."
            raise refusal("node-ip-wrong", summary, fix="If that is the host's own, add it to `ips`.")

    def _drop_former_addresses(self, before: Json, after: Json) -> None:
        """The host's word only takes addresses away: those that its serving certificate had, and no longer has."""
        task = self.task
        had, has = ({*(node.get("serving_certificate") or {}).get("names", ())} for node in (before, after))
        if has and (former := had - has - {*map(_canonical, task.options["ips"])}):
            ips, dns = self._claim(after)
            task.changed |= task.cluster.bind([ip for ip in ips if ip not in former], dns)

    def _repair(self, token: str | None = None) -> Report:
        done = self.task.host.run("repair", *self.words, *["--token-file=-"] * bool(token), secret=token)
        self.task.changed |= done.changes
        return done.checked()

    def _status(self) -> Report:
        profile = [word for word in self.words if word.startswith("--profile=")]
        return self.task.host.run("status", *profile)


def _canonical(address: str) -> str:
    """As kubejoin spells it. What is no address is left for kubejoin to refuse."""
    try:
        return str(ip_address(address.strip()))
    except ValueError:
        return address
