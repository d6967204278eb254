"""Karmada's RBAC and resources on a real API server, and stand-ins for its controllers and its agent.

Karmada serves Cluster from an aggregated server; here it is a CRD.
"""

import base64
import json
import re
import threading
from contextlib import contextmanager

import yaml
from cryptography import x509
from cryptography.x509.oid import NameOID

from kubejoin.lab import LabError
from kubejoin.lab.client import Client
from kubejoin.lab.errors import wait_for

GROUP = "system:bootstrappers:karmada:default-cluster-token"
EARLY_GROUP = "system:bootstrappers:karmada:early"
IN_CLUSTER = "karmada-apiserver.karmada-system.svc.cluster.local"
CLUSTERS = "/apis/cluster.karmada.io/v1alpha1/clusters"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
GENERATOR = "system:karmada:agent:rbac-generator"
FINALIZER = "karmada.io/execution-controller"
MANAGED = "karmada.io/managed"
# The minor release that brought each flag, from cmd/agent/app/options/options.go.
FLAG_SINCE = {"karmada-kubeconfig-namespace": 4, "cluster-zones": 8, "health-probe-bind-address": 11}
FLAG_UNTIL = {"bind-address": 11, "secure-port": 11}


def install(cp):
    """The rights of both generations. A token's group decides which it meets."""
    for group, kind, scope in (("cluster", "Cluster", "Cluster"), ("work", "Work", "Namespaced")):
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        version = {"name": "v1alpha1", "served": True, "storage": True, "schema": schema}
        names = {"kind": kind, "plural": f"{group}s"}
        spec = {"group": f"{group}.karmada.io", "scope": scope, "names": names, "versions": [version]}
        definition = {"metadata": {"name": f"{group}s.{group}.karmada.io"}, "spec": spec}
        cp.api("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    cp.api("POST", "/api/v1/namespaces", {"metadata": {"name": "karmada-system"}})

    # As the Helm chart writes it.
    cluster = {"server": f"https://{IN_CLUSTER}:5443", "certificate-authority-data": _b64(cp.ca_pem)}
    info = yaml.safe_dump(
        {"apiVersion": "v1", "kind": "Config", "clusters": [{"name": "", "cluster": cluster}]}
    )
    cp.api("PATCH", "/api/v1/namespaces/kube-public/configmaps/cluster-info", {"data": {"kubeconfig": info}})

    def csr(subresource):
        return [rule("certificates.k8s.io", f"certificatesigningrequests/{subresource}", "create")]

    asking = [rule("certificates.k8s.io", "certificatesigningrequests", "create get list watch")]
    early_agent = [
        rule("cluster.karmada.io", "clusters", "create get list watch patch update"),
        rule("work.karmada.io", "works", "create get list watch update delete"),
        rule("", "namespaces secrets", "get list watch create"),
        rule("coordination.k8s.io", "leases", "create delete get patch update"),
    ]
    grant(cp, "system:karmada:agent-bootstrap", "Group", GROUP, asking + csr("clusteragent"))
    grant(cp, "system:karmada:rotation", "Group", "system:karmada:agents", csr("selfclusteragent"))
    grant(cp, "system:karmada:agent-rbac-generator", "User", GENERATOR, [rule("*", "*", "*")])
    grant(cp, "system:karmada:early-bootstrap", "Group", EARLY_GROUP, asking + csr("nodeclient"))
    grant(cp, "system:karmada:agent", "Group", "system:nodes", early_agent + asking)
    wait_for(lambda: "items" in cp.api("GET", CLUSTERS, check=False), "the Cluster resource")


def rule(group, resources, verbs):
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


def grant(cp, name, kind, subject, rules):
    cp.api("POST", f"{RBAC}/clusterroles", {"metadata": {"name": name}, "rules": rules})
    binding = {
        "roleRef": {"kind": "ClusterRole", "name": name},
        "subjects": [{"kind": kind, "name": subject}],
    }
    cp.api("POST", f"{RBAC}/clusterrolebindings", {"metadata": {"name": name}, **binding})


def _b64(data):
    return base64.b64encode(data).decode()


def subject_of(csr):
    request = x509.load_pem_x509_csr(base64.b64decode(csr["spec"]["request"]))
    (user,), groups = (
        [each.value for each in request.subject.get_attributes_for_oid(oid)]
        for oid in (NameOID.COMMON_NAME, NameOID.ORGANIZATION_NAME)
    )
    return user, groups, len(request.extensions)


class StandIn:
    """Does `step` again and again on a thread, unless it is paused."""

    def __init__(self):
        self._turn, self._stop = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._loop, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    @contextmanager
    def paused(self):
        with self._turn:
            yield

    def _loop(self):
        while not self._stop.wait(0.1):
            if self._turn.acquire(blocking=False):
                try:
                    self.step()
                except (LabError, KeyError):
                    pass  # An object went away between two requests.
                finally:
                    self._turn.release()


class Approver(StandIn):
    """The rules of the agentcsrapproving controller. It never denies. It passes over users in `ignored`."""

    def __init__(self, cp):
        super().__init__()
        self.cp, self.approved, self.ignored = cp, [], set()

    def step(self):
        for csr in self.cp.csrs():
            if not csr["status"] and self._is_allowed(csr):
                self.approved.append(csr)
                self.cp.approve(csr["metadata"]["name"])

    def _is_allowed(self, csr):
        spec, (user, groups, extensions) = csr["spec"], subject_of(csr)
        recognised = (
            spec["signerName"] == "kubernetes.io/kube-apiserver-client"
            and groups == ["system:karmada:agents"]
            and user.startswith("system:karmada:agent:")
            and not extensions
            and set(spec["usages"]) - {"key encipherment"} == {"digital signature", "client auth"}
        )
        if not recognised or user in self.ignored:
            return False
        right = {"verb": "create", "group": "certificates.k8s.io", "resource": "certificatesigningrequests"}
        right["subresource"] = "selfclusteragent" if spec["username"] == user else "clusteragent"
        review = {"spec": {"user": spec["username"], "groups": spec["groups"], "resourceAttributes": right}}
        return self.cp.api("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"][
            "allowed"
        ]


def cluster_id(member):
    return member.api("GET", "/api/v1/namespaces/kube-system")["metadata"]["uid"]


def agent_flags(deployment):
    _, *words = deployment["spec"]["template"]["spec"]["containers"][0]["command"]
    return dict(word.removeprefix("--").split("=", 1) for word in words)


def agent_kubeconfig(member, deployment):
    """Traced from the command through the volume, as the kubelet and `karmadactl unregister` do."""
    pod, namespace = deployment["spec"]["template"]["spec"], deployment["metadata"]["namespace"]
    folder, _, key = agent_flags(deployment)["karmada-kubeconfig"].rpartition("/")
    (mount,) = (each for each in pod["containers"][0]["volumeMounts"] if each["mountPath"] == folder)
    (volume,) = (each for each in pod["volumes"] if each["name"] == mount["name"])
    secret = member.api("GET", f"/api/v1/namespaces/{namespace}/secrets/{volume['secret']['secretName']}")
    return yaml.safe_load(base64.b64decode(secret["data"][key]))


def works_path(cluster):
    return f"/apis/work.karmada.io/v1alpha1/namespaces/karmada-es-{cluster}/works"


def path_of(manifest):
    version, metadata = manifest["apiVersion"], manifest["metadata"]
    scope = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    root = f"/apis/{version}" if "/" in version else "/api/v1"
    return f"{root}{scope}/{manifest['kind'].lower()}s/{metadata['name']}"


def manifest(version, kind, name, namespace=None, **content):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **content}


def propagate(cp, cluster, wanted):
    """The Work that the control plane makes for an object, as in pkg/controllers/ctrlutil/work.go."""
    wanted["metadata"]["labels"] = {MANAGED: "true"}
    wanted["metadata"].setdefault("annotations", {})["work.karmada.io/namespace"] = f"karmada-es-{cluster}"
    name = f"{wanted['metadata']['name']}-{wanted['kind'].lower()}"
    work = manifest("work.karmada.io/v1alpha1", "Work", name, spec={"workload": {"manifests": [wanted]}})
    work["metadata"]["finalizers"] = [FINALIZER]
    cp.api("POST", works_path(cluster), work)


def described(flags):
    """The fields of its Cluster that an agent takes from its flags."""
    fields = {"apiEndpoint": "cluster-api-endpoint", "region": "cluster-region"}
    return {field: flags[flag] for field, flag in fields.items() if flags.get(flag)}


def is_ready(cluster):
    return any(each["status"] == "True" for each in cluster.get("status", {}).get("conditions", []))


def set_ready(cp, name, status, reason, message):
    condition = {"type": "Ready", "status": status, "reason": reason, "message": message}
    cp.api("PATCH", f"{CLUSTERS}/{name}", {"status": {"conditions": [condition]}})


def empty_execution_namespace(cp, name):
    """What deleting the namespace does, which no controller of the lab would finish."""
    cp.api("DELETE", works_path(name))
    for kind in ("roles", "rolebindings"):
        cp.api("DELETE", f"{RBAC}/namespaces/karmada-es-{name}/{kind}")


class Karmada(StandIn):
    """The agent in one namespace, and the controllers that look after its Cluster.

    The agent starts once for each pod template, with only what the Deployment gives it. `crashed` keeps it down,
    and `stuck` keeps its process running whatever the Deployment says.
    The Cluster's controllers are those of pkg/controllers/cluster and pkg/controllers/unifiedauth.
    """

    def __init__(self, member, cp, folder, namespace):
        super().__init__()
        self.member, self.cp, self.folder, self.namespace = member, cp, folder, namespace
        self.crashed = self.stuck = False
        self._template, self._client, self._applied = None, None, set()

    def step(self):
        path = f"/apis/apps/v1/namespaces/{self.namespace}/deployments/karmada-agent"
        deployment = self.member.api("GET", path, check=False)
        if self.stuck:
            self._applied.clear()  # As pkg/controllers/status, it makes again what someone else deletes.
        elif self.crashed or not deployment.get("spec", {}).get("replicas"):
            self._template = self._client = None
        elif (
            template := (deployment["metadata"]["uid"], deployment["metadata"]["generation"])
        ) != self._template:
            self._client = self._start(deployment, str(template))
            self._template = template if self._client else None
        for cluster in self.cp.api("GET", CLUSTERS)["items"]:
            if "finalizers" in cluster["metadata"]:
                if self._client:
                    self._execute(cluster["metadata"]["name"])
                self._control(cluster)

    def _start(self, deployment, pod):
        """The agent's client, if it gets as far as leading."""
        flags, image = (
            agent_flags(deployment),
            deployment["spec"]["template"]["spec"]["containers"][0]["image"],
        )
        release = re.search(r":v1\.(\d+)", image)
        if release and not all(
            FLAG_SINCE.get(f, 0) <= int(release[1]) <= FLAG_UNTIL.get(f, 99) for f in flags
        ):
            return None
        config, name = agent_kubeconfig(self.member, deployment), flags["cluster-name"]
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        host, _, port = cluster["server"].removeprefix("https://").rpartition(":")
        if host not in ("127.0.0.1", "localhost") or not self.cp.endpoint.endswith(f":{port}"):
            return None
        identity, ca = self.folder / "agent.pem", self.folder / "ca.pem"
        identity.write_bytes(
            b"".join(base64.b64decode(user[f"client-{p}-data"]) for p in ("certificate", "key"))
        )
        ca.write_bytes(base64.b64decode(cluster["certificate-authority-data"]))
        client, own = Client(int(port), identity, ca), (name, cluster_id(self.member))
        listed = json.loads(client.request("GET", CLUSTERS)[1])["items"]
        known = [(each["metadata"]["name"], each["spec"]["id"]) for each in listed]
        if own not in known:
            if any(set(each) & set(own) for each in known):
                return None
            self._register(client, own, flags)
        else:
            # As pkg/util/cluster.go: before 1.10 it updates its Cluster at every start.
            existing = listed[known.index(own)]
            wanted = existing | {"spec": existing["spec"] | described(flags)}
            updates = wanted != existing or (release and int(release[1]) < 10)
            if updates and client.request("PUT", f"{CLUSTERS}/{name}", wanted)[0] != 200:
                return None
        leases = f"/apis/coordination.k8s.io/v1/namespaces/{flags['leader-elect-resource-namespace']}/leases"
        lease = {"metadata": {"name": f"karmada-agent-{name}"}, "spec": {"holderIdentity": pod}}
        if client.request("GET", works_path(name))[0] != 200:
            return None
        # Not as the agent: the lab has NodeRestriction, which Karmada's API server does not.
        if self.cp.api("POST", leases, lease, check=False).get("code") == 404:
            return None
        self.cp.api("PATCH", f"{leases}/karmada-agent-{name}", lease)
        set_ready(self.cp, name, "True", "ClusterReady", "cluster is healthy and ready to accept workloads")
        return client

    def _register(self, client, own, flags):
        (name, identifier), accounts = own, flags["cluster-namespace"]
        for side, namespace in (
            (self.member, accounts),
            (self.cp, accounts),
            (self.cp, f"karmada-es-{name}"),
        ):
            side.api("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}}, check=False)
        account = {"kind": "ServiceAccount", "name": "karmada-impersonator", "namespace": accounts}
        path = f"/api/v1/namespaces/{accounts}/serviceaccounts"
        self.member.api("POST", path, {"metadata": {"name": account["name"]}}, check=False)
        cluster = cluster_object(name, identifier)
        cluster["spec"] |= described(flags)
        cluster["metadata"]["finalizers"] = ["karmada.io/cluster-controller"]
        client.request("POST", CLUSTERS, cluster)
        version, role = RBAC.removeprefix("/apis/"), {"kind": "ClusterRole", "name": account["name"]}
        propagate(self.cp, name, manifest(version, "ClusterRole", role["name"]))
        binding = manifest(version, "ClusterRoleBinding", role["name"], roleRef=role, subjects=[account])
        propagate(self.cp, name, binding)

    def _execute(self, name):
        """As pkg/controllers/execution: a Work's deletion deletes its object, if that has Karmada's label."""
        for work in json.loads(self._client.request("GET", works_path(name))[1]).get("items", []):
            (wanted,), metadata = work["spec"]["workload"]["manifests"], work["metadata"]
            if "deletionTimestamp" in metadata:
                found = self.member.api("GET", path_of(wanted), check=False)
                if MANAGED in found["metadata"].get("labels", {}):
                    self.member.api("DELETE", path_of(wanted))
                metadata["finalizers"] = []
                self._client.request("PUT", f"{works_path(name)}/{metadata['name']}", work)
            elif metadata["uid"] not in self._applied:
                made = self.member.api("POST", path_of(wanted).rpartition("/")[0], wanted, check=False)
                if made.get("code") != 404:
                    self._applied.add(metadata["uid"])

    def _control(self, cluster):
        name = cluster["metadata"]["name"]
        if is_ready(cluster) and not self._client:
            stopped = "Cluster status controller stopped posting cluster status."
            set_ready(self.cp, name, "Unknown", "ClusterStatusUnknown", stopped)
        if "deletionTimestamp" not in cluster["metadata"]:
            return
        works, lifted = self.cp.api("DELETE", works_path(name))["items"], {"metadata": {"finalizers": None}}
        for work in [] if is_ready(cluster) else works:
            self.cp.api("PATCH", f"{works_path(name)}/{work['metadata']['name']}", lifted, check=False)
        if not works:
            empty_execution_namespace(self.cp, name)
            self.cp.api("PATCH", f"{CLUSTERS}/{name}", lifted)


def drop_clusters(cp):
    """Delete every Cluster at once, with what is in its execution namespace."""
    lifted = {"metadata": {"finalizers": None}}
    for name in [each["metadata"]["name"] for each in cp.api("GET", CLUSTERS)["items"]]:
        for work in cp.api("GET", works_path(name))["items"]:
            cp.api("PATCH", f"{works_path(name)}/{work['metadata']['name']}", lifted)
        empty_execution_namespace(cp, name)
        cp.api("PATCH", f"{CLUSTERS}/{name}", lifted)
    cp.api("DELETE", CLUSTERS)


def cluster_object(name, identifier, mode="Pull"):
    kind = {"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster"}
    return {**kind, "metadata": {"name": name}, "spec": {"id": identifier, "syncMode": mode}}
