"""Checks everything that a control-plane join depends on. It changes nothing, here or in the cluster."""

from contextlib import ExitStack
from dataclasses import replace

from kubejoin.cluster import key_secret, quorum, shared_keys
from kubejoin.cluster.control_plane import etcd_endpoints, read_configuration
from kubejoin.cluster.shared_keys import NEW_TOKEN_COMMAND, SharedKeys
from kubejoin.commands.request import JoinRequest
from kubejoin.enroll.base import Identity, Session
from kubejoin.enroll.bootstrap import token_of
from kubejoin.findings import Cause, Failure, Finding, Json, error
from kubejoin.formats.version import Release
from kubejoin.frozen import frozen
from kubejoin.host import checks, machine
from kubejoin.host.facts import port_in_use
from kubejoin.kube.api import Api, node_path
from kubejoin.kube.dial import check_port
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.etcd import Etcd, Member, member_of
from kubejoin.kube.nodes import Node
from kubejoin.kube.server import Credential, Server
from kubejoin.kube.settings import ClusterSettings, read_settings
from kubejoin.lifecycle.address import route_ips
from kubejoin.lifecycle.certificates import SERVING
from kubejoin.lifecycle.control_plane.clients import short_lived_administrator, short_lived_etcd_client
from kubejoin.lifecycle.control_plane.model import EtcdSettings
from kubejoin.lifecycle.membership import is_same_machine, name_taken
from kubejoin.lifecycle.model import Need
from kubejoin.lifecycle.profile import Enrolment
from kubejoin.pki.names import Address
from kubejoin.run import Run
from kubejoin.systems.kubeadm import images, joining_host, program
from kubejoin.systems.kubeadm.joining_host import JoiningHost
from kubejoin.systems.kubeadm.profile import KubeletProfile

_FIX = f"On a control-plane host, create a new join command: {NEW_TOKEN_COMMAND}"


@frozen
class Admission:
    """What a joining host has learnt of the cluster. `api` is an administrator's, by the CA's key."""

    identity: Identity
    address: Address
    keys: SharedKeys
    api: Api
    settings: ClusterSettings
    configuration: Json
    etcd: Etcd | None
    wants_serving: bool

    def own_member(self, members: tuple[Member, ...], held: EtcdSettings | None = None) -> Member | None:
        """`held` is the manifest of an earlier attempt, which may have had another address."""
        here = (each for each in members if any(peer.host == str(self.address) for peer in each.peers))
        return (member_of(members, held.name, held.peers) if held else None) or next(here, None)


def admit(
    request: JoinRequest, session: Session, run: Run, resources: ExitStack, *, resumes: bool
) -> Admission:
    """Get the shared keys, and use them to read the cluster's settings. A join that `resumes` has them on its disk."""
    given, desired, root = request.control_plane, request.desired, request.node.profile.root
    verified, token_api, now = session.server_for(None), session.api, run.clock.now()
    assert given and desired.join and verified and token_api, "only a bootstrap token or a file joins a host"
    name, downloaded = desired.join.name, None
    if (
        skew := checks.clock_finding(session.contact.clock_offset, desired.join.ignore)
    ) and skew.severity == "error":
        raise Failure(skew)
    on_disk = shared_keys.on_this_host(root, {})
    if given.key:
        try:
            session.check_secret()
            token = token_of(token_api.credential)
            downloaded = key_secret.download(token_api, token.id if token else None, given.key)
        except Failure:
            if not (resumes and "ca.key" in on_disk):  # The token may have expired since.
                raise
    if downloaded and downloaded.node not in ("", name):
        summary = (
            f"This token admits {downloaded.node} to the control plane, but this host would join as {name}."
        )
        raise Failure(error(Cause.NODE_NAME_MISMATCH, summary, fix=f"Add --node-name {downloaded.node}."))
    contents = downloaded.contents if downloaded else on_disk
    fix = (
        _FIX
        if downloaded
        else f"Add --certificate-key, or copy the shared keys from a control-plane host. {_FIX}"
    )
    ca = shared_keys.cluster_ca(contents, verified.ca or (), now, fix=fix)
    api = resources.enter_context(Api(verified, Credential(pair=short_lived_administrator(ca, now)), run))
    configuration = read_configuration(api)
    endpoint = shared_keys.stable_endpoint(configuration)
    assert configuration
    contents = downloaded.contents if downloaded else shared_keys.on_this_host(root, configuration)
    keys = shared_keys.checked(contents, configuration, verified.ca or (), now, fix=fix)
    for each in dict.fromkeys(filter(None, (endpoint, session.contact.advertised))):
        _check_reachable(each, api)

    ips = desired.ips or route_ips(session.contact.local_address, tuple(machine.local_addresses()))
    if not (address := given.address or next(iter(ips), None)):
        raise Failure(
            error(
                Cause.NODE_IP_WRONG,
                "This host's IP address could not be determined.",
                fix="Give it with --node-ip.",
            )
        )
    settings, spec = read_settings([api], session.contact.release), desired.spec(SERVING)
    is_expected = (
        settings.expects_serving_certificate
        or bool(downloaded and downloaded.node)
        or (resumes and request.node.profile.read().signed_serving is not None)
    )
    etcd = None
    if keys.etcd_ca:
        etcd = Etcd(etcd_endpoints(api), keys.etcd_ca.chain, short_lived_etcd_client(keys.etcd_ca, now), run)
    return Admission(
        Identity(name, ips or (address,), spec.extra_names),
        address,
        keys,
        api,
        settings,
        configuration,
        etcd,
        wants_serving=spec.need is Need.ALWAYS or (spec.need is Need.IF_EXPECTED and is_expected),
    )


def _check_reachable(endpoint: Endpoint, api: Api) -> None:
    """kubeadm goes to the addresses that the cluster names, whichever one was given."""
    if endpoint == api.server.endpoint:
        return
    try:
        with Api(Server(endpoint, api.server.ca), api.credential, api.run.within(10)) as other:
            other.request_or_fail("GET", "/version")
    except Failure as failure:
        why = f"the cluster names {endpoint} as its endpoint, and a control-plane host must reach that"
        raise Failure(replace(failure.finding, evidence=(*failure.finding.evidence, why))) from None


def check_host(request: JoinRequest, session: Session, admission: Admission, run: Run) -> Release | None:
    """Raises `Failure` with all that is wrong with this host. Returns kubeadm's release, or None under --root."""
    node, goal, given, configuration = (
        request.node,
        request.desired.join,
        request.control_plane,
        admission.configuration,
    )
    assert goal and given
    identity, root, kubeadm = admission.identity, node.profile.root, None
    enrolment = Enrolment(
        identity,
        request.desired.ips,
        session.contact,
        admission.settings,
        True,
        admission.wants_serving,
        goal.ignore,
    )
    findings = [*node.preflight(enrolment, run), *_name_findings(request, admission)]
    if root.is_host:
        host = JoiningHost(
            kubeadm := program.installed_kubeadm(run),
            tuple(filter(port_in_use, joining_host.ports(given, configuration))),
            admission.etcd is not None
            and root.path(f"{joining_host.etcd_data(configuration)}/member").exists(),
            tuple(machine.local_addresses()),
        )
        findings += joining_host.objections(host, admission.address, configuration, goal.ignore)
        assert isinstance(node.profile, KubeletProfile)
        findings += filter(None, [images.check_images(configuration, node.profile.cri_socket(run), run)])
    run.note(*findings)
    if errors := [finding for finding in findings if finding.severity == "error"]:
        raise Failure(*errors)
    return kubeadm


def _name_findings(request: JoinRequest, admission: Admission) -> list[Finding]:
    body = admission.api.get_or_none(node_path(admission.identity.name))
    own = machine.this_machine(request.node.profile.root.top)
    if body is None or request.desired.force or is_same_machine(Node.of(body), own, admission.identity.ips):
        return []
    return [name_taken(Node.of(body), own)]


def check_etcd(admission: Admission, run: Run) -> None:
    """Every member must be a healthy voter that this host reaches on both its ports, and none may have its name."""
    if admission.etcd is None:
        return
    try:
        members = run.without_retries().retry(admission.etcd.members)
    except Failure as failure:
        # The API server has just answered, so etcd has its quorum.
        raise Failure(replace(failure.finding, cause=Cause.ETCD_JOIN_FAILED)) from None
    if finding := quorum.against_growth(members):
        raise Failure(finding)
    name = admission.identity.name
    if clash := admission.own_member(members) or next((each for each in members if each.name == name), None):
        summary = f"etcd's member {clash} has this host's name or address, and is healthy."
        raise Failure(error(Cause.NODE_NAME_TAKEN, summary, fix="Choose another --node-name and --node-ip."))
    for member in members:
        try:
            for peer in member.peers[:1]:
                check_port(peer, run)
        except Failure as failure:
            summary = f"This host cannot reach the peer port of etcd's member {member}."
            fix = "Open TCP ports 2379 and 2380 between all control-plane hosts, in both directions."
            raise Failure(
                error(Cause.ETCD_JOIN_FAILED, summary, *failure.finding.evidence, fix=fix)
            ) from None
