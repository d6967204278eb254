"""Container images made from statically linked programs, with no registry and no image builder."""

import hashlib
import io
import json
import platform
import subprocess
import tarfile
from collections.abc import Mapping
from pathlib import Path

from .bootstrap import system_root
from .cache import cached
from .conda import ETCD_VERSION, Programs

REPOSITORY = "lab.invalid"
PAUSE_IMAGE = f"{REPOSITORY}/pause:1"
BUSYBOX_IMAGE = f"{REPOSITORY}/busybox:1"
POD_GREETING = "hello from the lab"

_COMMANDS = {
    PAUSE_IMAGE: ["/bin/sleep", "2147483647"],
    BUSYBOX_IMAGE: ["/bin/sh", "-c", f"echo {POD_GREETING}; exec httpd -f -p 8080"],
}


def image_archive(busybox: Path) -> bytes:
    """The pause and the busybox image."""
    applets = subprocess.run([busybox, "--list"], capture_output=True, text=True, check=True).stdout.split()
    links = {f"bin/{applet}": "busybox" for applet in applets if applet != "busybox"}
    return _archive({"bin/busybox": busybox.read_bytes(), **links}, _COMMANDS)


def control_plane_archive(programs: Programs) -> Path:
    """An archive in the cache with the images of a control plane, under the names that kubeadm expects."""
    servers = [programs.apiserver, programs.controller_manager, programs.scheduler]
    commands = {f"{REPOSITORY}/{server.name}:v{programs.version}": [server.name] for server in servers}
    commands[f"{REPOSITORY}/etcd:{ETCD_VERSION}"] = ["etcd"]

    def build(target: Path, _scratch: Path) -> None:
        files = {f"bin/{program.name}": program.read_bytes() for program in (*servers, programs.etcd)}
        # The servers link to no library, but are position-independent and so need the loader.
        loader = next(system_root().glob("usr/lib/*-linux-gnu/ld-linux*"))
        files |= {f"{folder}/{loader.name}": loader.read_bytes() for folder in ("lib", "lib64")}
        (target / "images.tar").write_bytes(_archive(files, commands))

    return cached(f"control-plane-images-{programs.version}", build) / "images.tar"


def _archive(content: Mapping[str, bytes | str], commands: Mapping[str, list[str]]) -> bytes:
    """Images that share one layer, in the format of `docker save`, for `ctr images import`."""
    layer = _tar(content)
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    files = {"layer.tar": layer}
    manifest = []
    for number, (image, command) in enumerate(commands.items()):
        config = {"Cmd": command, "Env": ["PATH=/bin"]}
        description = {"architecture": architecture, "os": "linux", "config": config, "rootfs": rootfs}
        files[f"{number}.json"] = json.dumps(description).encode()
        manifest.append({"Config": f"{number}.json", "RepoTags": [image], "Layers": ["layer.tar"]})
    return _tar({**files, "manifest.json": json.dumps(manifest).encode()})


def _tar(entries: Mapping[str, bytes | str]) -> bytes:
    """Bytes are a file's content; a string is a symbolic link's target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in entries.items():
            entry = tarfile.TarInfo(name)
            entry.mode = 0o755
            if isinstance(content, str):
                entry.type, entry.linkname = tarfile.SYMTYPE, content
                archive.addfile(entry)
            else:
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
