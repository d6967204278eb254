"""Which credential plug-ins run, and what is made of their output. No cluster is contacted."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubejoin.findings import BadInput, Failure, Malformed
from kubejoin.formats import documents
from kubejoin.kube.exec_plugin import Plugin, parse_answer
from kubejoin.kube.kuberc import parse_policy

V1 = "client.authentication.k8s.io/v1"
HEAD = "apiVersion: kubectl.config.k8s.io/v1beta1\nkind: Preference\n"
DENY = HEAD + "credentialPluginPolicy: DenyAll\n"
LISTING = HEAD + "credentialPluginPolicy: Allowlist\ncredentialPluginAllowlist: "


@pytest.fixture
def home(tmp_path, monkeypatch):
    """It has a plug-in `login` in `bin`, which is the PATH, and another in `other`."""
    for folder in ("bin", "other"):
        answer = json.dumps({"apiVersion": V1, "kind": "ExecCredential", "status": {"token": folder}})
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "login").write_text(f"#!/bin/sh\n: > {tmp_path}/ran\necho '{answer}'\n")
        (tmp_path / folder / "login").chmod(0o700)
    (tmp_path / ".kube").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    for name in ("KUBERC", "KUBECTL_KUBERC"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def token_from(command, **environment):
    return Plugin((str(command),), environment, V1, "Never", "", None).obtain(60)[0].token


def test_deny_all_runs_nothing_unless_kuberc_is_off(home, monkeypatch):
    (home / ".kube/kuberc").write_text(DENY)
    with pytest.raises(Failure, match=r"credential-plugin-failed.*DenyAll in .*\.kube/kuberc"):
        token_from("login")
    assert not (home / "ran").exists()
    for name, value in (("KUBERC", "off"), ("KUBERC", os.devnull), ("KUBECTL_KUBERC", "False")):
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            assert token_from("login") == "bin"


@pytest.mark.parametrize(
    ("entry", "command", "runs"),
    [
        ("command: login", "login", "bin"),
        ("name: login", "HOME/bin/login", "bin"),
        ("command: HOME/bin/login", "login", "bin"),
        ("command: HOME/other/login", "HOME/other/login", "other"),
        ("command: login", "HOME/other/login", None),
        ("command: HOME/other/login", "login", None),
        ("command: log*", "login", None),
    ],
)
def test_an_allowlist_is_about_the_program_that_would_run(home, entry, command, runs):
    (home / ".kube/kuberc").write_text(f"{LISTING}[{{{entry}}}]".replace("HOME", str(home)))
    command = command.replace("HOME", str(home))
    if runs:
        assert token_from(command, PATH=str(home / "other")) == runs
    else:
        with pytest.raises(Failure, match="not on the allowlist"):
            token_from(command, PATH=str(home / "other"))
        assert not (home / "ran").exists()


def test_a_plugin_is_not_taken_from_the_current_folder(home, monkeypatch):
    monkeypatch.chdir(home / "other")
    monkeypatch.setenv("PATH", ".")
    with pytest.raises(Failure, match="cannot be run"):
        token_from("login")


def test_a_policy_that_cannot_be_read_runs_nothing(home, monkeypatch):
    def refused(complaint):
        with pytest.raises(BadInput, match=f"The kuberc .*{complaint}"):
            token_from("login")
        assert not (home / "ran").exists()

    (home / ".kube/kuberc").symlink_to("target")
    refused("cannot be read")
    (home / ".kube/target").write_text(DENY + "[")
    refused("not valid YAML")
    monkeypatch.setenv("KUBERC", str(home / "absent"))
    refused("cannot be read")


@pytest.mark.parametrize(
    ("text", "allowed"),
    [
        ("", None),
        ("# nothing yet", None),
        (HEAD + "aliases: [{name: g, command: get}]\nnewField: 1", None),
        (HEAD + "credentialPluginPolicy: AllowAll", None),
        (f"{HEAD.replace('beta', 'alpha')}---\n{DENY}", set()),
        (LISTING + "[{name: a}, {command: b}, {name: c, command: c}]", {"a", "b", "c"}),
    ],
)
def test_policies(text, allowed):
    assert parse_policy(text).allowed == allowed


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("credentialPluginPolicy: DenyAll", "no document with kind Preference"),
        (DENY.replace("DenyAll", "denyall"), "must be AllowAll, DenyAll or Allowlist"),
        (DENY.replace("Plugin", "Plugins"), "'credentialPluginsPolicy' is neither"),
        (f"{DENY}---\n{DENY.replace('Deny', 'Allow')}", "disagree"),
        (HEAD + "credentialPluginAllowlist: []", "is not Allowlist"),
        (LISTING + "[]", "lists nothing"),
        (LISTING + "[login]", r"\[0\] must be a mapping"),
        (LISTING + "[{name: a, command: b}]", "one command"),
        (LISTING + "[{comand: a}]", "one command"),
        (LISTING + "[{command: /bin/../login}]", "shortest form"),
    ],
)
def test_a_doubtful_policy_is_refused(text, complaint):
    with pytest.raises(Malformed, match=complaint):
        parse_policy(text)


WORDS = st.sampled_from(["", "AllowAll", "DenyAll", "Allowlist", "login", "/bin/login", "Preference"])
KEYS = st.sampled_from(["credentialPluginPolicy", "credentialPluginAllowlist", "name", "command", "kind"])
VALUES = st.recursive(
    st.none() | WORDS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=3
)


@given(
    WORDS,
    st.lists(st.fixed_dictionaries({"command": WORDS})) | VALUES,
    st.dictionaries(KEYS, VALUES, max_size=1),
)
def test_a_program_that_is_not_named_runs_only_without_a_restriction(kind, listed, noise):
    document = (
        documents.load(HEAD) | {"credentialPluginPolicy": kind, "credentialPluginAllowlist": listed} | noise
    )
    try:
        policy = parse_policy(documents.dump(document))
    except Malformed:
        return
    unrestricted = document["credentialPluginPolicy"] in (None, "", "AllowAll")
    assert policy.allows("stranger", lambda name: f"/bin/{name}") == unrestricted


@given(st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=1), st.booleans())
def test_an_answer_reads_the_same_in_yaml_and_json(token, as_yaml):
    answer = {"apiVersion": V1, "status": {"token": token, "expirationTimestamp": "1970-01-01T00:01:00Z"}}
    credential, expires = parse_answer((documents.dump if as_yaml else json.dumps)(answer).encode(), V1)
    assert (credential.token, expires) == (token, 60)


@pytest.mark.parametrize(
    "output", ["", "s3cret", "token: s3cret", '{"status": {"token": "s3cret"', "a: *s3cret"]
)
def test_other_output_is_refused_and_not_quoted(output):
    with pytest.raises(Malformed) as refusal:
        parse_answer(output.encode(), V1)
    assert "s3cret" not in str(refusal.value)
