"""No fix names a command of another distribution, or of another operating system.

A fix gets its words from a literal in the source, from a system's advice, or from the tables that `doctor log`
and `explain` read. Each of these is walked in full, so a new finding is checked without being listed here.
"""

import re
import sys
from dataclasses import asdict
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import pytest
from support.manual import commands
from support.source import definitions

from kubejoin.doctor.log.context import Context
from kubejoin.doctor.log.fixes import Fixes
from kubejoin.doctor.log.signs import Sighting, Sign, sign_from, table
from kubejoin.findings.catalogue import DISTRIBUTIONS, causes
from kubejoin.host.root import Root
from kubejoin.kubelet import exit_causes
from kubejoin.kubelet.settings import KubeletSettings
from kubejoin.run import Run
from kubejoin.systems.advice import advice_of
from kubejoin.systems.foreign_advice import FOREIGN
from kubejoin.systems.registry import PROFILES, profile_named


class Setting(NamedTuple):
    """A system, and the operating system on which kubejoin runs for it."""

    system: str
    platform: str


USUAL = {
    name: Setting(name, "win32" if name == "windows" else "linux")
    for name in (*DISTRIBUTIONS, "unknown")
    if name != "other"
}
# A Windows node may join through a MicroK8s target, and so run that system's issuer.
FROM_WINDOWS = Setting("microk8s", "win32")
EVERYWHERE = frozenset(
    {FROM_WINDOWS, *USUAL.values(), Setting("kubeadm", "win32"), Setting("karmada", "win32")}
)
LINUX, WINDOWS = (
    frozenset(each for each in EVERYWHERE if each.platform == name) for name in ("linux", "win32")
)


def on(*systems):
    return frozenset(each for each in EVERYWHERE if each.system in systems)


# What a fix may name, and where that exists.
VOCABULARY = {
    r"\bkubeadm (reset|init|join|token|certs|config|upgrade|kubeconfig|version|alpha)\b": on("kubeadm"),
    r"kubeadm-flags\.env|kubeadm's drop-in|KUBELET_EXTRA_ARGS|/etc/kubernetes/manifests": on("kubeadm"),
    r"/etc/kubernetes/pki": on("kubeadm", "eks"),
    r"\b(systemctl|journalctl) [-\w ]*\bkubelet\b|\bkubelet\.service\b": on(
        "kubeadm", "puppet", "unknown", "eks", "aks", "openshift"
    )
    & LINUX,
    r"\bmicrok8s[ .][a-z]|\bsnap (install|refresh|restart|start|stop|logs|list)\b|/var/snap/": on("microk8s"),
    r"\bkarmadactl\b": on("karmada"),
    r"\bpuppet (agent|apply)\b|\b[Rr]un Puppet|k8s::": on("puppet"),
    r"/etc/kubernetes/certs": on("puppet", "aks"),
    r"\bkrustlet-wasi\b": on("krustlet"),
    r"\bk3s (token|certificate|check-config)|-u k3s|/rancher/k3s": on("k3s", "rancher"),
    r"\brke2 (token|certificate)|-u rke2|/rancher/rke2": on("rke2", "rancher"),
    r"\bk0s (token|install|reset|etcd|status)|/var/lib/k0s": on("k0s"),
    r"\btalosctl\b": on("talos"),
    r"\bkeadm\b|/etc/kubeedge": on("kubeedge"),
    r"\baws eks\b": on("eks"),
    r"\baz aks\b": on("aks"),
    r"\boc (adm|get|edit|-n)\b": on("openshift"),
    r"\b(?!kubectl|karmadactl|crictl|etcdctl)\w+ctl\b|\bsystemd\.|\bas root\b|/dev/null": LINUX,
    r"(?<!control plane's )/etc/(?!kubernetes)": LINUX,  # A control plane runs Linux, whatever its nodes run.
    r"\b(swapoff|modprobe|sudo|chmod|chown|chattr|lsattr|apt|dnf|yum|crontab)\b": LINUX,
    r"\b(mount|ss|df|ls|rm|date) -|\bip (route|addr|link)\b|\bping -M": LINUX,
    r"\b(Get|Set|New|Start|Stop|Restart|Test|Rename|Remove|Register)-[A-Z]": WINDOWS,
    r"\b(w32tm|schtasks|nssm|icacls|netsh)\b|\b[Cc]:\\|\.(ps1|exe)\b": WINDOWS,
}
# Any node or member may have a MicroK8s control plane, so a fix may say what to run there if it says so.
LABELLED = re.compile(r"\b[Oo]n MicroK8s, (run )?`[^`]+`")

# Shared modules and definitions that are reached only under a condition, which the walk cannot see.
ONLY = {
    # The platform chooses among these.
    "findings.platforms.LINUX": LINUX,
    "findings.platforms.WINDOWS": WINDOWS,
    "systems.kubeadm.advice._UNDER_SYSTEMD": LINUX,
    "systems.kubeadm.advice._ON_WINDOWS": WINDOWS,
    "systems.foreign_advice": on(*FOREIGN),
    "systems.advice._PLAIN": on("unknown"),
    "host.services.Systemd": LINUX,
    "host.services._failure": LINUX,
    "host.windows_services": WINDOWS,
    "host.windows_tasks": WINDOWS,
    # These answer what only Linux has.
    **{f"host.checks._{name}": LINUX for name in ("swap", "controllers", "cgroup_version", "forwarding")},
    "doctor.log.verdict.verdict_of": LINUX,
    "doctor.log.matching.Event": on("kubeadm") & LINUX,
    "cli.demo_script": LINUX,
    "cli.overview._HEAD": on("kubeadm"),  # It says what to paste where there is kubeadm.
    "cluster.cloud_init": LINUX,
    "kubelet.command_line._KUBEADM_SERVICE": on("kubeadm") & LINUX,
    "systems.unmanaged": on("k3s", "rke2"),
    "systems.servers._SERVERS": LINUX & on("microk8s"),  # Each entry is for the server that it names.
    # Only a control plane that kubeadm made gets this far.
    **dict.fromkeys(
        (
            *("cluster.removal_plan", "cluster.shared_keys", "commands.control_plane_join"),
            *(
                "commands.control_plane_leave",
                "systems.kubeadm.control_plane",
                "systems.kubeadm.joining_host",
            ),
        ),
        on("kubeadm") & LINUX,
    ),
    # These answer another tool's own flag or target, or its objects in the cluster.
    "cli.join._REFUSED_SWITCHES": on("microk8s"),
    "cli.token._REFUSED": on("kubeadm"),
    "cluster.kubeadm_approval": on("kubeadm"),
    "commands.request._with_configuration": on("kubeadm"),
    "systems.direct._MicroK8s": on("microk8s"),
    "enroll.discovery_findings.not_published_yet": on("puppet"),
    "enroll.discovery_findings.unsigned_source": on("puppet"),
}
# Each holds several systems' words. The tests of profiles and of `doctor log` call them.
CALLED = {"systems.foreign_advice.FOREIGN", "host.services.restart_command", "host.services.log_command"}


def foreign(text, settings):
    """The words of `text` that mean nothing in one of the settings."""
    prose = LABELLED.sub("", text) if " " in text else ""
    return [
        f"`{found[0]}` on {min(settings - home)} in: {text}"
        for pattern, home in VOCABULARY.items()
        if settings - home and (found := re.search(pattern, prose))
    ]


def owner(name):
    """The settings of the system whose package holds a definition."""
    package, system, *_ = name.split(".")
    return on(system.removesuffix("_advice") if package == "systems" else "") - {FROM_WINDOWS}


@cache
def reach():
    """The settings in which each definition can run: those of all that use it.

    Shared code chooses among the systems, so it passes nothing on to a system's own package.
    """
    everything = definitions()
    used = {name for each in everything.values() for name in each.uses}
    settings = dict.fromkeys(everything, frozenset())
    queue = [(name, owner(name) or EVERYWHERE) for name in everything if owner(name) or name not in used]
    queue.append(("systems.microk8s.inputs.read_issuer", frozenset({FROM_WINDOWS})))
    while queue:
        name, more = queue.pop()
        more &= ONLY.get(name) or ONLY.get(name.rpartition(".")[0]) or EVERYWHERE
        if not more <= settings[name]:
            settings[name] |= more
            queue += [(each, more) for each in everything[name].uses if owner(name) or not owner(each)]
    return settings


def texts_in(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from texts_in(part)


def is_anothers(subject, system):
    """Whether a cause's slug or a sign's meaning starts with another distribution's name."""
    return re.split(r"[- ]", subject.lower())[0] in DISTRIBUTIONS.keys() - {system}


# The systems whose logs can hold the messages of a file of wordings. Those of any other file turn up anywhere.
PRINTED_BY = {
    **{name: {name} for name in DISTRIBUTIONS},
    "etcd": USUAL.keys() - {"windows"},
    "k3s": {"k3s", "rke2"},
    "provisioners": {"kubeadm"},
    "cloud-init": USUAL.keys() - {"windows", "talos"},
}


def signs(system):
    faults = table("connections")["fault"].values()
    entries = [{"means": fault["means"], **entry} for fault in faults for entry in fault["with"].values()]
    for file in (files("kubejoin.doctor.log") / "wordings").iterdir():
        name = file.name.removesuffix(".toml")
        entries += table(f"wordings/{name}").get("sign", []) if system in PRINTED_BY.get(name, USUAL) else []
    yield from (sign for sign in map(sign_from, entries) if sign.causes)
    for each in exit_causes._SIGNS:
        known = exit_causes.KnownExit(each.cause, each.summary, each.fix, "FLAG")
        yield Sign(each.summary, (each.cause,), 100, exit=known)


@cache
def fixes_from_logs(system):
    """What `doctor log` gives a system for each sign."""
    systems = (system,) if system in DISTRIBUTIONS else ()
    fixes = set()
    for sign in signs(system):
        if not (is_anothers(sign.means, system) or is_anothers(sign.causes[0], system)):
            worded = Fixes(Sighting(sign, "line"), "line", Context(systems, frozenset(systems)))
            fixes |= {worded.for_the_likeliest(), *[worded.deciding_command()] * (len(sign.causes) > 1)}
            fixes |= {worded.for_cause(each) for each in sign.causes[1:] if not is_anothers(each, system)}
    return sorted(fixes)


def fixes_from_tables(system):
    """Those, and what `explain` gives it for each cause."""
    distribution = system if system in DISTRIBUTIONS else None
    entries = [entry for slug, entry in causes().items() if not is_anothers(slug, system)]
    return sorted(
        {*fixes_from_logs(system), *(entry.fixes.get(distribution, entry.fix) for entry in entries)}
    )


@pytest.mark.parametrize(
    ("fix", "system"),
    [
        ("Run `kubeadm reset`.", "microk8s"),
        ("Read journalctl -u kubelet", "microk8s"),
        ("Run: kubeadm init phase bootstrap-token", "karmada"),
        ("Run swapoff -a", "windows"),
        ("Add the name to /etc/hosts", "windows"),
    ],
)
def test_a_foreign_command_is_recognised(fix, system):
    assert foreign(fix, on(system))
    assert not foreign(fix, {USUAL["kubeadm"]})


def test_the_walk_follows_a_finding_to_the_systems_that_raise_it():
    assert reach()["lifecycle.certificates.date_finding"] == EVERYWHERE
    assert reach()["host.checks._port"] == on("kubeadm")
    assert reach()["systems.karmada.bootstrap.detect"] == on("karmada")
    assert reach()["systems.microk8s.faults.join_refused"] == on("microk8s")
    assert [name for name, settings in reach().items() if not settings] == []
    known = {each for name in definitions() for each in (name, name.rpartition(".")[0])}
    assert {*ONLY, *CALLED} - known == set()


def test_every_text_in_the_source():
    wrong = [
        f"{name}: {problem}"
        for name, definition in definitions().items()
        for text in definition.texts
        for problem in foreign(text, reach()[name])
        if name not in CALLED
    ]
    assert not wrong, "Take these from the system's advice, or say in ONLY who reaches them:\n" + "\n".join(
        wrong
    )


@pytest.mark.parametrize("system", USUAL)
def test_the_fixes_of_explain_and_doctor_log(system):
    wrong = [problem for fix in fixes_from_tables(system) for problem in foreign(fix, {USUAL[system]})]
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("system", FOREIGN)
def test_a_node_that_kubejoin_cannot_change_is_not_sent_to_it(system):
    changes = re.compile(r"kubejoin (join|repair|renew|register|token|pin|cluster|ca)\b")
    assert [fix for fix in fixes_from_logs(system) if changes.search(fix)] == []


@pytest.mark.parametrize("name", PROFILES)
def test_a_profiles_advice(name, tmp_path, monkeypatch):
    """The profile and its service both have their own system's, and name that system's unit."""
    kind, setting = profile_named(name), USUAL["kubeadm" if name == "kubelet" else name]
    profile = kind(Root(tmp_path), {}, KubeletSettings())
    (tmp_path / "etc/kubernetes").mkdir(parents=True)
    (tmp_path / "etc/kubernetes/kubelet.conf").write_text("kind: KubeletConfiguration\n")
    for manager in (tmp_path / "systemctl", tmp_path / "snap"):
        manager.write_text("#!/bin/sh\necho LoadState=loaded\n")
        manager.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    service = profile.service(Run(None))
    assert profile.advice == service.advice == advice_of(setting.system)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", setting.platform)
        said = [service.restart_command, service.log_command, *texts_in(asdict(profile.advice))]
    assert [problem for text in said for problem in foreign(text, {setting})] == []


def test_a_kubejoin_command_in_a_fix_has_only_flags_that_it_takes():
    flags = {path: {"--help"}.union(*(param.opts for param in each.params)) for path, each in commands()}
    texts = {text for definition in definitions().values() for text in definition.texts}
    wrong = []
    for text in texts.union(*map(fixes_from_tables, USUAL)):
        for line in re.findall(r"\bkubejoin((?: [a-z]+){1,2}(?: (?:--[\w=-]+|[A-Z{][^\s`]*))*)", text):
            words = tuple(line.split())
            takes = flags.get(words[:2]) or flags.get(words[:1], set())
            wrong += [line for flag in re.findall(r"--[\w-]+", line) if flag not in takes]
    assert wrong == []
