"""Unregisters a member."""

from kubejoin.findings import Cause, Failure, Report, TransientFailure, command, error, warning
from kubejoin.formats.fields import objects_at, text_at
from kubejoin.kube.admin import connect_admin
from kubejoin.kube.api import Api, path_of
from kubejoin.kube.listing import for_each
from kubejoin.options import AdminOptions, LeaveOptions
from kubejoin.pki.pin import pins_of
from kubejoin.run import Listener, start_run
from kubejoin.systems.karmada import changes, control_plane, objects
from kubejoin.systems.karmada.member import AgentKubeconfig, Member, MemberResult, open_member
from kubejoin.systems.karmada.objects import Object


class UnregisterResult(MemberResult, total=False):
    """The result of `leave` for a member."""

    changed: bool
    dry_run: bool
    removed: list[str]


def leave(options: LeaveOptions, *, progress: Listener | None = None) -> Report:
    """Delete the Works and the Cluster, then the agent. The agent removes the workloads as their Works go."""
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
                result["removed"] = leaving.removed
                result["changed"] = bool(leaving.removed) and not options.dry_run

    return run.report(everything, result)


def _agent_elsewhere(member: Member) -> str | None:
    """A cluster has one binding for an agent, whatever its namespace, so the binding says whose it is."""
    subjects = objects_at(member.find(Object("ClusterRoleBinding", objects.AGENT)), "subjects")
    namespaces = [text_at(each, "namespace") for each in subjects]
    return None if member.namespace in namespaces else next(filter(None, namespaces), None)


class _Leaving:
    def __init__(self, member: Member, options: LeaveOptions) -> None:
        self.member, self.options, self.run = member, options, member.run
        self.pending = Object("Secret", objects.PENDING, member.namespace)
        self.removed: list[str] = []

    def remove_agent(self, agent: AgentKubeconfig) -> None:
        member = self.member
        made, account = [], objects.agent_account(member.namespace)[::-1]
        if elsewhere := _agent_elsewhere(member):
            summary = f"The agent now runs in namespace {elsewhere}, so its roles and its Cluster stay."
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
        if api.get_or_none(path) if self.options.dry_run else changes.delete(api, path):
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
                summary = f"Cluster {agent.name} is not this agent's, so it stays on the control plane."
                self.run.note(
                    warning(clash.cause, summary, *clash.evidence, fix="Nothing needs doing there.")
                )
                return stays
            if cluster:
                if api.can_i("delete", "cluster.karmada.io", "clusters", name=agent.name) is False:
                    raise self._needs_admin(agent, "the credential may not delete the Cluster")
                self._delete_cluster(api, cluster)
            rights = objects.agent_rights(agent.name, member.cluster_namespace)
            if agent.generation.own_rights and as_admin:
                self.remove(api, rights[::-1])
            elif agent.generation.own_rights:
                roles = command("kubectl", "delete", "clusterrolebinding,clusterrole", rights[0].name)
                secrets = command(
                    "kubectl", "-n", rights[2].namespace, "delete", "rolebinding,role", rights[2].name
                )
                summary = "The agent's roles stay on the control plane, where an agent cannot delete them."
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
                fix=f"Use an administrator's: {self.member.suggest('leave', '--karmada-config', 'FILE')}",
            )
        )

    def _delete_cluster(self, api: Api, cluster: control_plane.Cluster) -> None:
        # Deleting the Cluster takes the agent's right to its Works away, so they go first.
        namespace = objects.execution_namespace(cluster.name)
        works = path_of("/apis/work.karmada.io/v1alpha1/namespaces/{}/works", namespace)
        names: list[str] = []
        if not cluster.leaving:
            for_each(api, works, lambda work: names.append(text_at(work, "metadata", "name")))
        self._delete_and_wait(
            api, {f"Work {namespace}/{n}": path_of(works + "/{}", n) for n in names}, "the agent"
        )
        path = control_plane.cluster_path(cluster.name)
        self._delete_and_wait(api, {f"Cluster {cluster.name}": path}, "karmada-controller-manager")

    def _delete_and_wait(self, api: Api, paths: dict[str, str], finisher: str) -> None:
        for title, path in paths.items():
            self._remove(api, title, path)

        def gone() -> None:
            for title, path in list(paths.items()):
                if api.get_or_none(path):
                    fix = f"Check that {finisher} runs, for it lifts the finalizer. Then run this again."
                    raise TransientFailure(
                        error(Cause.LEFTOVER_STATE, f"{title} is still being deleted.", fix=fix)
                    )
                del paths[title]

        if not self.options.dry_run:
            self.run.retry(gone)
