"""The planner's decisions on a control-plane host."""

from dataclasses import replace
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.observed import CA, CHANGES, ENDPOINT, NAME, NOW, OURS, SERVER, change, ending, observed, pair

from kubejoin import lab
from kubejoin.findings import Cause, error, warning
from kubejoin.host.machine import Machine
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.etcd import Member
from kubejoin.kube.nodes import Node
from kubejoin.kube.server import Server
from kubejoin.lifecycle.certificates import CONTROL_PLANE
from kubejoin.lifecycle.control_plane.model import (
    Authority,
    ClientConfig,
    Component,
    ComponentState,
    ControlPlane,
    ControlPlaneFiles,
    EtcdSettings,
    Job,
    Leaf,
    OldCopy,
    Published,
)
from kubejoin.lifecycle.control_plane.replacement import is_replaced
from kubejoin.lifecycle.desires import for_join, for_renew, for_repair, with_control_plane
from kubejoin.lifecycle.model import Check, Desired, JoinGoal, Step
from kubejoin.lifecycle.plan import after_control_plane, plan
from kubejoin.pki.certificate import load_bundle
from kubejoin.pki.keys import KeyPair, PrivateKey
from kubejoin.pki.names import SubjectAltNames

CA_CRT, API_CRT, ADMIN, SCHEDULER, CLIENTS = map(
    Path, ("ca.crt", "api.crt", "admin.conf", "scheduler.conf", "clients.crt")
)
KEY, PEER = PrivateKey.load(OURS.key_pem), Endpoint("192.0.2.1", 2380)
LONG_AGO = NOW - timedelta(days=9)
STATUS, RENEW, REPAIR = Desired(), with_control_plane(for_renew()), with_control_plane(for_repair())
WITH_CA = with_control_plane(for_renew(), ca=True)
FORCED = with_control_plane(for_renew(force=True), ca=True)
NEW_NAME = with_control_plane(for_repair(), api_names=SubjectAltNames(("api.example.com",)))
OUTAGE = error(Cause.API_SERVER_DOWN, "Nothing answers.", fix="Start it.")


def leaf(path, left=300, life=365, ca=OURS):
    end = NOW + timedelta(days=left)
    made = ca.issue(path.stem, not_before=end - timedelta(days=life), not_after=end)
    held = KeyPair(load_bundle(made.cert_pem), PrivateKey.load(made.key_pem))
    return Leaf(path.stem, path, held, Path("api.key") if path == API_CRT else None)


def authority(bundle, has_key=True, path=CA_CRT):
    return Authority(path.stem, path, bundle, KeyPair(bundle, KEY) if has_key else None)


def member(name, problem=""):
    return Member(name, name, (PEER if name == NAME else Endpoint(name, 2380),), (), problem=problem)


def configs(ca):
    return {path: ClientConfig(path, Server(ENDPOINT, ca), None, True) for path in (ADMIN, SCHEDULER)}


LEAVES = {path: leaf(path) for path in (API_CRT, ADMIN, SCHEDULER)}
WELL = ComponentState("", 7, NOW - timedelta(days=1))
STATES = dict.fromkeys(("etcd", "api", "scheduler"), WELL)
PLANE = ControlPlane(
    ControlPlaneFiles(
        CA_CRT,
        API_CRT,
        {CA_CRT: authority(CA)},
        LEAVES,
        configs(CA),
        (ADMIN,),
        (
            Component("etcd", Job.ETCD, Path("etcd.yaml"), reads_once=(CA_CRT,)),
            Component("api", Job.API_SERVER, Path("api.yaml")),
            Component("scheduler", Job.CLIENT, Path("scheduler.yaml"), reads_once=(SCHEDULER,)),
        ),
        EtcdSettings(NAME, (PEER,), Path("data"), CA_CRT, API_CRT),
        changed={CA_CRT: LONG_AGO, SCHEDULER: LONG_AGO},
    ),
    STATES,
    (member(NAME),),
    Published(SERVER, {}, CA, CA, (NAME,)),
)


def plane(**paths):
    return change(**{f"control_plane__{path}": value for path, value in paths.items()})


def leaves(*changed):
    return plane(files__leaves=LEAVES | {each.path: each for each in changed})


def ca_with(days, **more):
    held = ending(OURS, days)
    return plane(
        files__authorities={CA_CRT: authority(held, **more)},
        files__kubeconfigs=configs(held),
        published__cluster_info=held,
        published__root_bundle=held,
    )


def down(*names):
    return plane(states=STATES | {name: ComponentState("it does not run") for name in names})


def intermediate(days):
    made = lab.CA.create(
        lab.CAKind.INTERMEDIATE,
        not_after=NOW + timedelta(days=days),
        not_before=LONG_AGO - timedelta(days=900),
    )
    held = load_bundle(made.cert_pem)
    issuer = Authority("ca", CA_CRT, held, KeyPair(held, PrivateKey.load(made.key_pem)))
    return plane(files__authorities={CA_CRT: issuer}, files__leaves={API_CRT: leaf(API_CRT, days, ca=made)})


HOST = {
    "due": leaves(leaf(API_CRT, 100), leaf(SCHEDULER, 100)),
    "ending": leaves(leaf(API_CRT, 3)),
    "young-and-ending": leaves(leaf(API_CRT, 3, life=4)),
    "young-and-short": leaves(leaf(API_CRT, 90, life=100)),
    "of-99-years": leaves(leaf(API_CRT, 1000, life=20000)),
    "expired": leaves(*(leaf(path, -1) for path in LEAVES)),
    "from-the-future": leaves(leaf(API_CRT, 400)),
    "capped": leaves(leaf(API_CRT, 20)),
    "short-lived-by-choice": plane(
        files__leaves={API_CRT: leaf(API_CRT, 6, life=7)}, published__lifetime=timedelta(days=7)
    ),
    "ca-due": ca_with(500),
    "ca-ending": ca_with(20),
    "ca-expired": ca_with(-1),
    "ca-external": ca_with(500, has_key=False),
    "ca-intermediate": intermediate(20),
    "ca-renewed-elsewhere": plane(published__cluster_info=CA),
    "ca-renewed-here": plane(files__kubeconfigs=configs(ending(OURS, 20))),
    "copies-expired": plane(files__kubeconfigs=configs(ending(OURS, -1))),
    "bundle-behind": plane(
        files__authorities={
            CA_CRT: authority(CA),
            CLIENTS: authority(
                (
                    *ending(OURS, 500),
                    *load_bundle(
                        lab.CA.create(
                            lab.CAKind.ECDSA, not_before=LONG_AGO, not_after=NOW + timedelta(days=3000)
                        ).cert_pem
                    ),
                ),
                False,
                CLIENTS,
            ),
        }
    ),
    "cluster-info-behind": plane(published__cluster_info=ending(OURS, 500)),
    "pods-behind": plane(published__root_bundle=ending(OURS, 500)),
    "three-hosts": plane(
        published__hosts=(NAME, "cp2", "cp3"), members=tuple(map(member, (NAME, "cp2", "cp3")))
    ),
    "a-member-down": plane(members=(member(NAME), member("cp2"), member("cp3", "no answer"))),
    "no-quorum": plane(members=tuple(member(name, "no leader") for name in (NAME, "cp2", "cp3"))),
    "not-loaded": plane(files__changed={SCHEDULER: NOW - timedelta(hours=1)}),
    "written-under-a-later-clock": plane(files__changed={SCHEDULER: NOW + timedelta(days=1)}),
    "serves-an-older-one": plane(states=STATES | {"api": replace(WELL, served={API_CRT: pair().leaf})}),
    "down": down("api", "scheduler"),
    "no-api": plane(published=None, failure=OUTAGE),
    "unasked": plane(published=None),
    "clock-ahead": plane(clock_offset=86400.0),
    "clock-a-little-off": plane(clock_offset=100.0),
    "key-wrong": plane(files__faults=(error(Cause.CA_KEY_UNUSABLE, "It is another's.", fix="Copy it."),)),
    "admin-conf-broken": plane(
        files__faults=(warning(Cause.CREDENTIAL_FILE_BROKEN, "It is empty.", fix="Copy it."),)
    ),
    "old-copy": plane(copies=(OldCopy(Path("config"), ADMIN, NOW + timedelta(days=100)),)),
    "folder": change(host__live=False, process=None, control_plane__states={}, control_plane__members=()),
}


def host(*names):
    first = change(
        control_plane=PLANE, installed__control_plane_file=Path("ca.key"), advice__holds_ca_key=True
    )
    return observed(first, *(HOST.get(name) or CHANGES[name.removeprefix("kubelet:")] for name in names))


def said(result):
    return ", ".join(dict.fromkeys(f"{finding.severity} {finding.cause}" for finding in result.findings))


def steps(result):
    def words(action):
        return " ".join([action.step.name.lower(), *(path.stem for path in action.paths)])

    return "" if result.refusals else ", ".join(map(words, result.actions))


ALL_THREE = "reissue api, reissue admin, reissue scheduler"
COPIES = "copy_ca admin, copy_ca scheduler"
RELOADS = "reload etcd, reload scheduler"


@pytest.mark.parametrize(
    ("state", "status", "desired", "actions", "left"),
    [
        ("", "", RENEW, "", ""),
        ("", "", REPAIR, "", ""),
        ("", "", WITH_CA, "", ""),
        ("due", "", RENEW, "reissue api, reissue scheduler, reload scheduler", ""),
        ("due", "", REPAIR, "", ""),
        ("due folder", "", RENEW, "reissue api, reissue scheduler", ""),
        ("due no-api", "", RENEW, "", "error api-server-down"),
        (
            "due stopped",
            "error node-not-registered",
            RENEW,
            "reissue api, reissue scheduler",
            "warning node-not-registered",
        ),
        ("ending", "warning api-cert-expired", RENEW, "reissue api", ""),
        ("young-and-ending", "warning api-cert-expired", RENEW, "reissue api", ""),
        ("young-and-short", "", RENEW, "", ""),
        ("of-99-years", "", RENEW, "", ""),
        ("short-lived-by-choice", "", RENEW, "", ""),
        (
            "expired down no-api",
            "error api-cert-expired, error control-plane-cert-expired, error component-down",
            RENEW,
            f"{ALL_THREE}, reload api, reload scheduler",
            "",
        ),
        ("client-expired", "error client-cert-expired", RENEW, "sign_for_kubelet", ""),
        (
            "client-expired serving-expired",
            "error client-cert-expired, error serving-cert-expired",
            REPAIR,
            "sign_for_kubelet, sign_for_kubelet",
            "",
        ),
        (
            "client-not-yet-valid",
            "error clock-skew",
            with_control_plane(for_repair(force=True)),
            "sign_for_kubelet",
            "",
        ),
        (
            "serving-self-signed-and-expired due",
            "error serving-cert-self-signed, error serving-cert-expired",
            REPAIR,
            "request",
            "",
        ),
        ("from-the-future", "error clock-skew", REPAIR, "", "error clock-skew"),
        (
            "from-the-future",
            "error clock-skew",
            with_control_plane(for_repair(force=True)),
            "reissue api",
            "",
        ),
        ("expired clock-ahead", "error clock-skew", REPAIR, "", "error clock-skew"),
        ("clock-a-little-off", "", REPAIR, "", ""),
        (
            "expired key-wrong",
            "error ca-key-unusable, error api-cert-expired, error control-plane-cert-expired",
            REPAIR,
            "",
            "error ca-key-unusable",
        ),
        (
            "ending admin-conf-broken",
            "warning credential-file-broken, warning api-cert-expired",
            RENEW,
            "reissue api",
            "warning credential-file-broken",
        ),
        ("ca-due", "", RENEW, "", ""),
        ("ca-due", "", WITH_CA, f"renew_ca ca, {COPIES}, {RELOADS}, publish_ca", ""),
        (
            "ca-ending capped",
            "warning ca-expired, warning api-cert-expired",
            RENEW,
            "",
            "warning ca-expired, warning api-cert-expired",
        ),
        (
            "ca-ending capped",
            "warning ca-expired, warning api-cert-expired",
            WITH_CA,
            f"renew_ca ca, reissue api, {COPIES}, {RELOADS}, publish_ca",
            "",
        ),
        (
            "ca-expired expired no-api",
            "error ca-expired, error api-cert-expired, error control-plane-cert-expired",
            RENEW,
            "",
            "error ca-expired",
        ),
        (
            "ca-expired expired no-api",
            "error ca-expired, error api-cert-expired, error control-plane-cert-expired",
            REPAIR,
            f"renew_ca ca, {ALL_THREE}, {COPIES}, {RELOADS}",
            "",
        ),
        ("ca-due ca-renewed-elsewhere", "", RENEW, f"renew_ca ca, {COPIES}, {RELOADS}", ""),
        ("ca-external", "", WITH_CA, "", "warning ca-key-unusable"),
        ("ca-external due", "", RENEW, "", "warning ca-key-unusable"),
        ("ca-external ending", "warning api-cert-expired", RENEW, "", "warning api-cert-expired"),
        ("ca-external", "", NEW_NAME, "record_names", "error ca-key-unusable"),
        (
            "ca-intermediate",
            "warning ca-expired, warning api-cert-expired",
            WITH_CA,
            "",
            "warning ca-expired, warning api-cert-expired",
        ),
        ("ca-renewed-here", "warning ca-expired", RENEW, f"{COPIES}, reload scheduler", ""),
        ("copies-expired", "error ca-expired", RENEW, f"{COPIES}, reload scheduler", ""),
        ("bundle-behind", "", RENEW, "renew_ca clients", ""),
        ("cluster-info-behind", "warning cluster-info-ca-stale", RENEW, "publish_ca", ""),
        ("pods-behind", "warning ca-expired", RENEW, "", "warning ca-expired"),
        ("pods-behind three-hosts", "warning ca-expired", RENEW, "", "warning ca-expired"),
        ("", "", NEW_NAME, "reissue api, record_names", ""),
        ("no-api", "", NEW_NAME, "reissue api", "error api-server-down"),
        ("no-api folder", "", NEW_NAME, "reissue api", "warning api-server-down"),
        ("unasked", "", NEW_NAME, "reissue api", ""),
        ("not-loaded", "warning certificate-not-loaded", RENEW, "reload scheduler", ""),
        ("written-under-a-later-clock", "", RENEW, "", ""),
        ("serves-an-older-one", "warning certificate-not-loaded", REPAIR, "reload api", ""),
        ("down", "error component-down", RENEW, "", "error component-down"),
        ("down no-api", "error component-down", REPAIR, "reload api, reload scheduler", ""),
        ("a-member-down", "warning etcd-quorum-at-risk", RENEW, "", "warning etcd-quorum-at-risk"),
        ("no-quorum down", "error etcd-quorum-at-risk", RENEW, "", "error etcd-quorum-at-risk"),
        ("old-copy", "info kubeconfig-copy-old", RENEW, "", "info kubeconfig-copy-old"),
    ],
)
def test_what_is_said_and_done(state, status, desired, actions, left):
    node = host(*state.split())
    assert said(plan(node, STATUS, NOW)) == status
    result = plan(node, desired, NOW)
    assert (steps(result), said(result)) == (actions, left)


def test_the_new_ends_and_the_next_renewal():
    def ends(desired, *names):
        return [
            (action.ends - NOW).days for action in plan(host(*names), desired, NOW).actions if action.ends
        ]

    assert ends(RENEW, "ending") == [365]
    assert ends(RENEW, "ca-ending", "ending") == [20]
    assert ends(WITH_CA, "ca-ending", "ending") == [3650, 365]
    assert ends(FORCED, "of-99-years") == [3650, 1000, 365, 365]
    assert plan(host(), RENEW, NOW).due_in[CONTROL_PLANE] == pytest.approx((300 - 109.5) * 86400)


def test_a_forced_renewal_prefers_the_certificate_that_another_host_has_published():
    first = plan(host("ca-due", "ca-renewed-elsewhere"), FORCED, NOW)
    assert first.actions[0].given == CA[0] and first.action(Step.PUBLISH_CA) is None


@pytest.mark.parametrize("desired", [for_renew(), for_repair()])
@pytest.mark.parametrize("state", HOST)
def test_without_the_flag_a_command_reports_what_status_does(state, desired):
    def about_the_control_plane(result):
        return [fault.finding.severity for fault in result.faults if fault.check is Check.CONTROL_PLANE]

    assert about_the_control_plane(plan(host(state), desired, NOW)) == about_the_control_plane(
        plan(host(state), STATUS, NOW)
    )


def test_no_restart_is_tried_twice():
    after = after_control_plane(REPAIR, is_complete=False)
    assert said(result := plan(host("down", "not-loaded"), after, NOW)) == "error component-down"
    assert (
        steps(result) == "" and said(plan(host("not-loaded"), after, NOW)) == "error certificate-not-loaded"
    )


@pytest.mark.parametrize(
    ("node", "desired", "cause"),
    [
        (host("client-expired"), for_join(JoinGoal(NAME)), "control-plane-host"),
        (observed(), RENEW, "option-unsupported"),
        (observed("control-plane"), RENEW, "control-plane-host"),
        (observed("k3s-server"), REPAIR, "control-plane-host"),
    ],
)
def test_what_is_refused(node, desired, cause):
    assert plan(node, desired, NOW).refusals[0].cause == cause


@pytest.mark.parametrize(
    ("node", "peer", "problem", "expected"),
    [
        ("ours 192.0.2.1", "192.0.2.1", "", False),
        ("", "", "", False),
        ("theirs 192.0.2.9", "192.0.2.9", "", True),
        ("ours 192.0.2.1", "192.0.2.9", "", True),  # Its old kubelet has overwritten the Node's status.
        ("theirs 192.0.2.9", "192.0.2.9", "no answer", True),
        ("theirs 192.0.2.9", "", "", True),  # An external etcd.
        ("theirs 192.0.2.9", "192.0.2.1", "", False),
        ("ours 192.0.2.1", "192.0.2.9", "no answer", False),  # It has moved, and etcd has its old address.
        ("ours 192.0.2.1", "192.0.2.2", "", False),  # Its member is at its second address.
        ("ours 192.0.2.1", "etcd.example.com", "", False),
        ("theirs 192.0.2.1", "", "", False),  # Its machine ID has changed.
    ],
)
def test_a_host_knows_when_another_machine_has_its_name(node, peer, problem, expected):
    machine_id, _, ip = node.partition(" ")
    registered = Node(NAME, SubjectAltNames.of([ip]), True, machine_id, "", None, False) if node else None
    members = [Member("1", NAME, (Endpoint(peer, 2380),), (), problem=problem)] if peer else []
    addresses = ip_address("192.0.2.1"), ip_address("192.0.2.2")
    assert is_replaced(registered, members, PLANE.files.etcd, Machine("ours", ""), addresses) is expected


STATES_AT_ONCE = st.lists(
    st.sampled_from([*HOST, *(f"kubelet:{name}" for name in CHANGES)]), max_size=4, unique=True
)
many = settings(max_examples=400)


@many
@given(
    STATES_AT_ONCE,
    st.sampled_from([STATUS, for_renew(force=True), for_repair(has_secret=True), for_join(JoinGoal(NAME))]),
)
def test_without_the_flag_nothing_of_the_control_planes_changes(names, desired):
    result = plan(host(*names), desired, NOW)
    assert not [
        action for action in result.actions if action.step.is_the_control_planes or action.is_signed_here
    ]


@many
@given(STATES_AT_ONCE, st.sampled_from([RENEW, WITH_CA, FORCED, REPAIR, NEW_NAME]))
def test_nothing_outlasts_its_ca_and_no_error_is_hidden(names, desired):
    node = host(*names)
    result = plan(node, desired, NOW)
    renewal = result.action(Step.RENEW_CA)
    last = (renewal and renewal.ends) or node.control_plane.files.authorities[CA_CRT].certificate.not_after
    assert all(NOW < action.ends <= last for action in result.actions if action.step is Step.REISSUE)
    if not result.actions and not any(finding.severity == "error" for finding in result.findings):
        status = plan(node, STATUS, NOW)
        assert [
            fault for fault in status.faults if fault.finding.severity == "error" and not fault.waiver
        ] == []
