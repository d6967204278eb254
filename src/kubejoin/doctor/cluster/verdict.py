"""Judges one Node by what its kubelet answered, directly and through the API server. Pure."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import field, replace
from datetime import UTC, datetime

from kubejoin.doctor.certificates import REPAIR, serving_faults
from kubejoin.doctor.cluster import tunnel
from kubejoin.doctor.cluster.grouping import some
from kubejoin.doctor.cluster.kubelet_metrics import ReportedExpiry, Unknown
from kubejoin.findings import Cause, Finding, Json, command, error, info
from kubejoin.findings.catalogue import causes
from kubejoin.formats.fields import objects_at, text_at
from kubejoin.formats.version import Release
from kubejoin.frozen import frozen
from kubejoin.host.checks import skew_rule
from kubejoin.kube.ca_names import CaNames
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.nodes import Node, Readiness
from kubejoin.lifecycle.agent_faults import SETTLED_SECONDS
from kubejoin.pki.certificate import Bundle, chains_to
from kubejoin.pki.names import Address, SubjectAltNames, as_address, node_name_of
from kubejoin.systems.foreign_advice import FOREIGN

_NOT_ASKED = ReportedExpiry.nothing(Unknown.NOT_ASKED)
_USER = re.compile(r"Forbidden \(user=([^,]{1,253}),")
# The kubelet writes the refusal, so it could name a user whose credential the node holds.
_NEVER_THE_API_SERVER = ("system:anonymous", "system:node:", "system:bootstrap:", "system:serviceaccount:")
_NOT_VALID = "The API server refuses the kubelet's certificate, which is not for the Node's address."
_SELF_SIGNED = "The API server refuses the kubelet's certificate, which is not signed by a CA that it trusts."
_UNREACHED = "The API server cannot reach the kubelet's port."
# Go's words, in the order in which they decide: a failed lookup also says "dial" and "timeout".
_MEANINGS = (
    (
        r"tls: internal error",
        Cause.SERVING_CSR_UNAPPROVED,
        "The kubelet has no serving certificate, so kubectl logs and exec fail.",
    ),
    (
        r"x509: .{0,200} is before ",
        Cause.CLOCK_SKEW,
        "By the API server's clock, the kubelet's certificate is not valid yet.",
    ),
    (
        r"x509: certificate has expired",
        Cause.SERVING_CERT_EXPIRED,
        "The kubelet's serving certificate has expired.",
    ),
    # Go names a candidate when one of its CAs has the issuer's name and another key.
    (r"unknown authority .{0,300}candidate authority", Cause.NODE_CA_WRONG, _SELF_SIGNED),
    (r"any IP SANs|unknown authority", Cause.SERVING_CERT_SELF_SIGNED, _SELF_SIGNED),
    (r"certificate is valid for|not valid for any names", Cause.NODE_IP_WRONG, _NOT_VALID),
    (
        r"no preferred addresses|address not allowed",
        Cause.NODE_IP_WRONG,
        "The Node reports no address that the API server will use.",
    ),
    (
        r"no such host|\blookup ",
        Cause.NODE_NAME_UNRESOLVABLE,
        "The API server cannot resolve the node's name.",
    ),
    (
        r"^40[13] |tls: (bad certificate|certificate required|unknown cert)",
        Cause.KUBELET_API_ACCESS_DENIED,
        "The kubelet refuses the API server.",
    ),
    (r"\bdial |timeout|connection reset|EOF", Cause.KUBELET_PORT_BLOCKED, _UNREACHED),
)
_REPAIRED_ON_THE_NODE = (
    Cause.CLIENT_CERT_EXPIRED,
    Cause.NODE_CA_WRONG,
    Cause.NODE_IP_WRONG,
    Cause.SERVING_CERT_EXPIRED,
    Cause.SERVING_CERT_SELF_SIGNED,
)
UNREACHED_CAUSES = (Cause.KUBELET_PORT_BLOCKED, Cause.CONTROL_PLANE_TUNNEL_DOWN)


@frozen
class ExaminedNode:
    """What the examination keeps of a Node. `ready_status` and `ready_since` are from its Ready condition."""

    node: Node
    internal: tuple[Address, ...]
    release: Release | None
    ready_status: str
    ready_since: str

    @classmethod
    def of(cls, body: Json) -> "ExaminedNode":
        listed = objects_at(body, "status", "addresses")
        internal = (
            as_address(text_at(each, "address")) for each in listed if each.get("type") == "InternalIP"
        )
        ready = next((c for c in objects_at(body, "status", "conditions") if c.get("type") == "Ready"), {})
        return cls(
            Node.of(body),
            tuple(dict.fromkeys(filter(None, internal))),
            Release.find(text_at(body, "status", "nodeInfo", "kubeletVersion")),
            text_at(ready, "status"),
            text_at(ready, "lastTransitionTime"),
        )

    @property
    def silent(self) -> bool:
        """Whether the kubelet has stopped posting its Node's status."""
        return self.ready_status == "Unknown"

    @property
    def endpoint(self) -> Endpoint | None:
        """A node writes its own addresses, so none is dialled that would mean this machine or its link."""
        for ip in self.internal or self.node.addresses.ips:
            zoned = "%" in str(ip)  # A zone is free text, and names an interface of this machine.
            if not (zoned or ip.is_loopback or ip.is_link_local or ip.is_unspecified or ip.is_multicast):
                return Endpoint(str(ip), self.node.port or 10250)
        return None


@frozen
class Answers:
    """What one kubelet answered, through the API server and directly.

    `relayed` is the API server's complaint. It is empty when the API server got through, a finding when no
    usable reply came, and None when it was not asked. `chain` is as `served_at` gives it.
    `client_cas` are the CAs whose client certificates it asked for on that connection.
    `told` is what its metrics say.
    """

    relayed: str | Finding | None
    chain: Bundle | None
    client_cas: CaNames = field(default_factory=CaNames)
    told: ReportedExpiry = _NOT_ASKED


def via_api_server(what: str) -> str:
    """The evidence for what the API server's node proxy answered."""
    return f"through the API server: {what}"


def from_words(words: str) -> Finding:
    """The finding for a kubelet that the API server could not get through to.

    `words` are the status and the message with which the API server's node proxy answered.
    """
    evidence = via_api_server(words)
    if finding := tunnel.from_words(words, evidence):
        return finding
    for pattern, cause, summary in _MEANINGS:
        if re.search(pattern, words):
            fix = (
                REPAIR
                if cause in (Cause.SERVING_CERT_EXPIRED, Cause.SERVING_CERT_SELF_SIGNED)
                else causes()[cause].fix
            )
            if (user := _USER.search(words)) and not user[1].startswith(_NEVER_THE_API_SERVER):
                grant = ("kubectl", "create", "clusterrolebinding", f"kubelet-api-admin:{user[1]}")
                fix = "If that user is the API server's, run: " + command(
                    *grant, "--clusterrole=system:kubelet-api-admin", f"--user={user[1]}"
                )
            return error(cause, summary, evidence, fix=fix)
    return unhealthy(words)


def unhealthy(why: str) -> Finding:
    """The finding for a kubelet that answered its health check with something other than success."""
    summary, fix = "The kubelet's health check fails.", "On the node, run: kubejoin doctor node"
    return error(Cause.API_REQUEST_REFUSED, summary, via_api_server(why), fix=fix)


def no_answer(seconds: float) -> Finding:
    """The finding for a kubelet from which the API server relayed nothing in time."""
    evidence = via_api_server(f"no answer in {seconds:.0f} s; a slow link may need a longer --probe-timeout")
    return error(
        Cause.KUBELET_PORT_BLOCKED, _UNREACHED, evidence, fix=causes()[Cause.KUBELET_PORT_BLOCKED].fix
    )


def of_outages(outages: Sequence[Finding], relayed: Sequence[str | Finding | None]) -> list[Finding]:
    """The API server's own failures during the sweep. They are errors if no kubelet could be asked at all."""
    was_asked = any(each is not None for each in relayed)
    return [each.as_warning() if was_asked else each for each in outages]


def without_strangers(examined: ExaminedNode, answers: Answers, ca: Bundle, *, verifies: bool) -> Answers:
    """Drop the direct answer if it came from another host, as it may when a laptop dials a private address.

    That is so if the API server reaches the kubelet, and the certificate is one that the API server would have
    rejected, or is that of another cluster's node.
    """
    chain, name = answers.chain, examined.node.name
    if answers.relayed != "" or not chain or name in chain[0].names.dns or chains_to(chain, ca):
        return answers
    is_anothers = verifies or node_name_of(chain[0].common_name) not in (None, "", name)
    return Answers(answers.relayed, None, told=answers.told) if is_anothers else answers


def serving(
    examined: ExaminedNode, answers: Answers, ca: Bundle, now: datetime, *, verifies: bool | None
) -> list[Finding]:
    """The faults of one kubelet's port and serving certificate.

    `verifies` is whether the cluster's settings have the API server verify kubelets, or None if it publishes
    none. What the API server was seen to do takes precedence.
    """
    words, chain = answers.relayed, answers.chain
    told = words if isinstance(words, Finding) else from_words(words) if words else None
    if told and told.cause in UNREACHED_CAUSES:
        if examined.silent and chain is None:
            summary = "The kubelet posts no status and cannot be reached, so it or its machine is down."
            fix = "Start it, and run `kubejoin doctor node` on it. If the machine is gone, delete its Node."
            return [error(Cause.NODE_NOT_REGISTERED, summary, *told.evidence, fix=fix)]
        if chain is not None:
            told = replace(told, evidence=(*told.evidence, "this machine can reach the kubelet directly"))
    if chain is None or (not chain and words == ""):
        return [told] if told else []

    refused = isinstance(words, str) and "x509:" in words
    verified = verifies if words is None else refused
    wanted = SubjectAltNames.of([examined.endpoint.host] if examined.endpoint else [])
    seen = list(serving_faults(chain, ca, wanted, now, verified=verified))
    # The certificate itself says more than Go's one complaint about it.
    explained = (refused or not chain) and any(finding.severity == "error" for finding in seen)
    return seen if not told or (explained and (refused or told.cause == seen[0].cause)) else [told, *seen]


def readiness(examined: ExaminedNode, others: Sequence[Finding], now: datetime) -> Finding | None:
    """The finding for a Node that is not Ready, unless one of its `others` already fails it."""
    node, fix = examined.node, "On the node, run: kubejoin doctor"
    if any(each.severity == "error" for each in others):
        return None
    if examined.silent:
        summary = "The kubelet has stopped posting its Node's status."
        return error(Cause.NODE_NOT_REGISTERED, summary, "the Node's Ready condition is Unknown", fix=fix)
    if examined.ready_status != "False" or node.readiness is not Readiness.NOT_READY:
        return None
    # `status` waits for a kubelet that is starting, and this sweep cannot.
    with suppress(ValueError, OverflowError):
        since = datetime.fromisoformat(examined.ready_since).astimezone(UTC)
        if abs((now - since).total_seconds()) < SETTLED_SECONDS:
            summary = "The Node became NotReady seconds ago, as it does while its kubelet starts."
            return info(Cause.NODE_NOT_READY, summary, node.ready_message, fix="Run this command again.")
    return error(Cause.NODE_NOT_READY, "The Node is not Ready.", node.ready_message, fix=fix)


def with_own_fix(finding: Finding, version: str) -> Finding:
    """The finding with the catalogue's fix, for a distribution whose certificates `kubejoin repair` cannot change.

    Those that kubejoin can recognise name themselves in the API server's version, after a plus.
    """
    name = next((name for name in FOREIGN if f"+{name}" in version), None)
    if name is None or finding.cause not in _REPAIRED_ON_THE_NODE:
        return finding
    fixes = causes()[finding.cause].fixes
    return replace(finding, fix=fixes.get(name) or fixes.get("other") or finding.fix)


def sharing(nodes: Sequence[ExaminedNode]) -> dict[str, Finding]:
    """By node. An external address may be shared behind NAT, and an internal one may not."""
    holders: dict[Address, list[str]] = {}
    for examined in nodes:
        for address in examined.internal:
            holders.setdefault(address, []).append(examined.node.name)
    found: dict[str, Finding] = {}
    for address, names in holders.items():
        if len(names) > 1:
            finding = error(
                Cause.NODE_IP_WRONG,
                "Several Nodes report the same address, so requests for one reach another.",
                f"{address} is the InternalIP of {some(names)}",
                fix="Delete the Node of a machine that is gone. Otherwise give each kubelet its own --node-ip, "
                "restart it, and run there: kubejoin repair",
            )
            found |= dict.fromkeys(names, finding)
    return found


def skew(examined: ExaminedNode, server: Release | None) -> Iterator[Finding]:
    """The finding for a kubelet whose version is too far from the API server's."""
    if examined.release and server and (rule := skew_rule(examined.release, server)):
        summary = f"The kubelet is {examined.release} and the API server is {server}."
        yield error(Cause.VERSION_SKEW, summary, rule, fix=f"Install kubelet {server} on the node.")
