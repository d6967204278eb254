"""The windows profile, as far as it needs no Windows. tests/windows has the rest."""

import errno
import os
from pathlib import Path

import pytest
from support import windows
from support.aging import minted, put_in_store
from support.cli import NODE_IP, files_under, into, kubejoin, new_name
from support.microk8s import MicroK8s
from support.node import CLIENT, certificate, csr_to_approve, load
from support.windows import ADDRESS, CONFIG, CRT, KEY, signed_names

from kubejoin.host import files, windows_files
from kubejoin.host.windows_services import PAUSED, RUNNING, STOPPED, unit_state
from kubejoin.lab import CA, CAKind
from kubejoin.lab.errors import wait_for
from kubejoin.systems.windows.script import flags_in_script, judge_flags

PROFILE = ("--profile", "windows")


@pytest.fixture(scope="module")
def microk8s():
    """With a network where that can be had, and with tokens, so that one cluster serves every test."""
    with MicroK8s(network=os.geteuid() == 0, apiserver_args=["--enable-bootstrap-token-auth=true"]) as found:
        yield found


@pytest.fixture
def cp(microk8s):
    return microk8s.cp


def broken_node(drive, cp, identity=None, **options):
    name = new_name("win")
    windows.install_calico(drive, cp, identity(name) if identity else windows.admin(cp), **options)
    windows.as_if_the_kubelet_ran(drive, cp, name)
    return name


def repair(drive, *words):
    return kubejoin("repair", *PROFILE, "--root", drive, *words)


def as_node(cp):
    return lambda name: windows.user(cp.ca.issue(f"system:node:{name}", ["system:nodes"]))


@pytest.mark.root
def test_failure_d_kubectl_logs_fails_until_one_repair(cp):
    with cp.worker("win-d") as worker:
        drive = worker.path("/srv/c")
        windows.install_calico(drive, cp, windows.admin(cp), url=f"https://{cp.node_endpoint}")
        kubelet = [
            *("kubelet", "--hostname-override=win-d", f"--node-ip={worker.ip}", *windows.CALICO_FLAGS),
            *(f"--kubeconfig=/srv/c/{CONFIG}", "--cert-dir=/srv/c/var/lib/kubelet/pki"),
        ]

        def restart(*more):
            worker.set_kubelet_command(*kubelet, *more)
            worker.run("systemctl", "restart", "kubelet", check=True)

        def logs():
            return cp.kubectl("logs", "hello", check=False)

        def anonymous_call():
            words = ["--server=https://127.0.0.1:10250", "--insecure-skip-tls-verify", "--token=none"]
            return worker.run("kubectl", *words, "get", "--raw=/pods")

        restart()
        cp.wait_ready("win-d")
        cp.run_pod("hello", "win-d")
        assert "doesn't contain any IP SANs" in logs().stderr

        done = kubejoin("repair", *PROFILE, "--approve", "--root", "/srv/c", on=worker).succeeded()
        restart()
        wait_for(lambda: logs().stdout, "kubectl logs to work")
        assert signed_names(drive, cp) == {"win-d", worker.ip}

        assert done.causes == ["kubelet-api-open"]
        assert "PodList" in anonymous_call().stdout
        restart(*(word for word in done.findings[0]["fix"].split('"') if word.startswith("--")))
        wait_for(lambda: logs().stdout, "kubectl logs to work with the API closed")
        assert "You must be logged in" in anonymous_call().stderr

        # Calico 3.29's kubelet prefers its store to C:\k\config, even with another cluster's certificate there.
        windows.put(drive / windows.SCRIPT, windows.script(calico="3.29").encode())
        put_in_store(drive / CLIENT, minted(CA.create(CAKind.ECDSA), "win-d", 0.1))
        restart("--rotate-certificates=true")
        wait_for(lambda: "Unauthorized" in worker.run("journalctl", "-u", "kubelet").stdout, "a refusal")
        kubejoin("repair", "--root", "/srv/c", on=worker).succeeded()
        restart("--rotate-certificates=true")
        wait_for(lambda: (drive / CLIENT).is_symlink(), "the kubelet to get a certificate of its own")
        assert not kubejoin("repair", "--root", "/srv/c", on=worker).succeeded().result["changed"]


def test_an_admins_config_repairs_renews_and_stays_as_it_is(cp, tmp_path):
    name = broken_node(tmp_path, cp)
    before = files_under(tmp_path)
    status = kubejoin("status", "--root", tmp_path)
    assert {"serving-cert-self-signed", "kubelet-api-open"} <= set(status.causes)
    repair(tmp_path, "--approve").failed("node-not-registered")
    assert repair(tmp_path, "--node-name", name, "--dry-run").succeeded().result["actions"]
    assert files_under(tmp_path) == before

    repair(tmp_path, "--node-name", name, "--approve").succeeded()
    assert signed_names(tmp_path, cp) == {name, ADDRESS}
    assert (tmp_path / KEY).stat().st_mode & 0o077 == 0
    assert not repair(tmp_path).succeeded().result["changed"]

    first = certificate(tmp_path / CRT)
    assert kubejoin("renew", "--force", "--root", tmp_path).succeeded().result["renewed"] == ["serving"]
    assert certificate(tmp_path / CRT) != first
    assert signed_names(tmp_path, cp) == {name, ADDRESS}
    assert files_under(tmp_path)[CONFIG] == before[CONFIG]


def test_a_token_and_a_ca_file_on_drive_c_work(cp, tmp_path):
    windows.put(tmp_path / "k/ca.crt", cp.ca_pem)
    ca = {"certificate-authority": "C:\\k\\ca.crt"}
    name = broken_node(tmp_path, cp, lambda _: {"token": cp.token()}, ca=ca, encoding="utf-8-sig")
    repair(tmp_path, "--node-name", name, "--approve").succeeded()
    assert signed_names(tmp_path, cp) == {name, ADDRESS}


def test_a_nodes_config_gives_the_name_and_the_repair_resumes_after_approval(cp, tmp_path):
    name = broken_node(tmp_path, cp, as_node(cp))
    before = files_under(tmp_path)
    waiting = repair(tmp_path, "--timeout", "4s").failed("serving-csr-unapproved", code=3)
    assert files_under(tmp_path).items() >= before.items()
    cp.approve(csr_to_approve(waiting["fix"]))
    repair(tmp_path).succeeded()
    assert signed_names(tmp_path, cp) == {name, ADDRESS}
    renewal = kubejoin("renew", "--force", "--approve", "--root", tmp_path).succeeded()
    assert renewal.result["renewed"] == ["serving"]
    assert files_under(tmp_path)[CONFIG] == before[CONFIG]


def test_half_a_pair_is_mended(cp, tmp_path):
    name = broken_node(tmp_path, cp, as_node(cp))
    (tmp_path / KEY).write_bytes(cp.ca.issue("another").key_pem)
    repair(tmp_path, "--approve").succeeded()
    assert signed_names(tmp_path, cp) == {name, ADDRESS}


def test_a_refused_config_is_not_replaced(cp, tmp_path):
    name = broken_node(tmp_path, cp, lambda _: {"token": "revoked"})
    before = files_under(tmp_path)
    refusal = repair(tmp_path, "--node-name", name, "--token", cp.token()).failed("credential-refused")
    assert "move it away" in refusal["fix"]
    assert files_under(tmp_path) == before


@pytest.mark.parametrize(
    ("source", "has_config"), [("token", False), ("microk8s", False), ("microk8s", True)]
)
def test_a_join_is_repeatable_and_leave_undoes_it(microk8s, cp, tmp_path, source, has_config):
    if has_config:
        windows.install_calico(tmp_path, cp, windows.admin(cp))
    before, name = files_under(tmp_path), new_name("win")
    target = [microk8s.target("127.0.0.1")]
    if source == "token":
        target = [cp.endpoint, "--token", cp.token(), "--ca-file", cp.ca_file, "--approve"]
    join = ["join", *target, *PROFILE, *into(tmp_path, name)]

    kubejoin(*join).succeeded()
    joined = files_under(tmp_path)
    assert signed_names(tmp_path, cp) >= {name, NODE_IP}
    assert joined.items() >= before.items()
    assert not any(path.is_symlink() for path in tmp_path.rglob("*"))
    assert not kubejoin(*join).succeeded().result["changed"]

    if source == "token":
        assert load(tmp_path / CONFIG)["clusters"][0]["cluster"]["server"] == cp.url
        assert joined[CONFIG].count(b"https://") == 1  # Calico's installer looks for that line.
        renewal = kubejoin("renew", "--force", "--approve", "--root", tmp_path).succeeded()
        assert renewal.result["renewed"] == ["client", "serving"]
        assert files_under(tmp_path)[CONFIG] == joined[CONFIG]
        whoami = cp.kubectl("auth", "whoami", kubeconfig=tmp_path / CONFIG)
        assert f"system:node:{name}" in whoami.stdout
    assert kubejoin("status", "--root", tmp_path).succeeded().result["accepted"]
    kubejoin("leave", "--root", tmp_path).succeeded()
    assert files_under(tmp_path) == before


def test_a_config_that_cannot_stay_stops_a_join_before_the_token_is_spent(microk8s, cp, tmp_path):
    windows.install_calico(tmp_path, cp, as_node(cp)("another"))
    before, target = files_under(tmp_path), microk8s.target("127.0.0.1")
    kubejoin("join", target, *PROFILE, *into(tmp_path), "--force").failed("leftover-state")
    assert target.split("/")[1] in microk8s.tokens
    assert files_under(tmp_path) == before


@pytest.mark.parametrize(
    ("profile", "scripts"),
    [
        ("kubelet", {windows.START_KUBELET: windows.start_kubelet("WIN-{}")}),
        ("windows", {windows.SCRIPT: windows.script("--hostname-override=WIN-{}")}),
        ("windows", {windows.SCRIPT: windows.script(), windows.SETTINGS: windows.settings('"win-{}"')}),
    ],
    ids=["PrepareNode", "script", "config.ps1"],
)
def test_the_name_in_the_start_script_is_the_nodes(microk8s, cp, tmp_path, profile, scripts):
    def install(suffix):
        for path, text in scripts.items():
            windows.put(tmp_path / path, text.format(suffix).encode())

    install(suffix := new_name())
    target = microk8s.target("127.0.0.1")
    join = ["join", target, "--profile", profile, "--root", tmp_path, "--node-ip", NODE_IP]
    refusal = kubejoin(*join, "--node-name=another").failed("join-input-malformed", 2)
    assert str(tmp_path / [*scripts][-1]) in refusal["fix"] and target.split("/")[1] in microk8s.tokens
    assert kubejoin(*join).succeeded().result["node_name"] == f"win-{suffix}"
    install("renamed")
    kubejoin("status", "--root", tmp_path).failed("node-name-mismatch")


def test_a_start_script_of_another_form_imposes_no_name(microk8s, cp, tmp_path):
    script = '$own = "--hostname-override=WIN-PC"\nInvoke-Expression "c:\\k\\kubelet.exe $own $kubeAdmArgs"\n'
    windows.put(tmp_path / windows.START_KUBELET, script.encode())
    kubejoin("join", microk8s.target("127.0.0.1"), "--profile", "kubelet", *into(tmp_path)).succeeded()
    kubejoin("status", "--root", tmp_path).succeeded()


def test_the_certificate_that_calico_3_29_rotates_is_read_checked_and_removed(microk8s, cp, tmp_path):
    windows.put(tmp_path / windows.SCRIPT, windows.script(calico="3.29").encode())
    before, name, root = files_under(tmp_path), new_name("win"), ("--root", tmp_path)
    kubejoin("join", microk8s.target("127.0.0.1"), *PROFILE, *into(tmp_path, name)).succeeded()
    for ca, owner in ((CA.create(CAKind.ECDSA), name), (cp.ca, "an-earlier-name")):
        windows.rotate(tmp_path, minted(ca, owner, 0.1))
        assert (
            "kubelet-client-current.pem"
            in kubejoin("status", *root).failed("credential-file-broken")["summary"]
        )
        kubejoin("repair", *root).succeeded()
        assert not (tmp_path / CLIENT).is_symlink()
    windows.rotate(tmp_path, minted(cp.ca, name, 0.1))
    assert not kubejoin("repair", *root).succeeded().result["changed"]
    kubejoin("leave", *root).succeeded()
    assert files_under(tmp_path) == before


def test_with_an_admins_config_the_rotated_certificate_gives_the_name(cp, tmp_path):
    name = broken_node(tmp_path, cp)
    windows.put(tmp_path / windows.SCRIPT, windows.script(calico="3.30").encode())
    windows.rotate(tmp_path, minted(cp.ca, name, 0.1))
    repair(tmp_path, "--approve").succeeded()
    assert signed_names(tmp_path, cp) == {name, ADDRESS} and (tmp_path / CLIENT).is_symlink()


def test_a_pair_whose_second_half_cannot_be_replaced_stays_the_old_pair(tmp_path, monkeypatch):
    paths = [tmp_path / "key", tmp_path / "crt"]
    files.apply_all([files.File(path, b"old", paired=True) for path in paths])

    def held_open(draft, path):
        if path.name == "crt":
            raise OSError(errno.EACCES, "held open")
        draft.replace(path)

    monkeypatch.setattr(files.system, "replace", held_open)
    with pytest.raises(OSError, match="held open"):
        files.apply_all([files.File(path, b"new", paired=True) for path in paths])
    assert files_under(tmp_path) == {"key": b"old", "crt": b"old"}


CLOSED = "--anonymous-auth=false"


@pytest.mark.parametrize(
    ("script", "causes"),
    [
        (windows.script(), ["kubelet-api-open"]),
        (windows.script() + f"# {CLOSED}\n<#\n{CLOSED}\n#>", ["kubelet-api-open"]),
        (windows.script(CLOSED), []),
        (windows.script(calico="3.30"), ["kubelet-api-open"]),
        (windows.script(CLOSED, calico="3.30"), []),
        (windows.script("--authorization-mode=Webhook"), []),
        (windows.script("--config=c:\\k\\kubelet.yaml"), []),
        (windows.script(CLOSED, '--cert-dir=`"C:\\var\\lib\\kubelet\\pki`"'), []),
        (windows.script(CLOSED, "--cert-dir=c:\\k\\pki"), ["kubelet-config-wrong"]),
        (windows.script(CLOSED, "--tls-cert-file=c:\\k\\own.crt"), ["kubelet-config-wrong"]),
        (windows.script(CLOSED, "--rotate-server-certificates"), ["kubelet-config-wrong"]),
    ],
    ids=lambda value: "script" if isinstance(value, str) else None,
)
def test_what_the_scripts_flags_mean(script, causes):
    findings = judge_flags(flags_in_script(script), Path("script"), Path("ca"))
    assert [finding.cause for finding in findings] == causes


def test_a_private_acl_names_only_system_and_administrators_and_inherits_nothing():
    assert windows_files.sddl(0o600, folder=False, elevated=True) == "O:BAD:P(A;;FA;;;SY)(A;;FA;;;BA)"
    assert windows_files.sddl(0o700, folder=True, elevated=True) == "O:BAD:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)"
    for mode in (files.PRIVATE, files.PUBLIC):
        assert windows_files.mode_for(windows_files.sddl(mode, folder=False, elevated=False)) == mode


def test_a_service_that_nssm_holds_back_has_failed_and_one_never_started_has_not():
    states = [unit_state(RUNNING, 0, 0), unit_state(PAUSED, 0, 0), unit_state(STOPPED, 1077, 0)]
    assert [(state.running, state.failed) for state in states] == [
        (True, False),
        (False, True),
        (False, False),
    ]
    assert unit_state(STOPPED, 1066, 3).exit_status == 3
