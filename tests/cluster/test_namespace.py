"""kubejoin's namespace, where an admission policy refuses its pod security label."""

import pytest
from support.admin import created

from kubejoin.admin_options import AdminOptions
from kubejoin.cluster import binding, grants
from kubejoin.cluster.switches import Switch, read_switches
from kubejoin.kube.admin import connect_admin
from kubejoin.lab import wait_for
from kubejoin.run import Run

ADMISSION = "/apis/admissionregistration.k8s.io/v1"
NAMESPACES = "/api/v1/namespaces"
LABEL = "pod-security.kubernetes.io/enforce"
CAUSES = {"Invalid": "api-request-refused", "Forbidden": "permission-denied"}


@pytest.fixture(scope="module", autouse=True)
def policy(kubeadm):
    """It refuses the label on the namespaces `no-invalid` and `no-forbidden`, each for that reason."""
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE", "UPDATE"],
        "resources": ["namespaces"],
    }
    unlabelled = f"!('{LABEL}' in object.metadata.labels)"
    validations = [
        {"expression": f"object.metadata.name != 'no-{reason.lower()}' || {unlabelled}", "reason": reason}
        for reason in CAUSES
    ]
    named = {"metadata": {"name": "no-privileged"}}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": validations}
    enforced = {"policyName": "no-privileged", "validationActions": ["Deny"]}
    trial = {"metadata": {"name": "no-invalid", "labels": {LABEL: "privileged"}}}
    with (
        created(kubeadm, f"{ADMISSION}/validatingadmissionpolicies", named | {"spec": spec}),
        created(kubeadm, f"{ADMISSION}/validatingadmissionpolicybindings", named | {"spec": enforced}),
    ):
        wait_for(
            lambda: kubeadm.api("POST", f"{NAMESPACES}?dryRun=All", trial, check=False).get("code") == 422,
            "the policy",
        )
        yield


@pytest.mark.parametrize("reason", CAUSES)
def test_a_refused_label_is_a_warning_on_a_new_and_an_existing_namespace(kubeadm, monkeypatch, reason):
    # Under another name, because nothing here finishes deleting a namespace.
    name = f"no-{reason.lower()}"
    monkeypatch.setattr(binding, "NAMESPACE", name)
    for actions in (["create"], []):
        run, made = Run(30), []
        with connect_admin(AdminOptions(kubeconfig=kubeadm.admin_kubeconfig), run) as api:
            grants.ensure_namespace(api, dry_run=False, made=made, switches={Switch.BOUND_ONLY: True})
            assert read_switches(api) == {Switch.BOUND_ONLY}
        assert [each.action for each in made] == actions
        assert [(each.cause, each.severity) for each in run.findings] == [(CAUSES[reason], "warning")]
    assert LABEL not in kubeadm.api("DELETE", f"{NAMESPACES}/{name}")["metadata"]["labels"]
