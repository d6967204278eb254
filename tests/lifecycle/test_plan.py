"""The planner's decisions, case by case."""

from dataclasses import replace

import pytest
from support.observed import (
    CA_FILE,
    ENDPOINT,
    ENDPOINT6,
    FACTS,
    FORMER,
    FORMER_CA,
    IP,
    IP6,
    KUBECONFIG,
    NAME,
    NEW_IP,
    NODE,
    NOW,
    RECORD,
    SERVER,
    WORKING,
    change,
    observed,
    pair,
    proxied,
    refused,
    serves,
    serving,
    unreachable,
)

from kubejoin.host.machine import Machine
from kubejoin.lifecycle.certificates import CLIENT, SERVING
from kubejoin.lifecycle.desires import for_join, for_renew, for_repair
from kubejoin.lifecycle.installed import Installed
from kubejoin.lifecycle.membership import current_record, is_same_machine
from kubejoin.lifecycle.model import ClusterView, Desired, JoinGoal, Step
from kubejoin.lifecycle.plan import after, plan
from kubejoin.lifecycle.record import Original
from kubejoin.pki.names import SubjectAltNames

GOAL = JoinGoal(NAME)
JOIN, REPAIR, RENEW = for_join(GOAL), for_repair(), for_renew()
WITH_TOKEN = for_repair(has_secret=True)


def planned(desired, *changes):
    return plan(observed(*changes), desired, NOW)


def said(result):
    return ", ".join(f"{finding.severity} {finding.cause}" for finding in result.findings)


def steps(result):
    """What would be done. A plan that is refused does nothing."""
    actions = () if result.refusals else result.actions
    return ", ".join(f"{a.step.name.lower()} {a.role.name if a.role else ''}".strip() for a in actions)


# The node, what `status` says, and what `repair` does. Where it does nothing, it says what `status` says.
TABLE = [
    ("", "", ""),
    ("joined-by-another-tool", "", ""),
    ("in-a-folder", "", ""),
    ("no-lease", "", ""),
    ("blank", "error node-not-joined", ""),
    ("reset", "error node-not-joined", ""),
    ("join-unfinished", "error leftover-state", ""),
    ("leave-unfinished", "error leftover-state", ""),
    ("restart-owed", "", "restart"),
    ("ca-ending", "warning ca-expired", ""),
    ("ca-renewed", "info ca-expired", "take_up_ca"),
    ("ca-expired-and-renewed", "error ca-expired", "take_up_ca"),
    ("client-due", "", ""),
    ("client-ending", "warning client-cert-expired", ""),
    ("client-expired", "error client-cert-expired", ""),
    ("client-not-yet-valid", "error clock-skew", ""),
    ("client-lost", "error credential-file-broken", ""),
    ("client-unreadable", "error credential-file-broken", ""),
    ("client-refused", "error credential-refused", ""),
    ("client-of-a-former-ca", "error leftover-state", ""),
    ("client-for-capitals node-deleted", "error node-name-invalid", ""),
    ("client-not-a-nodes", "error node-not-registered", ""),
    ("kubeconfig-lost", "error credential-file-broken", "rewrite"),
    ("kubeconfig-untidy", "warning credential-file-broken", "rewrite"),
    ("file-stale", "error credential-file-broken", "rewrite"),
    ("file-denied", "error file-access-failed", ""),
    ("ca-file-empty", "error credential-file-broken", "rewrite"),
    ("ca-file-foreign", "warning node-ca-wrong", ""),
    ("ca-replaced file-stale", "error node-ca-wrong, error credential-file-broken", ""),
    ("outage", "error api-server-down", ""),
    ("tls-ends-early", "error tls-terminated-in-path", ""),
    ("clock-refuses-the-server", "error clock-skew", ""),
    ("serving-ending", "warning serving-cert-expired", ""),
    ("serving-expired", "error serving-cert-expired", "request serving"),
    ("serving-expired-and-withheld", "error serving-cert-expired", "request serving"),
    ("serving-missing", "error serving-csr-unapproved", "request serving"),
    ("serving-missing in-a-folder", "warning serving-csr-unapproved", "request serving"),
    ("serving-lacks-the-address", "error node-ip-wrong", "request serving"),
    ("serving-lacks-the-name", "warning node-ip-wrong", "request serving"),
    ("serving-of-a-former-ca", "error node-ca-wrong", "request serving"),
    ("serving-self-signed", "error serving-cert-self-signed", "request serving"),
    ("serving-self-signed kubelets-unverified", "info serving-cert-self-signed", "request serving"),
    (
        "serving-self-signed-and-expired kubelets-unverified",
        "info serving-cert-self-signed, warning serving-cert-expired",
        "request serving",
    ),
    ("serving-dropped-by-an-upgrade", "error serving-cert-self-signed", "serve_stored serving"),
    ("serving-until-an-upgrade", "warning serving-cert-self-signed", "serve_stored serving"),
    ("serving-until-an-upgrade kubelets-ask", "", ""),
    ("serving-until-an-upgrade joined-by-another-tool", "", ""),
    ("stopped", "error node-not-registered", "restart"),
    ("crash-looping", "error kubelet-config-wrong", ""),
    ("starting", "error node-not-registered", "restart"),
    ("only-the-old-process-was-heard", "error node-not-registered", "restart"),
    ("only-the-old-process-posted-a-status", "error node-not-registered", "restart"),
    ("restarted", "", ""),
    ("restarted-with-no-new-status", "", ""),
    ("lease-stale", "error node-not-registered", "restart"),
    ("node-deleted", "error node-not-registered", "restart"),
    ("node-of-another-machine", "error node-not-registered", "restart"),
    ("node-not-annotated", "warning kubelet-config-wrong", "annotate"),
    ("node-awaits-the-cloud", "warning node-ip-wrong", ""),
    ("no-network-plug-in", "warning cni-not-ready", ""),
    ("no-network-plug-in disk-pressure", "warning node-disk-unusable, warning cni-not-ready", ""),
    ("no-network-plug-in checkpoint-stale", "warning kubelet-checkpoint-stale, warning cni-not-ready", ""),
    ("disk-nearly-full", "warning node-disk-unusable", ""),
    ("disk-full crash-looping", "error node-disk-unusable", ""),
    ("disk-full client-unreadable", "error node-disk-unusable, error credential-file-broken", ""),
    ("checkpoint-fits", "", ""),
    ("checkpoint-stale in-a-folder", "warning kubelet-checkpoint-stale", ""),
    ("checkpoint-stale stopped", "error kubelet-checkpoint-stale", ""),
    ("checkpoint-stale dead-of-a-checkpoint", "error kubelet-checkpoint-stale", ""),
    ("checkpoint-stale crash-looping", "error kubelet-config-wrong, warning kubelet-checkpoint-stale", ""),
    ("runtime-down", "error node-not-ready", ""),
    ("address-changed", "error node-ip-wrong", ""),
    ("renamed-by-a-flag", "error node-name-mismatch", ""),
    ("host-renamed", "warning node-name-mismatch", ""),
    ("host-renamed stopped", "error node-name-mismatch", ""),
    ("port-closed", "error kubelet-port-blocked", "restart"),
    ("port-serves-an-older-one", "error credential-file-broken", "restart"),
    ("serves-its-client-certificate", "info serving-cert-self-signed", ""),
    ("proxy-down", "error local-api-proxy-down", "restart"),
    ("proxy-port-taken", "error local-api-proxy-down", "restart"),
    ("proxy-down outage", "error api-server-down", ""),
    ("balancer-down", "error local-api-proxy-down", ""),
    ("balancer-stuck", "error local-api-proxy-down", ""),
    ("balancer-without-servers", "error api-server-down", ""),
    ("balancer-down crash-looping", "error kubelet-config-wrong, error local-api-proxy-down", ""),
    ("balancer-service-down crash-looping", "error local-api-proxy-down, error kubelet-config-wrong", ""),
    ("loopback-refuses", "error local-api-proxy-down", ""),
    ("loopback-closes", "error api-server-down", ""),
    ("proxy-has-only-ipv6", "error ipv6-address-mishandled", ""),
]


@pytest.mark.parametrize(("changes", "findings", "repairs"), TABLE, ids=[row[0] for row in TABLE])
def test_status_and_repair(changes, findings, repairs):
    status, repair = (planned(desired, *changes.split()) for desired in (Desired(), REPAIR))
    assert (said(status), steps(repair)) == (findings, repairs)
    assert said(repair) == ("" if repairs else findings)


@pytest.mark.parametrize(
    ("changes", "actions", "findings"),
    [
        ("", "", ""),
        ("client-due", "", ""),
        ("client-due stopped", "request client", "warning node-not-registered"),
        ("client-ending", "request client", ""),
        ("client-ending serving-ending", "request client, request serving", ""),
        ("client-expired", "", "error client-cert-expired"),
        ("serving-due", "", ""),
        ("serving-expired", "request serving", ""),
        ("serving-expired serving-named-by-a-flag", "", "error serving-cert-expired"),
        ("serving-self-signed", "", "warning serving-cert-self-signed"),
        ("serving-dropped-by-an-upgrade", "", "error serving-cert-self-signed"),
        ("outage", "", "warning api-server-down"),
        ("balancer-down", "", "warning local-api-proxy-down"),
        ("checkpoint-stale stopped", "", "warning kubelet-checkpoint-stale"),
        ("crash-looping", "", "error kubelet-config-wrong"),
        ("plug-in", "", "warning layout-unsupported"),
        ("unsupported", "", "error layout-unsupported"),
        ("control-plane", "", "error control-plane-host"),
    ],
)
def test_renew(changes, actions, findings):
    result = planned(RENEW, *changes.split())
    assert (steps(result), said(result)) == (actions, findings)


def test_renew_goes_before_a_kubelet_whose_serving_requests_nobody_approves():
    assert steps(planned(for_renew(approve=True), "serving-due")) == "request serving"
    assert "left to kubelet" in planned(RENEW, "client-due").notes[0][1]
    assert planned(RENEW, "client-due").due_in[CLIENT] == pytest.approx(12 * 86400)


def test_a_heartbeat_counts_for_as_long_as_the_kubelets_lease_says():
    assert said(planned(Desired(), "lease-stale", change(cluster__lease_seconds=200.0))) == ""


def test_certificates_are_judged_by_the_clusters_clock():
    ahead = change(installed__client=pair(7.4), installed__serving=serving(7.4), process=None)
    result = planned(RENEW, "clock-ahead", ahead)
    assert (steps(result), said(result)) == ("", "error clock-skew")


@pytest.mark.parametrize(
    ("changes", "actions", "findings"),
    [
        ("", "", ""),
        ("blank", "configure, enrol client, request serving", ""),
        ("reset", "configure, enrol client, request serving", ""),
        ("blank kubelets-unverified", "configure, enrol client", ""),
        (
            "blank kubelets-unverified token-redeemed",
            "configure, enrol client",
            "info serving-cert-self-signed",
        ),
        ("blank kubelets-unverified token-bound", "configure, enrol client, request serving", ""),
        ("blank serving-named-by-a-flag", "configure, enrol client", "warning kubelet-config-wrong"),
        ("blank clock-ahead", "", "error clock-skew"),
        ("join-not-started", "configure", ""),
        ("leave-unfinished", "", "error leftover-state"),
        ("client-expired", "enrol client", ""),
        ("client-lost", "enrol client", ""),
        ("kubeconfig-lost", "rewrite", ""),
        ("kubeconfig-untidy", "", "warning credential-file-broken"),
        ("serving-expired", "request serving", ""),
        ("serving-self-signed", "", "warning serving-cert-self-signed"),
        ("serving-until-an-upgrade", "", "warning serving-cert-self-signed"),
        ("serving-lacks-the-name", "", "warning node-ip-wrong"),
        ("serving-dropped-by-an-upgrade", "serve_stored serving", ""),
        ("serving-dropped-by-an-upgrade kubelets-unverified", "", "warning serving-cert-self-signed"),
        ("endpoint-moved", "", ""),
        ("endpoint-moved client-expired", "enrol client", ""),
        ("endpoint-dead", "", "error api-server-down"),
        ("endpoint-dead client-expired", "move_endpoint, enrol client", ""),
        ("ca-file-is-a-bundle client-expired", "enrol client", ""),
        ("failed-kubeadm-join", "configure, enrol client, request serving", ""),
        ("only-the-store-is-left", "rewrite", ""),
        ("only-the-store-is-left client-of-a-former-ca", "configure, enrol client, request serving", ""),
        ("blank in-a-folder clock-ahead", "configure, enrol client, request serving", "warning clock-skew"),
        ("crash-looping", "", "error kubelet-config-wrong"),
        ("node-deleted", "", "error node-not-registered"),
        ("no-network-plug-in", "", "warning cni-not-ready"),
        ("disk-pressure", "", "warning node-disk-unusable"),
        ("ca-replaced", "", "error leftover-state, error node-ca-wrong"),
        ("another-profile", "", "error leftover-state"),
        ("control-plane", "", ""),
        ("control-plane blank", "configure, enrol client, request serving", ""),
        ("blank control-plane", "", "error control-plane-host"),
    ],
)
def test_join(changes, actions, findings):
    result = planned(JOIN, *changes.split())
    assert (steps(result), said(result)) == (actions, findings)


def test_a_join_that_only_replaces_credentials_says_that_given_settings_are_not_applied():
    result = planned(for_join(replace(GOAL, has_settings=True)), "client-expired")
    assert (result.enrolment, said(result)) == (None, "warning option-unsupported")


def test_a_join_without_a_serving_certificate_says_that_the_kubelet_will_ask():
    result = planned(for_join(GOAL, serving="never"), "blank", "kubelets-ask", "token-redeemed")
    assert said(result) == "warning serving-csr-unapproved" and not result.enrolment.signed_serving


@pytest.mark.parametrize("changes", [["ca-replaced"], ["another-profile"], []])
def test_another_membership_is_replaced_only_with_force(changes):
    name, reached = (None if changes else "w2"), change(cluster__failure=None, cluster__node=None)
    assert planned(for_join(GOAL, name=name), *changes, reached).refusals
    forced = planned(for_join(GOAL, name=name, force=True), *changes, reached)
    assert forced.enrolment and not forced.refusals


def test_force_does_not_move_a_node_to_a_cluster_that_nobody_vouched_for():
    unpinned = change(cluster__facts=replace(FACTS, vouched=False), cluster__failure=None)
    [refusal] = planned(for_join(GOAL, force=True), "ca-replaced", unpinned).refusals
    assert "CA pin or CA file" in refusal.fix


def test_a_name_that_another_machine_has():
    taken = change(cluster__node=replace(NODE, machine_id="b" * 32), cluster__registered=True)
    assert said(planned(JOIN, "blank", taken)) == "error node-name-taken"
    assert not planned(JOIN, "blank", taken, "token-bound").refusals
    assert "Taking over" in planned(for_join(GOAL, force=True), "blank", taken).notes[0][1]
    assert "belongs to this machine" in planned(JOIN, "blank", change(cluster__node=NODE)).notes[0][1]


@pytest.mark.parametrize(
    ("node", "machine", "is_same"),
    [
        ({"system_uuid": "U"}, Machine("rebuilt", "u"), True),
        ({"system_uuid": "U"}, Machine("a" * 32, "cloned"), False),
        ({"system_uuid": "U", "addresses": SubjectAltNames()}, Machine("a container", "u"), False),
        ({"ready": False}, Machine("rebuilt", ""), True),
        ({}, Machine("other", ""), False),
    ],
)
def test_whose_node_it_is(node, machine, is_same):
    assert is_same_machine(replace(NODE, **node), machine, (IP,)) is is_same


def test_a_record_keeps_no_backup_of_what_the_systems_own_leave_has_rewritten():
    own, timer = Original("/snap/args/kubelet", "absent"), Original("/etc/renew.timer", "absent")
    record, standalone = (
        replace(RECORD, originals=(own, timer)),
        Installed(KUBECONFIG, standalone_folder="/snap"),
    )
    assert current_record(record, standalone).originals == (timer,)
    for phase in ("installing", "leaving"):
        assert current_record(replace(record, phase=phase), standalone).originals == (own, timer)


def test_a_record_says_nothing_of_a_node_that_another_tool_has_joined_since():
    assert current_record(RECORD, WORKING.installed) is RECORD
    assert current_record(None, WORKING.installed) is None
    for other in (observed("ca-replaced"), observed(change(installed__client=pair(name="system:node:w2")))):
        record = current_record(RECORD, other.installed)
        assert (record.origin, record.previous) == ("repair", RECORD)


@pytest.mark.parametrize(
    ("changes", "given", "pinned", "is_explained"),
    [
        ("", (), (), False),
        ("", (IP,), (IP,), False),
        ("kubelet-picks-no-address", (), (IP,), True),
        ("kubelet-picks-no-address cloud-provider", (), (), False),
        ("cloud-provider", (IP,), (IP,), False),
    ],
)
def test_when_a_new_node_is_pinned(changes, given, pinned, is_explained):
    result = planned(for_join(GOAL, ips=given), "blank", *changes.split())
    assert (result.enrolment.pinned_ips, bool(result.notes)) == (pinned, is_explained)


def test_repair_moves_the_address_and_the_certificate_follows():
    result = planned(for_repair(ips=(NEW_IP,)), "address-changed")
    assert (steps(result), said(result)) == ("pin_address, request serving", "")
    assert result.action(Step.REQUEST).names == SubjectAltNames.of([NAME, NEW_IP])


def test_a_serving_request_waits_only_for_a_node_that_has_yet_to_move():
    moving = planned(for_repair(ips=(NEW_IP,)), "address-changed")
    assert moving.action(Step.REQUEST).ips == (NEW_IP,)
    staying = planned(for_repair(ips=(IP,)), serves(serving(ca=FORMER)))
    assert staying.action(Step.REQUEST).ips == ()


def test_moving_one_family_keeps_the_other_and_their_order():
    dual = change(host__addresses=(NEW_IP, IP6), installed__settings__pinned_ips=(IP6, IP))
    assert planned(for_repair(ips=(NEW_IP,)), dual).action(Step.PIN_ADDRESS).ips == (IP6, NEW_IP)


def test_an_address_that_is_not_moved_is_not_claimed():
    for desired, changes in (
        (for_join(GOAL, ips=(NEW_IP,)), []),
        (for_repair(ips=(NEW_IP,)), ["address-not-editable"]),
    ):
        result = planned(desired, "address-changed", *changes)
        assert not result.action(Step.PIN_ADDRESS) and said(result).startswith("error node-ip-wrong")


def test_a_new_ca_takes_the_operators_word_and_brings_new_certificates():
    former = refused(
        installed__client=pair(ca=FORMER),
        installed__cas={KUBECONFIG: FORMER_CA},
        installed__server=replace(SERVER, ca=FORMER_CA),
    )
    old_serving = serves(serving(ca=FORMER))
    result = planned(for_repair(has_secret=True, names_a_ca=True), former, old_serving)
    assert steps(result) == "replace_ca, enrol client, request serving"
    assert steps(planned(for_repair(names_a_ca=True), former)) == ""
    assert steps(planned(REPAIR, "endpoint-moved")) == "move_endpoint"


def test_an_outage_that_stops_a_repair_comes_before_what_its_token_would_have_removed():
    changes = ["client-expired", unreachable("api-server-down")]
    assert said(planned(REPAIR, *changes)) == "error client-cert-expired, error api-server-down"
    assert said(planned(WITH_TOKEN, *changes)) == "error api-server-down, error client-cert-expired"


def test_urgent_work_does_not_wait_for_a_serving_certificate_that_nothing_needs():
    changes = ["client-expired", "serving-self-signed", "kubelets-unverified"]
    result = planned(WITH_TOKEN, *changes)
    assert (steps(result), result.explained) == ("enrol client", {SERVING})
    always = for_repair(has_secret=True, serving="always")
    assert steps(planned(always, *changes)) == "enrol client, request serving"


@pytest.mark.parametrize("restart", ["restart-owed", "stopped"])
def test_a_restart_does_not_put_off_a_serving_certificate_that_is_owed_or_needs_no_wait(restart):
    changes = ["serving-self-signed", "kubelets-unverified", restart]
    assert steps(planned(REPAIR, *changes)) == "restart"
    assert "request serving" in steps(planned(for_repair(approve=True), *changes))
    for owed in (change(has_pending_serving=True), change(installed__settings__needs_serving=True)):
        assert "request serving" in steps(planned(REPAIR, *changes, owed))


def test_verification_asks_for_nothing_twice_and_waives_no_outage():
    forced = for_renew(force=True)
    first = planned(forced)
    assert steps(first) == "request client, request serving"
    rest = after(forced, first, went_without=False, restarted=True)
    assert (steps(planned(rest)), said(planned(rest))) == ("", "")
    for fault in ("outage", "stopped"):
        assert said(planned(rest, fault)).startswith("error")
    rest = after(REPAIR, planned(REPAIR, "stopped"), went_without=False, restarted=True)
    assert (steps(planned(rest, "stopped")), said(planned(rest, "stopped"))) == (
        "",
        "error node-not-registered",
    )


def test_advice_suits_the_system_and_does_not_follow_another_users_kubeconfig():
    own = change(advice__target_from=("add-node", "TARGET"))
    for fault in ("client-expired", "ca-replaced", "renamed-by-a-flag"):
        assert "`add-node`" in planned(Desired(), fault, own).findings[0].fix
    untrusted = change(advice__kubeconfig_is_trusted=False)
    for fault in ("client-expired", "renamed-by-a-flag"):
        fix = planned(Desired(), fault, untrusted).findings[0].fix
        assert "--discovery-token-ca-cert-hash PIN" in fix and SERVER.endpoint.url not in fix


def test_a_node_whose_endpoint_is_not_certified_is_told_how_to_move():
    assert "repair HOST:PORT" in planned(Desired(), "server-name-not-certified").findings[0].fix


def test_a_layout_that_is_not_understood_is_never_called_broken():
    result = planned(Desired(), "client-unreadable", "unsupported", "serving-expired")
    assert said(result) == "error layout-unsupported, error serving-cert-expired"
    assert {finding.fix for finding in result.findings} == {"Use that program."}


@pytest.mark.parametrize("files", ["file-stale", "kubeconfig-lost"])
def test_an_unsupported_layouts_files_hide_no_stopped_agent(files):
    result = planned(Desired(), files, "unsupported", "stopped")
    assert said(result) == "warning layout-unsupported, error node-not-registered"


def test_a_rejoin_moves_a_working_endpoint_only_where_the_operator_says():
    for server, moves in (
        (SERVER.endpoint, True),
        (observed("endpoint-moved").installed.server.endpoint, False),
    ):
        result = planned(for_join(replace(GOAL, server=server)), "endpoint-moved", "client-expired")
        assert bool(result.action(Step.MOVE_ENDPOINT)) is moves


@pytest.mark.parametrize(
    ("backends", "dials_ipv6", "target", "actions", "findings"),
    [
        ([ENDPOINT6], False, ENDPOINT, "move_endpoint", ""),
        ([ENDPOINT], False, ENDPOINT6, "", "error ipv6-address-mishandled"),
        ([ENDPOINT], True, ENDPOINT6, "move_endpoint", ""),
        ([ENDPOINT6, ENDPOINT], True, ENDPOINT, "", ""),
    ],
)
def test_repair_moves_a_proxy_only_where_it_can_go(backends, dials_ipv6, target, actions, findings):
    node = proxied(*backends, dials_ipv6=dials_ipv6, cluster__server=replace(SERVER, endpoint=target))
    result = planned(REPAIR, node)
    assert (steps(result), said(result)) == (actions, findings)


def test_a_node_that_serves_its_client_certificate_gets_a_serving_one_on_request():
    assert steps(planned(for_repair(serving="always"), "serves-its-client-certificate")) == "request serving"


def test_a_pin_that_the_node_has_already_leaves_the_operators_bundle_alone():
    pinned = for_repair(names_a_ca=True)
    assert steps(planned(pinned, "ca-file-is-a-bundle")) == ""
    assert planned(pinned, "ca-file-foreign").action(Step.REPLACE_CA).paths == (CA_FILE,)


def test_a_stopped_kubelet_is_started_whether_or_not_a_request_is_approved():
    assert steps(planned(REPAIR, "serving-self-signed", "stopped")) == "request serving, restart"
    assert steps(planned(REPAIR, "serving-self-signed", "kubelets-unverified", "stopped")) == "restart"
    assert steps(planned(REPAIR, "node-not-annotated", "port-closed")) == "restart, annotate"


def test_renew_does_nothing_without_a_server():
    result = planned(for_renew(force=True), "kubeconfig-lost", change(cluster=ClusterView()))
    assert (steps(result), said(result)) == ("", "error credential-file-broken")


def test_of_two_addresses_of_one_family_the_first_is_pinned():
    both = change(host__addresses=(IP, NEW_IP))
    assert planned(for_repair(ips=(NEW_IP, IP)), both).action(Step.PIN_ADDRESS).ips == (NEW_IP,)
    assert not planned(for_repair(ips=(IP, NEW_IP)), both).action(Step.PIN_ADDRESS)


def test_a_target_that_the_nodes_ca_did_not_sign_for_needs_a_secret():
    assert said(planned(REPAIR, change(cluster__server=None))) == "error node-ca-wrong"


def test_new_credentials_from_an_issuer_that_names_its_server_later_change_no_endpoint():
    assert steps(planned(WITH_TOKEN, "client-expired", change(cluster__server=None))) == "enrol client"


def test_before_the_cluster_is_verified_a_join_keeps_nothing_of_the_node():
    assert planned(JOIN, change(cluster=ClusterView())).enrolment


def test_a_serving_certificate_that_a_flag_names_is_not_asked_for():
    result = planned(REPAIR, "serving-expired", "serving-named-by-a-flag")
    assert (steps(result), result.findings[0].fix) == ("", "Take the flag out.")
