"""Registers a member: trust the control plane, check, obtain a certificate, deploy the agent, confirm."""

from contextlib import closing
from dataclasses import fields, replace

from kubejoin.enroll.base import ClusterFacts, Session
from kubejoin.findings import Cause, Failure, Report, error, info, warning
from kubejoin.kube.admin import cluster_name
from kubejoin.lifecycle.endpoint import written_server
from kubejoin.options import DEFAULT_TIMEOUT, JoinOptions, RegisterOptions
from kubejoin.run import Listener, Run
from kubejoin.systems.karmada import changes, enrolment, objects, standing
from kubejoin.systems.karmada.mark import Mark
from kubejoin.systems.karmada.member import Agent, Member, open_member
from kubejoin.systems.karmada.objects import SECRET, Object
from kubejoin.systems.karmada.request import Request, agent_flags, read_cluster_name, read_request


def register(options: RegisterOptions, *, progress: Listener | None = None) -> Report:
    """Register a cluster with Karmada in pull mode. On one that is registered, it changes nothing."""
    run = Run(options.timeout or DEFAULT_TIMEOUT, progress)

    def everything() -> None:
        request = read_request(options)
        with open_member(options, run) as member:
            held = member.agent()
            name = chosen_name(request, member, held)
            with closing(request.issuer.connect(run)) as session:
                _Registration(options, request, member, session, name).perform(held)

    return run.report(everything)


def chosen_name(request: Request, member: Member, held: Agent | None) -> str:
    if name := request.name or (held and held.name):
        return name
    name = cluster_name(member.admin)
    return read_cluster_name(name, f"The kubeconfig's name for the cluster, {name!r},")


def refuse_strangers(member: Member, name: str, held: Agent | None, contact: ClusterFacts) -> None:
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
                fix=f"To register it anew, first run: {member.suggest('leave')}",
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
        self, options: RegisterOptions, request: Request, member: Member, session: Session, name: str
    ) -> None:
        self.options, self.request, self.member, self.session = options, request, member, session
        self.run = member.run
        self.mark = Mark(name, member.namespace, request.cluster_namespace, session.contact.endpoint.url)
        self.run.say("trust", f"Verified {session.contact.endpoint}")
        self.run.result.update(
            cluster_name=name,
            cluster_id=member.id,
            dry_run=options.dry_run,
            changed=False,
            created=[],
            registered=False,
        )

    def perform(self, held: Agent | None) -> None:
        refuse_strangers(self.member, self.mark.cluster, held, self.session.contact)
        agent = self._resume(held) if held else self._enrol()
        if agent is None:
            return
        self.run.result["changed"] |= bool(self.run.result["created"])
        enrolment.forget_pending(self.member)
        if not self.options.no_wait:
            with agent.connect(self.run) as api:
                standing.confirm(self.member, agent, api)
            self.run.result["registered"] = True
            self.run.say("confirm", f"The agent registered Cluster {agent.name}")

    def _enrol(self) -> Agent | None:
        member, name = self.member, self.mark.cluster
        token, generation = enrolment.check_token(self.session)
        server = written_server(self.request.server, token.server, self.session.contact, self.run)
        if self.options.dry_run:
            self.run.result.update(server=server.endpoint.url, generation=generation.releases)
            self.run.say("check", "The name and ID are not checked, because that takes a certificate")
            return None
        with enrolment.enrolled(member, token, generation, self.mark, self.request.lifetime) as pair:
            agent = Agent(name, generation, pair, server, token.server)
            self._install(agent, is_new=True)
        return agent

    def _resume(self, held: Agent) -> Agent | None:
        """Finish what an earlier run began. Until the agent has registered, this run's flags win."""
        member, contact = self.member, self.session.contact
        nearby = self.session.server_for(held.nearby) or held.nearby
        agent = replace(held, nearby=nearby)
        self.run.result.update(held.describe())
        with agent.connect(self.run) as api:
            cluster = self.run.retry(lambda: standing.own_cluster(member, agent, api))
            standing.refuse_clash(api, agent.name, member.id)
        self.run.result["registered"] = cluster is not None
        if cluster and member.find(member.deployment):
            self.run.say("check", f"This cluster is already registered as {agent.name}")
            if self.request.server not in (None, "advertised", held.server.endpoint):
                summary = f"The agent works, and goes on using {held.server.endpoint}."
                fix = f"To move it, change the server in {member.secret} and restart the agent."
                self.run.note(info(Cause.OPTION_UNSUPPORTED, summary, fix=fix))
            return None
        if member.mark:
            agent = replace(agent, server=written_server(self.request.server, nearby, contact, self.run))
        if self.options.dry_run:
            return None
        if member.mark and agent != held:
            member.store(agent)
        self._install(agent, is_new=False)
        return agent

    def _install(self, agent: Agent, *, is_new: bool) -> None:
        member, options, namespace = self.member, self.options, self.member.namespace
        flags = agent_flags(options, agent.name, member.api.server.endpoint, self.mark.cluster_namespace)
        image = options.karmada_agent_image or agent.generation.image
        deployment = objects.deployment(namespace, image, self.request.replicas, flags, agent.revision)
        earlier = member.find(deployment)
        with changes.undone_on_failure(member.api, self.mark.annotations, member.connect) as made:
            if is_new:
                # The Secret comes first: with it, the next run needs no token.
                made.ensure(Object("Namespace", namespace))
                made.ensure(objects.secret(namespace, SECRET, {SECRET: agent.kubeconfig}))
            made.ensure(*objects.agent_account(namespace), deployment)
            if Mark.of(earlier):
                member.patch(deployment, deployment.content)
        self.run.say("write", f"{deployment} is in place")
        self.run.result.update(agent.describe())
        if not options.karmada_agent_image:
            self.run.note(
                warning(
                    Cause.AGENT_IMAGE_ASSUMED,
                    f"The agent runs {image}, because a token cannot read Karmada's release.",
                    fix="If `karmadactl version` on the control plane differs, run: "
                    + member.kubectl("set", "image", f"deployment/{objects.AGENT}", f"{objects.AGENT}=IMAGE"),
                )
            )


def join(options: JoinOptions, *, progress: Listener | None = None) -> Report:
    """`register` under its other name."""
    return register(as_registration(options), progress=progress)


def as_registration(options: JoinOptions) -> RegisterOptions:
    return RegisterOptions(**{each.name: getattr(options, each.name) for each in fields(RegisterOptions)})
