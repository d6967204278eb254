"""The collection's pure parts, and its documentation, with no cluster."""

import importlib
import json
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support.manual import commands
from support.plays import PAGE, PROJECT, Controller

from kubejoin.findings import Cause

COLLECTION = PROJECT / "ansible/kubejoin/fleet"
TASKS = sorted(path.stem for path in (COLLECTION / "plugins/action").glob("*.py"))


def plugin(name):
    """The plug-ins import each other relatively, so they load under any name."""
    package = sys.modules.setdefault("fleet_plugins", ModuleType("fleet_plugins"))
    package.__path__ = [str(COLLECTION / "plugins")]
    return importlib.import_module(f"fleet_plugins.{name}")


advice, report = plugin("plugin_utils.advice"), plugin("plugin_utils.report")


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    """Each task's, as `ansible-doc` shows them."""
    controller = Controller(tmp_path_factory.mktemp("doc"), "none")
    argv = [Path(sys.executable).with_name("ansible-doc"), "--json", *(f"kubejoin.fleet.{t}" for t in TASKS)]
    done = subprocess.run(argv, env=controller.env, input="", capture_output=True, text=True, check=True)
    assert "[WARNING]" not in done.stderr
    return {name.rpartition(".")[2]: page["doc"]["options"] for name, page in json.loads(done.stdout).items()}


def finding(cause, summary="It is so.", fix="Run: kubejoin repair --token TOKEN"):
    return {"cause": cause, "severity": "error", "summary": summary, "evidence": [], "fix": fix}


@pytest.mark.parametrize("task", TASKS)
def test_a_playbook_and_the_manual_have_every_option_of_a_task(task, options):
    [play] = yaml.safe_load((COLLECTION / f"playbooks/{task}.yml").read_text())
    assert set(play["tasks"][0][f"kubejoin.fleet.{task}"]) == set(options[task])
    assert all(f"`{option}`" in PAGE for option in options[task])


def test_advice_names_causes_and_options_that_exist_and_no_flag(options):
    every = {name for task in TASKS for name in options[task]} | {"become", "serial"}
    tables = [advice._FIXES, advice._ADDED, *advice._FIXES_BY_TASK.values()]
    for cause, fix in (item for table in tables for item in table.items()):
        assert Cause(cause) and "--" not in fix
        assert set(re.findall(r"`([a-z_]+)[`:]", fix)) <= every
    flags = {flag for _, command in commands() for param in command.params for flag in param.opts}
    assert set(advice._OPTIONS) <= flags and set(advice._OPTIONS.values()) <= every


def test_every_flag_that_carries_a_value_from_a_task_is_known_by_its_option():
    sources = "".join(path.read_text() for path in COLLECTION.glob("plugins/*/*.py"))
    passed = set(re.findall(r'flags\("(--[a-z-]+)"', sources))
    # The pins are the cluster's own, so no operator can have mistyped them.
    assert passed - set(advice._OPTIONS) == {"--discovery-token-ca-cert-hash"}


def test_its_cause_decides_what_becomes_of_a_finding():
    assert "`replace: true`" in advice.for_task(finding("node-name-taken"), "join")["fix"]
    ending = finding("client-cert-expired") | {"severity": "warning"}
    assert "kubejoin.fleet.timer" in advice.for_task(ending, "repair")["fix"]
    kubelets = finding("kubelet-config-wrong", "The kubelet's --node-ip is wrong.", "Correct --node-ip.")
    assert advice.for_task(kubelets, "repair") == kubelets


def test_an_old_self_signed_certificate_is_left_to_the_repair_task_since_no_timer_renews_it():
    expired = finding("serving-cert-expired") | {"severity": "warning"}
    assert "kubejoin.fleet.timer" in advice.for_task(expired, "timer")["fix"]
    fix = advice.for_task(expired, "timer", causes={"serving-cert-self-signed"})["fix"]
    assert "kubejoin.fleet.repair" in fix


def test_a_complaint_about_input_names_the_option_unless_the_operator_gave_the_flag():
    complaint = finding("join-input-malformed", "--san: it is empty.", "See '--timeout', --sans and a--ip.")
    worded = advice.for_task(complaint, "join")
    assert (worded["summary"], worded["fix"]) == ("`dns`: it is empty.", "See `timeout`, --sans and a--ip.")
    assert advice.for_task(complaint, "join", {"--san"})["summary"] == complaint["summary"]
    target = finding("join-input-malformed", "The target: it has no host.")
    assert "`endpoint`" in advice.for_task(target, "repair", has_endpoint=True)["fix"]
    assert advice.for_task(target, "repair") == target
    assert advice.for_task(complaint, "repair", has_endpoint=True) == worded
    usage = finding("join-input-malformed", "Invalid value for '--timeout'.", "See: kubejoin join --help")
    assert advice.for_task(usage, "join")["fix"] == "See: ansible-doc kubejoin.fleet.join"
    assert advice.for_task(usage, "join", {"--timeout"}) == usage


@given(
    st.text(), st.sampled_from(["", "{\n", '{\n"ok": true}\n']), st.text(), st.sampled_from(["\n", "\r\r\n"])
)
def test_a_report_is_found_among_whatever_a_login_prints(banner, brace, text, line_end):
    printed = json.dumps({"ok": False, "result": {"text": text}, "findings": []}, indent=2)
    noise = f"{banner}\n{brace}"
    assert report.parse(noise) is None
    found = report.parse(f"{noise}{printed}\n{noise}".replace("\n", line_end))
    assert found == report.Report(False, {"text": text})


def test_only_the_join_args_that_describe_the_node_reach_its_repair():
    words = ["--taint", "a:NoSchedule", "--san", "x", "--san=y", "--force", "--serving-cert", "never", "--s"]
    assert plugin("action.join").lasting_flags(words) == ["--san=x", "--san=y", "--serving-cert=never"]
