"""A plain `repair` on a control-plane host."""

import pytest
from support.host_folder import copy_of, made_by_kubeadm

pytestmark = pytest.mark.root


def test_it_does_not_wait_for_the_hosts_own_api_server(tmp_path_factory, tmp_path):
    with made_by_kubeadm(tmp_path_factory.mktemp("made").resolve()) as made, copy_of(made, tmp_path) as host:
        host.point_at("https://127.0.0.1:1")
        outcome = host.run("repair", "--timeout=20s")
        assert outcome.failed("api-server-down") and "waiting" not in outcome.err
        assert "control_plane" in outcome.result  # It got as far as examining the host.
