"""Each task on real kubelets, over SSH with sudo's `requiretty`: check mode, the change, and the rerun."""

from contextlib import ExitStack

import pytest
from support.aging import EXPIRED, minted, put_in_store
from support.cli import kubejoin, new_name
from support.node import CLIENT, SERVING, sans
from support.plays import documented_play, open_to, ssh_machine, ssh_site
from support.real_node import RealNode

from kubejoin.lab import wait_for

pytestmark = pytest.mark.root


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with ssh_site(tmp_path_factory.mktemp("life")) as site_and_controller:
        yield site_and_controller


class Host(RealNode):
    def __init__(self, site, controller, machine):
        super().__init__(site.cluster, machine)
        self.site, self.controller = site, controller
        self.variables = open_to(controller, machine, requiretty=True)

    def play(self, playbook, *flags, **options):
        variables = self.variables | {f"kubejoin_{option}": value for option, value in options.items()}
        return self.controller.playbook(f"kubejoin.fleet.{playbook}", {self.name: variables}, *flags)

    def state(self):
        """All that a task may change."""
        bindings = self.site.admin("binding", "list").result["bindings"]
        node = self.cluster.api("GET", f"/api/v1/nodes/{self.name}", check=False)["metadata"].get("uid")
        units = sorted(path.name for path in self.worker.path("/etc/systemd/system").glob("kubejoin*"))
        return self.files(), bindings, node, units

    def converges(self, playbook, **options):
        before = self.state()
        self.play(playbook, "--check", **options).ended(**{self.name: "changed"})
        assert self.state() == before
        self.play(playbook, **options).ended(**{self.name: "changed"})
        after = self.state()
        for flags in ([], ["--check"]):
            self.play(playbook, *flags, **options).ended(**{self.name: "ok"})
        assert self.state() == after

    def refuses(self, playbook, **options):
        """The message, which check mode has too. Nothing changes."""
        before = self.state()
        runs = [self.play(playbook, *flags, **options) for flags in (["--check"], [])]
        predicted, message = (each.ended(**{self.name: "failed"}).message for each in runs)
        assert predicted.split()[0] == message.split()[0] and self.state() == before
        return message

    def joined(self):
        self.play("join").ended(**{self.name: "changed"})
        return self

    def expire(self):
        self.execute("systemctl", "stop", "kubelet")
        put_in_store(self.worker.path(CLIENT, follow=False), minted(self.cluster.ca, self.name, EXPIRED))

    def binding(self):
        bindings = self.site.admin("binding", "list").result["bindings"]
        return next((each for each in bindings if each["node"] == self.name), None)


@pytest.fixture
def new_host(lab):
    site, controller = lab
    with ExitStack() as machines:
        yield lambda: Host(
            site, controller, machines.enter_context(ssh_machine(site.cluster, new_name("web")))
        )


def test_a_whole_life(new_host):
    host, metrics = new_host(), "/var/tmp/kubejoin.prom"
    assert "kubejoin.fleet.join" in host.refuses("repair")
    host.converges("join")
    host.check_logs()

    host.converges("timer", metrics_file=metrics)
    host.execute("systemctl", "is-active", "kubejoin-renew.timer")
    host.worker.path(metrics).unlink()
    host.execute("systemctl", "start", "kubejoin-renew.service")
    assert "kubejoin_ok 1" in host.worker.path(metrics).read_text()

    message = host.refuses("leave")
    assert message.startswith("[node-not-drained]") and "`force: true`" in message
    host.cluster.kubectl("drain", host.name, "--force")
    host.converges("leave")
    assert host.state()[2:] == (None, []) and host.binding() is None
    host.joined()  # The name and the address are free again.


def test_the_documented_play_joins_and_installs_the_timer(new_host):
    host = new_host()
    hosts = {host.name: host.variables | {"node_ip": host.worker.ip}}
    for flags, outcome in ((["--check"], "changed"), ([], "changed"), (["--check"], "ok")):
        host.controller.play(documented_play("timer"), hosts, *flags).ended(**{host.name: outcome})
    host.execute("systemctl", "is-active", "kubejoin-renew.timer")


@pytest.mark.parametrize("playbook", ["join", "repair"])
def test_a_self_signed_node_of_kubeadms_is_bound_and_repaired(playbook, new_host):
    host = new_host()
    host.join_with_kubeadm()
    host.converges(playbook)
    assert host.binding()["ips"] == [host.worker.ip]
    host.check_logs()
    assert "kubeadm reset" in host.refuses("leave")
    host.execute("kubeadm", "reset", "--force")
    host.converges("leave", leave_with_pods=True)
    assert host.state()[2] is None and host.binding() is None


def test_an_expired_node_gets_a_token_from_the_controller(new_host):
    host = new_host().joined()
    uid = host.object()["metadata"]["uid"]
    host.expire()
    message = host.refuses("join")
    assert (
        message.startswith("[client-cert-expired]") and "`replace: true`" in message and "--" not in message
    )
    host.converges("repair")
    host.expire()
    host.converges("join", replace=True)
    assert host.object()["metadata"]["uid"] == uid
    assert not [token for token in host.site.admin("token", "list").result["tokens"] if token["node"]]
    host.check_logs()


def test_a_host_gets_nothing_in_the_name_of_another_node(new_host):
    host = new_host().joined()
    host.expire()
    before = host.state()
    for playbook in ("repair", "leave"):
        played = host.controller.playbook(f"kubejoin.fleet.{playbook}", {"other": host.variables})
        assert played.message.startswith("[node-name-mismatch]") and "`name`" in played.message
    assert "`force: true`" in host.refuses("join", name="other")
    assert host.state() == before


def test_a_new_address_moves_the_node_and_its_binding(new_host):
    host = new_host().joined()
    host.variables["ansible_host"] = ip = host.worker.change_address()
    assert "`ips`" in host.play("repair").ended(**{host.name: "failed"}).message
    host.converges("repair", new_ips=[ip], dns=["web.example.com"])
    assert host.addresses() == host.binding()["ips"] == [ip]
    assert sans(host.worker.path(SERVING)) == {host.name, ip, "web.example.com"}


def test_an_address_that_the_host_lacks_costs_the_node_none_of_its_own(new_host):
    host = new_host().joined()
    host.play("repair", new_ips=["192.0.2.249"]).ended(**{host.name: "changed"})
    assert host.binding()["ips"] == [host.worker.ip, "192.0.2.249"]


def test_a_rollout_stops_at_the_first_broken_node(new_host):
    first, broken, last = hosts = [new_host() for _ in range(3)]
    controller = first.controller
    inventory = {host.name: host.variables for host in hosts}
    controller.playbook("kubejoin.fleet.join", inventory, "-e", "kubejoin_serial=3")
    for host in (first, last):
        host.execute("systemctl", "stop", "kubelet")
    broken.restart_with("--no-such-flag")
    wait_for(lambda: not kubejoin("status", on=broken.worker).report["ok"], "the kubelet to fail")

    outcomes = {"repair": "changed", "join": "ok", "timer": "changed"}
    for playbook, outcome in outcomes.items():
        played = controller.playbook(f"kubejoin.fleet.{playbook}", inventory)
        assert "no-such-flag" in played.ended(**{first.name: outcome, broken.name: "failed"}).message
    broken.worker.power_off()
    for batch in (1, 2):
        played = controller.playbook("kubejoin.fleet.repair", inventory, "-e", f"kubejoin_serial={batch}")
        assert "cannot be reached" in played.ended(**{first.name: "ok", broken.name: "failed"}).message
    own = {host.name: host.variables | {"node_ip": host.worker.ip} for host in (broken, last)}
    controller.play(documented_play("join"), own).ended(**{broken.name: "unreachable"})
    assert last.worker.run("systemctl", "is-active", "kubelet").stdout == "inactive\n"
