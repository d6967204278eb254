"""A node's life through a relay that delays, resets, hangs and forgets connections at random.

A seed fixes each life's odds, deadlines and sequence of faults; which packet meets a fault depends on timing.
"""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from ipaddress import ip_address

from support.admin import SECRETS
from support.aging import EXPIRED, minted, put_in_store
from support.cli import kubejoin, trusting
from support.network import Link, kubeconfig_through
from support.node import CLIENT, SERVING, certificate, sans, user_of

from kubejoin.cluster.token_secret import StoredToken
from kubejoin.kube.csr import Csr

ODDS = {"delay": 0.05, "reset": 0.03, "forget": 0.008, "hang": 0.15}
DEADLINES = (3, 8, 25)
AT_ONCE = 24
WAITS = {"client-csr-unapproved", "serving-csr-unapproved"}


class Life:
    """Each command either succeeds, which the cluster must confirm, or names what the network did."""

    def __init__(self, site, folder, seed):
        self.site, self.cluster, self.root = site, site.cluster, folder / "node"
        self.name, self.ip = f"chaos-{seed}", str(ip_address("10.8.0.1") + seed)
        self.random, self.ends = random.Random(seed), Counter()
        self.odds = {fault: chance * self.random.uniform(0.3, 2) for fault, chance in ODDS.items()}
        self.link = Link(self.cluster.endpoint, seed=seed)
        folder.mkdir()
        self.folder = folder

    def live(self):
        with self.link:
            through = kubeconfig_through(self.link, self.cluster.admin_kubeconfig, self.folder / "admin.conf")
            self.admin = ["--kubeconfig", through]
            self.join(self.create_token())
            self.renew()
            self.repair()
            self.approve()
        return self

    def run(self, name, *words, after_failure=lambda _outcome: None):
        """A failure must have its cause in the network, and the same command must then work on a calm one."""
        self.link.odds, before = self.odds, self.link.faults.total()
        outcome = kubejoin(*name.split(), *words, f"--timeout={self.random.choice(DEADLINES)}s")
        self.link.odds = {}
        end = outcome.causes[0] if outcome.code else "success"
        self.ends[name, end] += 1
        if not outcome.code:
            return outcome
        said = f"{self.name}, {name}, after {self.link.faults.total() - before} faults:\n{outcome.out}{outcome.err}"
        if end in WAITS:  # Only the approver, with its own bad link, keeps a request waiting.
            assert (name, outcome.code) == ("join", 3), said
        else:
            assert (outcome.code, end) in ((1, "api-server-down"), (1, "interrupted"), (3, "interrupted")), (
                said
            )
        after_failure(outcome)
        return kubejoin(*name.split(), *words, "--timeout=100s").succeeded()

    def tokens(self):
        stored = map(StoredToken.of, self.cluster.api("GET", SECRETS)["items"])
        return [each.token.reveal() for each in stored if each.description == self.name]

    def create_token(self):
        def none_is_left_unsaid(outcome):
            for token in self.tokens():
                assert f"delete {token[:6]}" in outcome.out, outcome.out
                self.site.admin("token", "delete", token)

        flags = ["--node", self.name, "--ip", self.ip, "--description", self.name, *self.admin]
        token = self.run("token create", *flags, after_failure=none_is_left_unsaid).result["token"]
        assert self.tokens() == [token]
        return token

    def join(self, token):
        identity = ["--node-name", self.name, "--node-ip", self.ip, "--serving-cert=always"]
        self.run("join", self.link.endpoint, *trusting(self.cluster, token), *identity, "--root", self.root)
        assert sans(self.root / SERVING) == {self.name, self.ip}
        self.check_client()
        asked = [
            csr for csr in map(Csr, self.cluster.csrs()) if csr.requester == f"system:bootstrap:{token[:6]}"
        ]
        assert len(asked) == 1

    def renew(self):
        put_in_store(self.root / CLIENT, minted(self.cluster.ca, self.name, 0.8))
        self.run("renew", "--root", self.root)
        self.check_client()

    def repair(self):
        put_in_store(self.root / CLIENT, minted(self.cluster.ca, self.name, EXPIRED))
        self.run("repair", "--root", self.root, "--token", self.cluster.token())
        self.check_client()

    def approve(self):
        """Only this pass's policy allows the name."""
        name = f"{self.name}.example.test"
        good, bad = (self.site.serving(f"other-{self.name}", each) for each in (name, f"not.{name}"))
        self.run("approver run", "--once", f"--allow-name={name}", *self.admin)
        assert [self.site.csr(each).undecided for each in (good, bad)] == [False, True]
        for each in (good, bad):
            self.cluster.api("DELETE", f"{self.cluster.csr_path}/{each}")

    def check_client(self):
        assert (certificate(self.root / CLIENT).not_valid_after_utc - datetime.now(UTC)).days > 300
        assert user_of(self.cluster, self.root) == f"system:node:{self.name}"


@contextmanager
def troubled_approver(site, folder, monkeypatch):
    """The only approver of the lives' tokens and serving certificates. Its watches meet far more packets."""
    with Link(site.cluster.endpoint) as link:
        monkeypatch.setattr(
            site, "kubeconfig", kubeconfig_through(link, site.kubeconfig, folder / "approver.conf")
        )
        with site.running() as replica:
            link.odds = {fault: chance / 8 for fault, chance in ODDS.items()}
            yield link
            assert replica.process.poll() is None
            assert {entry["cause"] for entry in replica.log() if "cause" in entry} <= {"api-server-down"}
            link.odds = {}


def test_each_command_ends_in_success_or_in_the_right_cause(site, tmp_path, monkeypatch, request):
    seeds = range(*map(int, request.config.getoption("--chaos-seeds").split(":")))
    with troubled_approver(site, tmp_path, monkeypatch) as link, ThreadPoolExecutor(AT_ONCE) as pool:
        lives = list(pool.map(lambda seed: Life(site, tmp_path / str(seed), seed).live(), seeds))
    ends = sum((life.ends for life in lives), Counter())
    faults = sum((life.link.faults for life in lives), Counter())
    report = (
        f"{dict(sorted(ends.items()))}\ncommands' faults: {dict(faults)}\napprover's: {dict(+link.faults)}"
    )
    request.node.add_report_section("call", "counts", report)
    assert ends.total() == 5 * len(seeds) and faults.total()
