"""Two real API servers: one with Karmada's RBAC and resources, and a member."""

import base64
import json
import socket
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from cryptography import x509
from support import karmada as stand_in
from support.cli import files_under, kubejoin, new_name, read_until, running
from support.karmada import CLUSTERS, EARLY_GROUP, GENERATOR, GROUP, IN_CLUSTER, RBAC

import kubejoin as library
from kubejoin.lab import ControlPlane
from kubejoin.lab.client import kubeconfig

IMAGE = "registry.example/karmada-agent:v1"
BOTH = pytest.mark.parametrize("group", [GROUP, EARLY_GROUP], ids=["from-1.12", "before-1.12"])


@pytest.fixture(scope="module")
def karmada():
    with ControlPlane() as control_plane:
        stand_in.install(control_plane)
        yield control_plane


@pytest.fixture(scope="module")
def tokens(karmada):
    return {group: karmada.token(groups=[group]) for group in (GROUP, EARLY_GROUP)}


class Scene:
    """One member with a name and a namespace of its own, for no controller here finishes deleting one."""

    def __init__(self, karmada, member, tokens, approver, agent):
        self.karmada, self.member, self.tokens, self.approver, self.agent = (
            karmada,
            member,
            tokens,
            approver,
            agent,
        )
        self.name = self.namespace = new_name("member")
        self.deployment = f"/apis/apps/v1/namespaces/{self.namespace}/deployments/karmada-agent"
        self.secrets = f"/api/v1/namespaces/{self.namespace}/secrets"
        self.secret = f"{self.secrets}/karmada-kubeconfig"
        self.where = ["--kubeconfig", member.admin_kubeconfig, "-n", self.namespace]

    def line(self, group=GROUP):
        trust = ["--token", self.tokens[group], "--discovery-token-ca-cert-hash", self.karmada.pin]
        agent = ["--cluster-name", self.name, "--karmada-agent-image", IMAGE]
        return [self.karmada.endpoint, *trust, *self.where, *agent, "--discovery-timeout", "60s"]

    def register(self, *more, group=GROUP, **options):
        return kubejoin("register", *self.line(group), *more, **options)

    def do(self, verb, *more, **options):
        return kubejoin(verb, "--profile", "karmada", *self.where, *more, **options)

    def config(self):
        return stand_in.agent_kubeconfig(self.member, self.member.api("GET", self.deployment))

    def certificate(self):
        data = self.config()["users"][0]["user"]["client-certificate-data"]
        return x509.load_pem_x509_certificate(base64.b64decode(data))

    def clusters(self):
        return [each["metadata"]["name"] for each in self.karmada.api("GET", CLUSTERS)["items"]]

    def state(self):
        """The version of everything that a registration could touch."""
        roles = [f"{RBAC}/{kind}s" for kind in ("role", "rolebinding", "clusterrole", "clusterrolebinding")]
        own = [
            self.secrets,
            f"/api/v1/namespaces/{self.namespace}/serviceaccounts",
            "/apis/apps/v1/deployments",
        ]
        return {
            (side, path, each["metadata"].get("namespace"), each["metadata"]["name"]): each["metadata"][
                "resourceVersion"
            ]
            for side, cp, paths in (
                ("karmada", self.karmada, [CLUSTERS, *roles]),
                ("member", self.member, own + roles),
            )
            for path in paths
            for each in cp.api("GET", path)["items"]
        }


@pytest.fixture
def scene(karmada, cluster, tokens, tmp_path_factory):
    with (
        stand_in.Approver(karmada) as approver,
        stand_in.Agent(cluster, karmada, tmp_path_factory.mktemp("agent")) as agent,
    ):
        scene = Scene(karmada, cluster, tokens, approver, agent)
        yield scene
    for path in (
        scene.deployment,
        scene.secrets,
        *(f"{RBAC}/clusterrole{k}s/karmada-agent" for k in ("", "binding")),
    ):
        cluster.api("DELETE", path, check=False)
    karmada.api("DELETE", CLUSTERS)
    karmada.api("DELETE", karmada.csr_path)


@BOTH
def test_failure_e_keeps_the_endpoint_that_was_given(scene, group):
    done = scene.register(group=group).succeeded()

    assert f"cluster-info advertises {IN_CLUSTER}:5443; keeping {scene.karmada.endpoint}" in done.err
    assert (done.result["registered"], done.causes, scene.clusters()) == (True, [], [scene.name])
    assert scene.config()["clusters"][0]["cluster"]["server"] == scene.karmada.url
    user = "system:karmada:agent" if group == GROUP else "system:node"
    assert f"CN={user}:{scene.name}" in scene.certificate().subject.rfc4514_string()

    before = scene.state()
    assert "Nothing was changed" in scene.register(group=group, output=None).succeeded().out
    assert scene.state() == before


@pytest.mark.root
def test_failure_e_original_error(karmada, worker):
    """karmadactl is not at hand, so kubectl follows cluster-info as it did, where no name server is in reach."""
    info = karmada.api("GET", "/api/v1/namespaces/kube-public/configmaps/cluster-info")["data"]["kubeconfig"]
    published = yaml.safe_load(info)["clusters"][0]["cluster"]["server"]
    worker.write("/etc/resolv.conf", "nameserver 127.0.0.1\n")
    followed = worker.run(
        karmada.programs.kubectl, "--server", published, "--token=x", "-v=4", "get", "--raw", karmada.csr_path
    )
    assert followed.returncode == 1
    assert f"dial tcp: lookup {IN_CLUSTER}" in followed.stderr


def test_join_takes_karmadactls_flags_and_the_generator_leaves_no_trace(scene, tmp_path):
    pods_use = scene.karmada.url.replace("127.0.0.1", "localhost")
    flags = [
        "--enable-cert-rotation=true",
        "--cluster-zones=a,b",
        "--karmada-agent-replicas=2",
        "--server",
        pods_use,
    ]
    home = dict.fromkeys(("HOME", "TMPDIR"), str(tmp_path))
    done = kubejoin(
        "join", "--profile=karmada", *scene.line(), *flags, "--cert-expiration-seconds=7200", env=home
    )
    done.succeeded()

    deployment = scene.member.api("GET", scene.deployment)
    given = stand_in.agent_flags(deployment)
    assert (given["controllers"], given["cluster-zones"], deployment["spec"]["replicas"]) == (
        "*,certRotation",
        "a,b",
        2,
    )
    assert (given["karmada-kubeconfig-namespace"], given["cluster-api-endpoint"]) == (
        scene.namespace,
        scene.member.url,
    )
    assert scene.config()["clusters"][0]["cluster"]["server"] == pods_use
    assert json.loads(deployment["metadata"]["annotations"]["kubejoin/member"]) == {
        "version": 1,
        "cluster": scene.name,
        "namespace": scene.namespace,
        "cluster_namespace": "karmada-cluster",
        "endpoint": scene.karmada.url,
    }

    agent = f"system:karmada:agent:{scene.name}"
    asked = {stand_in.subject_of(csr)[0]: csr["spec"]["expirationSeconds"] for csr in scene.approver.approved}
    assert asked == {GENERATOR: 600, agent: 7200}
    assert [stand_in.subject_of(csr)[0] for csr in scene.karmada.csrs()] == [agent]
    assert files_under(tmp_path) == {}
    assert [each["metadata"]["name"] for each in scene.member.api("GET", scene.secrets)["items"]] == [
        "karmada-kubeconfig"
    ]
    assert "PRIVATE KEY" not in done.out + done.err


def test_registering_writes_no_file(scene, monkeypatch):
    from kubejoin.host import files

    monkeypatch.setattr(files, "apply", lambda state: pytest.fail(f"wrote {state.path}"))
    options = library.RegisterOptions(
        targets=[scene.karmada.endpoint],
        token=scene.tokens[GROUP],
        pins=[scene.karmada.pin],
        kubeconfig=scene.member.admin_kubeconfig,
        namespace=scene.namespace,
    )
    report = library.register(options)
    assert (report.ok, report.result["cluster_name"]) == (True, "kubernetes")
    assert [finding.cause for finding in report.findings] == ["agent-image-assumed"]


@BOTH
def test_a_name_in_use_leaves_its_agent_alone(scene, group):
    scene.karmada.api("POST", CLUSTERS, stand_in.cluster_object(scene.name, "another-cluster"))
    user = f"system:karmada:agent:{scene.name}"
    rules = [stand_in.rule("cluster.karmada.io", "clusters", "get")]
    stand_in.grant(scene.karmada, f"system:karmada:{scene.name}:agent", "User", user, rules)
    before = scene.state()
    assert "--cluster-name" in scene.register(group=group).failed("cluster-name-taken")["fix"]
    assert scene.state() == before


def test_an_id_in_use_leaves_its_agent_alone(scene):
    pushed = stand_in.cluster_object("pushed", stand_in.cluster_id(scene.member), "Push")
    scene.karmada.api("POST", CLUSTERS, pushed)
    before = scene.state()
    assert "karmadactl unjoin pushed" in scene.register().failed("cluster-id-taken")["fix"]
    assert scene.state() == before

    scene.karmada.api("DELETE", CLUSTERS)
    scene.register().succeeded()
    before = scene.state()
    scene.register("--cluster-name=second").failed("cluster-id-taken")
    scene.register("--cluster-name=second", "-n", "elsewhere").failed("cluster-id-taken")
    assert scene.state() == before


def test_a_failure_takes_back_only_what_the_run_made(scene):
    earlier = {"metadata": {"name": f"system:karmada:{scene.name}:agent"}}
    scene.karmada.api("POST", f"{RBAC}/clusterroles", earlier)
    scene.member.api("POST", "/api/v1/namespaces", {"metadata": {"name": scene.namespace}})
    quota = {"metadata": {"name": "none"}, "spec": {"hard": {"count/deployments.apps": "0"}}}
    quotas = f"/api/v1/namespaces/{scene.namespace}/resourcequotas"
    made = scene.member.api("POST", quotas, quota)
    made["status"] = {"hard": quota["spec"]["hard"], "used": quota["spec"]["hard"]}
    scene.member.api("PUT", f"{quotas}/none/status", made)
    before = scene.state()

    failed = scene.register()
    assert "exceeded quota" in failed.failed("permission-denied")["evidence"][0]
    assert failed.err.count("Removing the") == 2
    assert scene.state() == before
    assert (
        "deletionTimestamp"
        not in scene.member.api("GET", f"/api/v1/namespaces/{scene.namespace}")["metadata"]
    )


def test_a_killed_run_is_finished_by_the_next(scene):
    scene.approver.ignored.add(f"system:karmada:agent:{scene.name}")
    with running("register", *scene.line()) as process:
        read_until(process, f"Asked to be system:karmada:agent:{scene.name}")
    scene.approver.ignored.clear()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with running(
            "register", *scene.line(), "--server", f"127.0.0.1:{closed.getsockname()[1]}"
        ) as process:
            read_until(process, "agent-not-registered")
    certificate = scene.certificate()
    assert scene.do("status").succeeded().causes == ["agent-not-registered"]

    assert scene.register("--token", "aaaaaa.0000000000000000").succeeded().result["registered"]
    assert scene.certificate() == certificate
    assert scene.config()["clusters"][0]["cluster"]["server"] == scene.karmada.url


@BOTH
def test_renew_updates_the_secret_and_restarts_the_agent(scene, group):
    scene.register(group=group).succeeded()
    old, template = scene.certificate(), scene.member.api("GET", scene.deployment)["spec"]["template"]
    assert scene.do("renew").succeeded().result["changed"] is False

    assert f"Renewed the client certificate of {scene.name}" in scene.do("renew", "--force", output=None).out
    new = scene.certificate()
    assert (new.subject, new.public_key() != old.public_key()) == (old.subject, True)
    assert scene.member.api("GET", scene.deployment)["spec"]["template"] != template
    assert "accepted:            yes" in scene.do("status", output=None).succeeded().out


def test_a_waiting_renewal_resumes_with_its_csr(scene):
    scene.register().succeeded()
    with scene.approver.paused():
        waiting = scene.do("renew", "--force", "--timeout=3s").failed("client-csr-unapproved", code=3)
    assert waiting["fix"].split()[-1] in scene.do("renew", "--force").succeeded().err
    assert len(scene.member.api("GET", scene.secrets)["items"]) == 1


def test_repair_restores_a_refused_certificate_and_lost_rights(scene):
    scene.register().succeeded()
    scene.karmada.api("DELETE", f"{RBAC}/clusterrolebindings/system:karmada:{scene.name}:agent")
    assert "repair --profile karmada" in scene.do("status").failed("permission-denied")["fix"]

    now = datetime.now(UTC)
    lapsed = scene.karmada.ca.issue(
        f"system:karmada:agent:{scene.name}",
        not_before=now - timedelta(days=9),
        not_after=now - timedelta(days=2),
    )
    config = base64.b64encode(kubeconfig(scene.karmada.url, scene.karmada.ca_pem, lapsed).encode()).decode()
    # Without the annotation it is as karmadactl leaves it.
    scene.member.api(
        "PATCH", scene.secret, {"metadata": {"annotations": None}, "data": {"karmada-kubeconfig": config}}
    )
    scene.do("repair").failed("client-cert-expired")

    assert (
        f"Repaired {scene.name}"
        in scene.do("repair", "--token", scene.tokens[GROUP], output=None).succeeded().out
    )
    status = scene.do("status").succeeded().result
    assert (status["accepted"], status["registered"], status["joined_by"]) == (True, True, "another tool")


def test_leave_unregisters_with_the_agents_own_rights(scene):
    before = scene.state()
    scene.register().succeeded()
    works = f"/apis/work.karmada.io/v1alpha1/namespaces/karmada-es-{scene.name}/works"
    scene.karmada.api(
        "POST", works, {"apiVersion": "work.karmada.io/v1alpha1", "kind": "Work", "metadata": {"name": "web"}}
    )
    registered = scene.state()
    planned = scene.do("leave", "--dry-run").succeeded().result["removed"]
    assert scene.state() == registered

    left = scene.do("leave").succeeded()
    assert left.result["removed"] == planned
    assert planned[:2] == [f"Work karmada-es-{scene.name}/web", f"Cluster {scene.name}"]
    assert f"system:karmada:{scene.name}:agent" in left.findings[0]["fix"]
    assert {key[:2] for key in scene.state().keys() - before.keys()} == {
        ("karmada", f"{RBAC}/{kind}s")
        for kind in ("role", "rolebinding", "clusterrole", "clusterrolebinding")
    }
    assert "not registered" in scene.do("leave", output=None).succeeded().out


@BOTH
def test_leave_with_an_administrators_kubeconfig_removes_everything(scene, group):
    before = scene.state()
    scene.register(group=group).succeeded()
    if group == EARLY_GROUP:
        assert "--karmada-config" in scene.do("leave").failed("permission-denied")["fix"]
    assert scene.do("leave", "--karmada-config", scene.karmada.admin_kubeconfig).succeeded().causes == []
    assert scene.state() == before


def test_leave_spares_an_agent_that_has_moved_to_another_namespace(scene):
    scene.register().succeeded()
    moved = {"subjects": [{"kind": "ServiceAccount", "name": "karmada-agent-sa", "namespace": "elsewhere"}]}
    binding = f"{RBAC}/clusterrolebindings/karmada-agent"
    scene.member.api("PUT", binding, scene.member.api("GET", binding) | moved)

    left = scene.do("leave").succeeded()
    assert [title for title in left.result["removed"] if f" {scene.namespace}/" not in title] == []
    assert f"Deployment {scene.namespace}/karmada-agent" in left.result["removed"]
    assert (scene.clusters(), left.causes) == ([scene.name], ["leftover-state"])


def test_leave_spares_the_accounts_of_a_later_join_in_push_mode(scene):
    scene.register("--cluster-namespace", "default").succeeded()
    scene.karmada.api("DELETE", CLUSTERS)
    pushed = stand_in.cluster_object(scene.name, stand_in.cluster_id(scene.member), "Push")
    scene.karmada.api("POST", CLUSTERS, pushed)
    accounts, name = "/api/v1/namespaces/default/serviceaccounts", f"karmada-{scene.name}"
    scene.member.api("POST", accounts, {"metadata": {"name": name}}, check=False)

    left = scene.do("leave").succeeded()
    assert f"ServiceAccount default/{name}" not in left.result["removed"]
    assert "ClusterRole karmada-agent" in left.result["removed"]
    scene.member.api("DELETE", f"{accounts}/{name}")


def test_a_dry_run_and_a_bad_token_create_nothing(scene):
    before = scene.state()
    assert scene.register("--dry-run").succeeded().result["generation"] == "1.12 or later"
    unknown = scene.register("--token", "aaaaaa.0000000000000000").failed("token-expired-or-unknown")
    mistyped = scene.register("--token", "aaaaaa.000").failed("join-input-malformed", 2)
    wrong_pin = ["--discovery-token-ca-cert-hash", "sha256:" + "0" * 64]
    unpinned = kubejoin("register", *scene.line()[:3], *wrong_pin, *scene.line()[5:])
    for finding in (unknown, mistyped, unpinned.failed("ca-pin-mismatch")):
        assert "karmadactl token create" in finding["fix"] and "kubeadm" not in finding["fix"]
    assert (scene.state(), scene.karmada.csrs()) == (before, [])


@pytest.mark.parametrize(
    "wrong",
    [
        {"cluster_name": "rbac-generator"},
        {"cluster_name": "x" * 49},
        {"namespace": "../kube-system"},
        {"cert_expiration_seconds": 599},
        {"karmada_agent_image": ""},
    ],
    ids=str,
)
def test_bad_input_is_refused_before_any_contact(wrong, tmp_path):
    good = {"targets": ["127.0.0.1"], "token": "aaaaaa.0000000000000000", "pins": ["sha256:" + "0" * 64]}
    report = library.register(library.RegisterOptions(**good, kubeconfig=tmp_path / "none", **wrong))
    assert report.exit_code == 2
    assert "--" + next(iter(wrong)).replace("_", "-") in report.findings[0].fix + report.findings[0].summary


def test_flags_of_the_other_kind_are_refused(tmp_path):
    as_node = library.leave(library.LeaveOptions(root=tmp_path, kubeconfig=tmp_path / "none"))
    as_member = library.leave(
        library.LeaveOptions(root=tmp_path, kubeconfig=tmp_path / "none", profile="karmada")
    )
    assert (as_node.exit_code, as_member.exit_code) == (2, 2)
    assert "--profile karmada" in as_node.findings[0].fix
    assert "root" in as_member.findings[0].summary
