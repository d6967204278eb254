"""The real helm, with a home directory of its own and no cluster but the one that it is given."""

import json
import subprocess
from pathlib import Path

import yaml

from kubejoin.lab.conda import helm_program

CHART = Path(__file__).parents[2] / "charts/kubejoin-approver"


class Helm:
    def __init__(self, major, home, cluster=None):
        self._program = helm_program(major)
        self._env = {f"HELM_{kind}_HOME": str(home / kind.lower()) for kind in ("CACHE", "CONFIG", "DATA")}
        self._env |= {"HOME": str(home), "GOMAXPROCS": "1"}
        self._env["KUBECONFIG"] = str(cluster.admin_kubeconfig if cluster else home / "no-cluster")

    def run(self, *words, values=None):
        """The finished process. The namespace is kubejoin-system unless `words` name another."""
        argv = [self._program, "--namespace=kubejoin-system", *words, *(["--values=-"] if values else [])]
        text = json.dumps(values or {}, ensure_ascii=False)
        return subprocess.run(
            argv, input=text, env=self._env, cwd=CHART.parents[1], capture_output=True, text=True, timeout=120
        )

    def __call__(self, *words, values=None):
        """The output of a command that must succeed."""
        done = self.run(*words, values=values)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def refusal(self, *words, values=None):
        """The error of a command that must fail."""
        done = self.run(*words, values=values)
        assert done.returncode, done.stdout
        return done.stderr

    def template(self, values=None):
        return by_name(yaml.safe_load_all(self("template", CHART, values=values)))


def by_name(objects):
    return {
        (each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]): each for each in objects
    }
