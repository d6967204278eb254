"""Tokens and bindings when another run comes between, a reply is lost, or a step fails."""

import json
import os
import resource
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import pytest
from support.admin import SECRETS, admin, token_ids
from support.cli import KUBEJOIN, finish, running
from support.network import intercepting, kubeconfig_through, losing_replies

import kubejoin
from kubejoin.cluster.binding import COLLECTION, Binding, binding_path
from kubejoin.cluster.publication import PATH
from kubejoin.cluster.token_secret import secret_path
from kubejoin.run import Clock

FORBIDDEN = 403, {}, json.dumps({"kind": "Status", "message": "forbidden"}).encode()


@pytest.fixture(scope="module", autouse=True)
def prepared(kubeadm):
    assert kubejoin.prepare_cluster(kubejoin.PrepareOptions(kubeconfig=kubeadm.admin_kubeconfig)).ok


@pytest.fixture
def through(kubeadm, tmp_path):
    """Gives a kubeconfig whose requests go through `meddle`."""

    @contextmanager
    def kubeconfig(meddle):
        with intercepting(kubeadm, meddle) as front:
            yield kubeconfig_through(front, kubeadm.admin_kubeconfig, tmp_path / "kubeconfig")

    return kubeconfig


@pytest.fixture
def pass_deadline(monkeypatch):
    """Moves every run's clock on by an hour."""
    real = Clock.monotonic
    return lambda: monkeypatch.setattr(Clock, "monotonic", lambda clock: real(clock) + 3600)


def create(kubeconfig, node=None, *ips, **flags):
    return kubejoin.create_token(kubejoin.TokenOptions(kubeconfig=kubeconfig, node=node, ips=ips, **flags))


def set_binding(kubeconfig, node, *ips):
    return kubejoin.set_binding(kubejoin.BindingOptions(kubeconfig=kubeconfig, node=node, ips=ips))


def stored(cluster):
    """The tokens' ids, and every ConfigMap among the bindings with its annotations."""
    items = cluster.api("GET", COLLECTION)["items"]
    bindings = {
        each["metadata"]["name"]: (each.get("data"), each["metadata"].get("annotations")) for each in items
    }
    return token_ids(cluster), {name: value for name, value in bindings.items() if name.startswith("node.")}


def left_behind(report):
    return [each.fix for each in report.findings if each.cause == "token-left-behind"]


def test_of_runs_at_once_for_one_address_exactly_one_succeeds(kubeadm, through):
    gate, (tokens, bindings) = threading.Barrier(4), stored(kubeadm)
    waiting = iter(range(4))

    def together(method, path, forward):
        if (method, path) == ("POST", COLLECTION) and next(waiting, None) is not None:
            gate.wait(60)  # Each has looked, and has seen no other.
        return forward()

    with through(together) as kubeconfig, ThreadPoolExecutor(4) as pool:
        runs = [
            pool.submit([create, set_binding][n % 2], kubeconfig, f"race-{n}", "198.51.100.1")
            for n in range(4)
        ]
        reports = [run.result() for run in runs]
    (winner,) = (each.result for each in reports if each.ok)
    assert [each.findings[0].cause for each in reports if not each.ok] == ["identity-taken"] * 3
    assert stored(kubeadm)[1].keys() - bindings.keys() == {f"node.{winner['node']}"}
    assert token_ids(kubeadm) - tokens == ({winner["token"][:6]} if "token" in winner else set())


@pytest.mark.parametrize("has_binding", [False, True])
def test_a_run_that_stands_still_blocks_nobody_and_cannot_write_later(kubeadm, through, has_binding):
    slow, quick, address = (
        f"slow-{has_binding}".lower(),
        f"quick-{has_binding}",
        f"198.51.100.{2 + has_binding}",
    )
    if has_binding:
        assert set_binding(kubeadm.admin_kubeconfig, slow, "198.51.100.4").ok
    patches, meanwhile = [], []

    def stand_still(method, path, forward):
        patches.extend([path] if (method, path) == ("PATCH", binding_path(slow)) else [])
        if len(patches) == 1 + has_binding and not meanwhile:  # This one would write the binding.
            meanwhile.append(admin(kubeadm, "binding", "list").causes)
            meanwhile.append(create(kubeadm.admin_kubeconfig, quick, address))
        return forward()

    before = token_ids(kubeadm)
    with through(stand_still) as kubeconfig:
        assert create(kubeconfig, slow, address).findings[0].cause == "identity-taken"
    assert ("interrupted" in meanwhile[0]) != has_binding
    assert token_ids(kubeadm) - before == {meanwhile[1].result["token"][:6]}
    assert admin(kubeadm, "binding", "list").causes == []


def test_every_write_may_lose_its_reply(kubeadm, tmp_path):
    earlier = create(kubeadm.admin_kubeconfig, "lossy", "198.51.100.5").result["token"][:6]
    before = token_ids(kubeadm)
    with losing_replies(kubeadm) as front:
        kubeconfig = kubeconfig_through(front, kubeadm.admin_kubeconfig, tmp_path / "kubeconfig")
        token_id = create(kubeconfig, "lossy", "198.51.100.6").result["token"][:6]
        assert kubejoin.prepare_cluster(kubejoin.PrepareOptions(kubeconfig=kubeconfig)).ok
    assert {("POST", SECRETS), ("PATCH", binding_path("lossy"))} <= set(front.lost)
    assert token_ids(kubeadm) == before - {earlier} | {token_id}
    assert Binding.of(kubeadm.api("GET", binding_path("lossy"))).token_id == token_id


@pytest.mark.parametrize(
    ("last_write", "has_binding"),
    [(1, False), (2, False), (2, True), (3, False), (3, True)],
    ids=["secret", "placeholder", "intent", "first-binding", "later-binding"],
)
def test_a_write_that_is_unanswered_at_the_deadline_is_taken_back(
    kubeadm, through, pass_deadline, has_binding, last_write
):
    node, number = f"late-{last_write}-{has_binding}".lower(), 10 + 2 * last_write + has_binding
    if has_binding:
        assert create(kubeadm.admin_kubeconfig, node, f"198.51.100.{number}").ok
    before, writes = stored(kubeadm), []

    def lose_one(method, path, forward):
        answer = forward()
        if method != "GET" and path.startswith((SECRETS, COLLECTION)):
            writes.append(path)
            if len(writes) == last_write:
                return pass_deadline()
        return answer

    with through(lose_one) as kubeconfig:
        report = create(kubeconfig, node, f"198.51.100.{100 + number}")
    assert (report.exit_code, report.result, left_behind(report)) == (1, {}, [])
    assert stored(kubeadm) == before


@pytest.mark.parametrize("command", ["prepare", "same token"])
def test_an_unanswered_post_costs_no_other_token_and_leaves_none(kubeadm, through, pass_deadline, command):
    token = create(kubeadm.admin_kubeconfig, ttl=0).result["token"]
    before = token_ids(kubeadm)

    def lose_the_post(method, path, forward):
        answer = forward()
        return pass_deadline() if (method, path) == ("POST", SECRETS) else answer

    with through(lose_the_post) as kubeconfig:
        if command == "prepare":
            assert not kubejoin.prepare_cluster(kubejoin.PrepareOptions(kubeconfig=kubeconfig)).ok
        else:
            assert not create(kubeconfig, token=token, ttl=0).ok
    assert token_ids(kubeadm) == before


def test_what_cannot_be_deleted_is_named_with_the_command_that_does(kubeadm, through, tmp_path):
    earlier = create(kubeadm.admin_kubeconfig, "kept", "198.51.100.7").result["token"][:6]
    before = token_ids(kubeadm)
    (tmp_path / "file").touch()

    def keep_secrets(method, path, forward):
        return FORBIDDEN if method == "DELETE" and path.startswith(SECRETS) else forward()

    with through(keep_secrets) as kubeconfig:
        replacing = create(kubeconfig, "kept", "198.51.100.7")
        failed = create(kubeconfig, discovery_file=tmp_path / "file" / "x")
        probing = kubejoin.prepare_cluster(kubejoin.PrepareOptions(kubeconfig=kubeconfig))
    assert (replacing.ok, failed.findings[0].cause) == (True, "file-access-failed")
    assert left_behind(replacing) == [f"Run: kubejoin token delete {earlier}"]
    for report in (replacing, failed, probing):
        admin(kubeadm, *left_behind(report)[0].split()[2:]).succeeded()
    assert token_ids(kubeadm) == before - {earlier} | {replacing.result["token"][:6]}


def test_a_deadline_after_the_binding_still_gives_the_token(kubeadm, through, pass_deadline):
    def end_at_signing(method, path, forward):
        is_bound = "node.given" in stored(kubeadm)[1] if path == PATH else False
        return pass_deadline() if is_bound else forward()

    with through(end_at_signing) as kubeconfig:
        report = create(kubeconfig, "given", "198.51.100.8")
    assert report.ok and "token-not-signed" in [each.cause for each in report.findings]
    assert report.result["token"][:6] in token_ids(kubeadm)


def test_ctrl_c_takes_the_token_and_its_binding_back(kubeadm):
    def interrupt(progress):
        if progress.message == f"PATCH {binding_path('stopped')}: 200":
            raise KeyboardInterrupt

    before = stored(kubeadm)
    options = kubejoin.TokenOptions(kubeconfig=kubeadm.admin_kubeconfig, node="stopped", ips=["198.51.100.9"])
    with pytest.raises(KeyboardInterrupt):
        kubejoin.create_token(options, progress=interrupt)
    assert stored(kubeadm) == before


def test_clean_up_reads_no_kubeconfig(kubeadm, tmp_path):
    """A pipe gives its content once, and a file may name another cluster by then."""
    before, (reader, writer) = stored(kubeadm), os.pipe()
    os.write(writer, kubeadm.admin_kubeconfig.read_bytes())
    os.close(writer)
    (tmp_path / "file").touch()
    try:
        report = create(f"/dev/fd/{reader}", discovery_file=tmp_path / "file" / "x", timeout=25)
    finally:
        os.close(reader)
    assert [each.cause for each in report.findings] == ["file-access-failed"]
    assert stored(kubeadm) == before


@pytest.mark.parametrize(
    ("reply", "deletes", "cause"),
    [
        ("lost", True, "token-expired-or-unknown"),
        ("late", True, "token-expired-or-unknown"),
        ("lost", False, "identity-taken"),
    ],
)
def test_a_run_that_is_overtaken_fails_and_spares_the_other_token(kubeadm, through, reply, deletes, cause):
    node, address = f"overtaken-{reply}-{deletes}".lower(), f"198.51.100.{30 + deletes + (reply == 'late')}"
    before, others = token_ids(kubeadm), []
    if (reply, deletes) == ("lost", True):  # Only the run that is overtaken knows of this token.
        assert create(kubeadm.admin_kubeconfig, node, address).ok

    def spare_secrets(method, path, forward):
        return FORBIDDEN if method == "DELETE" else forward()

    def overtake(method, path, forward):
        answer = forward()
        if (method, path) != ("PATCH", binding_path(node)) or others:
            return answer
        if json.loads(answer[2])["metadata"].get("annotations"):  # Only the intent so far.
            return answer
        with nullcontext(kubeadm.admin_kubeconfig) if deletes else through(spare_secrets) as second:
            others.append(create(second, node, address))
        return answer if reply == "late" else None

    with through(overtake) as kubeconfig:
        report = create(kubeconfig, node, address)
    assert (report.exit_code, report.result, report.findings[0].cause) == (1, {}, cause)
    token_id = others[0].result["token"][:6]
    assert token_ids(kubeadm) == before | {token_id}
    assert Binding.of(kubeadm.api("GET", binding_path(node))).token_id == token_id


def test_a_token_that_was_not_printed_leaves_the_spent_binding_and_its_token(kubeadm, tmp_path):
    assert create(kubeadm.admin_kubeconfig, "unprinted", "198.51.100.40").ok
    spent = replace(Binding.of(kubeadm.api("GET", binding_path("unprinted"))), key="a" * 64)
    kubeadm.api("PATCH", binding_path("unprinted"), spent.config_map())
    before, words = (
        stored(kubeadm),
        ["token", "create", "--node=unprinted", "--ip=198.51.100.41", "--replace"],
    )
    (tmp_path / "output").write_bytes(bytes(2**20))
    with (tmp_path / "output").open("ab") as output:
        done = subprocess.run(
            [*KUBEJOIN, *words, "--kubeconfig", kubeadm.admin_kubeconfig],
            stdout=output,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20)),
            text=True,
            timeout=120,
            check=False,
        )
    assert done.returncode == 1 and "so it was deleted again" in done.stderr
    assert stored(kubeadm) == before


def test_ctrl_c_at_the_last_check_leaves_the_earlier_token_working(kubeadm):
    def interrupt(progress):
        if "/leases/" in progress.message:
            raise KeyboardInterrupt

    options = kubejoin.TokenOptions(kubeconfig=kubeadm.admin_kubeconfig, node="again", ips=["198.51.100.42"])
    assert kubejoin.create_token(options).ok
    before = stored(kubeadm)
    with pytest.raises(KeyboardInterrupt):
        kubejoin.create_token(options, progress=interrupt)
    assert stored(kubeadm) == before


def signalled(through, number, request, *words):
    """Runs a command, which gets the signal in place of the first reply to `request`."""
    sent = []

    def meddle(method, path, forward):
        answer = forward()
        if (method, path) != request or sent:
            return answer
        sent.append(number)
        return process.send_signal(number)

    with through(meddle) as kubeconfig, running(*words, "--kubeconfig", kubeconfig) as process:
        return finish(process)


def test_ctrl_c_after_the_printing_leaves_the_new_token_working(kubeadm, through):
    earlier = create(kubeadm.admin_kubeconfig, "printed", "198.51.100.43").result["token"][:6]
    deletion, words = (
        ("DELETE", secret_path(earlier)),
        ["token", "create", "--node=printed", "--ip=198.51.100.43"],
    )
    done = signalled(through, signal.SIGINT, deletion, *words).succeeded()
    assert f"kubejoin token delete {earlier}" in done.err
    assert Binding.of(kubeadm.api("GET", binding_path("printed"))).token_id == done.result["token"][:6]
    assert done.result["token"][:6] in token_ids(kubeadm)


@pytest.mark.parametrize(
    ("number", "request_", "line"),
    [
        (signal.SIGTERM, ("PATCH", binding_path("ended")), "token create --node=ended --ip=198.51.100.44"),
        (signal.SIGHUP, ("POST", COLLECTION), "binding set ended --ip=198.51.100.44"),
        (signal.SIGTERM, ("POST", SECRETS), "cluster prepare"),
    ],
)
def test_a_signal_to_end_unwinds_as_ctrl_c_does(kubeadm, through, number, request_, line):
    before = stored(kubeadm)
    signalled(through, number, request_, *line.split()).failed("interrupted")
    assert stored(kubeadm) == before


def test_deleting_a_token_whose_secret_is_gone_succeeds_if_it_was_still_bound(kubeadm):
    token_id = create(kubeadm.admin_kubeconfig, "secretless", "198.51.100.45").result["token"][:6]
    kubeadm.api("DELETE", secret_path(token_id))
    for flags in (["--dry-run"], []):
        assert admin(kubeadm, "token", "delete", token_id, *flags).succeeded().result["deleted"] == [token_id]
    assert Binding.of(kubeadm.api("GET", binding_path("secretless"))).token_id == ""
    admin(kubeadm, "token", "delete", token_id).failed("token-expired-or-unknown")
