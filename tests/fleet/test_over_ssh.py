"""The hardest connection, once. tests/slow_fleet has the others."""

import pytest
from support.plays import open_to, ssh_machine, ssh_site, traces_of_a_token


@pytest.mark.root
def test_a_join_with_sshpass_and_a_sudo_that_wants_a_password_and_a_terminal(tmp_path):
    with ssh_site(tmp_path) as (site, controller), ssh_machine(site.cluster, "web1") as web1:
        variables = open_to(controller, web1, requiretty=True, passwords=True)
        hosts = {"web1": variables | {"ansible_ssh_password_mechanism": "sshpass"}}
        played = controller.playbook("kubejoin.fleet.join", hosts).ended(web1="changed")
        assert "EXEC sshpass" in played.said
        site.cluster.kubectl("get", "--raw=/api/v1/nodes/web1/proxy/healthz")
        assert traces_of_a_token(web1) == []
