"""What `kubejoin doctor` takes a machine for, and how it ranks what it finds. No cluster is needed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubejoin.doctor.machine.answer import verdict
from kubejoin.doctor.machine.health import health_of
from kubejoin.doctor.machine.kind import Kind, Traces, kind_of
from kubejoin.doctor.machine.ranking import Health, Origin, SourceFindings, rank
from kubejoin.doctor.machine.survey import Agent, Survey
from kubejoin.findings import Cause, Finding
from kubejoin.host.unit_state import UnitState
from kubejoin.systems.footprints import FOOTPRINTS
from kubejoin.systems.registry import PROFILES

DOWN, UP, UNKNOWN = Health(False), Health(True, True, True), Health(None, True)
FALLBACK = Finding(Cause.FAILURE_UNRECOGNISED, "error", "unexplained", fix="look further")


def saying(origin, *slugs):
    """A slug that ends in ? is a warning."""
    return SourceFindings(
        origin,
        tuple(
            Finding(
                Cause(slug.rstrip("?")),
                "warning" if slug.endswith("?") else "error",
                f"{origin.name} says {slug}",
                (f"{origin.name} saw {slug}",),
                f"fix of {origin.name}",
            )
            for slug in slugs
        ),
    )


def sources(**said):
    return [saying(Origin[name.upper()], *slugs.split()) for name, slugs in said.items()]


def ranked(health, **said):
    marks = {"error": "", "warning": "?", "info": "."}
    return " ".join(f"{f.cause}{marks[f.severity]}" for f in rank(sources(**said), health, FALLBACK))


@pytest.mark.parametrize(
    ("seen", "kind"),
    [
        ("", Kind.NONE),
        ("kubeconfig", Kind.WORKSTATION),
        ("kubeconfig boot_failure", Kind.WORKSTATION),
        ("boot_failure", Kind.HALF_JOINED),
        ("begun kubeconfig", Kind.HALF_JOINED),
        ("bootstrap", Kind.HALF_JOINED),
        ("bootstrap control_plane", Kind.HALF_JOINED),
        ("unfinished credential control_plane", Kind.HALF_JOINED),
        ("credential bootstrap begun boot_failure kubeconfig", Kind.NODE),
        ("control_plane begun kubeconfig", Kind.CONTROL_PLANE),
        ("control_plane credential bootstrap", Kind.CONTROL_PLANE),
    ],
)
def test_the_kind_of_a_machine(seen, kind):
    found, reasons = kind_of(Traces(**{name: (name,) if name == "begun" else name for name in seen.split()}))
    assert found is kind and reasons and all(reasons)


def test_every_profile_has_a_footprint():
    assert set(PROFILES) <= set(FOOTPRINTS)


def test_live_beats_a_log_and_a_root_cause_beats_a_live_symptom():
    said = {"agent_log": "host-not-ready", "machine": "node-not-registered clock-skew"}
    assert ranked(DOWN, **said) == "clock-skew host-not-ready node-not-registered"


def test_a_failed_script_follows_the_cause_of_its_failure_and_precedes_the_symptoms():
    said = {"machine": "node-not-joined", "boot_status": "bootstrap-script-failed"}
    assert ranked(DOWN, **said) == "bootstrap-script-failed node-not-joined"
    assert (
        ranked(DOWN, **said, boot_log="token-wrong") == "token-wrong bootstrap-script-failed node-not-joined"
    )


def test_one_cause_appears_once_with_all_its_evidence_and_every_live_fix():
    said = sources(agent_log="node-ca-wrong", cluster="node-ca-wrong", machine="node-ca-wrong")
    [finding] = rank(said, DOWN, FALLBACK)
    assert (finding.summary, finding.fix) == ("MACHINE says node-ca-wrong", "fix of MACHINE")
    assert finding.evidence == (
        "MACHINE saw node-ca-wrong",
        "also: CLUSTER says node-ca-wrong",
        "CLUSTER saw node-ca-wrong",
        "its fix: fix of CLUSTER",
        "AGENT_LOG saw node-ca-wrong",
    )


def test_a_probe_settles_what_a_log_leaves_open():
    log = "token-expired-or-unknown token-not-signed? bootstrap-auth-disabled?"
    assert ranked(DOWN, agent_log=log) == log
    [finding] = rank(sources(agent_log=log, machine="token-not-signed"), DOWN, FALLBACK)
    assert finding.cause == "token-not-signed" and finding.evidence[-1].startswith("AGENT_LOG")


def test_old_errors_do_not_fail_a_node_that_works():
    said = {
        "agent_log": "api-server-down api-port-blocked? node-not-ready failure-unrecognised",
        "boot_status": "bootstrap-script-failed",
    }
    assert ranked(UP, **said) == "api-server-down. bootstrap-script-failed."
    assert ranked(UP, agent_log="control-plane-tunnel-down") == "control-plane-tunnel-down?"
    assert ranked(UP, machine="serving-cert-expired", **said).startswith("serving-cert-expired ")


def test_a_log_stands_where_the_node_could_not_be_observed():
    assert ranked(UNKNOWN, agent_log="cloud-identity-unmapped") == "cloud-identity-unmapped"
    assert ranked(UNKNOWN) == ""


def test_an_outage_that_is_over_does_not_explain_a_stopped_agent():
    health = Health(False, True, True, frozenset({Cause.API_SERVER_DOWN}))
    said = {"machine": "node-not-registered", "agent_log": "api-server-down", "boot_log": "token-wrong"}
    assert ranked(health, **said) == "node-not-registered failure-unrecognised api-server-down. token-wrong."


def test_the_log_of_an_agent_that_was_stopped_is_not_why_it_is_down():
    said = {"machine": "node-not-registered", "agent_log": "host-not-ready clock-skew? failure-unrecognised"}
    assert ranked(Health(False, True, is_stopped=True), **said) == "node-not-registered host-not-ready?"


def test_a_kubelet_that_waits_for_its_files_is_no_cause():
    health = Health(False, expected_before_a_join=frozenset({Cause.KUBELET_CONFIG_WRONG}))
    said = {"machine": "node-not-joined", "agent_log": "kubelet-config-wrong", "boot_log": "token-wrong"}
    assert ranked(health, **said) == "token-wrong node-not-joined"


def test_neither_a_serving_certificate_nor_another_node_explains_a_node_that_is_down():
    said = {"machine": "serving-cert-self-signed node-not-registered"}
    assert ranked(DOWN, **said) == "node-not-registered failure-unrecognised serving-cert-self-signed"
    assert ranked(DOWN, cluster="node-ip-wrong") == "node-ip-wrong failure-unrecognised"


@pytest.mark.parametrize("log", ["", "cni-not-ready", "node-not-ready failure-unrecognised"])
def test_a_missing_network_plug_in_is_a_warning_as_in_status(log):
    findings = rank(sources(machine="cni-not-ready?", agent_log=log), DOWN, FALLBACK)
    assert [(each.cause, each.severity) for each in findings] == [("cni-not-ready", "warning")]
    assert "not Ready" in verdict(Kind.NODE, False, findings, [])


def test_a_missing_network_plug_in_hides_no_other_fault():
    said = {"machine": "cni-not-ready?", "agent_log": "join-image-unavailable cni-not-ready"}
    assert ranked(DOWN, **said) == "join-image-unavailable cni-not-ready?"
    for source in ("cluster", "agent_log"):  # Another node's, and a log's mere alternative.
        assert ranked(DOWN, **{source: "cni-not-ready?"}) == "failure-unrecognised cni-not-ready?"


def test_a_failure_that_a_log_does_not_recognise_gives_way_to_a_known_cause():
    assert ranked(DOWN, machine="clock-skew", agent_log="failure-unrecognised") == "clock-skew"
    said = sources(boot_status="bootstrap-script-failed", boot_log="failure-unrecognised")
    [finding] = rank(said, DOWN, FALLBACK)
    assert finding.evidence == (
        "BOOT_STATUS saw bootstrap-script-failed",
        "BOOT_LOG saw failure-unrecognised",
    )


SOME = ["clock-skew", "token-wrong", "node-not-ready", "bootstrap-script-failed", "failure-unrecognised"]
SLUGS = st.lists(st.sampled_from([*SOME, *(f"{slug}?" for slug in SOME), "serving-cert-expired"]), max_size=4)
CAUSES = st.frozensets(st.sampled_from([Cause(slug) for slug in SOME]))


@given(
    st.dictionaries(st.sampled_from(Origin), SLUGS),
    st.builds(Health, st.sampled_from([True, False, None]), st.booleans(), st.booleans(), CAUSES, CAUSES),
)
def test_whatever_is_found(said, health):
    findings = rank([saying(origin, *slugs) for origin, slugs in said.items()], health, FALLBACK)
    errors = {each.cause for each in findings if each.severity == "error"}
    live = {slug for origin, slugs in said.items() if origin.is_a_probe for slug in slugs if "?" not in slug}
    assert len({each.cause for each in findings}) == len(findings)
    assert {each.cause for each in findings[: len(errors)]} == errors >= live
    assert errors or health.works is not False
    assert errors == live or not health.works


def works(kind, running=None, **results):
    state = None if running is None else UnitState(True, running, not running, None, 0)
    found = Survey(Traces(), (Agent(FOOTPRINTS["kubelet"], ("kubelet",), state),))
    return health_of(kind, found, results).works


def node(failed=None, **fields):
    checks = [{"name": failed, "status": "failed"}] if failed else []
    return {"accepted": True, "registered": True, "ready": True, "checks": checks} | fields


def test_a_machine_works_only_when_that_was_observed():
    unasked = node(accepted=None, registered=None, ready=None)
    assert works(Kind.NODE, True, node=node()) is works(Kind.NODE, True, node=node("serving")) is True
    assert works(Kind.NODE, True, node=unasked) is works(Kind.NODE, True, node=node("files")) is None
    assert works(Kind.NODE, False, node=unasked) is False
    for broken in (node("agent"), node(ready=False), node(registered=False), node(others=[node("client")])):
        assert works(Kind.NODE, True, node=broken) is False
    assert works(Kind.CONTROL_PLANE, True, cluster={"version": "v1.34.3"}) is True
    assert (
        works(Kind.CONTROL_PLANE, False, cluster={"version": "v1.34.3"}) is works(Kind.CONTROL_PLANE) is False
    )


def test_another_cluster_does_not_show_that_this_control_plane_works():
    found, results = (
        Survey(Traces(), (Agent(FOOTPRINTS["k0s"], (), None),)),
        {"cluster": {"version": "v1.34.3"}},
    )
    assert health_of(Kind.CONTROL_PLANE, found, results, is_own_cluster=False).works is None


def test_the_verdict_claims_no_more_than_was_seen():
    assert verdict(Kind.NODE, True, [], []) == "It works, and no error was found."
    assert verdict(Kind.NODE, True, [], ["logs"]).endswith("Not checked: logs.")
    for health, unchecked in ((None, ["cluster"]), (True, ["process"])):
        assert "could not confirm" in verdict(Kind.NODE, health, [], unchecked)
