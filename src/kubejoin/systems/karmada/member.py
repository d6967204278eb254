"""Reads and changes the agent's objects in the member cluster, whichever tool made them."""

import base64
import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import cached_property

from kubejoin.admin_options import AdminOptions
from kubejoin.findings import Cause, Failure, Finding, Json, Malformed, bad_input, command, error
from kubejoin.formats.fields import dig, objects_at, text_at
from kubejoin.frozen import frozen
from kubejoin.kube import kubeconfig
from kubejoin.kube.admin import connect_admin
from kubejoin.kube.api import Api, path_of
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.server import Credential, Server
from kubejoin.lifecycle.certificates import Validity, validity
from kubejoin.lifecycle.results import CredentialsResult, describe
from kubejoin.options import MemberOptions
from kubejoin.pki.certificate import bundle_pem
from kubejoin.pki.keys import KeyPair
from kubejoin.run import Run
from kubejoin.systems.karmada import generation, objects
from kubejoin.systems.karmada.advice import CONTROL_PLANE
from kubejoin.systems.karmada.deployment import AgentDeployment, FlagChange, with_flags
from kubejoin.systems.karmada.generation import Generation
from kubejoin.systems.karmada.mark import Mark
from kubejoin.systems.karmada.objects import AGENT, CLUSTER_NAMESPACE, NAMESPACE, SECRET, Object

REVISION = "kubejoin/revision"


class MemberResult(CredentialsResult, total=False):
    """What the result of every command says of a member and of its agent."""

    profile: str
    namespace: str
    cluster_name: str
    generation: str
    endpoint: str


def read_label(text: str, what: str, *, longest: int = 63, flag: str = "") -> str:
    """Check that an input is a DNS label."""
    if len(text) > longest or not re.fullmatch("[a-z0-9]([a-z0-9-]*[a-z0-9])?", text):
        raise bad_input(
            f"{what} is not a DNS label of at most {longest} characters.",
            fix=f"Use only lower-case letters, digits and hyphens in {flag or what}.",
        )
    return text


@frozen
class AgentKubeconfig:
    """The agent's kubeconfig. `server` is the control plane for its pods, and `nearby` for the operator."""

    name: str
    generation: Generation
    pair: KeyPair
    server: Server
    nearby: Server

    def connect(self, run: Run) -> Api:
        advised = run.advising(replace(run.advice, control_plane=CONTROL_PLANE))
        return Api(self.nearby, Credential(pair=self.pair), advised)

    def is_expired(self, now: datetime) -> bool:
        return validity(self.pair.leaf, now) is Validity.EXPIRED

    @property
    def kubeconfig(self) -> bytes:
        # The agent's own rotation needs the certificate inline.
        user = {
            "client-certificate-data": kubeconfig.inline(bundle_pem(self.pair.chain)),
            "client-key-data": kubeconfig.inline(self.pair.key.pem()),
        }
        names = ("karmada-apiserver", self.name, f"{self.name}@karmada-apiserver")
        return kubeconfig.render(self.server, user, names).encode()

    @property
    def revision(self) -> dict[str, str]:
        """On the Secret and on the pods. Where the two differ, a restart is owed."""
        public = f"{self.server.endpoint.url}{bundle_pem([*(self.server.ca or ()), *self.pair.chain])}"
        return {REVISION: hashlib.sha256(public.encode()).hexdigest()[:16]}


class Member:
    """A member cluster, as its administrator's kubeconfig reaches it.

    It keeps account of what this run did to it: `patched` is whether an object was changed, `restarted` is
    whether the agent gets new pods, `created` names the new objects here and on the control plane, and `stored`
    is the kubeconfig that was last written.
    """

    def __init__(self, options: MemberOptions, run: Run) -> None:
        self.options, self.run = options, run
        self.namespace = read_label(
            NAMESPACE if options.namespace is None else options.namespace, "--namespace"
        )
        self.secret = Object("Secret", SECRET, self.namespace)
        self.deployment = Object("Deployment", AGENT, self.namespace)
        self.admin = AdminOptions(kubeconfig=options.kubeconfig, context=options.context)
        self.api = connect_admin(self.admin, run)
        self._seen: dict[Object, Json | None] = {}
        self.patched = self.restarted = False
        self.created: list[str] = []
        self.stored: AgentKubeconfig | None = None

    def describe(self, result: MemberResult, agent: AgentKubeconfig | None = None) -> None:
        """Fill in the fields for this member, and for the kubeconfig that it has now, where that is known."""
        result["profile"], result["namespace"] = "karmada", self.namespace
        if agent := self.stored or agent:
            credentials: CredentialsResult = result
            credentials.update(describe(agent.server, agent.pair, None, self.run.clock.now()))
            result["cluster_name"], result["generation"] = agent.name, agent.generation.releases
            result["endpoint"] = agent.nearby.endpoint.url

    def find(self, wanted: Object) -> Json | None:
        """The object as this run first saw it, or last changed it."""
        if wanted not in self._seen:
            self._seen[wanted] = self.api.get_or_none(wanted.path)
        return self._seen[wanted]

    @cached_property
    def id(self) -> str:
        """What Karmada knows a cluster by."""
        return text_at(
            self.api.request_or_fail("GET", Object("Namespace", "kube-system").path), "metadata", "uid"
        )

    @property
    def mark(self) -> Mark | None:
        return Mark.of(self.find(self.secret))

    def forget(self, wanted: Object) -> None:
        """Have the next `find` read the object again."""
        self._seen.pop(wanted, None)

    def agent_deployment(self) -> AgentDeployment | None:
        body = self.find(self.deployment)
        return AgentDeployment.of(body) if body else None

    def pods(self) -> list[Json]:
        path = path_of("/api/v1/namespaces/{}/pods", self.namespace, labelSelector=f"app={AGENT}")
        return objects_at(self.api.get_or_empty(path), "items")

    def agent_elsewhere(self) -> str | None:
        """The agent's namespace, if it is not this one. A cluster has one binding for an agent, which says."""
        subjects = objects_at(self.find(Object("ClusterRoleBinding", AGENT)), "subjects")
        namespaces = [text_at(each, "namespace") for each in subjects]
        return None if self.namespace in namespaces else next(filter(None, namespaces), None)

    @property
    def cluster_namespace(self) -> str:
        recorded = self.mark.cluster_namespace if self.mark else CLUSTER_NAMESPACE
        deployment = self.agent_deployment()
        return (deployment and deployment.flags.get("cluster-namespace")) or recorded

    def agent(self) -> AgentKubeconfig | None:
        if (body := self.find(self.secret)) is None:
            return None
        try:
            cluster, user = kubeconfig.Kubeconfig.parse(files_of(body).get(SECRET, b""), None).select()
            server, pair = kubeconfig.server_of(cluster), kubeconfig.pair_of(user)
            kind = generation.of_user(pair.leaf.common_name) if pair else None
            if pair is None or kind is None or server.ca is None:
                raise Malformed("it lacks the CA or an agent's certificate")
            endpoint = Endpoint.parse(self.mark.endpoint) if self.mark else server.endpoint
        except Malformed as problem:
            raise Failure(self._unusable(body, problem)) from None
        nearby = server if endpoint == server.endpoint else Server(endpoint, server.ca)
        return AgentKubeconfig(
            pair.leaf.common_name.removeprefix(kind.user_prefix), kind, pair, server, nearby
        )

    def _unusable(self, secret: Json, problem: Malformed) -> Finding:
        """Helm keeps the control plane's own kubeconfig under this name, so only a mark makes it an agent's."""
        summary = f"{self.secret} is not the kubeconfig of a registered agent: {problem}."
        if self.mark:
            remove = self.kubectl("delete", "secret", SECRET)
            fix = f"If no agent works with it, run `{remove}` and then `kubejoin register`."
            return error(Cause.CREDENTIAL_FILE_BROKEN, summary, fix=fix)
        keys = f"its keys are: {', '.join(files_of(secret)) or 'none'}"
        if SECRET in files_of(secret) and self.find(self.deployment):
            fix = f"Manage {self.deployment}, or uninstall it, with the tool that installed it."
            return error(Cause.CREDENTIAL_FILE_BROKEN, summary, keys, fix=fix)
        other = self.agent_elsewhere() or (AGENT if self.namespace != AGENT else f"{AGENT}-2")
        return error(
            Cause.AGENT_NAMESPACE_TAKEN,
            f"{self.secret} does not belong to a Karmada agent.",
            keys,
            "a Karmada control plane that Helm installed in this cluster keeps its own kubeconfig there",
            fix=f"Leave that Secret as it is. The agent needs another namespace: add {command('--namespace', other)}",
        )

    def require(self) -> AgentKubeconfig:
        if (agent := self.agent()) is None:
            raise Failure(
                error(
                    Cause.NODE_NOT_JOINED,
                    f"The cluster at {self.api.server.endpoint} is not registered with Karmada.",
                    f"it has no {self.secret}",
                    fix="Register it with `kubejoin register`, or check --kubeconfig, --context and --namespace.",
                )
            )
        return agent

    def store(self, agent: AgentKubeconfig) -> None:
        """Replace the kubeconfig, unless someone else has since it was read."""
        mark = replace(self.mark, endpoint=agent.nearby.endpoint.url).annotations if self.mark else {}
        version = text_at(self.find(self.secret), "metadata", "resourceVersion")
        metadata = {"resourceVersion": version, "annotations": mark | agent.revision}
        content = objects.secret(self.namespace, SECRET, {SECRET: agent.kubeconfig}).content
        self.patch(self.secret, {"metadata": metadata, **content})
        self.run.say("write", f"Updated {self.secret}")
        self.stored = agent

    def unloaded_revision(self) -> str:
        """The Secret's revision, if the agent's pods were started with another."""
        wanted = text_at(self.find(self.secret), "metadata", "annotations", REVISION)
        template = dig(self.find(self.deployment), "spec", "template")
        return wanted if template and text_at(template, "metadata", "annotations", REVISION) != wanted else ""

    def restart_if_owed(self) -> None:
        """The agent reads its kubeconfig only when it starts."""
        if revision := self.unloaded_revision():
            self._annotate_pods({REVISION: revision})

    def restart(self) -> None:
        """Give the agent new pods, unless this run already has. It creates its Cluster only when it starts."""
        if self.find(self.deployment) and not self.restarted:
            self._annotate_pods({"kubectl.kubernetes.io/restartedAt": self.run.clock.now().isoformat()})

    def _annotate_pods(self, annotations: dict[str, str]) -> None:
        self.patch(self.deployment, {"spec": {"template": {"metadata": {"annotations": annotations}}}})
        self.run.say("start", f"Restarting the pods of {self.deployment}")

    def change_flags(self, changes: Sequence[FlagChange]) -> None:
        if changes and (body := self.find(self.deployment)):
            self.patch(self.deployment, with_flags(body, changes))
            self.run.say("write", f"Changed {', '.join(f'--{c.name}' for c in changes)} in {self.deployment}")

    def patch(self, target: Object, change: Json) -> None:
        before = self.find(target)
        self._seen[target] = after = self.api.request_or_fail("PATCH", target.path, change)
        self.patched |= any(dig(before, part) != dig(after, part) for part in ("spec", "data"))
        self.patched |= dig(before, "metadata", "annotations") != dig(after, "metadata", "annotations")
        self.restarted |= target == self.deployment and dig(before, "spec") != dig(after, "spec")

    def suggest(self, verb: str, *words: str) -> str:
        """A kubejoin command for this same member."""
        namespace = [] if self.namespace == NAMESPACE else ["--namespace", self.namespace]
        return command("kubejoin", verb, "--profile", "karmada", *self._flags(), *namespace, *words)

    def kubectl(self, *words: str) -> str:
        return command("kubectl", *self._flags(), "-n", self.namespace, *words)

    def set_image(self, *words: str) -> str:
        """The commands that give the agent another release, and then take away the flags which that lacks."""
        change = self.kubectl("set", "image", f"deployment/{AGENT}", f"{AGENT}=IMAGE")
        return f"{change} && {self.suggest('repair', *words)}"

    def _flags(self) -> list[object]:
        given = {"--kubeconfig": self.options.kubeconfig, "--context": self.options.context}
        return [word for flag, value in given.items() if value for word in (flag, value)]


@contextmanager
def open_member(options: MemberOptions, run: Run) -> Iterator[Member]:
    """Connect to the member cluster for the length of the block."""
    member = Member(options, run)
    with member.api:
        yield member


def files_of(secret: Json | None) -> dict[str, bytes]:
    """The decoded data of a Secret."""
    return {name: base64.b64decode(content) for name, content in (dig(secret, "data") or {}).items()}
