"""Reads a static pod's manifest: its program's flags, and the host's files that they name."""

import posixpath
from collections.abc import Mapping
from dataclasses import field
from pathlib import Path, PurePosixPath

from kubejoin.findings import Malformed
from kubejoin.formats import documents
from kubejoin.formats.fields import Fields
from kubejoin.frozen import frozen


@frozen
class StaticPod:
    """`mounts` gives the host's path for each of the container's."""

    manifest: Path
    flags: Mapping[str, str] = field(default_factory=dict)
    mounts: Mapping[str, str] = field(default_factory=dict)
    user: int = 0

    @classmethod
    def parse(cls, manifest: Path, data: bytes, program: str) -> "StaticPod":
        spec = Fields(documents.load(data)).child("spec")
        containers = spec.children("containers")
        container = next((each for each in containers if each.text("name") == program), None)
        if container is None:
            raise Malformed(f"it has no container named {program}")
        volumes = {
            each.text("name"): each.child("hostPath").text("path") for each in spec.children("volumes")
        }
        mounts = {
            each.text("mountPath"): posixpath.join(source, each.text("subPath"))
            for each in container.children("volumeMounts")
            if (source := volumes.get(each.text("name")))
        }
        words = [*container.texts("command"), *container.texts("args")]
        flags = {}
        for word, following in zip(words, [*words[1:], ""], strict=False):
            name, equals, value = word.partition("=")
            if name.startswith("--"):
                flags[name[2:]] = value if equals or following.startswith("-") else following
        users = (each.child("securityContext").text("runAsUser") for each in (container, spec))
        return cls(manifest, flags, mounts, next((int(user) for user in users if user.isdecimal()), 0))

    def host_path(self, flag: str) -> str | None:
        """The host's file that a flag names."""
        if not (value := self.flags.get(flag)):
            return None
        inside = PurePosixPath(posixpath.normpath(posixpath.join("/", value)))
        for mount in sorted(self.mounts, key=len, reverse=True):
            if inside.is_relative_to(mount):
                return posixpath.normpath(posixpath.join("/", self.mounts[mount], inside.relative_to(mount)))
        return str(inside)
