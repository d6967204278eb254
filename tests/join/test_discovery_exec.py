"""A discovery file with a credential plug-in, as Cluster API writes one."""

import yaml
from support.cli import into, kubejoin
from support.servers import kubeconfig_text


def test_it_is_refused_and_each_way_that_the_fix_names_joins(cluster, tmp_path):
    ran, path = tmp_path / "ran", tmp_path / "discovery.conf"
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [str(ran)]}

    def join(user, *more):
        config = yaml.safe_load(kubeconfig_text(cluster.url, cluster.ca_pem, {"token": "replaced"}))
        config["users"][0]["user"] = user
        path.write_text(yaml.safe_dump(config))
        return kubejoin("join", "--discovery-file", path, *more, *into(tmp_path / f"node{len(more)}"))

    refused = join({"exec": plugin | {"interactiveMode": "Never"}}).failed("join-input-malformed", 2)
    assert "it uses exec" in refused["summary"]
    for words in ("joinConfiguration.discovery.file", "--tls-bootstrap-token", "preKubeadmCommands"):
        assert words in refused["fix"]
    assert not ran.exists()

    join({}, "--tls-bootstrap-token", cluster.token()).succeeded()
    join({"token": cluster.token()}).succeeded()
