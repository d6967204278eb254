"""The kubelet's command line, from unit files under a root."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubejoin.host import env_file, words
from kubejoin.host.files import apply
from kubejoin.host.root import Root
from kubejoin.kubelet.arguments import flags_among
from kubejoin.kubelet.command_line import (
    Variable,
    flags_of,
    of_kubeadm_drop_in,
    of_unit,
    text_with_flag,
    with_flag,
    with_flags,
)

ETC, LIB = "etc/systemd/system", "usr/lib/systemd/system"
UNIT = f"{ETC}/kubelet.service"
SPREAD = """\
# Managed by hand.
LOG="--v=2"
ADDRESS='--node-ip 192.0.2.31'

ARGS="--config=/etc/k.yaml \\
--kubeconfig=/etc/k.conf \\
 "
"""


def tree(folder: Path, files: dict[str, str]) -> Root:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return Root(folder)


def service(*lines: str) -> str:
    return "\n".join(["[Service]", *lines, ""])


def spread(folder: Path) -> Root:
    unit = service(
        "EnvironmentFile=-/etc/k.env", "ExecStart=/opt/kubelet \\\n\t$LOG \\\n\t$ADDRESS $ARGS $MORE --port=1"
    )
    return tree(folder, {UNIT: unit, "etc/k.env": SPREAD})


@pytest.mark.parametrize(
    ("line", "flags"),
    [
        ("--a=1 --b 2 --d=x=y --a=3", {"a": "3", "b": "2", "d": "x=y"}),
        ("--rotate_certificates --node_ip ::1", {"rotate-certificates": "true", "node-ip": "::1"}),
        ("--fail-swap-on false", {"fail-swap-on": "true"}),
        (
            "--oom-score-adj -999 --hostname-override --v=2",
            {"oom-score-adj": "-999", "hostname-override": "--v=2"},
        ),
        ("-v 4", {"v": "4"}),
        ("-v=4 -h -- --a=1", {"v": "4", "help": "true"}),
    ],
)
def test_flags_are_told_as_pflag_tells_them(line, flags):
    assert {flag.name: flag.value for flag in flags_among(line.split())} == flags


@pytest.mark.parametrize(
    ("lines", "flags"),
    [
        (["ExecStart=/bin/kubelet --a=1", "ExecStart=", "ExecStart=-+kubelet --b=2"], {"b": "2"}),
        (["ExecStart=@/bin/kubelet --name --a=1"], {"a": "1"}),
        (["Environment=A=1", "ExecStart=:/bin/kubelet --a=${A}"], {"a": "${A}"}),
        (
            ["ExecStart=/bin/kubelet \\", "# --no=1 \\", ' --a=\'x y\' "--b=\\x41\\""'],
            {"a": "x y", "b": 'A"'},
        ),
        (
            ['Environment="A=--a=1 --b=2" B=3', "ExecStart=/bin/kubelet $A --c=${B} --d=$B"],
            {"a": "1", "b": "2", "c": "3", "d": "$B"},
        ),
        (['Environment="A=--a=1 --b=2"', "ExecStart=/bin/kubelet ${A} --c=$$"], {"a": "1 --b=2", "c": "$"}),
        (["Environment=A=--a=1", "Environment=", "ExecStart=/bin/kubelet $A"], {}),
        (
            ["ExecStart=/bin/kubelet --a=5%% --b=%t/%N", "[Install]", "ExecStart="],
            {"a": "5%", "b": "/run/kubelet"},
        ),
        (["ExecStart=/bin/sh -c 'kubelet --a=1'"], None),
        (["ExecStart=/opt/kubelet-wrapper --a=1"], None),
        (["ExecStart=/bin/kubelet", "ExecStart=/bin/kubelet --a=1"], None),
    ],
)
def test_exec_start(tmp_path, lines, flags):
    line = of_unit(tree(tmp_path, {UNIT: service(*lines)}))
    assert (line and line.flags) == flags


def test_drop_ins_apply_by_name_across_folders(tmp_path):
    def sets(variable, value):
        return service(f"Environment={variable}=--{variable.lower()}={value}")

    files = {
        f"{LIB}/kubelet.service": service("ExecStart=/bin/kubelet $A $B $C $D", "WorkingDirectory=-/srv"),
        f"{ETC}/kubelet.service.d/10-a.conf": sets("A", "early"),
        f"{LIB}/kubelet.service.d/20-a.conf": sets("A", "late"),
        f"{LIB}/kubelet.service.d/30-b.conf": sets("B", "packaged"),
        "run/systemd/system/kubelet.service.d/30-b.conf": sets("B", "nearer"),
        f"{LIB}/kubelet.service.d/40-c.conf": sets("C", "masked"),
        f"{ETC}/kubelet.service.d/50-c.conf.bak": sets("C", "backup"),
        f"{ETC}/service.d/60-d.conf": sets("D", "everyone"),
    }
    root = tree(tmp_path, files)
    (tmp_path / ETC / "kubelet.service.d/40-c.conf").symlink_to("/dev/null")
    line = of_unit(root)
    assert (line.flags, line.folder) == ({"a": "late", "b": "nearer", "d": "everyone"}, "/srv")
    assert line.origins["a"] == tmp_path / LIB / "kubelet.service.d/20-a.conf"
    (tmp_path / UNIT).symlink_to("/dev/null")
    assert of_unit(root) is None
    assert of_unit(root, "other") is None


def test_environment_files_win_over_the_unit_and_the_last_over_the_others(tmp_path):
    unit = service(
        "EnvironmentFile=/etc/dropped",
        "EnvironmentFile=",
        "EnvironmentFile=/etc/k.d/*.env",
        "EnvironmentFile=-/etc/missing",
        "Environment=A=--a=unit",
        "ExecStart=/bin/kubelet $A $B",
    )
    files = {"etc/dropped": "B=--b=1", "etc/k.d/1.env": "A=--a=1", "etc/k.d/2.env": "A=--a=2 --runonce=F"}
    line = of_unit(tree(tmp_path, {UNIT: unit, **files}))
    assert line.flags == {"a": "2", "runonce": "F"}
    assert (line.switch("runonce"), line.switch("a"), line.switch("b")) == (False, None, None)
    assert line.variables == tuple(Variable(tmp_path / "etc/k.d/2.env", name) for name in "AB")


def test_links_stay_under_the_root(tmp_path):
    tree(tmp_path / "outside", {"k.env": "A=--a=outside"})
    lines = [f"EnvironmentFile={path}" for path in ("/etc/link", "/etc/away/k.env")]
    root = tree(
        tmp_path / "root", {UNIT: service(*lines, "ExecStart=/bin/kubelet $A"), "srv/k": "A=--a=inside"}
    )
    (tmp_path / "root/etc/link").symlink_to("/srv/k")
    (tmp_path / "root/etc/away").symlink_to(tmp_path / "outside")
    line = of_unit(root)
    assert line.flags == {"a": "inside"}
    assert with_flag(line, root, "a", "2", "A").path == tmp_path / "root/srv/k"


def test_kubeadms_drop_in(tmp_path):
    root = tree(tmp_path, {"etc/sysconfig/kubelet": "KUBELET_EXTRA_ARGS=--config=/other\n"})
    line = of_kubeadm_drop_in(root)
    own = Variable(tmp_path / "var/lib/kubelet/kubeadm-flags.env", "KUBELET_KUBEADM_ARGS")
    assert line.variables == (own, Variable(tmp_path / "etc/sysconfig/kubelet", "KUBELET_EXTRA_ARGS"))
    assert (line.flags["config"], line.flags["kubeconfig"]) == ("/other", "/etc/kubernetes/kubelet.conf")
    new = with_flag(line, root, "node-ip", "::1", own.name)
    assert (new.path, new.content, new.mode) == (own.path, b'KUBELET_KUBEADM_ARGS="--node-ip=::1"\n', 0o644)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_only_the_flags_change_in_their_file(tmp_path, line_end):
    def saved(text):
        return ("# Café\n" + text).replace("\n", line_end).encode("cp1252")

    root, path = spread(tmp_path), tmp_path / "etc/k.env"
    path.write_bytes(saved(SPREAD))
    path.chmod(0o640)
    (new,) = with_flags(of_unit(root), root, {"node-ip": "192.0.2.9", "v": "2", "runonce": "true"}, "ARGS")
    expected = SPREAD.replace(" 192.0.2.31", "=192.0.2.9").replace("k.conf", "k.conf --runonce=true")
    assert new.content == saved(expected)
    assert (new.mode, new.owner) == (0o640, (path.stat().st_uid, path.stat().st_gid))


def test_a_new_flag_goes_to_the_last_variable_and_one_of_the_unit_cannot_change(tmp_path):
    root = spread(tmp_path)
    assert with_flag(of_unit(root), root, "port", "2", "ARGS") is None
    apply(with_flag(of_unit(root), root, "a", "x y", "ABSENT"))
    line = of_unit(root)
    assert (line.flags["a"], line.origins["a"].name) == ("x y", "MORE")
    root = tree(tmp_path, {UNIT: service("ExecStart=/bin/kubelet $ARGS")})
    assert with_flag(of_unit(root), root, "a", "1", "ARGS") is None


NAMES, VALUES = st.sampled_from(["a", "b", "runonce"]), st.text("x -=#$'\"\\")


@given(st.lists(st.tuples(NAMES, VALUES)), NAMES, VALUES)
def test_any_flag_can_be_set(flags, name, value):
    text = env_file.assignment("A", " ".join(words.quote(f"--{n}={v}") for n, v in flags)) + "# Kept.\n"
    new = text_with_flag(text, "A", name, value)
    assert flags_of(new, "A") == dict(flags) | {name: value}
    assert new.endswith('"\n# Kept.\n')


@given(st.text("A=-a '\"\\\n#"), VALUES)
def test_an_edit_of_any_text_works_or_is_refused(text, value):
    if (new := text_with_flag(text, "A", "a", value)) is not None:
        assert flags_of(new, "A") == flags_of(text, "A") | {"a": value}
