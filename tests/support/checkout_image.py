"""A stand-in for the approver's image, which takes minutes to build: this checkout on the tests' own Python."""

import re
import subprocess
import sys
import sysconfig
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

import kubejoin
from kubejoin.lab.images import REPOSITORY, _archive

IMAGE = f"{REPOSITORY}/kubejoin:checkout"
_UNUSED = re.compile(r"^(test|site-packages|idlelib|ensurepip|config-[^/]*)/|\.opt-\d\.pyc$")
_PROGRAM = """\
import sys
sys.path.append("/app")
from kubejoin.cli import main
main(["approver", *sys.argv[1:]])
"""


def archive():
    """For `Worker.import_images`. It has no entry point, so the Deployment's first argument is the program."""
    python, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    source = Path(kubejoin.__file__).parent
    files = {str(python): python}
    files |= {
        str(each): each for each in library.rglob("*") if not _UNUSED.search(str(each.relative_to(library)))
    }
    files |= {f"/app/{each.relative_to(source.parent)}": each for each in source.rglob("*")}
    files |= {f"/app/{each}": each.locate() for each in _dependencies("kubejoin") if ".." not in each.parts}
    linked = [python, *(each for each in files.values() if each.suffix == ".so")]
    listed = subprocess.run(["ldd", *linked], capture_output=True, text=True, check=False).stdout
    files |= {name: Path(name) for name in re.findall(r"(/\S+) \(0x", listed)}
    content = {name.removeprefix("/"): path.read_bytes() for name, path in files.items() if path.is_file()}
    return _archive(content | {"bin/approver": f"#!{python}\n{_PROGRAM}".encode()}, {IMAGE: []})


def _dependencies(name):
    """The installed files of all that a distribution requires."""
    for each in map(Requirement, distribution(name).requires or ()):
        if not each.marker or each.marker.evaluate({"extra": "approver"}):
            yield from distribution(each.name).files
            yield from _dependencies(each.name)
