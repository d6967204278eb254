"""A bound node in a folder, on a site that has recovery switched on."""

import shutil
from contextlib import contextmanager
from datetime import UTC, datetime

from kubejoin.cluster.binding import Binding, binding_path
from kubejoin.kube.nodes import lease_path
from support.aging import EXPIRED, minted, put_in_store
from support.cli import kubejoin
from support.node import CLIENT, SERVING

KEYS = "var/lib/kubejoin/private/recovery.json"


@contextmanager
def recovery_on(site):
    site.admin("cluster", "prepare", "--recovery")
    try:
        yield site
    finally:
        site.admin("cluster", "prepare", "--recovery=false")


def registered(site, name):
    return Binding.of(site.cluster.api("GET", binding_path(name))).recovery


class BoundNode:
    """The approver must be running."""

    def __init__(self, site, root, name, ip):
        self.site, self.root, self.name, self.ip = site, root, name, ip
        self.joined = self.run(*site.bound(name, ip)["line"]).succeeded()

    def run(self, *words):
        return kubejoin(words[0], "--timeout=60s", *words[1:], "--root", self.root)

    def expire(self):
        ca = self.site.cluster.ca
        put_in_store(self.root / CLIENT, minted(ca, self.name, EXPIRED))
        put_in_store(self.root / SERVING, minted(ca, self.name, EXPIRED, dns=[self.name], ips=[self.ip]))

    @contextmanager
    def kept_aside(self):
        """Afterwards the disk is as it was before, as when a snapshot is restored."""
        copy = shutil.copytree(self.root, self.root.with_name("snapshot"), symlinks=True)
        yield
        shutil.rmtree(self.root)
        copy.rename(self.root)

    def renew_lease(self):
        path, now = lease_path(self.name), f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        spec = {"holderIdentity": self.name, "leaseDurationSeconds": 40, "renewTime": now}
        self.site.cluster.api("DELETE", path, check=False)
        self.site.cluster.api(
            "POST", path.rpartition("/")[0], {"metadata": {"name": self.name}, "spec": spec}
        )
