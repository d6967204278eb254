"""PyInstaller's arguments, and a check of what it collected. Linux and Windows share them."""

import ast
import re
import zipfile
from collections.abc import Callable
from importlib.metadata import packages_distributions
from pathlib import Path

from release.project import ENTRY_POINT, HERE, REQUIREMENTS, WHEEL, BuildError

_LAB = ("kubejoin.lab", "kubejoin.cli.demo_script")
# Only the standard library's debugger and help would bring these in.
_UNUSED = ("readline", "tkinter", "pydoc", "unittest", "setuptools", "_distutils_hack")


def prepare(work: Path, translate: Callable[[Path], str] = str) -> list[str]:
    """Unpack the wheel, and return the arguments with which a Python makes a bundle from it.

    `translate` writes a path as that Python reads it.
    """
    site, script = work / "site", work / "console_script.py"
    with zipfile.ZipFile(WHEEL) as wheel:
        wheel.extractall(site)
    module, function = ENTRY_POINT.split(":")
    script.write_text(f"import sys\nfrom {module} import {function}\nsys.exit({function}())\n")
    start = (
        f"import sys; sys.path.insert(0, {translate(site)!r}); from PyInstaller.__main__ import run; run()"
    )
    arguments = ["-c", start, "--name=kubejoin", "--onedir", "--noupx", "--log-level=WARN"]
    directories = {"distpath": work / "out", "workpath": work / "temporary", "specpath": work}
    arguments += [f"--{flag}={translate(directory)}" for flag, directory in directories.items()]
    arguments += ["--recursive-copy-metadata=kubejoin", "--copy-metadata=prometheus_client"]
    arguments += [f"--exclude-module={module}" for module in (*_LAB, *_UNUSED)]
    # Modules are imported by name and data is opened by name, so PyInstaller would find neither.
    modules, data = _contents()
    arguments += [f"--hidden-import={module}" for module in modules]
    arguments += [f"--collect-submodules={package}" for package in _dependencies()]
    arguments += [f"--add-data={translate(site / file)}:{file.parent}" for file in data]
    return [*arguments, f"--runtime-hook={translate(HERE / 'runtime_hook.py')}", translate(script)]


def collect(work: Path) -> Path:
    """The bundle that PyInstaller made. It only logs a module that it could not find, so this checks for each."""
    _, entries = ast.literal_eval((work / "temporary/kubejoin/PYZ-00.toc").read_text())
    if missing := {*_contents()[0], *_dependencies()} - {name for name, *_ in entries}:
        raise BuildError(f"PyInstaller left out {', '.join(sorted(missing))}.")
    return work / "out/kubejoin"


def _contents() -> tuple[list[str], list[Path]]:
    """The wheel's modules and its data files, without the lab's."""
    with zipfile.ZipFile(WHEEL) as wheel:
        files = [Path(name) for name in wheel.namelist() if name.startswith("kubejoin/")]
    names = {file: ".".join(file.with_suffix("").parts).removesuffix(".__init__") for file in files}
    kept = [file for file in files if not any(f"{names[file]}.".startswith(f"{lab}.") for lab in _LAB)]
    return [names[file] for file in kept if file.suffix == ".py"], [
        file for file in kept if file.suffix != ".py"
    ]


def _dependencies() -> list[str]:
    """The names by which kubejoin's dependencies are imported, such as yaml for PyYAML."""
    wanted = {_normalized(re.split(r"[^\w.-]", requirement)[0]) for requirement in REQUIREMENTS}
    return sorted(
        package
        for package, distributions in packages_distributions().items()
        if package.isidentifier()
        and not package.startswith("_")
        and wanted & {*map(_normalized, distributions)}
    )


def _normalized(distribution: str) -> str:
    return re.sub(r"[-_.]+", "-", distribution).lower()
