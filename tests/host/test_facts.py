import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from kubejoin.formats.version import Release
from kubejoin.host import facts
from kubejoin.host.facts import Cgroups, gather, port_in_use, read_cgroups, swap_devices
from kubejoin.run import Run


@pytest.fixture
def host(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Path:
    """A folder in place of this host's programs and sockets."""
    folder = tmp_path_factory.mktemp("h")  # Short, as a socket's path must be.
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr("kubejoin.host.kubelet_binary.KUBELET_FOLDERS", (str(folder),))
    monkeypatch.setattr(facts, "KUBELET_PORT", 0)
    monkeypatch.setattr(facts, "CONTAINERD", f"unix://{folder}/containerd")
    monkeypatch.setattr(facts, "DOCKER", f"unix://{folder}/docker")
    monkeypatch.setattr(facts, "KNOWN_SOCKETS", (facts.CONTAINERD, f"unix://{folder}/crio"))
    return folder


@contextmanager
def listening(path: Path) -> Iterator[str]:
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))
        server.listen()
        yield f"unix://{path}"


def install_kubelet(folder: Path, script: str) -> None:
    (folder / "kubelet").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "kubelet").chmod(0o755)


def test_a_bare_host(host: Path) -> None:
    found = gather(None, Run(10))
    assert (found.kubelet_path, found.kubelet_release, found.services) == (None, None, None)
    assert found.cri_socket == f"unix://{host}/containerd"
    assert found.cri_problem == f"{host}/containerd: No such file or directory"


def test_the_kubelet_is_found_without_a_path(host: Path) -> None:
    install_kubelet(host, "echo Kubernetes v1.31.2")
    found = gather(None, Run(10))
    assert (found.kubelet_path, found.kubelet_release) == (f"{host}/kubelet", Release(1, 31))
    install_kubelet(host, "echo 'GLIBC_2.34 not found' >&2; exit 1")
    found = gather(None, Run(10))
    assert (found.kubelet_release, found.kubelet_problem) == (None, "GLIBC_2.34 not found")


def test_runtime_detection(host: Path) -> None:
    with listening(host / "crio") as crio:
        found = gather(None, Run(10))
        assert (found.cri_socket, found.cri_problem, found.rival_sockets) == (crio, "", ())
        with listening(host / "containerd") as containerd:
            assert gather(None, Run(10)).rival_sockets == (containerd, crio)
            assert gather(crio, Run(10)).rival_sockets == ()
    assert "refused" in gather(crio, Run(10)).cri_problem


def test_only_old_kubelets_use_docker(host: Path) -> None:
    with listening(host / "docker"), listening(host / "containerd") as containerd:
        install_kubelet(host, "echo Kubernetes v1.23.0")
        assert gather(None, Run(10)).cri_socket == facts.DOCKERSHIM
        assert gather(facts.DOCKERSHIM, Run(10)).cri_problem == ""
        install_kubelet(host, "echo Kubernetes v1.24.0")
        assert gather(None, Run(10)).cri_socket == containerd


def test_ports() -> None:
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert port_in_use(port)
    assert not port_in_use(port)


def test_swap() -> None:
    assert swap_devices("Filename Type Size") == ()
    assert swap_devices("Filename Type Size\n/swap.img file 100\n") == ("/swap.img",)


def test_cgroups(tmp_path: Path) -> None:
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/cgroups").write_text("#name h n enabled\ncpu 2 1 1\nmemory 3 1 0\npids 0 1 1\n")
    assert read_cgroups(tmp_path) == Cgroups(1, frozenset({"cpu"}))
    (tmp_path / "sys/fs/cgroup").mkdir(parents=True)
    (tmp_path / "sys/fs/cgroup/cgroup.controllers").write_text("io memory\n")
    assert read_cgroups(tmp_path) == Cgroups(2, frozenset({"io", "memory"}))
