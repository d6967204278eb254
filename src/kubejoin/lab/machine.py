"""A machine made of namespaces, which boots systemd, runs commands, and goes down and up again."""

import json
import os
import secrets
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from threading import Lock, Thread
from typing import Any

from . import capabilities, cgroups, disk, paths, scripts
from .errors import LabError, wait_for
from .namespaces import Namespaces
from .sandbox import Daemon, Sandbox, finish
from .scripts.boot import REBOOT

_ENV = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", "HOME": "/root", "LANG": "C.UTF-8"}


class Machine:
    """The half of `Worker` that knows nothing of Kubernetes. `boots` counts how often it has started."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.cgroup = f"kubejoin-lab-{secrets.token_hex(6)}"
        self.boots = 0
        self._cgroups = cgroups.paths(self.cgroup)
        self._power = Lock()
        self._running: Daemon | None = None
        self._failed_reboot: LabError | None = None

    def _assemble(
        self, stack: ExitStack, network: Namespaces, layers: Sequence[Path], files: Mapping[str, str | Path]
    ) -> None:
        """Make the disk from `files` over `layers`, of which the last is the system."""
        self._sandbox = stack.enter_context(Sandbox(list(self._cgroups.values())))
        self._network_namespace = network
        self.dir = self._sandbox.dir
        disk.create(self.dir, layers[-1], files)
        settings = {
            "hostname": self.name,
            "layers": [str(layer) for layer in layers],
            "shared": disk.shared_folders(),
            "cgroups": {str(hierarchy): str(cgroup) for hierarchy, cgroup in self._cgroups.items()},
        }
        self._sandbox.write("boot.json", json.dumps(settings))
        stack.callback(self.power_off)

    def power_on(self) -> None:
        """Start the machine if it is off, and wait until it has booted."""
        with self._power:
            if not self._running:
                self._start()
        self.wait_for_boot(self.boots)

    def power_off(self) -> None:
        """Cut the power: every process dies at once. The disk and the addresses stay."""
        with self._power:
            self._stop()

    def reboot(self) -> None:
        """Shut down in order, and wait until the machine has booted again."""
        following = self.boots + 1
        # The shutdown may end the command before it has exited by itself.
        if (asked := self.run("systemctl", "reboot")).returncode > 0:
            raise LabError(f"{self.name} refused to reboot:\n{asked.stderr}")
        self.wait_for_boot(following)

    def wait_for_boot(self, number: int) -> None:
        """Wait until `boots` has reached `number` and systemd has started its units."""

        def listening() -> bool:
            if self._failed_reboot:
                raise self._failed_reboot
            return self.boots >= number and self.path("/run/systemd/private").exists()

        def booted() -> bool:
            return self.run("systemctl", "is-system-running", "--wait").stdout in ("running\n", "degraded\n")

        wait_for(lambda: listening() and booted(), f"{self.name} to boot", 120)

    @property
    def is_on(self) -> bool:
        with self._power:
            return self._running is not None

    def _start(self) -> None:
        def spawn() -> Daemon:
            capabilities.withhold()
            return self._sandbox.spawn("boot", [*scripts.command("boot"), self.dir])

        cgroups.create(self._cgroups.values())
        pid_file = self.dir / "pid"
        pid_file.unlink(missing_ok=True)
        self._running = boot = self._network_namespace.call(spawn)
        boot.wait_for(pid_file.exists, f"{self.name} to start")
        self.pid = int(pid_file.read_text())
        if not Path(f"/proc/{self.pid}/root/dev/lab-power").exists():
            raise LabError(f"{self.name} could not start systemd:\n{boot.log.read_text()}")
        # Through this link, a path that `path` returned still holds after a reboot.
        (self.dir / "live").symlink_to(f"/proc/{self.pid}/root")
        self.boots += 1
        Thread(target=self._watch, args=[boot], daemon=True).start()

    def _stop(self) -> None:
        (self.dir / "live").unlink(missing_ok=True)
        cgroups.remove(self._cgroups.values())
        if self._running:
            self._running.stop()
        self._running = None

    def _watch(self, boot: Daemon) -> None:
        status = boot.process.wait()
        with self._power:
            if self._running is boot:
                try:
                    self._stop()
                    if status == REBOOT:
                        self._start()
                except LabError as error:
                    self._failed_reboot = error

    def popen(
        self, *argv: str | Path, env: Mapping[str, str] | None = None, **options: Any
    ) -> subprocess.Popen[str]:
        """Start a command in the machine, with piped text streams unless `options` say otherwise.

        `env` is laid over a plain root environment. The process is the command itself, so signals reach it.
        """
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        settings: dict[str, Any] = {**pipes, "text": True, "start_new_session": True, **options}

        def start(program: str | Path) -> subprocess.Popen[str]:
            capabilities.withhold()
            return subprocess.Popen([program, *argv[1:]], env={**_ENV, **(env or {})}, **settings)

        with self._power:
            if not self._running:
                raise LabError(f"could not run {argv[0]}, because {self.name} is off")
            program = self._which(argv[0])
            try:
                with closing(Namespaces.of(self.pid)) as namespaces:
                    child = namespaces.call(lambda: start(program))
            except OSError as error:
                raise LabError(f"could not run {argv[0]} in {self.name}: {error}") from error
        Thread(target=_collect, args=[child], daemon=True).start()
        return child

    def _which(self, name: str | Path) -> str | Path:
        """Search the usual PATH, so that a test can give the command itself an empty one."""
        if "/" in str(name):
            return name
        candidates = (f"{folder}/{name}" for folder in _ENV["PATH"].split(":"))
        return next((candidate for candidate in candidates if self.path(candidate).exists()), name)

    def run(
        self,
        *argv: str | Path,
        env: Mapping[str, str] | None = None,
        check: bool = False,
        input: str | None = None,
        timeout: float = 120,
    ) -> subprocess.CompletedProcess[str]:
        return finish(self.popen(*argv, env=env), check=check, input=input, timeout=timeout)

    def path(self, name: str | Path, *, follow: bool = True) -> Path:
        """The host's way to a file, while the machine is on. With `follow` off, a final link is not followed.

        Do not call `resolve()` on the result: that leads to the host's file of the same name.
        """
        if Path("/", name).parts[1:2] == ("proc",):
            raise LabError(f"{name} would be the host's own; use run() to reach the machine's /proc")
        return paths.resolve(self.dir / "live", name, follow=follow)

    def write(self, name: str | Path, content: str | bytes) -> Path:
        """Write a file of the machine, with its folders."""
        if not self.is_on:
            raise LabError(f"could not write {name}, because {self.name} is off")
        path = self.path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path


def _collect(child: subprocess.Popen[str]) -> None:
    """A PID namespace cannot end while a parent outside it has a dead child left to collect."""
    with suppress(ChildProcessError):
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    child.poll()
