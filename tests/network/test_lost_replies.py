"""Writes whose replies are lost, and lists whose pages expire."""

import json

from support.admin import SECRETS, token_ids
from support.cli import into, kubejoin, trusting
from support.network import intercepting, kubeconfig_through, losing_replies

from kubejoin.admin_options import AdminOptions
from kubejoin.cluster.session import list_all, name_of
from kubejoin.kube import listing
from kubejoin.kube.admin import connect_admin
from kubejoin.run import Run

CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"


def through(front, site, tmp_path):
    return kubeconfig_through(front, site.cluster.admin_kubeconfig, tmp_path / "admin.conf")


def test_an_administrators_commands_give_their_usual_results(site, tmp_path):
    before = token_ids(site.cluster)
    with losing_replies(site.cluster) as front:

        def admin(*words):
            return kubejoin(*words, "--kubeconfig", through(front, site, tmp_path))

        made = admin("token", "create").succeeded().result["token"][:6]
        assert ("POST", SECRETS) in front.lost and token_ids(site.cluster) == before | {made}
        admin("token", "create", f"{made}.0123456789abcdef").failed("token-exists")
        assert admin("token", "delete", made).succeeded().result["deleted"] == [made]
        admin("token", "delete", made).failed("token-expired-or-unknown")
        assert admin("binding", "set", "lost", "--ip=192.0.2.30").succeeded().result["changed"]
        assert admin("binding", "set", "lost", "--ip=192.0.2.31").succeeded().result["changed"]
        assert admin("binding", "delete", "lost").succeeded().result["deleted"] == ["lost"]
    assert token_ids(site.cluster) == before


def test_a_repeated_delete_spares_the_object_that_has_taken_the_name(site, tmp_path):
    token = site.cluster.token()

    def replace_it(method, _path):
        if method != "DELETE" or front.lost:
            return False
        site.admin("token", "create", f"{token[:6]}.0123456789abcdef")
        return True

    with losing_replies(site.cluster, replace_it) as front:
        kubejoin("token", "delete", token, "--kubeconfig", through(front, site, tmp_path)).succeeded()
    assert token[:6] in token_ids(site.cluster)


def test_one_lost_reply_fails_no_doctor(site, tmp_path):
    def loses(method, path):
        return path.endswith("/cluster-info") and front.seen.count((method, path)) % 2

    with losing_replies(site.cluster, loses) as front:
        kubejoin("doctor", "join", front.endpoint, *trusting(site.cluster), *into(tmp_path)).succeeded()
    assert len(front.lost) == 2


def test_a_list_whose_pages_expire_starts_again(site, tmp_path, monkeypatch):
    """The 410 is the relay's: a real one comes only after etcd's compaction."""
    monkeypatch.setattr(listing, "_PAGE", 2)
    names, expired = [f"paged-{number}" for number in range(5)], []
    for name in names:
        site.cluster.api("POST", CONFIG_MAPS, {"metadata": {"name": name, "labels": {"paged": "yes"}}})

    def meddle(_method, path, forward):
        if "continue=" not in path or expired:
            return forward()
        expired.append(site.cluster.api("DELETE", f"{CONFIG_MAPS}/{names[0]}"))
        return 410, {}, json.dumps({"kind": "Status", "code": 410, "reason": "Expired"}).encode()

    with (
        intercepting(site.cluster, meddle) as front,
        connect_admin(AdminOptions(kubeconfig=through(front, site, tmp_path)), Run(60)) as api,
    ):
        assert list(map(name_of, list_all(api, CONFIG_MAPS, labelSelector="paged"))) == names[1:]


def test_a_list_passes_a_link_that_breaks_in_every_long_reply(site, tmp_path):
    names = [f"long-{number}" for number in range(6)]
    for name in names:
        metadata = {"name": name, "labels": {"long": "yes"}}
        site.cluster.api("POST", CONFIG_MAPS, {"metadata": metadata, "data": {"filling": "x" * 10_000}})

    def meddle(_method, _path, forward):
        answer = forward()
        return answer if len(answer[2]) < 30_000 else None

    with (
        intercepting(site.cluster, meddle) as front,
        connect_admin(AdminOptions(kubeconfig=through(front, site, tmp_path)), Run(60)) as api,
    ):
        assert list(map(name_of, list_all(api, CONFIG_MAPS, labelSelector="long"))) == names
