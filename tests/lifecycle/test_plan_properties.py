"""What holds of every plan, whatever is wrong with the node at once."""

from datetime import timedelta

from hypothesis import given, settings
from hypothesis import strategies as st
from support.observed import CHANGES, IP, NAME, NEW_IP, NOW, observed

from kubejoin.lifecycle.agent_faults import SETTLED_SECONDS
from kubejoin.lifecycle.desires import for_join, for_renew, for_repair
from kubejoin.lifecycle.model import Access, Desired, JoinGoal, Step, waived
from kubejoin.lifecycle.plan import plan

_COMMON = {
    "serving": st.sampled_from(["auto", "always", "never"]),
    "name": st.sampled_from([None, NAME, "w2"]),
    "ips": st.sampled_from([(), (IP,), (NEW_IP,)]),
    "force": st.booleans(),
}
NODES = st.lists(st.sampled_from(sorted(CHANGES)), max_size=4, unique=True)
JOINS = st.builds(for_join, st.just(JoinGoal(NAME)), **_COMMON)
REPAIRS = st.builds(for_repair, has_secret=st.booleans(), names_a_ca=st.booleans(), **_COMMON)
RENEWALS = st.builds(for_renew, force=st.booleans(), approve=st.booleans())
COMMANDS = JOINS | REPAIRS | RENEWALS
many = settings(max_examples=500)


def steps(planned):
    return set() if planned.refusals else {action.step for action in planned.actions}


def story(finding):
    return finding.cause, finding.summary, finding.evidence


def errors(planned):
    return [finding for finding in planned.findings if finding.severity == "error"]


@many
@given(NODES)
def test_status_changes_nothing_and_has_a_fix_for_each_fault(changes):
    planned = plan(observed(*changes), Desired(), NOW)
    assert planned.actions == () and all(finding.fix for finding in planned.findings)


@many
@given(NODES, COMMANDS)
def test_a_command_that_does_nothing_and_succeeds_hides_no_error_of_status(changes, desired):
    node = observed(*changes)
    planned, status = plan(node, desired, NOW), plan(node, Desired(), NOW)
    if not planned.actions and not errors(planned):
        let_pass = [story(fault.finding) for fault in planned.faults if fault.waiver in desired.waivers]
        hidden = [finding for finding in errors(status) if story(waived(finding)) not in let_pass]
        if desired.join and not node.host.live:  # The agent will go by another machine's clock.
            hidden = [finding for finding in hidden if finding.as_warning() not in planned.findings]
        assert hidden == []


@many
@given(NODES)
def test_no_error_means_that_the_current_process_was_seen_to_work(changes):
    node = observed(*changes)
    if node.process and node.cluster.access is Access.ACCEPTED and not errors(plan(node, Desired(), NOW)):
        process, on_disk = node.process, node.installed.serving
        assert process.state == "running"
        started = NOW - timedelta(seconds=process.uptime)
        has_posted = node.cluster.node.heartbeat >= started - timedelta(seconds=1)  # It is rounded down.
        assert has_posted or node.cluster.lease_renewed >= started
        assert process.uptime >= SETTLED_SECONDS or (process.initialized and has_posted)
        if not node.installed.settings.serves_client:
            assert process.served == on_disk.chain if on_disk else process.served


@many
@given(NODES)
def test_a_repair_is_advised_only_where_it_would_do_something(changes):
    node = observed(*changes)
    status = plan(node, Desired(), NOW)
    first = [*errors(status), *status.findings][:1]
    if first and first[0].fix.endswith(("Run: kubejoin repair", "t, run: kubejoin repair")):
        repair = plan(node, for_repair(), NOW)
        # Other work does not wait for a signed certificate in place of a self-signed one that does no harm.
        may_wait = first[0].cause == "serving-cert-self-signed" and first[0].severity != "error"
        assert steps(repair) and (may_wait or first[0] not in repair.findings)


@many
@given(NODES, COMMANDS)
def test_each_step_has_the_permission_that_it_needs(changes, desired):
    node = observed(*changes)
    planned = plan(node, desired, NOW)
    taken = steps(planned)
    assert Step.REPLACE_CA not in taken or desired.names_a_ca
    assert Step.ENROL not in taken or desired.has_secret or planned.recovers
    assert not planned.recovers or (node.recovery.keys and node.installed.client.leaf.not_after < NOW)
    assert Step.CONFIGURE not in taken or desired.join
    assert Step.PIN_ADDRESS not in taken or desired.ips
    upkeep = {Step.REQUEST, Step.RESTART, Step.TAKE_UP_CA, Step.REGISTER}
    assert desired.join or desired.repairs or planned.recovers or taken <= upkeep
    assert not (taken and node.installed.control_plane_file)
    if planned.enrolment and node.installed.settings.external_cloud:
        assert planned.enrolment.pinned_ips == desired.ips


@many
@given(NODES, JOINS)
def test_a_join_rewrites_a_finished_nodes_settings_only_with_force(changes, desired):
    node = observed(*changes)
    is_finished = node.installed.settings.complete and (node.record is None or node.record.is_complete)
    if is_finished and node.installed.node_name and not desired.force:
        assert Step.CONFIGURE not in steps(plan(node, desired, NOW))
