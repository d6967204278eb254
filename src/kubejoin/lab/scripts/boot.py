"""Boot one machine, and wait until it goes down: boot.py DIRECTORY.

DIRECTORY holds the machine's disk and `boot.json`, which `machine.py` writes. The machine gets the caller's
network namespace and capabilities. Once systemd runs, its process id on the host is in DIRECTORY/pid. The exit
status is `REBOOT` if the machine asked to be started again.
"""

import ctypes
import json
import os
import select
import signal
import socket
import stat
import sys
import uuid
from pathlib import Path
from typing import Any, NoReturn

REBOOT = 133

NEW_PID, NEW_MOUNT_CGROUP_UTS_IPC = 0x20000000, 0x20000 | 0x2000000 | 0x4000000 | 0x8000000
READ_ONLY, REMOUNT, BIND, RECURSIVE, PRIVATE, SHARED = 0x1, 0x20, 0x1000, 0x4000, 0x40000, 0x100000
DETACH = 0x2

# The kernel's log and the console are the host's, so both lead to the null device.
DEVICES = {
    "null": (1, 3),
    "kmsg": (1, 3),
    "console": (1, 3),
    "zero": (1, 5),
    "full": (1, 7),
    "random": (1, 8),
    "urandom": (1, 9),
    "tty": (5, 0),
}

# The kubelet stops unless these sysctls have these values. They are the whole host's, so files stand in.
PROC_FILES = {
    "sys/vm/overcommit_memory": "1",
    "sys/vm/panic_on_oom": "0",
    "sys/kernel/panic": "10",
    "sys/kernel/panic_on_oops": "1",
    "sys/kernel/keys/root_maxkeys": "1000000",
    "sys/kernel/keys/root_maxbytes": "25000000",
    "sys/kernel/random/boot_id": str(uuid.uuid4()),
    "swaps": "Filename\tType\tSize\tUsed\tPriority",
}

libc = ctypes.CDLL(None, use_errno=True)


def check(result: int, what: str) -> None:
    if result:
        sys.exit(f"could not {what}: {os.strerror(ctypes.get_errno())}")


def mount(source: str | Path, target: str | Path, kind: str = "", flags: int = 0, options: str = "") -> None:
    arguments = os.fsencode(source), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags)
    check(libc.mount(*arguments, os.fsencode(options)), f"mount {source} on {target}")


def make_read_only(target: str | Path) -> None:
    """With BIND this changes one mount, and not the file system behind it, which may be the host's."""
    mount("none", target, flags=REMOUNT | BIND | READ_ONLY)


def bind(source: str | Path, target: str | Path, *, writable: bool = True) -> None:
    if Path(source).is_dir():
        Path(target).mkdir(parents=True, exist_ok=True)
    mount(source, target, flags=BIND)
    if not writable:
        make_read_only(target)


def mount_disk(layers: list[str], shared: dict[str, bool]) -> None:
    lower = ":".join(layers)
    mount("overlay", "root", "overlay", options=f"lowerdir={lower},upperdir=upper,workdir=work")
    # containerd keeps overlays in /var, and an overlay cannot hold another.
    bind("var", "root/var")
    mount("tmpfs", "root/run", "tmpfs", options="mode=755")
    for folder, writable in sorted(shared.items()):
        bind(folder, f"root{folder}", writable=writable)


def mount_dev() -> None:
    dev = Path("root/dev")
    mount("tmpfs", dev, "tmpfs", options="mode=755")
    for name, number in DEVICES.items():
        os.mknod(dev / name, stat.S_IFCHR, os.makedev(*number))
        (dev / name).chmod(0o666)
    (dev / "pts").mkdir()
    mount("devpts", dev / "pts", "devpts", options="newinstance,ptmxmode=666")
    (dev / "ptmx").symlink_to("pts/ptmx")
    (dev / "lab-power").touch()
    bind("power", dev / "lab-power")


def mount_proc() -> None:
    """Of the kernel's settings, only those of the machine's own network can be written."""
    proc = Path("root/proc")
    mount("proc", proc, "proc")
    (proc / "sys/net/ipv4/ip_forward").write_text("1")
    for entry in list(proc.iterdir()):
        of_the_host = not (entry.name.isdigit() or entry.is_symlink())
        if of_the_host and (entry.is_dir() or entry.stat().st_mode & 0o222):
            bind(entry, entry, writable=False)
    bind(proc / "sys/net", proc / "sys/net")
    mount("none", proc / "sys/net", flags=REMOUNT | BIND)
    Path("proc").mkdir(exist_ok=True)
    for name, value in PROC_FILES.items():
        if (proc / name).exists():
            stand_in = Path("proc", Path(name).name)
            stand_in.write_text(value + "\n")
            bind(stand_in, proc / name)


def mount_sys(cgroups: dict[str, str]) -> None:
    """The machine sees its own cgroup as the root of each hierarchy, and can add no hierarchy."""
    mount("sysfs", "root/sys", "sysfs")
    make_read_only("root/sys")
    top = Path("/sys/fs/cgroup")
    if str(top) in cgroups:
        bind(cgroups[str(top)], f"root{top}")
        return
    mount("tmpfs", f"root{top}", "tmpfs", options="mode=755")
    for hierarchy, cgroup in cgroups.items():
        bind(cgroup, f"root{hierarchy}")
    for alias in filter(Path.is_symlink, top.iterdir()):
        Path(f"root{alias}").symlink_to(alias.readlink())
    make_read_only(f"root{top}")


def become_systemd(settings: dict[str, Any]) -> NoReturn:
    for cgroup in settings["cgroups"].values():
        Path(cgroup, "cgroup.procs").write_text("0")
    check(libc.unshare(NEW_MOUNT_CGROUP_UTS_IPC), "make namespaces")
    mount("none", "/", flags=RECURSIVE | PRIVATE)
    mount_disk(settings["layers"], settings["shared"])
    mount_dev()
    mount_proc()
    mount_sys(settings["cgroups"])
    socket.sethostname(settings["hostname"])
    os.chdir("root")
    check(libc.pivot_root(b".", b"."), "change the root")
    check(libc.umount2(b".", DETACH), "let go of the host's root")
    os.chdir("/")
    mount("none", "/", flags=RECURSIVE | SHARED)
    os.execve("/usr/lib/systemd/systemd", ["/sbin/init"], {"container": "kubejoin-lab"})


def main(directory: str) -> int:
    os.chdir(directory)
    os.umask(0o022)
    settings = json.loads(Path("boot.json").read_text())
    Path("power").unlink(missing_ok=True)
    os.mkfifo("power", 0o600)
    power = os.open("power", os.O_RDWR | os.O_NONBLOCK)
    started, closed_by_exec = os.pipe()
    check(libc.unshare(NEW_PID), "make a PID namespace")
    if not (pid := os.fork()):
        become_systemd(settings)
    os.close(closed_by_exec)
    os.read(started, 1)
    Path("pid.new").write_text(str(pid))
    Path("pid.new").rename("pid")
    # The machine's last unit says how it is going down. Cutting the power then ends its containers, for
    # which systemd would wait another 90 s.
    ready, _, _ = select.select([power, os.pidfd_open(pid)], [], [])
    wish = os.read(power, 64).split() if power in ready else []
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    return REBOOT if b"reboot" in wish else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
