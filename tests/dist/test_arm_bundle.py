"""The arm64 bundle, under qemu and on CentOS 7's glibc for arm64."""

import shutil

import pytest
from support.cli import finish, into, new_name, trusting
from support.shipped import SECONDS, assert_joined, run

from release import conda, elf, emulation
from release.architectures import ARM64
from release.linux import make_bare_root
from release.project import PREFIX

PROGRAM = f"{PREFIX}/kubejoin"


def test_it_joins_with_no_python_and_no_openssl(cluster, arm_bundle, tmp_path):
    make_bare_root(tmp_path, arm_bundle.parent, ARM64)
    emulator, name = emulation.within(tmp_path), new_name()
    assert "version 2.17" in run(*emulator, "/lib64/libc.so.6").out
    run(
        *emulator, PROGRAM, "join", cluster.endpoint, *trusting(cluster), *into("/node", name, "200s")
    ).succeeded()
    assert_joined(cluster, tmp_path / "node", name)


@pytest.mark.root
def test_it_joins_a_worker_with_a_real_kubelet(net_cluster, worker, arm_bundle):
    """Only kubejoin is emulated. The worker's systemd and kubelet are for amd64."""
    shutil.copytree(arm_bundle.parent, worker.path(PREFIX), symlinks=True)
    for name in (ARM64.loader, *(f"lib64/{library}" for library in elf.GLIBC_LIBRARIES)):
        shutil.copy(conda.sysroot(ARM64) / name, worker.path(f"/usr/{name}"))
    line = [
        "join",
        net_cluster.node_endpoint,
        *trusting(net_cluster),
        "--node-ip",
        worker.ip,
        "--timeout=200s",
    ]
    process = worker.popen(*emulation.within("/"), PROGRAM, *line, "-o", "json")
    joined = finish(process, seconds=SECONDS).succeeded()
    assert joined.result["started"] and joined.result["registered"]
    net_cluster.wait_ready(worker.name)
