"""What the tasks do about bad options, other clusters and runs that broke off. Each host is a folder."""

import shutil

import pytest
from support.aging import FolderNode
from support.approver import Site
from support.cli import NODE_IP, files_under
from support.node import CA, KUBECONFIG, SERVING, sans, user_of
from support.plays import Folders
from support.pools import register
from support.recovery import BoundNode, recovery_on

from kubejoin import lab


@pytest.fixture(scope="module")
def site():
    with lab.ControlPlane(ca=lab.CAKind.ECDSA) as cluster, (site := Site(cluster)).running():
        yield site


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, site):
    return Folders(tmp_path_factory.mktemp("fleet"), site.cluster)


def bound(site):
    return {each["node"]: each for each in site.admin("binding", "list").result["bindings"]}


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("ips", ["10.0.0.300"]),
        ("ips", []),
        ("ips", ["127.0.0.1"]),
        ("dns", ["*.example.com"]),
        ("dns", ["10.0.0.1"]),
        ("name", "not_a_name"),
        ("endpoint", "ftp://x y"),
        ("kubeconfig", "/no/such/file"),
        ("context", "none"),
        ("timeout", "soon"),
        ("profile", "none"),
    ],
)
def test_a_bad_option_is_named_and_no_flag_is(option, value, fleet):
    message = fleet.join({"bad": "192.0.2.30"}, **{option: value}).ended(bad="failed").message
    assert option in message and "--" not in message.replace("--help", ""), message


def test_a_join_that_broke_off_after_spending_its_token_resumes(fleet, site):
    hosts = {"web4": "192.0.2.14"}
    # The binding does not list this name, so the serving certificate is held back.
    message = fleet.join(hosts, join_args=["--san=extra"], timeout="8s").ended(web4="failed").message
    assert message.startswith("[serving-csr-unapproved]") and "--" not in message
    before = files_under(fleet.folder / "web4")
    fleet.join(hosts, "--check").ended(web4="changed")
    assert files_under(fleet.folder / "web4") == before
    fleet.join(hosts).ended(web4="changed")
    assert user_of(site.cluster, fleet.folder / "web4") == "system:node:web4"


def test_a_rebuilt_host_needs_replace(fleet):
    hosts = {"rebuilt": "192.0.2.31"}
    fleet.join(hosts).ended(rebuilt="changed")
    shutil.rmtree(fleet.folder / "rebuilt")
    for flags in (["--check"], []):
        message = fleet.join(hosts, *flags).ended(rebuilt="failed").message
        assert (
            message.startswith("[node-name-taken]") and "`replace: true`" in message and "--" not in message
        )
    fleet.join(hosts, replace=True).ended(rebuilt="changed")
    fleet.join(hosts, replace=True).ended(rebuilt="ok")


def test_a_value_that_cannot_be_read_is_named_by_its_option(fleet):
    fleet.join({"typo": "192.0.2.60"}).ended(typo="changed")
    before = files_under(fleet.folder / "typo")
    for task, option, value in (
        ("repair", "endpoint", "https://api:port"),
        ("repair", "ips", ["192.0.2"]),
        ("repair", "dns", ["a b"]),
        ("timer", "timeout", "soon"),
        ("timer", "metrics_file", "a\nb"),
        ("leave", "profile", "none"),
    ):
        message = fleet.task(task, "typo", **{option: value}).ended(typo="failed").message
        assert f"`{option}`" in message and "--" not in message, message
    assert files_under(fleet.folder / "typo") == before


def test_join_args_that_forgo_a_serving_certificate_hold_on_the_rerun(fleet):
    for outcome in ("changed", "ok"):
        fleet.join({"bare": "192.0.2.32"}, join_args=["--serving-cert", "never"]).ended(bare=outcome)
    assert not (fleet.folder / "bare" / SERVING).exists()


def test_a_node_of_another_cluster_is_left_alone_unless_it_is_forced(fleet, site):
    with lab.ControlPlane(ca=lab.CAKind.ECDSA) as other:
        node = FolderNode(other, fleet.folder / "foreign")
        before, options = node.files(), {"name": node.name, "ips": ["192.0.2.33"]}
        assert "`force: true`" in fleet.task("join", "foreign", **options).message
        assert "`kubeconfig`" in fleet.task("repair", "foreign", **options).message
        assert "`kubeconfig`" in fleet.task("leave", "foreign", name=node.name, remove_node=True).message
        assert node.files() == before and node.name not in bound(site)
        for outcome in ("changed", "ok"):
            fleet.task("join", "foreign", force=True, **options).ended(foreign=outcome)
    assert user_of(site.cluster, node.root) == f"system:node:{node.name}"


def test_a_replaced_ca_is_taken_up_only_with_replace_ca(fleet, site):
    node = FolderNode(site.cluster, fleet.folder / "old-ca")
    node.belong_to(lab.CA.create(lab.CAKind.ECDSA))
    options = {"name": node.name, "ips": [NODE_IP]}
    assert "`replace_ca: true`" in fleet.task("repair", "old-ca", **options).message
    for flags, outcome in ((["--check"], "changed"), ([], "changed"), ([], "ok")):
        fleet.task("repair", "old-ca", *flags, replace_ca=True, **options).ended(**{"old-ca": outcome})
    assert (node.root / CA).read_bytes() == site.cluster.ca_pem
    assert user_of(site.cluster, node.root) == f"system:node:{node.name}"


@pytest.mark.parametrize("task", ["join", "repair"])
def test_a_node_that_has_lost_its_kubeconfig_and_its_ca_is_given_them(task, fleet, site):
    name, ip = f"lost-{task}", f"192.0.2.{40 + len(task)}"
    fleet.join({name: ip}).ended(**{name: "changed"})
    for file in (KUBECONFIG, CA):
        (fleet.folder / name / file).unlink()
    options = {"ips": [ip]} | ({"replace": True} if task == "join" else {})
    for outcome in ("changed", "ok"):
        fleet.task(task, name, **options).ended(**{name: outcome})
    assert user_of(site.cluster, fleet.folder / name) == f"system:node:{name}"


def test_a_host_without_a_ca_gets_no_token_for_a_cluster_that_may_not_be_its_own(fleet, site):
    with lab.ControlPlane(ca=lab.CAKind.ECDSA) as other:
        node = FolderNode(other, fleet.folder / "astray")
    for file in (KUBECONFIG, CA):
        (node.root / file).unlink()
    assert "`replace_ca: true`" in fleet.task("repair", "astray", name=node.name, ips=["192.0.2.38"]).message
    assert node.name not in bound(site)


def test_a_first_binding_that_lacks_an_address_of_the_nodes_is_refused(fleet, site):
    fleet.self_signed("two-homes", "192.0.2.50")
    register(site, "two-homes", "192.0.2.51")
    assert "192.0.2.51" in fleet.task("join", "two-homes", ips=["192.0.2.50"]).message
    assert "two-homes" not in bound(site)


def test_a_hosts_facts_do_not_choose_its_name(fleet, site):
    fact = {"ansible.builtin.set_fact": {"kubejoin_name": "someone-else", "cacheable": True}}
    join = {
        "kubejoin.fleet.join": {
            "name": "{{ kubejoin_name }}",
            "ips": ["192.0.2.52"],
            "root": str(fleet.folder / "f1"),
        }
    }
    play = {"hosts": "workers", "gather_facts": False, "tasks": [fact, join]}
    assert "kubejoin_name" in fleet.play(play, {"f1": {}}, "--connection=local").message
    assert "someone-else" not in bound(site)


def test_without_ips_a_repair_binds_only_what_an_import_would(fleet, site):
    root = fleet.self_signed("claims", "192.0.2.35")
    assert "`ips`" in fleet.task("repair", "claims").message  # It has no Node.
    site.admin("binding", "set", "owner", "--ip", "192.0.2.35")
    addresses = [{"type": "InternalIP", "address": "192.0.2.35"}]
    site.cluster.api(
        "POST", "/api/v1/nodes", {"metadata": {"name": "claims"}, "status": {"addresses": addresses}}
    )
    message = fleet.task("repair", "claims").message
    assert message.startswith("[identity-taken]") and "`ips`" in message
    assert "claims" not in bound(site)
    site.admin("binding", "delete", "owner")
    fleet.task("repair", "claims").ended(claims="changed")
    assert sans(root / SERVING) == {"claims", "192.0.2.35"}


def test_a_leave_without_remove_node_needs_no_cluster_and_a_later_one_finishes_it(fleet, site):
    fleet.join({"going": "192.0.2.36"}).ended(going="changed")
    fleet.task("leave", "going", kubeconfig="/no/such/file").ended(going="changed")
    assert "going" in bound(site) and not (fleet.folder / "going" / KUBECONFIG).exists()
    for outcome in ("changed", "ok"):
        fleet.task("leave", "going", remove_node=True).ended(going=outcome)
    assert "going" not in bound(site)


def test_an_expired_node_tries_its_recovery_key_before_it_gets_a_token(fleet, site):
    with recovery_on(site):
        node = BoundNode(site, fleet.folder / "back", "back", "192.0.2.37")
        first = bound(site)["back"]["token_id"]
        with node.kept_aside():
            node.expire()
            for flags, outcome in ((["--check"], "changed"), ([], "changed"), ([], "ok")):
                fleet.task("repair", "back", *flags).ended(back=outcome)
        assert bound(site)["back"]["token_id"] == first

        node.expire()  # This copy of the disk has a key that no longer counts.
        message = fleet.join({"back": node.ip}).ended(back="failed").message
        assert message.startswith("[recovery-refused]") and "`replace: true`" in message
        assert "back: [recovery-refused]" in fleet.task("repair", "back").ended(back="changed").said
        fleet.task("repair", "back").ended(back="ok")
    assert bound(site)["back"]["token_id"] != first
    assert user_of(site.cluster, node.root) == "system:node:back"
