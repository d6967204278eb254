"""A minimal Debian system with systemd and containerd, installed into the cache as debootstrap would."""

import hashlib
import os
import platform
import shutil
import stat
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from . import capabilities, debian
from .cache import cached
from .errors import LabError
from .threads import in_new_thread

_SYSTEM = ["?essential", "mount", "systemd", "systemd-sysv", "dbus", "iproute2", "procps"]
_RUNTIME = ["containerd", "runc", "containernetworking-plugins", "busybox-static"]
# The host's Python runs in a machine, and its standard library links to these.
_FOR_PYTHON = ["libssl3", "libffi8", "libexpat1", "libsqlite3-0", "libreadline8", "zlib1g"]
# dpkg installs these itself, and needs none of them in order to run.
_LARGE = ("containerd_", "containernetworking-plugins_", "runc_", "libperl", "perl-modules")

_INSTALL = """\
mount -t proc -o ro proc /proc
dpkg="dpkg --force-depends --force-unsafe-io --force-confnew --path-exclude=/usr/share/doc/* \
--path-exclude=/usr/share/man/* --path-exclude=/usr/share/locale/*"
for first in base-passwd base-files dpkg libc6 perl-base mawk debconf; do
    $dpkg --install /archives/${first}_*.deb
    rm /archives/${first}_*.deb
done
$dpkg --unpack /archives/*.deb
$dpkg --configure --pending
"""


def system_root(extra_packages: Sequence[str] = ()) -> Path:
    """The root folder, made on first use. Machines lay their own changes over it, and never write to it."""
    names = [*_SYSTEM, *_RUNTIME, *_FOR_PYTHON, *sorted(extra_packages)]
    if Path(sys.base_prefix) == Path("/usr"):
        names += ["python3", f"python3.{sys.version_info.minor}"]
    if _release().get("ID") == "debian":
        # The root starts with a merged /usr. This package says so, in place of one that would convert it.
        names.append("usr-is-merged")
    recipe = repr([names, _release().get("VERSION_CODENAME"), _INSTALL])
    return cached(f"system-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}", partial(_build, names))


def _release() -> dict[str, str]:
    try:
        return platform.freedesktop_os_release()
    except OSError:
        return {}


def _build(names: list[str], root: Path, scratch: Path) -> None:
    archives = debian.download(names, scratch)
    root.chmod(0o755)
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    debian.unpack((archive for archive in archives if not archive.name.startswith(_LARGE)), root)
    (root / "archives").mkdir()
    for archive in archives:
        archive.rename(root / "archives" / archive.name)
    (root / "var/lib/dpkg/status").touch()
    (root / "usr/bin/awk").symlink_to("mawk")
    for name, minor in (("null", 3), ("urandom", 9)):
        os.mknod(root / "dev" / name, stat.S_IFCHR, os.makedev(1, minor))
        (root / "dev" / name).chmod(0o666)
    no_services = root / "usr/sbin/policy-rc.d"
    no_services.write_text("#!/bin/sh\nexit 101\n")
    no_services.chmod(0o755)
    in_new_thread(partial(_install, root))
    no_services.unlink()
    _generalise(root)


def _install(root: Path) -> None:
    """The packages' scripts run as confined as a machine is, and without a network."""
    capabilities.withhold()
    apart = ["--mount", "--pid", "--net", "--uts", "--ipc", "--fork", "--kill-child", f"--root={root}"]
    done = subprocess.run(
        ["unshare", *apart, "/bin/sh", "-ec", _INSTALL],
        env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "DEBIAN_FRONTEND": "noninteractive", "LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        umask=0o022,
        check=False,
    )
    if done.returncode:
        raise LabError("could not install a worker's system:\n" + "\n".join(done.stdout.splitlines()[-20:]))


def _generalise(root: Path) -> None:
    """Remove what belongs to one machine, and the services and timers that the packages enabled."""
    for folder in (root / "archives", *(root / "etc/systemd/system").glob("*.wants")):
        shutil.rmtree(folder)
    for name in ("etc/machine-id", "var/lib/dbus/machine-id"):
        (root / name).unlink(missing_ok=True)
    # Each machine gets a copy of /var, which without dpkg's many files is small.
    (root / "var/lib/dpkg").rename(root / "usr/lib/dpkg-database")
    (root / "var/lib/dpkg").symlink_to("/usr/lib/dpkg-database")
