"""What wordings mean, and how several signs in one log are ranked."""

import pytest
from support.logs import diagnose

from kubejoin.doctor.log.signs import table, wordings
from kubejoin.findings.catalogue import causes

API = 'Get "https://cp.test:6443/api/v1/nodes"'
KUBELET = 'Error from server: Get "https://192.0.2.5:10250/containerLogs/a/b/c"'
REGISTRY = 'Failed to pull image "r.test/a": Head "https://r.test/v2/a/manifests/1"'
ETCD = 'kube-apiserver: Get "https://192.0.2.1:2379/health"'
SHOP = 'kubelet[1]: Get "https://shop.test/cart"'
ANONYMOUS = 'E0101 10:00:00.000001 1 a.go:1] User "system:anonymous" cannot list resource "nodes"'
SWAP = "\t[ERROR Swap]: running with swap on is not supported"
NO_SIGNATURE = 'could not find a JWS signature in the cluster-info ConfigMap for token ID "abcdef"'
KLOG = "I0101 10:00:01.000001 1 "
REGISTERED = f'{KLOG}a.go:1] "Successfully registered node" node="w"'
REFUSED = f'{KLOG}a.go:1] "Failed to update lease" err={API}: dial tcp 192.0.2.1:6443: connection refused'
NO_SERVING = f'{KLOG}???:1] "http: TLS handshake error from 192.0.2.1:5: no serving certificate available"'
ISSUED = f'{KLOG}csr.go:270] "Certificate signing request is issued" logger="kubernetes.io/{{}}" csr="csr-a"'
ROTATED = f'{KLOG}transport.go:147] "Certificate rotation detected, shutting down client connections"'
POD_ADDED = f'{KLOG}kubelet.go:2515] "SyncLoop ADD" source="{{}}" pods=["default/api"]'
POD_STARTED = f'{KLOG}pod_startup_latency_tracker.go:104] "Observed pod startup duration" pod="default/p"'
K3S = 'time="2024-03-06T22:56:15Z" level=info msg="{}"'
STARTING = K3S.format("Waiting for API server to become available")
NOT_READY = K3S.format(
    "Waiting to retrieve kube-proxy configuration; server is not ready: "
    "https://127.0.0.1:6443/v1-k3s/readyz: 500 Internal Server Error"
)
SLOW = "[kubelet-check] Initial timeout of 40s passed."
VERIFIED = '[discovery] Cluster info signature and contents are valid, will use API Server "cp.test:6443"'


def errors(*lines):
    return [finding.cause for finding in diagnose(*lines).findings if finding.severity == "error"]


@pytest.mark.parametrize(
    ("fault", "on_the_api_port", "on_the_kubelets"),
    [
        ("x509: certificate signed by unknown authority", "node-ca-wrong", "serving-cert-self-signed"),
        ("x509: certificate is valid for a, not b", "api-cert-san-missing", "node-ip-wrong"),
        (
            "has expired or is not yet valid: current time A is after B",
            "api-cert-expired",
            "serving-cert-expired",
        ),
        ("has expired or is not yet valid: current time A is before B", "clock-skew", "clock-skew"),
        ("dial tcp: lookup n: no such host", "endpoint-dns-failure", "node-name-unresolvable"),
        (
            "connectex: the connected party did not properly respond",
            "api-port-blocked",
            "kubelet-port-blocked",
        ),
        ("connectex: the target machine actively refused it.", "api-server-down", "kubelet-port-blocked"),
        (
            "proxyconnect tcp: dial tcp 192.0.2.9:3128: i/o timeout",
            "proxy-misconfigured",
            "proxy-misconfigured",
        ),
    ],
)
def test_the_connection_decides_what_an_error_means(fault, on_the_api_port, on_the_kubelets):
    assert errors(f"{API}: {fault}") == [on_the_api_port]
    assert errors(f"{KUBELET}: {fault}") == [on_the_kubelets]
    assert errors(f"{REGISTRY}: {fault}") == errors(f"{ETCD}: {fault}") == []
    if "proxyconnect" not in fault:
        assert errors(f"{SHOP}: {fault}") == []


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (
            "Contacting cluster at 192.0.2.1\nTimeoutError: [Errno 110] Connection timed out",
            "api-port-blocked",
        ),
        ("Error: HyperError: invalid peer certificate: UnknownIssuer", "node-ca-wrong"),
        ("curl: (7) Failed to connect to cp.test port 6443: Connection refused", "api-server-down"),
        ('{"err":"Unauthorized","msg":"Unable to register node with API server"}', "client-cert-expired"),
        ('Unable to register node "w": could not determine node from user ""', "node-name-mismatch"),
        ("[discovery] dial tcp: lookup https on 192.0.2.53:53: no such host", "join-input-malformed"),
        (
            "csr-abcde   5s   kubernetes.io/kubelet-serving   system:node:w   Pending",
            "serving-csr-unapproved",
        ),
        ("csr-abcde   5s   kubernetes.io/kubelet-serving   system:node:w   Approved,Issued", None),
        ("TimeoutError: [Errno 110] Connection timed out", None),
        ("kubelet[1]: F0101 10:00:00.000001 1 server.go:1] unknown command: x", "kubelet-config-wrong"),
        ("systemd[1]: kubelet.service: Main process exited, code=exited, status=203/EXEC", "host-not-ready"),
        ("Error: unknown flag: --colour", None),
        ('\t[WARNING HTTPProxy]: Connection to "https://cp.test" uses proxy "http://p.test"', None),
        ('[preflight]\n\t[WARNING Hostname]: hostname "w": lookup w on 192.0.2.53:53: no such host', None),
        ("k3s: Cluster CA certificate is not trusted by the host CA bundle", None),
        ("error [ca-pin-mismatch] No.\n    - i/o timeout at cp.test:6443", "ca-pin-mismatch"),
        ('{\n  "cause": "token-wrong",\n  "severity": "error"\n}', "token-wrong"),
        ("warning [token-not-signed] could not find a JWS signature", None),
        (
            'Mar  5 09:00:00 w kubelet[1]: E0305 09:00:00.000001 1 run.go:72] "command failed" err=<\n'
            "Mar  5 09:00:00 w kubelet[1]:         failed to validate kubelet configuration, error:\n"
            "Mar  5 09:00:00 w kubelet[1]:         invalid configuration: maxPods\n"
            "Mar  5 09:00:00 w kubelet[1]:  >",
            "kubelet-config-wrong",
        ),
    ],
)
def test_wordings(log, cause):
    assert errors(log) == ([cause] if cause else [])


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (
            '"Failed to scrape node" err="request failed, status: 401 Unauthorized"',
            "kubelet-api-access-denied",
        ),
        (
            'Get "https://192.0.2.5:10250/metrics": x509: unhandled critical extension',
            "serving-cert-self-signed",
        ),
        (f"kubelet[1]: {API}: x509: unhandled critical extension", "node-ca-wrong"),
        (f"kubelet[1]: {API}: 503 Service Unavailable", "api-server-down"),
        ("k0s[1]: dial tcp 192.0.2.1:8443: connect: no route to host", "api-port-blocked"),
        ('edgecore: Get "https://192.0.2.1:10002/ca.crt": connection refused', "api-server-down"),
        ('ignition[7]: Get "https://cp.test:22623/config/worker": no such host', "endpoint-dns-failure"),
        ("failed to run Kubelet: something new", "failure-unrecognised"),
        ("failed to run Kubelet: invalid configuration: maxPods", "kubelet-config-wrong"),
        ("couldn't validate the identity of the API Server: something new", "failure-unrecognised"),
        ("csr-abcde: failed to find machine for node w", "client-csr-unapproved"),
        ("shop: reflector.go:1] failed to list *v1.Secret: Unauthorized", None),
        ("kubelet[1]: billing said 401 Unauthorized", None),
        (f"{SHOP}: 503 Service Unavailable", None),
        (f"{REGISTRY}: 401 Unauthorized", None),
        ('kubelet[1]: plugin type="calico" failed (add): API server: Unauthorized', None),
        ("k3s[1]: dial tcp 192.0.2.7:5432: connection refused", None),
        ("memberlist: Failed to join the cluster", None),
        ('kubeadm: interface.go:1] No active IP found: no default routes found in "/proc/net/route"', None),
        ("Signer:     kubernetes.io/kubelet-serving\nStatus:     Pending", "serving-csr-unapproved"),
        ("Signer:     kubernetes.io/kubelet-serving\nStatus:     Approved,Issued", None),
        ('"Unable to register node" err="Unauthorized" node="w.ec2.internal"', "cloud-identity-unmapped"),
        ("k3s: server time isn't set properly: 1970-01-01", "clock-skew"),
    ],
)
def test_an_unknown_wording_counts_only_when_it_concerns_a_join(log, cause):
    assert errors(log) == ([cause] if cause else [])


def test_consequences_are_left_out_however_many_and_late():
    refusal = (
        'E0101 10:00:00.000001 1 a.go:1] certificatesigningrequests is forbidden: User "j" cannot create'
    )
    assert errors(refusal, *[ANONYMOUS] * 500) == ["bootstrap-rbac-missing"]


def test_independent_faults_are_all_reported():
    assert set(errors(SWAP, "\t[ERROR Port-10250]: Port 10250 is in use")) == {
        "host-not-ready",
        "leftover-state",
    }


def test_faults_before_a_join_that_worked_do_not_count():
    joined = 'I0101 10:00:01.000001 1 a.go:1] "Successfully registered node" node="w"'
    report = diagnose(SWAP, ANONYMOUS, joined, ANONYMOUS)
    assert (report.exit_code, report.findings) == (0, ())
    assert "the node joined" in report.result["verdict"]
    assert errors(joined, SWAP) == ["host-not-ready"]


@pytest.mark.parametrize(
    ("fault", "recovery"),
    [
        (NO_SERVING, ISSUED.format("kubelet-serving")),
        (
            NO_SERVING,
            f"{KLOG}a.go:1] kubernetes.io/kubelet-serving: Certificate expiration is A, rotation deadline is B",
        ),
        (f"{KLOG}a.go:1] certificate request was not signed: timed out", ROTATED),
        (
            f"{KLOG}a.go:1] certificate signing request is denied",
            ISSUED.format("kube-apiserver-client-kubelet"),
        ),
        (REFUSED, POD_ADDED.format("api")),
        (REFUSED, f'{KLOG}kubelet.go:1] SyncLoop (ADD, "api"): "p_default(1)"'),
        (REFUSED, '{"ts":1.5,"msg":"SyncLoop ADD","v":2,"source":"api"}'),
        (REFUSED, f'{KLOG}reflector.go:436] "Caches populated" type="*v1.Node"'),
        (REFUSED, POD_STARTED),
        (f'{KLOG}a.go:1] User "system:node:w" cannot list resource "services"', POD_STARTED),
        (f"{STARTING}\n{NOT_READY}", K3S.format("k3s is up and running")),
        (f"{STARTING}\n{NOT_READY}", K3S.format("rke2 agent is up and running")),
        ("\n".join([NOT_READY] * 3), K3S.format("Running kube-proxy --cluster-cidr=10.42.0.0/16")),
        ("Connection failed. Invalid token (500).", "Successfully joined the cluster."),
        ("Connection failed. Invalid token (500).", "The node has joined the cluster and will appear"),
        (f"karmadactl: {API}: i/o timeout", "cluster(member1) is joined successfully"),
        (SLOW, "Your Kubernetes control-plane has initialized successfully!"),
        (SLOW, "This node has joined the cluster:"),
        ("[discovery] Waiting for the cluster-info ConfigMap to receive a JWS signature", VERIFIED),
        (f"[discovery] {NO_SIGNATURE}", VERIFIED),
    ],
)
def test_a_fault_ends_with_its_recovery_and_may_return(fault, recovery):
    assert errors(fault, recovery) == []
    assert errors(fault, recovery, fault) == errors(fault) != []


@pytest.mark.parametrize(
    ("fault", "success"),
    [
        (NO_SERVING, ROTATED),
        (NO_SERVING, ISSUED.format("kube-apiserver-client-kubelet")),
        (NO_SERVING, POD_STARTED),
        (f"{KLOG}a.go:1] kubernetes.io/kubelet-serving: certificate signing request is denied", ROTATED),
        (REFUSED, POD_ADDED.format("file")),
        (f"{KUBELET}: proxyconnect tcp: i/o timeout", POD_STARTED),
        (f"{KLOG}a.go:1] Unable to register node: something new", POD_ADDED.format("api")),
        (SLOW, "TASK [Check that the node has joined the cluster]"),
    ],
)
def test_another_success_leaves_a_fault_standing(fault, success):
    assert errors(fault, success) == errors(fault) != []


def test_a_success_counts_in_the_same_record_as_the_fault():
    assert errors(f'{{"stdout": "{SLOW}\\n\\nThis node has joined the cluster:"}}') == []


def test_a_missing_serving_certificate_hides_no_outage():
    assert errors(REGISTERED, NO_SERVING, REFUSED) == ["serving-csr-unapproved", "api-server-down"]


def test_one_wait_of_a_starting_server_is_no_fault():
    assert errors("k3s", STARTING) == errors(REGISTERED, NOT_READY) == []


@pytest.mark.parametrize(("fault", "command"), [(NO_SERVING, "proxy/healthz`"), (REFUSED, "get node NAME`")])
def test_a_fault_that_can_end_unlogged_names_the_command_that_tells(fault, command):
    summary = diagnose(REGISTERED, fault).findings[0].summary
    assert "cannot show whether this is still so" in summary and command in summary
    assert "is still so" not in diagnose(f"[discovery] {API}: connection refused").findings[0].summary


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("app: login failed: invalid token format", "join-input-malformed"),
        ("Error: accepts at most 1 arg(s), received 2", "join-input-malformed"),
        ("listen tcp: address ::1:8080: too many colons in address", "ipv6-address-mishandled"),
        ("vault: unseal: cipher: message authentication failed", "token-wrong"),
        ('certificatesigningrequests is forbidden: User "alice" cannot list', "bootstrap-rbac-missing"),
        ("sh: openssl: command not found", "host-openssl-broken"),
    ],
)
def test_a_generic_phrase_counts_only_in_the_log_of_a_program_that_joins(line, cause):
    assert errors(line) == []
    assert errors(line, "", "To see the stack trace of this error execute with --v=5 or higher") == [cause]


@pytest.mark.parametrize(
    "line",
    [
        'kubelet[1]: configmaps "nodes-exporter" is forbidden: User "system:node:w" cannot list resource '
        "\"configmaps\": no relationship found between node 'w' and this object",
        "helm: release web failed: Unauthorized",
    ],
)
def test_a_word_inside_another_name_is_no_sign(line):
    assert errors(line) == []


def test_candidates_come_with_the_command_that_decides():
    report = diagnose("kubeadm", "", NO_SIGNATURE)
    first, second = report.findings
    assert (first.cause, second.cause) == ("token-expired-or-unknown", "token-not-signed")
    assert first.evidence == (f"line 3: {NO_SIGNATURE}",)
    assert "`kubejoin token list`" in first.fix and "kubeadm token create" in first.fix
    assert report.result["decided"] is False


def test_the_fix_is_the_distributions():
    assert "node-password.rke2" in diagnose("rke2[1]: Node password rejected").findings[0].fix


def test_the_tables_name_the_catalogues_causes():
    entries = list(wordings("sign"))
    entries += [entry for fault in table("connections")["fault"].values() for entry in fault["with"].values()]
    named = {slug for entry in entries for slug in f"{entry['causes']} {entry.get('explains', '')}".split()}
    assert named <= set(causes())
    assert {slug for entry in wordings("recovery") for slug in entry["clears"].split()} <= named
