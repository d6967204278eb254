"""Checks that every command tells one story about a node, and that the advice in it works."""

import threading
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from kubejoin.lab import wait_for
from support.doctor import printed

RBAC = "/apis/rbac.authorization.k8s.io/v1"
BOTH = ("join", "repair")


@dataclass(frozen=True)
class State:
    """`cause` is the first finding of a node that `enter` was applied to, and `removed_by` lists the commands
    that remove it. `by_hand` is the part of the advice that is not a command.
    """

    name: str
    enter: Callable
    cause: str | None
    removed_by: tuple[str, ...] = ()
    severity: str = "error"
    by_hand: Callable | None = None
    ends_in_a_command: bool = True


def each(states):
    return pytest.mark.parametrize("state", states, ids=[state.name for state in states])


def problems(outcome):
    return [(f["cause"], f["severity"]) for f in outcome.findings if f["severity"] != "info"]


def verdict(outcome):
    return outcome.code, [cause for cause, severity in problems(outcome) if severity == "error"]


def actions(outcome):
    return [action["what"] for action in outcome.result.get("actions", ())]


def check_agreement(node, state):
    """`node` has `run`, `execute`, `files`, `join_line`, `cluster`, `name` and `token`, and is sound."""
    expected = [(state.cause, state.severity)] if state.cause else []
    is_in_state = False

    def status():
        return node.run("status")

    def enter():
        state.enter(node)
        # A real kubelet takes a moment to die, or to tell the cluster.
        return wait_for(lambda: problems(seen := status())[:1] == expected and seen, f"{expected}", 90)

    let_approve(node.cluster, node.name)
    for name, words in {"join": node.join_line, "repair": ["repair"]}.items():
        if not is_in_state:
            shown, doctor = enter(), node.run("doctor", "node")
            assert (doctor.code, problems(doctor)) == (shown.code, problems(shown))
            assert shown.code == (state.severity == "error" and state.cause is not None)
        words = [*words, "--approve", "--timeout=90s"]
        before = node.files()
        dry_run = node.run(*words, "--dry-run")
        if name == "join":
            assert verdict(doctor := node.run("doctor", *words)) == verdict(dry_run), doctor.out + dry_run.out
        assert node.files() == before
        real = node.run(*words)
        assert (verdict(real), actions(real)) == (verdict(dry_run), actions(dry_run)), real.out + dry_run.out

        after = status()
        is_in_state = name not in state.removed_by
        assert problems(after)[:1] == (expected if is_in_state else []), after.out
        assert (real.code, problems(real)[:1]) == (after.code, problems(after)[:1]), real.out + after.out
        assert not is_in_state or node.files() == before

    if state.cause:
        finding = (status() if is_in_state else enter()).findings[0]
        with approver(node.cluster, node.name):
            if state.by_hand:
                state.by_hand(node)
            if state.ends_in_a_command:
                node.execute(*printed(finding, TOKEN=node.token, PIN=node.cluster.pin))
            wait_for(lambda: problems(status()) == [], "the finding to go", 60)


def let_approve(cluster, name):
    """Give a node the right to approve serving CSRs, and no other."""
    rules = [
        {"resources": ["certificatesigningrequests/approval"], "verbs": ["update", "patch"]},
        {"resources": ["signers"], "resourceNames": ["kubernetes.io/kubelet-serving"], "verbs": ["approve"]},
    ]
    rules = [rule | {"apiGroups": ["certificates.k8s.io"]} for rule in rules]
    metadata = {"name": f"{name}-approves"}
    binding = {
        "roleRef": {"kind": "ClusterRole", **metadata},
        "subjects": [{"kind": "User", "name": f"system:node:{name}"}],
    }
    cluster.api("POST", f"{RBAC}/clusterroles", {"metadata": metadata, "rules": rules})
    cluster.api("POST", f"{RBAC}/clusterrolebindings", {"metadata": metadata, **binding})


@contextmanager
def approver(cluster, name):
    """An administrator who approves each serving CSR of one node, meanwhile."""
    done = threading.Event()

    def approve():
        while not done.wait(0.4):
            query = "?fieldSelector=spec.signerName=kubernetes.io/kubelet-serving"
            for csr in cluster.api("GET", cluster.csr_path + query)["items"]:
                if csr["spec"]["username"] == f"system:node:{name}" and not csr["status"]:
                    condition = {"type": "Approved", "status": "True", "reason": "Test"}
                    path = f"{cluster.csr_path}/{csr['metadata']['name']}/approval"
                    cluster.api("PUT", path, csr | {"status": {"conditions": [condition]}}, check=False)

    thread = threading.Thread(target=approve)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
