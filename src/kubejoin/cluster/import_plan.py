"""Decides which of the Nodes' own reports `binding import` trusts. Pure."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace

from kubejoin.cluster.binding import Binding
from kubejoin.cluster.claims import Bindings
from kubejoin.cluster.control_plane import is_a_host
from kubejoin.findings import Cause, Finding, Json, Malformed, command, error, operands, warning
from kubejoin.frozen import frozen
from kubejoin.kube.nodes import Node
from kubejoin.pki.names import Address, SubjectAltNames, is_numeric, parse_dns_name, parse_node_name
from kubejoin.pki.reserved import Reserved

MOST_NAMES = 256  # The approver allows no more in one certificate.
_MOST_SHOWN = 5


@frozen
class Candidate:
    """A Node. A kubelet cannot choose `name` or `is_control_plane`; `reported` is only its own word.

    `advertised` is the address that the API server's static pod on this Node names.
    """

    name: str
    reported: SubjectAltNames
    is_control_plane: bool = False
    advertised: Address | None = None

    @classmethod
    def of(cls, body: Json) -> "Candidate":
        node = Node.of(body)
        return cls(node.name, node.addresses, is_a_host(body))

    @property
    def names(self) -> SubjectAltNames:
        return SubjectAltNames.of([self.name]) | self.reported


@frozen
class Surroundings:
    """What a report is checked against, apart from the bindings.

    `services` has the Service that pods reach by each name or address, and `aliases` those that also lead to one.
    `roles_are_forgeable` is for a cluster without NodeRestriction, where any node can label itself.
    """

    nodes: Sequence[Candidate]
    reserved: Reserved
    services: Mapping[str, str] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)
    roles_are_forgeable: bool = False


@frozen
class ImportPlan:
    """By node: the bindings to write, those that are there already, and why each other Node gets none."""

    new: dict[str, Binding]
    kept: dict[str, Binding]
    skipped: dict[str, Finding]
    outgrown: dict[str, Finding] = field(default_factory=dict)


def plan_import(around: Surroundings, bindings: Bindings, chosen: Collection[str]) -> ImportPlan:
    """Decide on the `chosen` Nodes. The others' reports count as clashes all the same."""
    reporters = holders((node.name, with_advertised(node, around.reserved).texts()) for node in around.nodes)
    bound = holders((node, binding.holds) for node, binding in bindings.readable.items())
    plan = ImportPlan({}, {}, {})
    for node in around.nodes:
        if node.name not in chosen:
            continue
        claim = with_advertised(node, around.reserved)
        if node.name in bindings.readable:
            plan.kept[node.name] = kept = bindings.readable[node.name]
            if more := node.reported - kept.names:
                doubt = _reserved(node, more, around) or _taken(node, more, reporters, bound)
                plan.outgrown[node.name] = _outgrown(node, kept, doubt)
        elif node.name in bindings.unreadable:
            plan.skipped[node.name] = replace(bindings.complaint(node.name), severity="error")
        elif (
            why := _malformed(node) or _reserved(node, claim, around) or _taken(node, claim, reporters, bound)
        ):
            plan.skipped[node.name] = why
        else:
            plan.new[node.name] = Binding(node.name, claim - SubjectAltNames(dns=(node.name,)))
    return plan


def holders(holdings: Iterable[tuple[str, Iterable[str]]]) -> dict[str, list[str]]:
    """Turns what each node holds into the nodes that hold each thing."""
    found: dict[str, list[str]] = {}
    for node, names in holdings:
        for name in names:
            found.setdefault(name, []).append(node)
    return found


def _outgrown(node: Candidate, binding: Binding, doubt: Finding | None) -> Finding:
    """For a Node that reports more than the binding that it keeps. `doubt` is why an import would refuse that."""
    add = f"If the Node is right, run: {set_command(node.name, binding.listed | node.reported)}"
    return warning(
        Cause.NODE_IP_WRONG,
        f"{node.name} keeps its binding, which lacks some of what it reports, so its serving CSRs will wait.",
        f"the binding does not list {_few((node.reported - binding.names).texts())}",
        *(doubt.evidence if doubt else ()),
        fix="Find out why the Node reports what is not its own, and leave its binding as it is."
        if doubt
        else add,
    )


def set_command(node: str, names: SubjectAltNames) -> str:
    """The `binding set` that gives a node these names."""
    addresses = [f"--ip={ip}" for ip in names.ips] or ["--ip", "IP"]
    others = [f"--dns={name}" for name in names.dns if name != node]
    return command("kubejoin", "binding", "set", *addresses, *others, *operands(node))


def with_advertised(node: Candidate, reserved: Reserved) -> SubjectAltNames:
    """A control plane's name is its own only beside its API server's address, which its kubelet may not report."""
    advertised = [node.advertised] if node.is_control_plane and node.advertised else []
    return node.names | (SubjectAltNames.of(advertised) - reserved.shared)


def own_identity(node: Candidate, reserved: Reserved) -> SubjectAltNames:
    """What a Node may share with an API server, on no better word than its own."""
    if not node.is_control_plane:
        return SubjectAltNames()
    return reserved.claimable_by(
        node.name, SubjectAltNames.of([node.advertised]) if node.advertised else node.names
    )


def _malformed(node: Candidate) -> Finding | None:
    try:
        parse_node_name(node.name)
        if "." in node.name and is_numeric(node.name) and node.name in node.names.dns:
            raise Malformed("it is a number, which clients read as an IP address")
    except Malformed as problem:
        fix = "Join the machine again under another --node-name, or delete the Node."
        return error(
            Cause.NODE_NAME_INVALID,
            f"{node.name} is skipped: its name is not a valid node name.",
            str(problem),
            fix=fix,
        )
    if problems := list(_problems(node)):
        return error(
            Cause.NODE_IP_WRONG,
            f"{node.name} is skipped: what it reports cannot go into a certificate.",
            *problems[:_MOST_SHOWN],
            fix="Correct its kubelet's --node-ip or --hostname-override and import it again, or bind it by hand: "
            + set_command(node.name, SubjectAltNames()),
        )
    return None


def _problems(node: Candidate) -> Iterator[str]:
    if not node.reported.ips:
        yield "it reports no IP address"
    if (count := len(node.names.texts())) > MOST_NAMES:
        yield f"it reports {count} names and addresses, and {MOST_NAMES} is the most"
    for name in node.reported.dns:
        try:
            if parse_dns_name(name) != name or (is_numeric(name) and name != node.name):
                yield f"{name[:100]!r} is neither a plain DNS name nor a well-formed IP address"
        except Malformed:
            yield f"{name[:100]!r} is not a DNS name"


def _reserved(node: Candidate, claim: SubjectAltNames, around: Surroundings) -> Finding | None:
    reserved = around.reserved
    hosts = [ip for ip in claim.ips if ip in reserved.hosts.ips]
    objections = reserved.objections(claim, allowing=own_identity(node, reserved))
    objections += [
        f"{name} belongs to Service {around.services[name]}"
        for name in claim.texts()
        if name in around.services
    ]
    # As in the approver, a node's own undotted name may be a Service's bare name too.
    aliases = [
        f"{name} also leads to Service {around.aliases[name]}"
        for name in claim.texts()
        if name in around.aliases and (name != node.name or "." in name)
    ]
    if not (objections or aliases):
        return _unproven(node, claim) if around.roles_are_forgeable and reserved.objections(claim) else None
    if not objections:
        fix = f"If that is the machine's own, bind it by hand: {set_command(node.name, claim)}"
    elif hosts and not node.is_control_plane:
        fix = (
            "The Node has no control-plane role, so find out why it reports that. If it does run an API server, "
            f"bind it by hand: {set_command(node.name, claim)}"
        )
    elif node.is_control_plane and not hosts and not reserved.objections(SubjectAltNames(ips=claim.ips)):
        fix = f"Bind it by hand, with one more --ip for its API server's address: {set_command(node.name, claim)}"
    else:
        fix = (
            "Have the Node report only the machine's own name and addresses, as with `kubejoin repair --node-ip IP` "
            "on it. Then import it again."
        )
    summary = f"{node.name} is skipped: it reports a name or an address that is reserved."
    return error(Cause.IDENTITY_RESERVED, summary, *[*objections, *aliases][:_MOST_SHOWN], fix=fix)


def _unproven(node: Candidate, claim: SubjectAltNames) -> Finding:
    return error(
        Cause.NODE_RESTRICTION_OFF,
        f"{node.name} is skipped: it reports an API server's identity, and its role proves nothing here.",
        "NodeRestriction is off, so any node can give itself the control-plane label",
        fix=f"If it does run that API server, bind it by hand: {set_command(node.name, claim)}",
    )


def _taken(
    node: Candidate,
    claim: SubjectAltNames,
    reporters: Mapping[str, list[str]],
    bound: Mapping[str, list[str]],
) -> Finding | None:
    clashes = [f"{name} is bound to {_few(bound[name])}" for name in claim.texts() if name in bound]
    # A Node's name is in its client certificate, so another Node's word does not cost it that.
    clashes += [
        f"{name} is reported by {_few(reporters[name])}"
        for name in (claim - SubjectAltNames(dns=(node.name,))).texts()
        if len(reporters[name]) > 1
    ]
    if not clashes:
        return None
    return error(
        Cause.IDENTITY_TAKEN,
        f"{node.name} is skipped: another Node or binding has one of its names or addresses.",
        *clashes[:_MOST_SHOWN],
        fix="Remove a machine that is gone with `kubejoin cluster remove-node NAME`, or correct the one that is "
        "wrong, and import again. Or say whose it is: kubejoin binding set NODE --ip IP",
    )


def _few(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_SHOWN]) + (" and others" if len(names) > _MOST_SHOWN else "")
