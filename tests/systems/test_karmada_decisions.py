"""What kubejoin decides about a Karmada agent and about what Karmada placed, without a cluster."""

import random
from datetime import UTC, datetime

import pytest

from kubejoin.systems.karmada.control_plane import Cluster, clash
from kubejoin.systems.karmada.deployment import AgentDeployment, with_flags
from kubejoin.systems.karmada.generation import CURRENT, EARLY, GENERATIONS
from kubejoin.systems.karmada.leave import may_run
from kubejoin.systems.karmada.placed import usual_plural, why_it_stays
from kubejoin.systems.karmada.release import AgentRelease

ROTATION = "--controllers=*,certRotation"
SPACE = "karmada-es-member"
MARKS = {"labels": {"karmada.io/managed": "true"}, "annotations": {"work.karmada.io/namespace": SPACE}}
OVERWRITE = {"annotations": {"work.karmada.io/conflict-resolution": "overwrite"}}


def deployment(tag, command=(), args=None, namespace="karmada-system"):
    agent = {"image": f"karmada/karmada-agent:{tag}", "command": ["/bin/karmada-agent", *command]}
    pod = {"containers": [agent | ({"args": args} if args else {}), {"name": "sidecar"}]}
    return {"metadata": {"namespace": namespace}, "spec": {"replicas": 1, "template": {"spec": pod}}}


@pytest.mark.parametrize(
    ("image", "release"),
    [
        ("karmada/karmada-agent:v1.7.1", "v1.7.1"),
        ("mirror.example:5000/agent:v1.18.2-amd64@sha256:00", "v1.18.2"),
        ("karmada/karmada-agent:latest", "None"),
        ("karmada/karmada-agent@sha256:00", "None"),
        ("mirror.example/v1.7.1/agent", "None"),
        ("own/agent:v1.0.5", "None"),
    ],
)
def test_only_a_tag_names_a_release(image, release):
    assert str(AgentRelease.of(image)) == release


@pytest.mark.parametrize(
    ("identity", "works", "broken"),
    [
        (CURRENT, "15.7 16.4 17.1 18.0 19.0", "11.9 12.0 14.10 15.6 16.3 17.0 18.0-alpha.1"),
        (EARLY, "4.0 11.9 16.0", "3.6 18.2"),
    ],
)
def test_the_releases_whose_rotation_works(identity, works, broken):
    tags = [*works.split(), *broken.split()]
    assert [tag for tag in tags if AgentRelease.of(f"a:v1.{tag}").rotates(identity)] == works.split()


@pytest.mark.parametrize("generation", GENERATIONS, ids=lambda each: each.releases)
def test_the_default_image_rotates(generation):
    assert AgentRelease.of(generation.image).rotates(generation)


@pytest.mark.parametrize(
    ("body", "identity", "trusted"),
    [
        (deployment("v1.18.2", [ROTATION]), CURRENT, True),
        (deployment("v1.18.2", [ROTATION, "--karmada-kubeconfig-namespace=a"], namespace="a"), CURRENT, True),
        (deployment("v1.18.2", [ROTATION], namespace="a"), CURRENT, False),
        (deployment("v1.18.2"), CURRENT, False),
        (deployment("latest", [ROTATION]), CURRENT, False),
        (deployment("v1.11.0", [ROTATION]), EARLY, False),
    ],
)
def test_renewal_is_left_only_to_a_rotation_that_is_known_to_work(body, identity, trusted):
    assert AgentDeployment.of(body).is_trusted_to_rotate(identity) is trusted


def test_changed_flags_need_no_further_change_and_the_rest_stays():
    chance = random.Random(11)
    words = [ROTATION, "--cluster-zones=", "--secure-port=1", "--health-probe-bind-address=:1"]
    words += ["--karmada-kubeconfig-namespace=b", "--leader-elect-resource-namespace=b"]
    for _ in range(500):
        tag, lease = chance.choice(["latest", f"v1.{chance.randint(3, 19)}.0"]), chance.choice([None, "c"])
        command, args = (chance.sample(words, chance.randint(0, 4)) for _ in range(2))
        body = deployment(tag, ["--cluster-name=m", *command], args, chance.choice(["a", "karmada-system"]))
        before = AgentDeployment.of(body)
        changes = list(before.flag_changes(lease))
        patched = body | with_flags(body, changes)
        after = AgentDeployment.of(patched)

        assert list(after.flag_changes(None)) == []
        assert after.lease_namespace == (lease or before.lease_namespace)
        assert {name for name, _ in before.flags.items() ^ after.flags.items()} == {c.name for c in changes}
        assert patched["spec"]["template"]["spec"]["containers"][1:] == [{"name": "sidecar"}]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({}, ""),
        ({"found": {"labels": {"work.karmada.io/namespace": SPACE}}}, ""),
        ({"kind": "Namespace", "apiVersion": "other.example/v1"}, ""),
        ({"found": {}}, "member's own"),
        ({"found": {"labels": MARKS["labels"]}}, "member's own"),
        ({"found": {"annotations": MARKS["annotations"]}}, "member's own"),
        (
            {"found": MARKS | {"annotations": {"work.karmada.io/namespace": "karmada-es-other"}}},
            "member's own",
        ),
        ({"kind": "Namespace", "apiVersion": "v1"}, "may hold"),
        ({"kind": "PersistentVolume", "apiVersion": "v1"}, "holds data"),
        ({"found": MARKS | {"uid": "owner"}}, "would go with it"),
        ({"spec": {"preserveResourcesOnDeletion": True}}, "preserves"),
        ({"work": OVERWRITE}, "taken it over"),
        ({"metadata": OVERWRITE}, "taken it over"),
    ],
)
def test_what_stays_in_the_member(change, reason):
    work = {"metadata": {"namespace": SPACE, **change.get("work", {})}, "spec": change.get("spec")}
    manifest = {"apiVersion": "apps/v1", "kind": "StatefulSet"} | change
    said = why_it_stays(work, manifest, {"metadata": change.get("found", MARKS)}, {"owner"})
    assert reason in said and bool(said) == bool(reason)


def test_the_advised_unregister_has_the_flag_that_karmadactl_requires():
    finding = clash("new", "id", [Cluster("old", "id", "Pull")])
    assert finding.fix.endswith("karmadactl unregister old --cluster-kubeconfig MEMBER_KUBECONFIG")


def test_the_plurals_of_kubernetes_own_kinds():
    kinds = ["Job", "Ingress", "NetworkPolicy", "Endpoints", "StorageClass", "Gateway"]
    plurals = ["jobs", "ingresses", "networkpolicies", "endpoints", "storageclasses", "gateways"]
    assert [usual_plural(kind) for kind in kinds] == plurals


@pytest.mark.parametrize(
    ("phase", "ends", "runs"),
    [
        ("Running", None, True),
        ("Running", "2026-01-01T00:00:30Z", True),
        ("Running", "2025-12-31T23:59:00Z", False),
        ("Pending", None, False),
    ],
)
def test_a_pod_on_a_lost_node_does_not_hold_up_a_leave(phase, ends, runs):
    pod = {"metadata": {"deletionTimestamp": ends}, "status": {"phase": phase}}
    assert may_run(pod, datetime(2026, 1, 1, tzinfo=UTC)) is runs
