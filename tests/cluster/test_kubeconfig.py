import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubejoin.admin_options import AdminOptions
from kubejoin.findings import BadInput, Failure
from kubejoin.kube import admin
from kubejoin.kube.faults import Rejected
from kubejoin.lab import CA, CAKind
from kubejoin.run import Run

V1 = "client.authentication.k8s.io/v1"
WHO = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
PLUGIN = f"""#!{sys.executable}
import json, os, pathlib
here, question = pathlib.Path(__file__).parent, json.loads(os.environ["KUBERNETES_EXEC_INFO"])
assert question["spec"]["cluster"]["server"] == os.environ["EXPECTED"]
first, *rest = json.loads((here / "answers").read_text())
(here / "answers").write_text(json.dumps(rest))
print(json.dumps({{"apiVersion": question["apiVersion"], "kind": "ExecCredential", "status": first}}))
"""


@pytest.fixture(autouse=True)
def _no_cluster_of_this_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBERC", raising=False)
    monkeypatch.setattr(admin, "SERVICE_ACCOUNT", tmp_path / "account")
    monkeypatch.setattr(admin, "KUBEADM_ADMIN", tmp_path / "admin.conf")


def write(path, cluster=None, user=None):
    context = {"name": "x", "context": {"cluster": "c", "user": "u"}}
    document = {
        "clusters": [] if cluster is None else [{"name": "c", "cluster": cluster}],
        "users": [] if user is None else [{"name": "u", "user": user}],
        "contexts": [context],
        "current-context": "x",
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def at(lab):
    return {"server": lab.url, "certificate-authority": str(lab.ca_file)}


def connect(path=None):
    return admin.connect_admin(AdminOptions(kubeconfig=path), Run(60))


def who(api):
    return api.request_or_fail("POST", WHO, {})["status"]["userInfo"]


def with_plugin(lab, folder, answers, version=V1):
    (folder / "plugin").write_text(PLUGIN)
    (folder / "plugin").chmod(0o700)
    (folder / "answers").write_text(json.dumps(answers))
    plugin = {
        "apiVersion": version,
        "command": "./plugin",
        "interactiveMode": "Never",
        "provideClusterInfo": True,
        "env": [{"name": "EXPECTED", "value": lab.url}],
    }
    return connect(write(folder / "config", at(lab), {"exec": plugin}))


def test_a_list_is_merged_as_kubectl_merges_it(kubeadm, tmp_path, monkeypatch):
    token = kubeadm.token()
    first = write(tmp_path / "a" / "config", user={"tokenFile": "token"})
    cluster = {"server": kubeadm.url, "certificate-authority": "ca", "tls-server-name": "api.example.com"}
    second = write(tmp_path / "b" / "config", cluster, {"token": "loses"})
    (tmp_path / "a" / "token").write_text(token + "\n")
    (tmp_path / "b" / "ca").write_bytes(kubeadm.ca_file.read_bytes())
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, ["", tmp_path / "absent", first, second])))
    with connect() as api:
        assert who(api)["username"] == f"system:bootstrap:{token[:6]}"
        assert api.server.route().name == "api.example.com"


def test_the_order_of_defaults(tmp_path, monkeypatch, kubeadm):
    with pytest.raises(BadInput, match="no kubeconfig"):
        connect()
    write(tmp_path / "admin.conf", {"server": "https://127.0.0.1:1"}, {})
    assert connect().server.endpoint.port == 1
    (tmp_path / "account").mkdir()
    (tmp_path / "account" / "token").write_text("token")
    (tmp_path / "account" / "ca.crt").write_bytes(kubeadm.ca_file.read_bytes())
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "2")
    assert connect().server.endpoint.authority == "[::1]:2"
    write(
        tmp_path / ".kube" / "config",
        {"server": "https://127.0.0.1:3", "proxy-url": "http://127.0.0.1:4"},
        {},
    )
    assert connect().server.route().proxy.url == "http://127.0.0.1:4"


def test_an_empty_file_is_passed_over_and_never_leads_to_this_hosts_cluster(tmp_path, monkeypatch):
    write(tmp_path / "admin.conf", {"server": "https://127.0.0.1:1"}, {})
    (tmp_path / ".kube").mkdir()
    (empty := tmp_path / ".kube" / "config").touch()
    with pytest.raises(BadInput, match="no kubeconfig") as refusal:
        connect()
    assert refusal.value.finding.evidence == (f"{empty} is empty",)
    (tmp_path / "account").mkdir()
    (tmp_path / "account" / "token").write_text("token")
    (tmp_path / "account" / "ca.crt").write_bytes(CA.create(CAKind.ECDSA).cert_pem)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "2")
    assert connect().server.endpoint.port == 2
    with pytest.raises(BadInput, match="it is empty"):
        connect(empty)


def test_what_kubectl_accepts(kubeadm, tmp_path, monkeypatch):
    """Empty files in the list, and a plug-in that is found by name, sets its own PATH and prints YAML."""
    token = kubeadm.token()
    (tmp_path / "login").write_text(
        f'#!/bin/sh\n[ "$PATH" = /nowhere ] && echo "apiVersion: {V1}\nkind: ExecCredential\n'
        f'status:\n  token: {token}\n  expirationTimestamp: 2999-01-01T00:00:00Z"\n'
    )
    (tmp_path / "login").chmod(0o700)
    plugin = {"apiVersion": V1, "command": "login", "interactiveMode": "Never"}
    plugin["env"] = [{"name": "PATH", "value": "/nowhere"}]
    (tmp_path / "empty").touch()
    (tmp_path / "comment").write_text("# Nothing yet.\n---\n")
    config = write(tmp_path / "config", at(kubeadm), {"exec": plugin})
    files = [tmp_path / "empty", os.devnull, tmp_path / "comment", config]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    monkeypatch.setenv("PATH", str(tmp_path))
    argv = [kubeadm.programs.kubectl, "create", "--raw", WHO, "-f", "-"]
    review = json.dumps({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"})
    seen = json.loads(subprocess.check_output(argv, input=review, text=True))["status"]["userInfo"]
    with connect() as api:
        assert who(api)["username"] == seen["username"] == f"system:bootstrap:{token[:6]}"


def test_a_rotated_token_file_is_read_again(kubeadm, tmp_path, monkeypatch):
    monkeypatch.setattr(admin, "_REREAD_SECONDS", 0)
    old, new = kubeadm.token(), kubeadm.token()
    (tmp_path / "token").write_text(old)
    with connect(write(tmp_path / "config", at(kubeadm), {"tokenFile": "token"})) as api:
        (tmp_path / "token").unlink()
        assert who(api)["username"].endswith(old[:6])
        (tmp_path / "token").write_text(new)
        assert who(api)["username"].endswith(new[:6])


@pytest.mark.parametrize("in_a_pod", [False, True])
def test_a_rotated_ca_file_is_read_again(kubeadm, tmp_path, monkeypatch, in_a_pod):
    monkeypatch.setattr(admin, "_REREAD_SECONDS", 0)
    (tmp_path / "account").mkdir()
    (tmp_path / "account" / "token").write_text(token := kubeadm.token())
    ca, other = tmp_path / "account" / "ca.crt", CA.create(CAKind.ECDSA).cert_pem
    ca.write_bytes(other)
    if in_a_pod:
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", kubeadm.endpoint.rpartition(":")[2])
    else:
        cluster = {"server": kubeadm.url, "certificate-authority": str(ca)}
        write(tmp_path / ".kube" / "config", cluster, {"token": token})
    with connect() as api:
        with pytest.raises(Rejected):
            who(api)
        for content in (other + kubeadm.ca_pem, b"", other + kubeadm.ca_pem[:300], None):
            ca.write_bytes(content) if content is not None else ca.unlink()
            api.close()
            assert who(api)["username"].endswith(token[:6])
        ca.write_bytes(other)
        with pytest.raises(Rejected):
            who(api)


@pytest.mark.parametrize("version", [V1, f"{V1}beta1"])
def test_a_refused_plugin_is_run_again_once_for_all_threads(kubeadm, tmp_path, version):
    token = kubeadm.token()
    answers = [{"token": "revoked"}, {"token": token}]
    with with_plugin(kubeadm, tmp_path, answers, version) as api, ThreadPoolExecutor(4) as pool:
        assert {user["username"] for user in pool.map(who, [api] * 8)} == {f"system:bootstrap:{token[:6]}"}


def test_an_expired_certificate_from_a_plugin_is_replaced(kubeadm, tmp_path):
    def answer(name):
        pem = kubeadm.ca.issue(name).pem.decode()
        return {
            "clientCertificateData": pem,
            "clientKeyData": pem,
            "expirationTimestamp": "2001-01-01T00:00:00Z",
        }

    with with_plugin(kubeadm, tmp_path, [answer("one"), answer("two"), {}]) as api:
        assert [who(api)["username"], who(api)["username"]] == ["one", "two"]
        for complaint in ("needs a token", "ended with status 1"):
            with pytest.raises(Failure, match=f"credential-plugin-failed.*{complaint}"):
                who(api)


def test_impersonation(kubeadm, tmp_path):
    (tmp_path / "admin.pem").write_bytes(kubeadm.ca.issue("admin", ["system:masters"]).pem)
    user = {"client-certificate": "admin.pem", "client-key": "admin.pem", "as": "zoë", "as-uid": "7"}
    user |= {"as-groups": ["a", "b"], "as-user-extra": {"example.com/team": ["x", "y"]}}
    with connect(write(tmp_path / "config", at(kubeadm), user)) as api:
        assert who(api) == {
            "username": "zoë",
            "uid": "7",
            "groups": ["a", "b", "system:authenticated"],
            "extra": {"example.com/team": ["x", "y"]},
        }


@pytest.mark.parametrize(
    ("cluster", "user", "complaint"),
    [
        ({"insecure-skip-tls-verify": True}, {}, "insecure-skip-tls-verify"),
        ({"server": "http://127.0.0.1:1"}, {}, "only https://"),
        ({}, {"auth-provider": {"name": "oidc"}}, "auth-provider"),
        ({}, {"username": "a", "password": "b"}, "password"),
        ({}, {"exec": {"command": "x", "apiVersion": V1}}, "interactiveMode"),
        ({}, {"as": "a\r\nb"}, "control characters"),
        ({}, None, "no user named"),
    ],
)
def test_refusals_are_by_name(tmp_path, cluster, user, complaint):
    with pytest.raises(BadInput, match=complaint):
        connect(write(tmp_path / "config", {"server": "https://127.0.0.1:1", **cluster}, user))


def test_any_entry_loads_or_is_bad_input(tmp_path):
    keys = st.sampled_from(
        [
            *(
                "token",
                "tokenFile",
                "client-key-data",
                "client-certificate",
                "as",
                "as-groups",
                "as-user-extra",
            ),
            *("exec", "command", "apiVersion", "args", "env", "proxy-url", "tls-server-name", "extensions"),
        ]
    )
    leaves = st.none() | st.booleans() | st.integers() | st.text(max_size=8) | st.just(f"{V1}beta1")
    values = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=5)

    @given(st.dictionaries(keys, values, max_size=2), st.dictionaries(keys, values, max_size=3))
    def check(cluster, user):
        try:
            api = connect(write(tmp_path / "config", {"server": "https://127.0.0.1:1", **cluster}, user))
        except BadInput as refusal:
            assert "config" in refusal.finding.summary
        else:
            assert api.server.endpoint.port == 1

    check()
