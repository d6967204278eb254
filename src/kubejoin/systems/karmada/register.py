"""Registers a member: trust the control plane, check, obtain a certificate, deploy the agent, confirm."""

from contextlib import closing
from dataclasses import fields, replace

from kubejoin.enroll.base import ClusterFacts, Session
from kubejoin.findings import Cause, Failure, Report, command, error, info, warning
from kubejoin.kube.admin import cluster_name
from kubejoin.kube.api import Api
from kubejoin.kube.server import Server
from kubejoin.lifecycle.endpoint import written_server
from kubejoin.lifecycle.model import waived
from kubejoin.options import JoinOptions, RegisterOptions
from kubejoin.run import Listener, start_run
from kubejoin.systems.karmada import changes, control_plane, enrolment, health, objects
from kubejoin.systems.karmada.generation import Generation
from kubejoin.systems.karmada.mark import Mark
from kubejoin.systems.karmada.member import AgentKubeconfig, Member, MemberResult, open_member
from kubejoin.systems.karmada.objects import SECRET, Object
from kubejoin.systems.karmada.release import AgentRelease
from kubejoin.systems.karmada.request import (
    RegistrationRequest,
    agent_flags,
    read_cluster_name,
    read_registration,
    refuse_what_it_lacks,
)


class RegisterResult(MemberResult, total=False):
    """The result of `register`."""

    cluster_id: str
    dry_run: bool
    changed: bool
    created: list[str]
    registered: bool
    ready: bool


def register(options: RegisterOptions, *, progress: Listener | None = None) -> Report:
    """Register a cluster with Karmada in pull mode. On one that is registered, it changes nothing."""
    run = start_run(options, progress)
    result: RegisterResult = {}

    def everything() -> None:
        request = read_registration(options)
        if options.ca_cert_path is not None:
            summary = "--ca-cert-path has no effect: kubejoin keeps the CA only in the agent's Secret."
            fix = "Leave it out. To trust a CA file in place of a pin, give --ca-file."
            run.note(info(Cause.OPTION_UNSUPPORTED, summary, fix=fix))
        with open_member(options, run) as member:
            member.describe(result)
            held = member.agent()
            name = chosen_name(request, member, held)
            with closing(request.issuer.connect(run)) as session:
                registration = _Registration(options, request, member, session, name)
                result["cluster_name"], result["cluster_id"] = name, member.id
                result["dry_run"], result["registered"], result["ready"] = options.dry_run, False, False
                try:
                    refuse_strangers(member, name, held, session.contact)
                    if agent := resume(registration, held) if held else enrol(registration):
                        member.describe(result, agent)
                        registration.confirm(agent)
                finally:
                    if state := registration.state:
                        result["registered"], result["ready"] = state.cluster is not None, state.is_ready
                    member.describe(result)
                    result["created"], result["changed"] = (
                        member.created,
                        member.patched or bool(member.created),
                    )

    def resume(registration: _Registration, held: AgentKubeconfig) -> AgentKubeconfig:
        registration.member.describe(result, held)
        return registration.resume(held)

    def enrol(registration: _Registration) -> AgentKubeconfig | None:
        token, generation, server = registration.check_token()
        if not options.dry_run:
            return registration.enrol(token, generation, server)
        result["server"], result["generation"] = server.endpoint.url, generation.releases
        run.say("check", "The name and ID are not checked, because that needs a certificate")
        return None

    return run.report(everything, result)


def chosen_name(request: RegistrationRequest, member: Member, held: AgentKubeconfig | None) -> str:
    """The member's name: the one given, else the agent's, else the kubeconfig's."""
    if name := request.name or (held and held.name):
        return name
    name = cluster_name(member.admin)
    return read_cluster_name(name, f"The kubeconfig's name for the cluster, {name!r},")


def refuse_strangers(member: Member, name: str, held: AgentKubeconfig | None, contact: ClusterFacts) -> None:
    """Fail if the member holds another agent, or objects of another installation."""
    if held:
        same_karmada = contact.answers_to(held.server.ca or ())
        if held.name == name and same_karmada:
            return
        where = "" if same_karmada else f" with another control plane, {held.server.endpoint}"
        raise Failure(
            error(
                Cause.CLUSTER_ID_TAKEN if same_karmada else Cause.LEFTOVER_STATE,
                f"This cluster is already registered, as {held.name}{where}.",
                f"{member.secret} holds that agent's certificate",
                fix=f"To register it again, first run: {member.suggest('leave')}",
            )
        )
    for each in [member.deployment, *objects.agent_account(member.namespace)]:
        mark = Mark.of(body := member.find(each))
        if body and not (mark and (mark.cluster, mark.namespace) == (name, member.namespace)):
            remove = member.kubectl("delete", each.kind.lower(), each.name)
            raise Failure(
                error(
                    Cause.CLUSTER_ID_TAKEN if mark else Cause.LEFTOVER_STATE,
                    f"{each} belongs to another installation of the agent.",
                    f"that is {mark.cluster}, in namespace {mark.namespace}" if mark else "",
                    fix=f"Unregister that agent first. If it is no longer in use: {remove}",
                )
            )


class _Registration:
    def __init__(
        self,
        options: RegisterOptions,
        request: RegistrationRequest,
        member: Member,
        session: Session,
        name: str,
    ) -> None:
        self.options, self.request, self.member, self.session = options, request, member, session
        self.run = member.run
        self.state: health.MemberState | None = None  # The last that was seen.
        self._leader = ""  # The agent's, before this run changed anything.
        is_settled = options.cluster_namespace is None and member.find(member.secret)
        accounts = member.cluster_namespace if is_settled else request.cluster_namespace
        self.mark = Mark(name, member.namespace, accounts, session.contact.endpoint.url)
        self.run.say("trust", f"Verified {session.contact.endpoint}")

    def check_token(self) -> tuple[Api, Generation, Server]:
        """The API as the token sees it, how this Karmada registers agents, and the server for the agent."""
        token, generation = enrolment.check_token(self.session)
        self._refuse_old_image(generation)
        return (
            token,
            generation,
            written_server(self.request.server, token.server, self.session.contact, self.run),
        )

    def _refuse_old_image(self, generation: Generation) -> None:
        release = AgentRelease.of(self.options.karmada_agent_image or "")
        if skew := health.too_old(release, generation, "--karmada-agent-image IMAGE"):
            raise Failure(skew)

    def enrol(self, token: Api, generation: Generation, server: Server) -> AgentKubeconfig:
        with enrolment.enrolled(self.member, token, generation, self.mark, self.request.lifetime) as pair:
            agent = AgentKubeconfig(self.mark.cluster, generation, pair, server, token.server)
            self._install(agent, is_new=True)
        enrolment.forget_pending(self.member)
        return agent

    def confirm(self, agent: AgentKubeconfig) -> None:
        """Wait until the Cluster is Ready. A run that is not to wait warns of what it already knows."""
        member = self.member
        try:
            if not (self.options.no_wait or self.options.dry_run):
                health.wait_until_ready(member, agent, self._leader if member.restarted else "", self._keep)
            elif self.state and not member.restarted and (problem := health.fault(member, agent, self.state)):
                self.run.note(waived(problem.finding))
        finally:
            state = replace(self.state or health.MemberState(None), deployment=member.agent_deployment())
            self.run.note(*health.warnings(member, agent, state))

    def _keep(self, state: health.MemberState) -> None:
        self.state = state

    def _examine(self, agent: AgentKubeconfig) -> health.MemberState:
        with agent.connect(self.run) as api:
            state = health.observe(self.member, agent, api)
            if state.refusal:
                raise Failure(state.refusal)
            control_plane.refuse_clash(api, agent.name, self.member.id)
        self.state, self._leader = state, state.leader
        if obstacle := health.obstacle(self.member, agent, state):
            raise Failure(obstacle)
        return state

    def resume(self, held: AgentKubeconfig) -> AgentKubeconfig:
        """Finish what an earlier run began. Until the member works, this run's flags win."""
        member = self.member
        agent = replace(held, nearby=self.session.server_for(held.nearby) or held.nearby)
        state = self._examine(agent)
        if not health.fault(member, agent, state):
            self.run.say("check", f"This cluster is already registered as {agent.name}")
            if self.request.server not in (None, "advertised", held.server.endpoint):
                summary = (
                    f"The agent works, so --server is ignored and it keeps using {held.server.endpoint}."
                )
                fix = f"To move it, change the server in {member.secret} and restart the agent."
                self.run.note(info(Cause.OPTION_UNSUPPORTED, summary, fix=fix))
            return agent
        self._refuse_old_image(agent.generation)
        # An agent that has registered has shown that its address works, so only a flag changes that.
        if member.mark and (self.request.server or not state.cluster):
            server = written_server(self.request.server, agent.nearby, self.session.contact, self.run)
            agent = replace(agent, server=server)
        if self.options.dry_run:
            return held
        if health.lost_rights(member, agent, state):
            agent = enrolment.enrol_again(member, self.session, agent)
        elif member.mark and agent != held:
            member.store(agent)
        self._install(agent, is_new=False)
        if not Mark.of(member.find(member.deployment)):
            member.change_flags(state.flag_changes(member.cluster_namespace))
            member.restart_if_owed()
        if state.awaits_a_start:
            member.restart()
        enrolment.forget_pending(member)
        return agent

    def _as_registered(self, flags: dict[str, str], cluster: control_plane.Cluster) -> dict[str, str]:
        """An agent with its own roles may not change its Cluster, and exits if its flags ask for that."""
        kept = dict(cluster.agent_flags)
        if ignored := [f"--{name}" for name, value in kept.items() if value != flags.get(name, value)]:
            summary = (
                f"Ignored {', '.join(ignored)}: the agent must keep the values in Cluster {cluster.name}."
            )
            fix = (
                f"Change it on the control plane first: {command('kubectl', 'edit', 'cluster', cluster.name)}"
            )
            self.run.note(info(Cause.OPTION_UNSUPPORTED, summary, fix=fix))
        return {name: value for name, value in (flags | kept).items() if value}

    def _install(self, agent: AgentKubeconfig, *, is_new: bool) -> None:
        member, options, namespace = self.member, self.options, self.member.namespace
        flags = agent_flags(options, agent.name, member.api.server.endpoint, self.mark.cluster_namespace)
        if agent.generation.own_rights and self.state and self.state.cluster:
            flags = self._as_registered(flags, self.state.cluster)
        running = member.agent_deployment()
        image = options.karmada_agent_image or (running.image if running else agent.generation.image)
        refuse_what_it_lacks(options, image)
        deployment = objects.deployment(namespace, image, self.request.replicas, flags, agent.revision)
        earlier = member.find(deployment)
        with changes.undone_on_failure(member.api, self.mark.annotations, member.created) as made:
            if is_new:
                # The Secret comes first: with it, the next run needs no token.
                made.ensure(Object("Namespace", namespace))
                made.ensure(objects.secret(namespace, SECRET, {SECRET: agent.kubeconfig}))
            made.ensure(*objects.agent_account(namespace), deployment)
            if Mark.of(earlier):
                member.patch(deployment, deployment.content)
        if not earlier:
            member.forget(deployment)
            member.restarted = True
        self.run.say("write", f"{deployment} is in place")
        if not (options.karmada_agent_image or running):
            self.run.note(
                warning(
                    Cause.AGENT_IMAGE_ASSUMED,
                    f"The agent uses the default image {image}, because a token cannot read Karmada's version.",
                    fix=f"If `karmadactl version` on the control plane differs, run: {member.set_image()}",
                )
            )


def join(options: JoinOptions, *, progress: Listener | None = None) -> Report:
    """`register` under its other name."""
    return register(as_registration(options), progress=progress)


def as_registration(options: JoinOptions) -> RegisterOptions:
    """The options of `register` that a `join` was given."""
    return RegisterOptions(**{each.name: getattr(options, each.name) for each in fields(RegisterOptions)})
