"""What the demo does: the commands that an operator would type, run for real in the lab."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypedDict

from kubejoin.cli.console import Console
from kubejoin.findings import Cause, Failure, Report, command, error
from kubejoin.lab import POD_GREETING, ControlPlane, LabError, Worker, new_token, wait_for
from kubejoin.run import Run

_NODE = "demo-node"
_POD = "hello"
_KUBEJOIN = (sys.executable, "-m", "kubejoin")
_MERGED: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}


class DemoResult(TypedDict, total=False):
    """The result of `demo`."""

    node_name: str
    kubernetes: str
    real_kubelet: bool


def play(console: Console, *, keep: bool) -> Report:
    run = Run(None, console.progress)
    result: DemoResult = {}

    def everything() -> None:
        try:
            with ExitStack() as stack:
                demo = _Demo(console, run, stack)
                result.update(demo.description)
                demo.play(keep=keep)
        except LabError as problem:
            summary, *evidence = str(problem).splitlines()
            fix = "Correct what is named above; docs/lab.md lists what the lab needs."
            raise Failure(error(Cause.LAB_UNAVAILABLE, summary, *evidence[-10:], fix=fix)) from problem

    return run.report(everything, result)


class _Demo:
    def __init__(self, console: Console, run: Run, stack: ExitStack) -> None:
        self.console, self.run, self.stack = console, run, stack
        as_root = os.geteuid() == 0
        console.heading("Starting a real control plane (the first run downloads it)")
        self.cluster = stack.enter_context(ControlPlane(network=as_root))
        self.worker: Worker | None = None
        if as_root:
            console.heading("Booting a node with systemd and containerd (the first run installs its system)")
            self.worker = stack.enter_context(self.cluster.worker(_NODE))
        self.folder = self.cluster.dir / "node"
        self.description = DemoResult(node_name=_NODE, kubernetes=self.cluster.version, real_kubelet=as_root)

    def play(self, *, keep: bool) -> None:
        address = self.worker.ip if self.worker else "192.0.2.10"
        self.console.heading("On the control plane: the approver, and a token for one machine")
        self._follow(subprocess.Popen(self._as_admin("cluster", "prepare"), text=True, **_MERGED))
        self._start_approver()
        line = self._create_token(address)
        self.console.heading("On the node: the line that it printed")
        in_folder = ["--root", str(self.folder)]
        self._on_node([*line, "--serving-cert", "always", *(() if self.worker else in_folder)])
        self.console.heading("What the approver decided")
        self._kubectl("get", "csr")
        self._show_node()
        if self.worker:
            self._outlast_maintenance(self.worker)
        self.console.heading(
            "A join that goes wrong: a new directory, and a token that the cluster never made"
        )
        at = line.index("--token") + 1
        broken = [*line[:at], new_token(), *line[at + 1 :]]
        self._on_node(
            ["doctor", *broken, "--root", "/srv/new" if self.worker else f"{self.folder}-2"], status=1
        )
        if keep:
            # A shell's background job inherits an ignored SIGINT.
            signal.signal(signal.SIGINT, signal.default_int_handler)
            with suppress(KeyboardInterrupt):
                self._invite()
                signal.pause()

    def _invite(self) -> None:
        cluster, echo = self.cluster, self.console.echo
        if self.worker:
            # The lab's own addresses exist only in its namespaces. From here they may be other machines'.
            self.console.heading("Publishing the address at which this machine reaches the cluster")
            argv = self._as_admin("cluster", "prepare", "--endpoint", cluster.url)
            self._follow(subprocess.Popen(argv, text=True, **_MERGED))
        self.console.heading("The cluster runs until you press Ctrl-C. In another terminal:")
        tools = os.pathsep.join(str(Path(each).parent) for each in (sys.executable, cluster.programs.kubectl))
        echo(f'export KUBECONFIG={command(cluster.admin_kubeconfig)} PATH={command(tools)}:"$PATH"')
        echo("export KUBEJOIN_NO_DIRECT=true  # Only the API server can reach the demo's nodes.")
        echo(
            f"export KUBEJOIN_ROOT={command(cluster.dir / 'trial')}  # Node commands then work in this directory."
        )
        echo("kubectl get csr")
        echo("kubejoin token create --node trial --ip 192.0.2.11  # Then run the line that it prints.")

    def _as_admin(self, *words: str) -> list[str]:
        self.console.echo(f"$ {command('kubejoin', *words)}")
        return [*_KUBEJOIN, *words, f"--kubeconfig={self.cluster.admin_kubeconfig}"]

    def _start_approver(self) -> None:
        approver = self.cluster.run_beside("approver", self._as_admin("approver", "run"), os.environ)
        approver.wait_for(lambda: "Leading" in approver.log.read_text(), "the approver to start")

    def _create_token(self, address: str) -> list[str]:
        """The arguments of the join command that it prints."""
        argv = self._as_admin("token", "create", "--node", _NODE, "--ip", address)
        lines = self._follow(subprocess.Popen(argv, text=True, **_MERGED))
        return shlex.split(lines[-1])[1:]

    def _on_node(self, words: list[str], *, status: int = 0) -> None:
        self.console.echo(f"$ {command('kubejoin', *words)}")
        launch = self.worker.popen if self.worker else lambda *a, **k: subprocess.Popen(a, text=True, **k)
        self._follow(launch(*_KUBEJOIN, *words, **_MERGED), status=status)

    def _follow(self, process: "subprocess.Popen[str]", *, status: int = 0) -> list[str]:
        lines = []
        with process:
            for line in process.stdout or ():
                lines.append(line.rstrip())
                self.console.echo(lines[-1])
        if process.returncode != status:
            raise LabError(f"the command ended with status {process.returncode}")
        return lines

    def _show_node(self) -> None:
        if not self.worker:
            self.console.heading(
                "kubectl, with the node's kubeconfig (as root, the demo starts a real kubelet)"
            )
            self._kubectl("auth", "whoami", kubeconfig=self.folder / "etc/kubernetes/kubelet.conf")
            return
        self.console.heading("On the control plane, which verifies the kubelet's certificate")
        self.cluster.wait_ready(_NODE)
        self.cluster.run_pod(_POD, _NODE)
        self._kubectl("get", "nodes")
        self._show_logs()

    def _outlast_maintenance(self, worker: Worker) -> None:
        self.console.heading("The node reboots, and the logs still work")
        self.console.echo("$ systemctl reboot")
        worker.reboot()
        self._show_logs()
        self.console.heading("kubeadm upgrades the node, and the logs still work")
        for words in (["kubeadm", "upgrade", "node"], ["systemctl", "restart", "kubelet"]):
            self.console.echo(f"$ {command(*words)}")
            worker.run(*words, check=True)
        self._show_logs()

    def _show_logs(self) -> None:
        """A kubelet that has just started needs a moment. If it never answers, kubectl says why."""
        with suppress(LabError):
            wait_for(lambda: POD_GREETING in self.cluster.kubectl("logs", _POD, check=False).stdout, "logs")
        self._kubectl("logs", _POD)

    def _kubectl(self, *words: str, kubeconfig: Path | None = None) -> None:
        self.console.echo(f"$ {command('kubectl', *words)}")
        for line in self.cluster.kubectl(*words, kubeconfig=kubeconfig).stdout.splitlines():
            self.console.echo(line)
