"""Whether a member works, and why not. `register`, `renew`, `repair` and `status` all judge it here."""

from collections.abc import Callable, Iterator

from kubejoin.findings import Cause, Failure, Finding, TransientFailure, error, warning
from kubejoin.formats.fields import dig, objects_at, text_at
from kubejoin.frozen import frozen
from kubejoin.kube.api import Api, path_of
from kubejoin.systems.karmada import control_plane
from kubejoin.systems.karmada.control_plane import Cluster
from kubejoin.systems.karmada.deployment import AgentDeployment, FlagChange
from kubejoin.systems.karmada.generation import CURRENT, Generation
from kubejoin.systems.karmada.member import AgentKubeconfig, Member
from kubejoin.systems.karmada.objects import AGENT, Object, execution_namespace
from kubejoin.systems.karmada.release import NEW_IDENTITY_SINCE, AgentRelease

_RBAC_LAG = 10.0  # New roles take a moment to reach every API server.
_DEPLOYMENT = f"deployment/{AGENT}"


@frozen
class MemberState:
    """One look at both clusters. After a `refusal` nothing more is known of the control plane.

    `leader` is the process that holds the agent's Lease, and `pods` says what keeps pods from running.
    """

    deployment: AgentDeployment | None
    refusal: Finding | None = None
    cluster: Cluster | None = None
    lacks_work_role: bool = False
    lacks_lease_namespace: bool = False
    leader: str = ""
    pods: tuple[str, ...] = ()
    lacks_cluster_namespace: bool = False

    @property
    def is_ready(self) -> bool:
        return self.cluster is not None and self.cluster.ready

    @property
    def awaits_a_start(self) -> bool:
        """Whether there is no Cluster, which the agent creates only when it starts."""
        return bool(self.deployment and self.deployment.replicas and not self.refusal and not self.cluster)

    def flag_changes(self, cluster_namespace: str) -> list[FlagChange]:
        lease_namespace = cluster_namespace if self.lacks_lease_namespace else None
        return list(self.deployment.flag_changes(lease_namespace)) if self.deployment else []


def observe(member: Member, agent: AgentKubeconfig, api: Api) -> MemberState:
    """Read the state with the agent's own credential, which `api` holds."""
    member.forget(member.deployment)
    deployment = member.agent_deployment()
    reply = api.call("GET", control_plane.cluster_path(agent.name))
    if reply.status in (401, 403):
        return MemberState(deployment, control_plane.refused(member, agent, reply))
    cluster = None if reply.status == 404 else Cluster.of(api.expect(reply))
    may_work = api.can_i("list", "work.karmada.io", "works", namespace=execution_namespace(agent.name))
    leader, lacks_namespace = "", False
    if namespace := deployment and deployment.lease_namespace:
        lease = path_of(
            "/apis/coordination.k8s.io/v1/namespaces/{}/leases/{}", namespace, f"{AGENT}-{agent.name}"
        )
        leader = text_at(api.get_or_empty(lease), "spec", "holderIdentity")
        if not leader and namespace != member.cluster_namespace:
            lacks_namespace = _lacks(api, namespace)
    # An agent of the older generation may make the cluster namespace, and does so before it asks for the Lease.
    lacks_own = agent.generation.own_rights and _lacks(api, member.cluster_namespace)
    pods = tuple(_pod_states(member))
    return MemberState(deployment, None, cluster, may_work is False, lacks_namespace, leader, pods, lacks_own)


def _lacks(api: Api, namespace: str) -> bool:
    return api.call("GET", Object("Namespace", namespace).path).status == 404


def _pod_states(member: Member) -> Iterator[str]:
    if not (pods := member.pods()):
        yield f"{member.deployment} has no pod"
    for pod in pods[:3]:
        reasons = [dig(each, "state", "waiting") for each in objects_at(pod, "status", "containerStatuses")]
        reasons += [c for c in objects_at(pod, "status", "conditions") if c.get("reason") == "Unschedulable"]
        for each in filter(None, reasons):
            yield f"pod {text_at(pod, 'metadata', 'name')}: {text_at(each, 'reason')} {text_at(each, 'message')}"


def fault(member: Member, agent: AgentKubeconfig, state: MemberState, replaced: str = "") -> Failure | None:
    """The first reason why the member does not work. It is transient if waiting may end it.

    `replaced` is the leader from before a restart. While it holds the Lease, Ready says nothing of the new pods.
    """
    if state.refusal:
        is_final = state.refusal.cause is not Cause.PERMISSION_DENIED
        return Failure(state.refusal) if is_final else TransientFailure(state.refusal, retry_for=_RBAC_LAG)
    if finding := obstacle(member, agent, state):
        return Failure(finding)
    if finding := lost_rights(member, agent, state):
        return TransientFailure(finding, retry_for=_RBAC_LAG)
    if finding := _cannot_start(member, agent, state):
        return Failure(finding)
    read_log = f"Read the agent's log with `{member.kubectl('logs', _DEPLOYMENT)}`."
    fix = (
        f"{read_log} If pods cannot reach {agent.server.endpoint} or pull the image, register again with "
        "--server or --karmada-agent-image."
    )
    if state.cluster is None:
        summary = f"The agent has not created Cluster {agent.name}."
        fix += f" If the Cluster was deleted, run: {member.suggest('repair')}"
        return TransientFailure(error(Cause.AGENT_NOT_REGISTERED, summary, *state.pods, fix=fix))
    if not state.is_ready:
        summary, said = f"Cluster {agent.name} is not Ready.", state.cluster.condition
        return TransientFailure(error(Cause.CLUSTER_NOT_READY, summary, said, *state.pods, fix=fix))
    if state.deployment and state.deployment.is_down:
        summary, said = "No pod of the agent is available.", "Karmada takes about 40 seconds to notice"
        return TransientFailure(error(Cause.CLUSTER_NOT_READY, summary, said, *state.pods, fix=read_log))
    if replaced and state.leader in ("", replaced):
        summary = f"No new pod of the agent has taken over Cluster {agent.name}."
        said = f"its last leader was {replaced}"
        return TransientFailure(error(Cause.CLUSTER_NOT_READY, summary, said, *state.pods, fix=read_log))
    return None


def obstacle(member: Member, agent: AgentKubeconfig, state: MemberState) -> Finding | None:
    """What is wrong with the Cluster that no change to the agent would repair."""
    if state.cluster is None:
        return None
    if clash := control_plane.clash(agent.name, member.id, [state.cluster]):
        return clash
    if state.cluster.leaving:
        fix = f"Finish that, and then register again if you want to. Run: {member.suggest('leave')}"
        return error(Cause.CLUSTER_NOT_READY, f"Cluster {agent.name} is being deleted.", fix=fix)
    return None


def lost_rights(member: Member, agent: AgentKubeconfig, state: MemberState) -> Finding | None:
    """What an agent that may read its Cluster has lost, and only a token can give back."""
    if state.lacks_cluster_namespace:
        return missing_namespace(member, agent, state)
    if not state.lacks_work_role:
        return None
    return error(
        Cause.PERMISSION_DENIED,
        "The agent may not read its Works on the control plane.",
        f"its Role is in namespace {execution_namespace(agent.name)}, which is deleted with the Cluster",
        fix=control_plane.repair_with_token(member),
    )


def _cannot_start(member: Member, agent: AgentKubeconfig, state: MemberState) -> Finding | None:
    deployment, repair = state.deployment, f"Run: {member.suggest('repair')}"
    if deployment is None:
        fix = "Run the `kubejoin register` line again, with the same flags for the agent."
        return error(Cause.AGENT_NOT_REGISTERED, f"{member.deployment} is missing.", fix=fix)
    if finding := stopped(member, state):
        return finding
    if deployment.unknown_flags and not state.is_ready:
        return error(_cause_when_down(state), _exits_on_flags(deployment), fix=repair)
    if not state.is_ready and (skew := too_old(deployment.release, agent.generation, member.set_image())):
        return skew
    return missing_namespace(member, agent, state)


def stopped(member: Member, state: MemberState) -> Finding | None:
    """The finding for an agent whose Deployment is scaled to 0."""
    if state.deployment is None or state.deployment.replicas:
        return None
    fix = (
        f"If a `leave` was interrupted, finish it with `{member.suggest('leave')}`. To start the agent, run: "
        + member.kubectl("scale", _DEPLOYMENT, "--replicas=1")
    )
    return error(_cause_when_down(state), f"{member.deployment} is scaled to 0.", fix=fix)


def _cause_when_down(state: MemberState) -> Cause:
    return Cause.CLUSTER_NOT_READY if state.cluster else Cause.AGENT_NOT_REGISTERED


def missing_namespace(member: Member, agent: AgentKubeconfig, state: MemberState) -> Finding | None:
    """The finding for a control plane that lacks the namespace of the agent's Secrets or of its Lease."""
    if state.lacks_cluster_namespace:
        return error(
            Cause.KARMADA_NAMESPACE_MISSING,
            f"The control plane lacks namespace {member.cluster_namespace}, where the agent keeps its Secrets.",
            "the agent may not create it, and its Role there was deleted with it",
            fix=control_plane.repair_with_token(member),
        )
    if state.lacks_lease_namespace and (deployment := state.deployment):
        return error(
            Cause.KARMADA_NAMESPACE_MISSING,
            f"The agent waits for a Lease in namespace {deployment.lease_namespace}, which the control plane lacks.",
            f"until it is elected leader, it reports no status for Cluster {agent.name}",
            fix=f"Run: {member.suggest('repair')}",
        )
    return None


def too_old(release: AgentRelease | None, identity: Generation, how: str) -> Finding | None:
    """The finding for a release that cannot keep running with this identity. `how` changes the image."""
    if release is None or release.restarts_as(identity):
        return None
    return error(
        Cause.VERSION_SKEW,
        f"karmada-agent {release} is too old for Karmada {identity.releases}.",
        "on restart it tries to update its Cluster, which agents may no longer do, and exits",
        fix=f"Give it the image of the control plane's release: {how}",
    )


def _exits_on_flags(deployment: AgentDeployment) -> str:
    flags = ", ".join(f"--{name}" for name in deployment.unknown_flags)
    return f"karmada-agent {deployment.release} exits at startup, because it does not support {flags}."


def warnings(member: Member, agent: AgentKubeconfig, state: MemberState) -> Iterator[Finding]:
    """What will stop a member that works today. A certificate that is already out of date is an error."""
    dated = control_plane.expiry_findings(member, agent, member.run.clock.now())
    yield from (each for each in dated if not (state.refusal and each.cause is state.refusal.cause))
    if (deployment := state.deployment) is None:
        return
    release, repair = deployment.release, member.suggest("repair")
    if deployment.unknown_flags and state.is_ready:
        yield warning(Cause.CLUSTER_NOT_READY, _exits_on_flags(deployment), fix=f"Run: {repair}")
    if skew := too_old(release, agent.generation, member.set_image()):
        yield from [skew.as_warning()] if state.is_ready else []
    elif release and release.minor >= NEW_IDENTITY_SINCE and agent.generation is not CURRENT:
        yield warning(
            Cause.AGENT_IDENTITY_OUTDATED,
            f"The agent is {release}, and still has the identity of Karmada {agent.generation.releases}.",
            f"Karmada {CURRENT.releases} does not renew {agent.pair.leaf.common_name}",
            fix=f"If the control plane has been upgraded too: {control_plane.repair_with_token(member)}",
        )
    elif release and deployment.tries_to_rotate and not release.rotates(agent.generation):
        yield warning(
            Cause.AGENT_ROTATION_BROKEN,
            f"karmada-agent {release} cannot rotate its certificate.",
            "for the identity of 1.12 or later, rotation works from v1.15.7, v1.16.4, v1.17.1 and v1.18.0",
            fix=f"Run `{member.suggest('renew')}` every day, or change the image: {member.set_image()}",
        )
    elif deployment.tries_to_rotate and not deployment.finds_its_secret:
        summary = f"The agent's rotation does not look for its Secret in namespace {member.namespace}."
        yield warning(Cause.AGENT_ROTATION_BROKEN, summary, fix=f"Run: {repair}")


def verify(member: Member, agent: AgentKubeconfig, before: MemberState) -> None:
    """Fail unless the member works. It waits for a restarted agent; otherwise `before` is still the state."""
    seen = [before]
    try:
        if member.restarted:
            wait_until_ready(member, agent, before.leader, seen.append)
        elif problem := fault(member, agent, before):
            raise problem
    finally:
        member.run.note(*warnings(member, agent, seen[-1]))


def wait_until_ready(
    member: Member, agent: AgentKubeconfig, replaced: str, seen: Callable[[MemberState], None]
) -> None:
    """Wait until nothing is at fault. A finished rollout would not show that the agent works."""

    def look() -> None:
        try:
            state = observe(member, agent, api)
        except Failure as failure:
            # When the deadline cuts a look short, the one before it knows more.
            raise (failure if member.run.left() else TransientFailure(failure.finding)) from None
        seen(state)
        if problem := fault(member, agent, state, replaced):
            raise problem

    with agent.connect(member.run) as api:
        member.run.retry(look)
    member.run.say("confirm", f"Cluster {agent.name} is Ready")
