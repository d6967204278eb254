"""Two real API servers: one with Karmada's RBAC and resources, and a member."""

import base64
import json
import shlex
import signal
import socket
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from cryptography import x509
from support import karmada as stand_in
from support.cli import files_under, finish, kubejoin, new_name, read_until, running, start
from support.karmada import CLUSTERS, EARLY_GROUP, GENERATOR, GROUP, IN_CLUSTER, RBAC
from support.network import kubeconfig_through, losing_replies
from support.servers import closed_port

import kubejoin as library
from kubejoin.lab import ControlPlane, wait_for
from kubejoin.lab.client import kubeconfig
from kubejoin.run import Run
from kubejoin.systems.karmada.control_plane import expiry_findings
from kubejoin.systems.karmada.member import open_member

IMAGES = {GROUP: "registry.example/karmada-agent:v1.18.2", EARLY_GROUP: "karmada/karmada-agent:v1.11.0"}
IMPERSONATOR = "/api/v1/namespaces/karmada-cluster/serviceaccounts/karmada-impersonator"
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
        self.name = self.namespace = agent.namespace
        self.deployment = f"/apis/apps/v1/namespaces/{self.namespace}/deployments/karmada-agent"
        self.secrets = f"/api/v1/namespaces/{self.namespace}/secrets"
        self.secret = f"{self.secrets}/karmada-kubeconfig"
        self.where = ["--kubeconfig", member.admin_kubeconfig, "-n", self.namespace]

    def line(self, group=GROUP):
        trust = ["--token", self.tokens[group], "--discovery-token-ca-cert-hash", self.karmada.pin]
        agent = ["--cluster-name", self.name, "--karmada-agent-image", IMAGES[group]]
        return [self.karmada.endpoint, *trust, *self.where, *agent, "--discovery-timeout", "60s"]

    def register(self, *more, group=GROUP, **options):
        done = kubejoin("register", *self.line(group), *more, **options)
        if done.code == 0 and self.clusters() and not self.agent.crashed:
            self.wait_for(f"{RBAC}/clusterrolebindings/karmada-impersonator")
        return done

    def doctor(self):
        """With a proxy, which is closed, this machine does not look up the name that Karmada advertises."""
        proxy = {"HTTPS_PROXY": "http://127.0.0.1:1", "NO_PROXY": "127.0.0.1"}
        return kubejoin("doctor", "join", "--profile=karmada", *self.line(), env=proxy)

    def has(self, path):
        metadata = self.member.api("GET", path, check=False)["metadata"]
        return "uid" in metadata and "deletionTimestamp" not in metadata

    def wait_for(self, path):
        wait_for(lambda: self.has(path), path)

    def place(self, *manifests):
        """Have Karmada propagate these, and return their paths in the member."""
        for each in manifests:
            stand_in.propagate(self.karmada, self.name, each)
            self.wait_for(stand_in.path_of(each))
        return [stand_in.path_of(each) for each in manifests]

    def wait_until_not_ready(self):
        wait_for(lambda: not stand_in.is_ready(self.karmada.api("GET", f"{CLUSTERS}/{self.name}")), "Unknown")

    def rewrite_agent(self, *flags, image=None):
        deployment = self.member.api("GET", self.deployment)
        (agent,) = deployment["spec"]["template"]["spec"]["containers"]
        agent.update(command=[*agent["command"], *flags], image=image or agent["image"])
        self.member.api("PUT", self.deployment, deployment)

    def follow(self, finding):
        """Run the kubejoin command that ends a fix."""
        words = shlex.split(finding["fix"].rpartition(" kubejoin ")[2])
        return kubejoin(*(self.tokens[GROUP] if word == "TOKEN" else word for word in words))

    def set_certificate(self, user, groups=(), *, age, left):
        """Without the annotation, the Secret is as karmadactl leaves it."""
        now = datetime.now(UTC)
        issued = self.karmada.ca.issue(
            user, groups, not_before=now - timedelta(days=age), not_after=now + timedelta(days=left)
        )
        config = base64.b64encode(kubeconfig(self.karmada.url, self.karmada.ca_pem, issued).encode()).decode()
        change = {"metadata": {"annotations": None}, "data": {"karmada-kubeconfig": config}}
        self.member.api("PATCH", self.secret, change)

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
        stand_in.Karmada(cluster, karmada, tmp_path_factory.mktemp("agent"), new_name("member")) as agent,
    ):
        scene = Scene(karmada, cluster, tokens, approver, agent)
        yield scene
    for path in (
        scene.deployment,
        scene.secrets,
        *(f"{RBAC}/clusterrole{k}s/karmada-{n}" for k in ("", "binding") for n in ("agent", "impersonator")),
        IMPERSONATOR,
    ):
        cluster.api("DELETE", path, check=False)
    stand_in.drop_clusters(karmada)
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
        enable_cert_rotation=True,
    )
    report = library.register(options)
    assert (report.ok, report.result["cluster_name"]) == (True, "kubernetes")
    # With the default image, no finding says that rotation is broken.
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


def test_every_write_to_the_member_may_lose_its_reply(scene, tmp_path):
    before = scene.state()
    with losing_replies(scene.member) as front:
        scene.where[1] = kubeconfig_through(front, scene.member.admin_kubeconfig, tmp_path / "lossy")
        created = scene.register().succeeded().result["created"]
        assert {f"Namespace {scene.namespace}", f"Deployment {scene.namespace}/karmada-agent"} < set(created)
        old = scene.certificate()
        assert scene.do("renew", "--force").succeeded().result["changed"]
        assert scene.certificate() != old
        removed = (
            scene.do("leave", "--karmada-config", scene.karmada.admin_kubeconfig)
            .succeeded()
            .result["removed"]
        )
    assert {each for each in created if "karmada-agent" in each or "kubeconfig" in each} < set(removed)
    assert {method for method, _ in front.lost} == {"POST", "PATCH", "DELETE"}
    assert scene.state() == before


def test_a_failure_after_lost_replies_takes_back_only_what_the_run_made(scene, tmp_path):
    """An earlier registration's namespace differs from a new one only by who made it."""
    scene.register("--no-wait").succeeded()
    scene.do("leave", "--karmada-config", scene.karmada.admin_kubeconfig).succeeded()
    before, namespaces = scene.state(), []

    def loses(method, path):
        if (method, path) == ("POST", "/api/v1/namespaces"):
            namespaces.append(path)
            return len(namespaces) == 1
        if hit := method == "POST" and path.endswith("/deployments"):
            scene.where[1].unlink()  # Taking back must not read the kubeconfig again.
            process.send_signal(signal.SIGINT)
        return hit

    with losing_replies(scene.member, loses) as front:
        scene.where[1] = kubeconfig_through(front, scene.member.admin_kubeconfig, tmp_path / "lossy")
        with scene.agent.paused():
            process = start("register", *scene.line())
            finish(process).failed("interrupted")
    assert scene.state() == before
    assert scene.has(f"/api/v1/namespaces/{scene.namespace}")


def test_a_killed_run_is_finished_by_the_next(scene):
    scene.approver.ignored.add(f"system:karmada:agent:{scene.name}")
    with running("register", *scene.line()) as process:
        read_until(process, f"Requested a certificate for system:karmada:agent:{scene.name}")
    scene.approver.ignored.clear()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with running(
            "register", *scene.line(), "--server", f"127.0.0.1:{closed.getsockname()[1]}"
        ) as process:
            read_until(process, "agent-not-registered")
    certificate = scene.certificate()
    scene.do("status").failed("agent-not-registered")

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


def test_renew_succeeds_only_if_the_agent_works(scene):
    scene.register().succeeded()
    scene.agent.stuck = True  # The old pod keeps the Cluster Ready, and no new one starts.
    old = scene.certificate()
    with running("renew", "--profile=karmada", *scene.where, "--force") as process:
        read_until(process, "No new pod of the agent")
        assert scene.certificate() != old and process.poll() is None
        scene.agent.stuck = False
        assert finish(process).succeeded().result["renewed"] == ["client"]

    scene.karmada.api("DELETE", f"{RBAC}/clusterrolebindings/system:karmada:{scene.name}:agent")
    wait_for(lambda: scene.do("status").code, "the agent to lose its rights")
    assert scene.do("renew").failed("permission-denied") == scene.do("status").failed("permission-denied")


def test_renew_only_warns_of_a_stopped_agent_and_of_an_outage_while_nothing_is_due(scene):
    scene.register().succeeded()
    scene.member.api("PATCH", scene.deployment, {"spec": {"replicas": 0}})
    stopped = scene.do("status").failed("cluster-not-ready")
    [warned] = scene.do("renew", "--force").succeeded().findings
    assert (warned["severity"], warned["summary"]) == ("warning", stopped["summary"])

    mark = json.loads(scene.member.api("GET", scene.secret)["metadata"]["annotations"]["kubejoin/member"])
    with closed_port() as closed:
        annotations = {"kubejoin/member": json.dumps(mark | {"endpoint": f"https://{closed.endpoint}"})}
        scene.member.api("PATCH", scene.secret, {"metadata": {"annotations": annotations}})
        assert scene.do("renew").succeeded().causes == ["api-server-down"]
        scene.do("renew", "--force", "--timeout=3s").failed("api-server-down")


def test_every_command_warns_of_a_certificate_and_a_ca_that_expire_soon(scene):
    scene.register().succeeded()
    scene.set_certificate(f"system:karmada:agent:{scene.name}", ["system:karmada:agents"], age=95, left=5)
    for done in (scene.do("status"), scene.do("repair"), scene.register()):
        assert done.succeeded().causes == ["client-cert-expired"]

    with open_member(
        library.StatusOptions(kubeconfig=scene.where[1], namespace=scene.namespace), Run(30)
    ) as member:
        agent = member.require()
        end = agent.server.ca[0].not_after
        severities = [
            [
                each.severity
                for each in expiry_findings(member, agent, end + timedelta(days=days))
                if each.cause == "ca-expired"
            ]
            for days in (-400, -300, 1)
        ]
    assert severities == [[], ["warning"], ["error"]]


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

    scene.set_certificate(f"system:karmada:agent:{scene.name}", age=9, left=-2)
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
    registered = scene.state()
    planned = scene.do("leave", "--dry-run").succeeded().result["removed"]
    assert scene.state() == registered

    left = scene.do("leave").succeeded()
    assert left.result["removed"] == planned
    assert {f"Cluster {scene.name}", "ClusterRoleBinding karmada-impersonator"} <= set(planned)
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
    stand_in.drop_clusters(scene.karmada)
    pushed = stand_in.cluster_object(scene.name, stand_in.cluster_id(scene.member), "Push")
    scene.karmada.api("POST", CLUSTERS, pushed)
    accounts, name = "/api/v1/namespaces/default/serviceaccounts", f"karmada-{scene.name}"
    scene.member.api("POST", accounts, {"metadata": {"name": name}}, check=False)

    left = scene.do("leave").succeeded()
    assert f"ServiceAccount default/{name}" not in left.result["removed"]
    assert "ClusterRole karmada-agent" in left.result["removed"]
    assert scene.has(f"{RBAC}/clusterrolebindings/karmada-impersonator")
    for account in (name, "karmada-impersonator"):
        scene.member.api("DELETE", f"{accounts}/{account}")


def shop(scene):
    """What Karmada places and what goes with it, and what must outlive it."""
    manifest, space = stand_in.manifest, new_name("shop")
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    promoted = manifest("v1", "ConfigMap", "promoted", space)
    promoted["metadata"]["annotations"] = {"work.karmada.io/conflict-resolution": "overwrite"}
    *stays, goes = scene.place(
        manifest("v1", "Namespace", space),
        manifest("v1", "PersistentVolumeClaim", "orders", space, spec=claim),
        promoted,
        manifest("v1", "ConfigMap", "web", space),
    )
    scene.member.api("POST", f"/api/v1/namespaces/{space}/configmaps", {"metadata": {"name": "own"}})
    stays += scene.place(manifest("v1", "ConfigMap", "own", space))
    return space, stays, goes


@pytest.mark.parametrize("outlives_its_pod", [False, True], ids=["agent-stops", "agent-lingers"])
def test_leave_keeps_the_members_data_and_its_dry_run_says_what_goes(scene, outlives_its_pod):
    scene.register().succeeded()
    space, stays, goes = shop(scene)
    scene.agent.stuck = outlives_its_pod
    shown = scene.do("leave", "--dry-run", output=None).succeeded().out

    left = scene.do("leave").succeeded().result
    assert [path for path in (*stays, goes) if not scene.has(path)] == [goes]
    assert [title for title in left["removed"] if space in title.split()[1].split("/")] == [
        f"ConfigMap {space}/web"
    ]
    assert f"removed  ConfigMap {space}/web" in shown and f"kept     Namespace {space}" in shown
    assert stand_in.MANAGED not in scene.member.api("GET", stays[0])["metadata"]["labels"]
    assert (scene.clusters(), scene.has(f"{RBAC}/clusterrolebindings/karmada-impersonator")) == ([], False)


def test_leave_finds_a_custom_resource_by_its_own_plural_and_keeps_the_definition(scene):
    scene.register().succeeded()
    group = f"{scene.name}.example"
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {"group": group, "scope": "Cluster", "names": {"kind": "Mouse", "plural": "mice"}}
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    (definition,) = scene.place(
        stand_in.manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"mice.{group}", spec=spec)
    )
    mice, (placed, own) = (
        f"/apis/{group}/v1/mice",
        (stand_in.manifest(f"{group}/v1", "Mouse", n) for n in "ab"),
    )
    wait_for(lambda: "items" in scene.member.api("GET", mice, check=False), "the resource")
    stand_in.propagate(scene.karmada, scene.name, placed)
    for each in (placed, own):
        scene.member.api("POST", mice, each)

    assert "Mouse a" in scene.do("leave").succeeded().result["removed"]
    assert [each["metadata"]["name"] for each in scene.member.api("GET", mice)["items"]] == ["b"]
    scene.member.api("DELETE", definition)


def test_a_leave_that_was_cut_short_is_finished_by_the_next_and_loses_nothing(scene):
    scene.register().succeeded()
    space, stays, goes = shop(scene)
    with scene.agent.paused():
        scene.do("leave", "--timeout=4s").failed("leftover-state")
        # The namespace's controller makes its Work again whenever the namespace changes.
        stand_in.propagate(scene.karmada, scene.name, stand_in.manifest("v1", "Namespace", space))
        assert "leave --profile karmada" in scene.do("status").failed("cluster-not-ready")["fix"]
    scene.do("leave").succeeded()
    assert [path for path in (*stays, goes, scene.secret) if not scene.has(path)] == [goes, scene.secret]


def test_an_administrator_can_leave_for_an_agent_that_has_expired(scene):
    before = scene.state()
    scene.register().succeeded()
    _, stays, goes = shop(scene)
    scene.set_certificate(f"system:karmada:agent:{scene.name}", age=9, left=-2)
    scene.agent.crashed = True
    registered = scene.member.api("GET", scene.deployment)
    assert "--karmada-config" in scene.do("leave").failed("client-cert-expired")["fix"]
    assert scene.member.api("GET", scene.deployment) == registered

    scene.do("leave", "--karmada-config", scene.karmada.admin_kubeconfig, "--timeout=20s").succeeded()
    assert [path for path in (*stays, goes, IMPERSONATOR) if not scene.has(path)] == [goes, IMPERSONATOR]
    assert scene.state() == before


def test_the_kubeconfig_of_a_control_plane_that_the_member_hosts_is_left_alone(scene):
    scene.member.api("POST", "/api/v1/namespaces", {"metadata": {"name": scene.namespace}})
    admin = {"kubeconfig": scene.karmada.admin_kubeconfig.read_text()}
    scene.member.api("POST", scene.secrets, {"metadata": {"name": "karmada-kubeconfig"}, "stringData": admin})
    before = scene.state()
    for done in (scene.register(), *(scene.do(verb) for verb in ("status", "renew", "repair", "leave"))):
        assert "delete" not in done.findings[0]["fix"]
        assert "--namespace karmada-agent" in done.failed("agent-namespace-taken")["fix"]
    assert scene.state() == before


def test_a_cluster_that_is_not_ready_is_no_success(scene):
    scene.register().succeeded()
    scene.member.api("PATCH", f"{scene.deployment}/status", {"status": {"observedGeneration": 1}})
    assert "No pod" in scene.do("status").failed("cluster-not-ready")["summary"]
    scene.member.api("PATCH", f"{scene.deployment}/status", {"status": None})

    scene.agent.crashed = True
    scene.wait_until_not_ready()
    for done in (scene.do("status"), scene.do("repair"), scene.register("--discovery-timeout=3s")):
        assert "stopped posting" in " ".join(done.failed("cluster-not-ready")["evidence"])

    # An agent may not change its Cluster, and exits if its flags would.
    rerun = scene.register("--cluster-region=north", "--no-wait")
    scene.agent.crashed = False
    assert scene.register("--cluster-region=north", "--discovery-timeout=20s").succeeded().result["ready"]
    assert rerun.succeeded().result["ready"] is False
    assert "--cluster-region" in rerun.findings[-1]["summary"]


def test_repair_moves_a_lease_out_of_a_namespace_that_the_control_plane_lacks(scene):
    assert scene.register().succeeded().result["ready"]
    # As `karmadactl register -n` writes it.
    scene.rewrite_agent(f"--leader-elect-resource-namespace={scene.namespace}")
    scene.wait_until_not_ready()

    finding = scene.do("status").failed("karmada-namespace-missing")
    assert f"namespace {scene.namespace}" in finding["summary"]
    assert finding | {"severity": "warning"} in scene.doctor().findings
    scene.follow(finding).succeeded()
    assert scene.do("status").succeeded().result["ready"]


@pytest.mark.parametrize("verb", ["repair", "register"])
def test_a_cluster_namespace_that_was_deleted_is_made_again(scene, verb):
    flag, path = f"--cluster-namespace={scene.name}-own", f"/api/v1/namespaces/{scene.name}-own"
    scene.register(flag).succeeded()
    # No controller of the lab would finish the deletion.
    ending = scene.karmada.api("DELETE", path)
    scene.karmada.api("PUT", f"{path}/finalize", ending | {"spec": {"finalizers": []}})

    finding = scene.do("status").failed("karmada-namespace-missing")
    assert finding | {"severity": "warning"} in scene.doctor().findings
    (scene.follow(finding) if verb == "repair" else scene.register(flag)).succeeded()
    assert scene.karmada.api("GET", path)["status"]["phase"] == "Active"
    assert scene.do("status").succeeded().result["ready"]


def test_an_old_pod_that_keeps_the_cluster_ready_does_not_prove_a_repair(scene):
    scene.register().succeeded()
    scene.agent.stuck = True
    scene.rewrite_agent("--secure-port=10357")
    assert "taken over" in scene.do("repair", "--timeout=3s").failed("cluster-not-ready")["summary"]


@pytest.mark.parametrize("verb", ["repair", "register"])
def test_the_work_role_that_went_with_a_deleted_cluster_is_restored(scene, verb):
    scene.register().succeeded()
    with scene.agent.paused():
        stand_in.drop_clusters(scene.karmada)
    if verb == "repair":
        scene.rewrite_agent("--v=3")
        wait_for(scene.clusters, "the restarted agent to create its Cluster")

    finding = scene.do("status").failed("permission-denied")
    (scene.follow(finding) if verb == "repair" else scene.register()).succeeded()
    assert scene.do("status").succeeded().result["ready"]


def test_an_old_agent_gets_only_its_own_flags_and_moves_to_the_new_identity(scene, tmp_path):
    old = ["--karmada-agent-image=karmada/karmada-agent:v1.7.1", "--ca-cert-path", tmp_path / "ca.crt"]
    scene.register(*old, "--cluster-zones=a", group=EARLY_GROUP).failed("option-unsupported", 2)
    scene.register(*old, "--discovery-timeout=20s", group=EARLY_GROUP).succeeded()
    assert files_under(tmp_path) == {}
    assert scene.do("repair", "--token", scene.tokens[EARLY_GROUP]).succeeded().result["actions"] == []

    # The token of the other group meets the control plane as it is after an upgrade.
    before = scene.state()
    finding = scene.do("repair", "--token", scene.tokens[GROUP], "--timeout=10s").failed("version-skew")
    assert (scene.state(), "set image" in finding["fix"]) == (before, True)
    scene.rewrite_agent(image=IMAGES[GROUP])
    assert scene.follow(finding).succeeded().result["generation"] == "1.12 or later"
    assert f"CN=system:karmada:agent:{scene.name}" in scene.certificate().subject.rfc4514_string()


def test_an_agent_that_could_never_restart_with_its_own_roles_is_not_deployed(scene):
    before = scene.state()
    scene.register("--karmada-agent-image=karmada/karmada-agent:v1.9.0").failed("version-skew")
    assert scene.state() == before


def test_an_upgraded_agent_loses_the_flags_and_the_identity_of_an_old_karmadactl(scene):
    scene.register(group=EARLY_GROUP).succeeded()
    scene.rewrite_agent("--bind-address=0.0.0.0", "--secure-port=10357", image=IMAGES[GROUP])
    scene.wait_until_not_ready()
    status = scene.do("status")
    assert "--bind-address, --secure-port" in status.failed("cluster-not-ready")["summary"]
    assert status.causes[1:] == ["agent-identity-outdated"]

    scene.follow(status.findings[1]).succeeded()
    assert scene.do("status").succeeded().causes == []


def test_an_old_identity_that_nothing_approves_any_more_is_told_to_move(scene):
    scene.register(group=EARLY_GROUP).succeeded()
    binding = f"{RBAC}/clusterrolebindings/kubeadm:node-autoapprove-certificate-rotation"
    approval = scene.karmada.api("GET", binding)
    scene.karmada.api("PATCH", binding, {"subjects": None})
    try:
        finding = scene.do("renew", "--force", "--timeout=3s").failed("client-csr-unapproved", code=3)
    finally:
        scene.karmada.api("PATCH", binding, {"subjects": approval["subjects"]})
    scene.follow(finding).succeeded()
    assert scene.do("renew", "--force").succeeded().result["generation"] == "1.12 or later"


def test_renewal_is_not_left_to_an_agent_whose_rotation_is_broken(scene):
    broken = ["--karmada-agent-image=karmada/karmada-agent:v1.16.0", "--enable-cert-rotation"]
    registered = scene.register(*broken).succeeded()
    scene.set_certificate(f"system:karmada:agent:{scene.name}", ["system:karmada:agents"], age=75, left=25)
    assert scene.do("renew").succeeded().result["renewed"] == ["client"]
    assert registered.causes == scene.do("status").succeeded().causes == ["agent-rotation-broken"]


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
