"""pip installs on conda-forge's Pythons. The git URL gives the last commit."""

import subprocess

import pytest
from support import snap
from support.cli import into, new_name, trusting
from support.microk8s import MicroK8s
from support.shipped import assert_joined, run

from release import conda
from release.architectures import AMD64
from release.project import ROOT, WHEEL, pip

PYTHONS = {"3.11": "3.11", "3.13": AMD64.python}
SOURCES = {"wheel": WHEEL, "git": f"git+{ROOT.as_uri()}"}


@pytest.fixture
def install(tmp_path, download_settings):
    def program(version, source):
        venv = tmp_path / "venv"
        with download_settings():
            subprocess.run([conda.python(PYTHONS[version]), "-m", "venv", venv], check=True)
            pip("install", "--no-compile", SOURCES[source], python=venv / "bin/python")
        home = run(venv / "bin/python", "-c", "import kubejoin; print(kubejoin.__file__)").succeeded().out
        assert home.startswith(f"{venv}/lib/python{version}/")
        return venv / "bin/kubejoin"

    return program


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("version", PYTHONS)
def test_an_install_joins(cluster, tmp_path, install, version, source):
    root, name = tmp_path / "root", new_name()
    run(install(version, source), "join", cluster.endpoint, *trusting(cluster), *into(root, name)).succeeded()
    assert_joined(cluster, root, name)


def test_python_3_13_joins_microk8s_whose_ca_has_no_key_usage(tmp_path, install):
    """That Python's default TLS settings refuse such a CA."""
    kubejoin, root = install("3.13", "wheel"), tmp_path / "root"
    root.mkdir()
    snap.install_files(root)
    with MicroK8s() as microk8s:
        run(kubejoin, "join", microk8s.target(), "--worker", *into(root)).succeeded()
        examined = run(kubejoin, "doctor", "node", "--root", root, "-o", "json").succeeded()
    assert (examined.result["profile"], examined.result["accepted"]) == ("microk8s", True)
    assert "ca-fails-strict-checks" in examined.causes
