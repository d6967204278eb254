"""Debian's cloud-init, at a real boot, on the user data that the manual's commands print."""

import re
import shlex

import pytest
from support.approver import Site
from support.cli import kubejoin
from support.cloud_init import boot, check_secrecy, check_verified, first_boot, image, output
from support.plays import PAGE, TOKEN

from kubejoin.lab import CAKind, ControlPlane

pytestmark = pytest.mark.root


@pytest.fixture(scope="module")
def site():
    with ControlPlane(network=True, ca=CAKind.ECDSA) as cluster:
        site = Site(cluster)
        site.admin("cluster", "prepare", "--bound-only")
        with site.running():
            yield site


def user_data(site, values, *more):
    line = re.search(r"kubejoin (token create --node .*) > user-data", PAGE)[1]
    words = [values.get(word, word) for word in shlex.split(line)]
    admin = ["--kubeconfig", site.cluster.admin_kubeconfig]
    return kubejoin(*words, *more, *admin, output=None).succeeded().out


@pytest.mark.parametrize("by_file", [False, True])
def test_a_machine_joins_at_its_first_boot_and_stays_joined_at_the_next(site, tmp_path, by_file):
    name = f"booted-{int(by_file)}"
    with image(site.cluster, name) as machine:
        more = ["--discovery-file", tmp_path / "file"] if by_file else []
        data = user_data(site, {"worker-7": name, "10.0.0.17": machine.ip}, *more)
        status = first_boot(machine, data)
        assert "status: done" in status.stdout and "DataSourceNoCloud" in status.stdout, output(machine)
        check_verified(site.cluster, name)
        check_secrecy(machine, data)

        assert "status: done" in boot(machine).stdout, output(machine)
        kubejoin("status", "--timeout=60s", on=machine).succeeded()
        check_secrecy(machine, data)


def test_a_failed_join_shows_in_cloud_inits_status(site):
    with image(site.cluster, "late") as machine:
        data = user_data(site, {"worker-7": "late", "10.0.0.17": machine.ip})
        site.admin("token", "delete", TOKEN.search(data)[0][:6])
        status = first_boot(machine, data)
        assert status.returncode == 1 and "status: error" in status.stdout, output(machine)
        assert "scripts-user" in status.stdout or "scripts_user" in status.stdout
        assert (complaints := output(machine).count("[token-expired-or-unknown]"))
        causes = ["token-expired-or-unknown", "bootstrap-script-failed", "node-not-joined"]
        assert kubejoin("doctor", on=machine).causes == causes
        boot(machine)
        assert output(machine).count("[token-expired-or-unknown]") == complaints  # It does not try again.
        check_secrecy(machine, data)
