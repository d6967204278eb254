"""A member as Karmada's control plane sees it: its Cluster object, and whether its agent is accepted."""

from collections.abc import Iterable, Mapping
from dataclasses import field
from datetime import datetime

from kubejoin.findings import Cause, Failure, Finding, Json, command, error
from kubejoin.formats.fields import objects_at, text_at, texts_at
from kubejoin.frozen import frozen
from kubejoin.kube.api import Api, path_of
from kubejoin.kube.listing import for_each
from kubejoin.kube.transport import Reply
from kubejoin.lifecycle.certificates import CA_NOTICE, CLIENT, date_finding, end_finding
from kubejoin.systems.karmada.advice import CONTROL_PLANE
from kubejoin.systems.karmada.generation import NEW_TOKEN_COMMAND
from kubejoin.systems.karmada.member import AgentKubeconfig, Member

CLUSTERS = "/apis/cluster.karmada.io/v1alpha1/clusters"


@frozen
class Cluster:
    """Karmada's Cluster object, as far as a registration depends on it.

    `condition` describes its Ready condition. `agent_flags` are the agent's flags that match its spec.
    """

    name: str
    id: str
    mode: str
    ready: bool = False
    leaving: bool = False
    condition: str = ""
    agent_flags: Mapping[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, body: Json) -> "Cluster":
        ready = next((c for c in objects_at(body, "status", "conditions") if c.get("type") == "Ready"), None)
        said = f"Ready is {text_at(ready, 'status')}, {text_at(ready, 'reason')}: {text_at(ready, 'message')}"
        return cls(
            text_at(body, "metadata", "name"),
            text_at(body, "spec", "id"),
            text_at(body, "spec", "syncMode"),
            text_at(ready, "status") == "True",
            bool(text_at(body, "metadata", "deletionTimestamp")),
            said if ready else "the agent has not reported on it yet",
            {
                "cluster-api-endpoint": text_at(body, "spec", "apiEndpoint"),
                "proxy-server-address": text_at(body, "spec", "proxyURL"),
                "cluster-provider": text_at(body, "spec", "provider"),
                "cluster-region": text_at(body, "spec", "region"),
                "cluster-zones": ",".join(texts_at(body, "spec", "zones")),
            },
        )


def cluster_path(name: str) -> str:
    """The API path of a Cluster."""
    return path_of(CLUSTERS + "/{}", name)


def clash(name: str, member_id: str, clusters: Iterable[Cluster]) -> Finding | None:
    """Why an agent of this name and ID would exit at its start, or take over what is not its own."""
    for other in sorted(clusters, key=lambda cluster: cluster.name != name):
        facts = f"Cluster {other.name} has ID {other.id or 'none'} and mode {other.mode}"
        if other.name == name and other.id != member_id:
            return error(
                Cause.CLUSTER_NAME_TAKEN,
                f"Another cluster is registered as {name}.",
                facts,
                f"this cluster's ID is {member_id}",
                fix="Choose another name with --cluster-name, or unregister that cluster first.",
            )
        if other.id == member_id and (other.name, other.mode) != (name, "Pull"):
            verb = "unjoin" if other.mode == "Push" else "unregister"
            undo = command("karmadactl", verb, other.name, "--cluster-kubeconfig", "MEMBER_KUBECONFIG")
            keep = "" if other.mode == "Push" else f"Keep its name with --cluster-name {other.name}. "
            return error(
                Cause.CLUSTER_ID_TAKEN,
                f"This cluster is already registered, as {other.name} in {other.mode} mode.",
                facts,
                "the ID is the UID of kube-system, so a cluster restored from another's etcd has the same one",
                fix=f"{keep}To register it again, first remove that Cluster. That also deletes the namespaces that "
                f"Karmada created in the member, and everything in them. On the control plane: {undo}",
            )
    return None


def refuse_clash(api: Api, name: str, member_id: str) -> None:
    """Fail if this is no Karmada control plane, or if the name or the ID is taken on it."""
    probe = api.call("GET", path_of(CLUSTERS, limit=1))
    if probe.status in (403, 404):
        raise Failure(
            error(
                Cause.ENDPOINT_WRONG,
                f"{api.server.endpoint} is not a Karmada control plane, or lacks the roles of its agents.",
                str(probe),
                fix=f"Use the address that `{NEW_TOKEN_COMMAND}` prints: that of karmada-apiserver, usually on port "
                "5443 or 32443, and not that of the cluster which hosts it.",
            )
        )
    if finding := clash(name, member_id, list_clusters(api)):
        raise Failure(finding)


def list_clusters(api: Api) -> list[Cluster]:
    """Every Cluster on the control plane."""
    clusters: list[Cluster] = []
    for_each(api, CLUSTERS, lambda body: clusters.append(Cluster.of(body)), clusters.clear)
    return clusters


def refused(member: Member, agent: AgentKubeconfig, reply: Reply) -> Finding:
    """Why the control plane answered the agent with 401 or 403."""
    now = member.run.clock.now()
    if agent.is_expired(now) and (lapsed := _client_dates(member, agent, now)):
        return lapsed
    if reply.status == 401:
        summary = "The control plane does not accept the agent's certificate."
        return error(Cause.CREDENTIAL_REFUSED, summary, str(reply), fix=repair_with_token(member))
    return error(
        Cause.PERMISSION_DENIED,
        "The agent has lost its RBAC permissions on the control plane.",
        str(reply),
        "`karmadactl register` deletes them when it is run again with a name that is in use",
        fix=repair_with_token(member),
    )


def expiry_findings(member: Member, agent: AgentKubeconfig, now: datetime) -> list[Finding]:
    """What is wrong with the dates of the agent's certificate and its CA. Of a bundle, the last to expire counts."""
    found = [_client_dates(member, agent, now)]
    if ca := max(agent.server.ca or (), key=lambda each: each.not_after, default=None):
        repair = member.suggest("repair", "--ca-file", "FILE")
        fix = f"Renew the CA with the tool that installed Karmada. Then copy its certificate here, and run: {repair}"
        found.append(
            end_finding(
                ca, now, CA_NOTICE, Cause.CA_EXPIRED, f"The CA certificate in {member.secret}", fix=fix
            )
        )
    return list(filter(None, found))


def _client_dates(member: Member, agent: AgentKubeconfig, now: datetime) -> Finding | None:
    fix = repair_with_token(member) if agent.is_expired(now) else f"Run: {member.suggest('renew')}"
    return date_finding(agent.pair.leaf, now, CLIENT, "the agent's", fix=fix)


def repair_with_token(member: Member) -> str:
    """The fix for an agent that needs a new certificate or its rights."""
    return f"Make a token with {CONTROL_PLANE.new_token}, then run: {member.suggest('repair', '--token', 'TOKEN')}"
