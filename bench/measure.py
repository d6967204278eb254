"""What benchmarks share."""

import compileall
import os
import platform
import re
import subprocess
import tempfile
import venv
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import kubejoin


def cache_bytecode() -> None:
    """pip does this for an ordinary install, and not for an editable one."""
    compileall.compile_dir(Path(kubejoin.__file__).parent, quiet=1)


@contextmanager
def installed() -> Iterator[Path]:
    """The command as `pip install` gives it. Among the development tools, libraries import optional packages."""
    checkout = Path(__file__).parents[1]
    with tempfile.TemporaryDirectory(prefix="kubejoin-bench-") as folder:
        venv.create(folder, symlinks=True, with_pip=True)
        install = [f"{folder}/bin/pip", "install", "--quiet", "-c", checkout / "constraints.txt", checkout]
        subprocess.run(install, check=True)
        yield Path(folder, "bin/kubejoin")


def peak_mib(pid: int) -> float:
    """A live process's peak RSS, else 0. `wait4` would count its children, and its parent's size at the fork."""
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) / 1024
    return 0.0


def conditions() -> str:
    cores = f"{os.cpu_count()} {platform.machine()} cores"
    return f"{cores}, Python {platform.python_version()}, load average {os.getloadavg()[0]:.1f}"
