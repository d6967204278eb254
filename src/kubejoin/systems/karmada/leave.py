"""Unregisters a member."""

from datetime import datetime

from kubejoin.admin_options import AdminOptions
from kubejoin.findings import Cause, Failure, Json, Report, TransientFailure, command, error, warning
from kubejoin.formats.fields import text_at
from kubejoin.kube.admin import connect_admin
from kubejoin.kube.api import Api
from kubejoin.options import LeaveOptions
from kubejoin.pki.pin import pins_of
from kubejoin.run import Listener, start_run
from kubejoin.systems.karmada import changes, control_plane, objects
from kubejoin.systems.karmada.member import AgentKubeconfig, Member, MemberResult, open_member
from kubejoin.systems.karmada.objects import Object
from kubejoin.systems.karmada.placed import Inventory, Placed
from kubejoin.systems.karmada.works import Works


class UnregisterResult(MemberResult, total=False):
    """The result of `leave` for a member. Each of `kept` has `what` and `why`."""

    changed: bool
    dry_run: bool
    removed: list[str]
    kept: list[dict[str, str]]


def leave(options: LeaveOptions, *, progress: Listener | None = None) -> Report:
    """Stop the agent. Then delete what Karmada placed in the member, the Cluster and the agent's objects."""
    run = start_run(options, progress)
    result: UnregisterResult = {}

    def everything() -> None:
        with open_member(options, run) as member:
            member.describe(result)
            result["dry_run"] = options.dry_run
            leaving = _Leaving(member, options)
            try:
                if member.find(member.secret) or member.find(member.deployment):
                    member.describe(result, agent := member.require())
                    leaving.remove_agent(agent)
                else:
                    leaving.remove(member.api, [leaving.pending])
            finally:
                result["removed"], result["kept"] = leaving.removed, leaving.kept
                result["changed"] = (member.patched or bool(leaving.removed)) and not options.dry_run

    return run.report(everything, result)


class _Leaving:
    def __init__(self, member: Member, options: LeaveOptions) -> None:
        self.member, self.options, self.run = member, options, member.run
        self.pending = Object("Secret", objects.PENDING, member.namespace)
        self.removed: list[str] = []
        self.kept: list[dict[str, str]] = []

    def remove_agent(self, agent: AgentKubeconfig) -> None:
        member = self.member
        made, account = [], objects.agent_account(member.namespace)[::-1]
        if elsewhere := member.agent_elsewhere():
            summary = f"The agent now runs in namespace {elsewhere}, so its roles and its Cluster are kept."
            fix = f"To unregister that one too, run this again with {command('--namespace', elsewhere)}"
            self.run.note(warning(Cause.LEFTOVER_STATE, summary, fix=fix))
            account = [each for each in account if each.namespace]
        elif not self.unregister(agent):
            made = objects.made_by_the_agent(agent.name, member.cluster_namespace)
        # The Secret goes last, because a second run starts from it.
        self.remove(member.api, [member.deployment, *made, *account, self.pending, member.secret])

    def remove(self, api: Api, doomed: list[Object]) -> None:
        for each in doomed:
            self._remove(api, str(each), each.path)

    def _remove(self, api: Api, title: str, path: str) -> None:
        """It looks first, because a DELETE that is repeated after a lost reply finds nothing."""
        found = api.get_or_none(path)
        if found and not self.options.dry_run:
            changes.delete(api, path, text_at(found, "metadata", "uid"))
        if found and title not in self.removed:
            self.removed.append(title)

    def unregister(self, agent: AgentKubeconfig) -> bool:
        """Whether the member stays registered in another way, which needs the same accounts in it."""
        member, as_admin = self.member, self.options.karmada_config is not None
        with self._as_admin(agent) if as_admin else agent.connect(self.run) as api:
            reply = api.call("GET", control_plane.cluster_path(agent.name))
            if reply.status in (401, 403) and not as_admin:
                raise self._needs_admin(agent, str(reply))
            cluster = None if reply.status == 404 else control_plane.Cluster.of(api.expect(reply))
            clusters = control_plane.list_clusters(api)
            stays = any(c.id == member.id and (c.name, c.mode) != (agent.name, "Pull") for c in clusters)
            if cluster and (clash := control_plane.clash(agent.name, member.id, [cluster])):
                summary = (
                    f"Cluster {agent.name} does not belong to this agent, so it is kept on the control plane."
                )
                self.run.note(warning(clash.cause, summary, *clash.evidence, fix="No action is needed."))
                return stays
            if cluster:
                if api.can_i("delete", "cluster.karmada.io", "clusters", name=agent.name) is False:
                    raise self._needs_admin(agent, "the credential may not delete the Cluster")
                self._delete_cluster(api, agent, cluster)
            rights = objects.agent_rights(agent.name, member.cluster_namespace)
            if as_admin:
                self.remove(api, rights[::-1])
            elif agent.generation.own_rights:
                roles = command("kubectl", "delete", "clusterrolebinding,clusterrole", rights[0].name)
                secrets = command(
                    "kubectl", "-n", rights[2].namespace, "delete", "rolebinding,role", rights[2].name
                )
                summary = (
                    "The agent's roles remain on the control plane, because an agent may not delete them."
                )
                self.run.note(warning(Cause.LEFTOVER_STATE, summary, fix=f"Run there: {roles} && {secrets}"))
            return stays

    def _as_admin(self, agent: AgentKubeconfig) -> Api:
        options = AdminOptions(kubeconfig=self.options.karmada_config, context=self.options.karmada_context)
        api = connect_admin(options, self.run)
        if api.server.ca and set(pins_of(api.server.ca)).isdisjoint(pins_of(agent.server.ca)):
            raise Failure(
                error(
                    Cause.ENDPOINT_WRONG,
                    f"--karmada-config is for {api.server.endpoint}, whose CA is not the agent's.",
                    fix=f"Give the kubeconfig of {agent.nearby.endpoint}, or choose it with --karmada-context.",
                )
            )
        return api

    def _needs_admin(self, agent: AgentKubeconfig, evidence: str) -> Failure:
        return Failure(
            error(
                Cause.CLIENT_CERT_EXPIRED
                if agent.is_expired(self.run.clock.now())
                else Cause.PERMISSION_DENIED,
                f"The control plane does not let this credential unregister {agent.name}.",
                evidence,
                fix=f"Use an admin kubeconfig: {self.member.suggest('leave', '--karmada-config', 'FILE')}",
            )
        )

    def _delete_cluster(self, api: Api, agent: AgentKubeconfig, cluster: control_plane.Cluster) -> None:
        """Do the agent's part of it too. It would delete each Work's object, namespaces included."""
        works = Works(api, cluster.name)
        if not (may_read := works.may_change()) and not cluster.leaving:
            raise self._needs_admin(agent, "the credential may not change the member's Works")
        if not self.options.dry_run:
            self._stop_agent()
        listed, inventory = works.listed() if may_read else [], Inventory(self.member.api)
        placed = list(inventory.of(listed))
        self.kept += [{"what": each.title, "why": each.stays} for each in placed if each.stays]
        names = [text_at(work, "metadata", "name") for work in listed]
        if not self.options.dry_run:
            # Deleting the Cluster takes the agent's right to its Works away, so they go first.
            self._clear(works, names, placed)
        self.removed += [each.title for each in placed if not each.stays]
        self.removed += [f"Work {works.namespace}/{name}" for name in names]
        title, path = f"Cluster {cluster.name}", control_plane.cluster_path(cluster.name)
        self._remove(api, title, path)

        def gone() -> None:
            if api.attempt("GET", path).status != 404:
                works.discard_latecomers()
                fix = "Check that karmada-controller-manager and karmada-scheduler run. Then run this again."
                raise TransientFailure(
                    error(Cause.LEFTOVER_STATE, f"{title} is still being deleted.", fix=fix)
                )

        if not self.options.dry_run:
            self.run.retry(gone)
            # An agent that outlived its pod may have made an object again. Now it has no Works to go by.
            placed = list(inventory.of(listed))
            self._release(placed)
            self._delete(placed)

    def _stop_agent(self) -> None:
        """The Deployment itself stays for now, because a second run reads its flags."""
        member = self.member
        if member.find(member.deployment):
            member.patch(member.deployment, {"spec": {"replicas": 0}})
            self.run.say("stop", f"Scaled {member.deployment} to 0")

        def stopped() -> None:
            if names := [
                text_at(p, "metadata", "name") for p in member.pods() if may_run(p, self.run.clock.now())
            ]:
                fix = (
                    f"Find out why with `{member.kubectl('describe', 'pod', names[0])}`. Then run this again."
                )
                raise TransientFailure(error(Cause.LEFTOVER_STATE, "A pod of the agent still runs.", fix=fix))

        self.run.retry(stopped)

    def _clear(self, works: Works, names: list[str], placed: list[Placed]) -> None:
        """The order is safe even if an agent outlives its pod, as it does on a node that is cut off.

        Such an agent makes a deleted object again while its Work exists, and deletes the object of a Work that
        waits for its finalizer. That finalizer also keeps the Work for a second run.
        """
        self._release(placed)
        for name in {each.work for each in placed if each.stays}:
            works.lift_finalizer(name)
        for name in names:
            works.delete(name)
        self._delete(placed)
        for name in names:
            works.lift_finalizer(name)

    def _release(self, placed: list[Placed]) -> None:
        api = self.member.api
        for each in placed:
            if each.release and (reply := api.call("PATCH", each.path, each.release)).status != 404:
                api.expect(reply)

    def _delete(self, placed: list[Placed]) -> None:
        for each in placed:
            if not each.stays:
                changes.delete(self.member.api, each.path, each.uid)


def may_run(pod: Json, now: datetime) -> bool:
    """A pod on a lost node is never removed, so one counts only until its grace period ends."""
    end = text_at(pod, "metadata", "deletionTimestamp")
    is_overdue = bool(end) and datetime.fromisoformat(end) < now
    return text_at(pod, "status", "phase") == "Running" and not is_overdue
