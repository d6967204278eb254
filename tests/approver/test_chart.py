"""The Helm chart as the real helm renders it, beside `approver manifests`. No cluster is involved."""

import json
import runpy
from importlib.metadata import version
from ipaddress import ip_network

import pytest
import yaml
from support.helm import CHART, Helm, by_name
from support.manual import commands

import kubejoin
from kubejoin.formats.duration import parse_duration
from kubejoin.lab.conda import HELM_VERSIONS

DEPLOYMENT = ("Deployment", "kubejoin-system", "kubejoin-approver")
DIGEST = "sha256:" + "0f" * 32
AWKWARD = [
    "a$",
    "$(HOME)",
    "x: y #z",
    "'\"",
    "{{ .Release.Name }}",
    "<no value>",
    "a\n---\nkind: Pod",
    r"(?!cp)\w+é",
]
# For each flag of `approver manifests`: its option, and the values that mean the same.
SAME = {
    "default": ({}, {}),
    "image": ({"image": "r.test:5000/kj:1.0"}, {"image": {"repository": "r.test:5000/kj", "tag": "1.0"}}),
    "digest": ({"image": f"localhost/kubejoin@{DIGEST}"}, {"image": {"tag": "1", "digest": DIGEST}}),
    "replicas": ({"replicas": 3}, {"replicaCount": 3}),
    "any_node": ({"any_node": True}, {"anyNode": True}),
    "node_selectors": (
        {"node_selectors": ["a.test/infra=", "on=true", "1=2", "kubernetes.io/os=linux"]},
        {"nodeSelector": {"a.test/infra": "", "on": "true", "1": "2", "kubernetes.io/os": "linux"}},
    ),
    "tolerations": (
        {"tolerations": ["a=b:NoExecute"]},
        {"tolerations": [{"key": "a", "operator": "Equal", "value": "b", "effect": "NoExecute"}]},
    ),
    "api_servers": ({"api_servers": ["[::1]:6443"]}, {"apiServers": ["[::1]:6443"]}),
    "max_lifetime": ({"max_lifetime": 7200}, {"policy": {"maxLifetime": "7200s"}}),
    **{
        option: ({option: given}, {"policy": {value: given}})
        for option, value, given in (
            ("allow_cidrs", "allowCIDRs", ["10.0.0.0/24", "2001:db8::/64"]),
            ("allow_names", "allowNames", AWKWARD),
            ("shared_cidrs", "sharedCIDRs", ["172.17.0.0/16"]),
            ("service_cidrs", "serviceCIDRs", ["10.96.0.0/12"]),
            ("cluster_domains", "clusterDomains", ["k8s.test"]),
            ("reserve", "reserve", ["api.example.test", "10.0.0.1", "fd00::1"]),
            ("verify_dns", "verifyDNS", True),
            ("deny", "deny", True),
        )
    },
}


@pytest.fixture(scope="module")
def helm(tmp_path_factory):
    return Helm(max(HELM_VERSIONS), tmp_path_factory.mktemp("helm"))


def manifests(**options):
    given = kubejoin.ManifestOptions(**{"image": "localhost/kubejoin:" + version("kubejoin")} | options)
    return by_name(kubejoin.approver_manifests(given).result["items"])


def test_the_generated_files_are_current():
    generated = runpy.run_path(str(CHART.parent / "generate.py"))["generated_files"]()
    assert {name: (CHART / name).read_text() for name in generated} == generated, (
        "run: python charts/generate.py"
    )


def test_every_flag_of_the_manifests_has_a_value():
    flags = {param.name for param in dict(commands())["approver", "manifests"].params}
    assert flags - {"output", "verbose"} <= SAME.keys()


def test_the_schema_and_the_defaults_name_the_same_values():
    def names(values, schema):
        if values and isinstance(values, dict) and "properties" in schema:
            assert values.keys() == schema["properties"].keys() - {"global"}
            return sum(names(each, schema["properties"][key]) for key, each in values.items())
        return 1

    values, schema = ((CHART / name).read_text() for name in ("values.yaml", "values.schema.json"))
    assert names(yaml.safe_load(values), json.loads(schema)) > len(SAME)


@pytest.mark.parametrize("case", SAME)
def test_a_value_gives_what_its_flag_gives(helm, case):
    options, values = SAME[case]
    assert helm.template(values) == manifests(**options)


@pytest.mark.parametrize("major", HELM_VERSIONS)
def test_it_passes_lint_and_all_values_together_give_what_all_flags_give(major, tmp_path):
    helm, options, values = Helm(major, tmp_path), {}, {"policy": {}}
    for case in SAME.keys() - {"digest"}:
        options |= SAME[case][0]
        values |= SAME[case][1] | {"policy": values["policy"] | SAME[case][1].get("policy", {})}
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART)
    assert helm.template(values) == manifests(**options)


def test_the_values_that_have_no_flag_change_only_their_fields(helm):
    texts = {f"a.test/{number}": text for number, text in enumerate(AWKWARD)}
    values = {
        "image": {"pullPolicy": "Never"},
        "imagePullSecrets": [{"name": "123"}],
        "priorityClassName": "",
        "resources": {"requests": {"cpu": 1}, "limits": None},
        "podLabels": {"no": "007"},
        "podAnnotations": texts,
        "extraEnv": [{"name": "PROVIDER_REGEX", "value": text} for text in AWKWARD],
        "metrics": {"port": 19580},
        "health": {"port": 19581},
    }
    wanted = json.loads(json.dumps(manifests()[DEPLOYMENT]).replace("958", "1958"))
    pod = wanted["spec"]["template"]
    pod["metadata"]["labels"]["no"] = "007"
    pod["metadata"]["annotations"] = texts
    pod["spec"] |= {"imagePullSecrets": [{"name": "123"}], "priorityClassName": ""}
    pod["spec"]["containers"][0] |= {"imagePullPolicy": "Never", "env": values["extraEnv"]}
    pod["spec"]["containers"][0]["resources"] = {"requests": {"cpu": 1, "memory": "64Mi"}}
    assert helm.template(values) == manifests() | {DEPLOYMENT: wanted}


def test_without_metrics_only_the_health_port_is_taken(helm):
    values = {"metrics": {"enabled": False}, "policy": {"maxLifetime": "1h30.5m"}}
    (container,) = helm.template(values)[DEPLOYMENT]["spec"]["template"]["spec"]["containers"]
    flags = dict(word.split("=") for word in container["args"][2:])
    assert flags["--metrics-bind-address"] == "0" and parse_duration(flags["--max-lifetime"]) == 5430
    assert [port["name"] for port in container["ports"]] == ["health"]


def test_the_pod_monitor_selects_the_pods_and_their_metrics_port(helm):
    objects = helm.template(
        {"metrics": {"podMonitor": {"enabled": True, "labels": {"a": "1"}, "interval": "1m"}}}
    )
    monitor, deployment = objects["PodMonitor", *DEPLOYMENT[1:]], objects[DEPLOYMENT]
    port = deployment["spec"]["template"]["spec"]["containers"][0]["ports"][0]["name"]
    endpoints = [{"port": port, "interval": "1m"}]
    assert monitor["spec"] == {"selector": deployment["spec"]["selector"], "podMetricsEndpoints": endpoints}
    assert monitor["metadata"]["labels"] == deployment["metadata"]["labels"] | {"a": "1"}


def test_the_schema_names_every_bad_value(helm):
    values = {
        "replicas": 2,
        "replicaCount": 0,
        "image": {"repository": "kubejoin:1", "tag": 1.0, "digest": "0f", "pullPolicy": "always"},
        "imagePullSecrets": ["registry"],
        "apiServers": ["http://cp:6443"],
        "nodeSelector": {"kubernetes.io/os": "windows", "infra": True},
        "tolerations": [{"effect": "Never"}],
        "podLabels": {"app.kubernetes.io/name": "other"},
        "resources": {"limits": {"memory": "1GB"}},
        "health": {"port": 80},
        "policy": {
            "allowCidrs": [],
            "allowCIDRs": "10.0.0.0/24",
            "sharedCIDRs": ["10.0.0.1"],
            "deny": "false",
            "maxLifetime": "30d",
            "reserve": ["10.0.0.0/8"],
            "clusterDomains": ["*.test"],
        },
    }
    refusal = helm.refusal("template", CHART, values=values)
    for key, value in values.items():
        for name in value if isinstance(value, dict) else [key]:
            assert f"{name.replace('/', '~1')}'" in refusal or f"/{name}/" in refusal, name


@pytest.mark.parametrize(
    ("words", "values", "named"),
    [
        (["--namespace=default"], {}, "--namespace kubejoin-system"),
        ([], {"metrics": {"port": 9581}}, "health.port"),
        ([], {"metrics": {"enabled": False, "podMonitor": {"enabled": True}}}, "needs metrics.enabled"),
        ([], {"policy": {"allowNames": ["*.example.com"]}}, "policy.allowNames"),
        ([], {"policy": {"serviceCIDRs": ["10.96.0.1/12"]}}, "policy.serviceCIDRs"),
    ],
)
def test_what_the_schema_cannot_see_is_refused_too(helm, words, values, named):
    assert named in helm.refusal("template", CHART, *words, values=values)


def test_the_chart_and_the_approver_agree_on_what_a_network_is(helm, tmp_path):
    def is_network(text):
        try:
            return bool(ip_network(text))
        except ValueError:
            return False

    addresses = [
        "0.0.0.0",
        "10.0.0.0",
        "10.0.0.128",
        "10.0.0",
        "10.0.0.0.0",
        "10.0.256.0",
        "010.0.0.0",
        "10..0.0",
    ]
    addresses += [
        "::",
        "::1",
        "fd00::",
        "FD00:0:0:80::",
        "1:2:3:4:5:6:7:8",
        "1:2:3:4:5:6:7::",
        "1:2:3:4:5:6:7",
    ]
    addresses += ["1::2::", ":::", "fd000::", ":1::", "1:2:3:4::5:6:7:8", "1:2:3:4:5:6:7:8:9", "a.b.c.d"]
    texts = [
        f"{each}/{size}" for each in addresses for size in (0, 7, 8, 24, 25, 32, 33, 56, 57, 112, 128, 129)
    ]
    (tmp_path / "templates").mkdir()
    for name in ("Chart.yaml", "templates/_helpers.tpl"):
        (tmp_path / name).write_text((CHART / name).read_text())
    each = '{{ range .Values.texts }}\n{{ toJson . }}: {{ include "kubejoin-approver.isNetwork" . }}{{ end }}'
    (tmp_path / "templates/answers.yaml").write_text(each)
    answers = yaml.safe_load(helm("template", tmp_path, values={"texts": texts}))
    assert {text for text in texts if answers[text]} == set(filter(is_network, texts))
