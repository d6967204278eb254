"""OCI images and image layouts, as github.com/opencontainers/image-spec defines them."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from release import archives

_TYPE = "application/vnd.oci.image"
_MANIFEST = f"{_TYPE}.manifest.v1+json"
_INDEX = f"{_TYPE}.index.v1+json"


@dataclass(frozen=True)
class Blob:
    media_type: str
    content: bytes
    children: Sequence["Blob"] = ()
    """The blobs that the content refers to."""
    platform: Mapping[str, str] | None = None

    @property
    def path(self) -> str:
        return f"blobs/{_digest(self.content).replace(':', '/')}"

    @property
    def descriptor(self) -> dict[str, object]:
        fields = {"mediaType": self.media_type, "digest": _digest(self.content), "size": len(self.content)}
        return {**fields, "platform": self.platform} if self.platform else fields


def image(architecture: str, config: Mapping[str, object], layers: Sequence[bytes]) -> Blob:
    """The manifest of an image with these tar archives as its layers."""
    platform = {"architecture": architecture, "os": "linux"}
    rootfs = {"type": "layers", "diff_ids": [_digest(layer) for layer in layers]}
    settings = Blob(f"{_TYPE}.config.v1+json", _json(**platform, config=config, rootfs=rootfs))
    stored = [Blob(f"{_TYPE}.layer.v1.tar+gzip", archives.compress(layer)) for layer in layers]
    parts = {"config": settings.descriptor, "layers": [layer.descriptor for layer in stored]}
    return Blob(
        _MANIFEST, _json(schemaVersion=2, mediaType=_MANIFEST, **parts), [settings, *stored], platform
    )


def index(images: Sequence[Blob]) -> Blob:
    manifests = [each.descriptor for each in images]
    return Blob(_INDEX, _json(schemaVersion=2, mediaType=_INDEX, manifests=manifests), images)


def write_layout(directory: Path, top: Blob, name: str) -> None:
    """Write an image or an index under `name`, which has a tag."""
    (directory / "blobs/sha256").mkdir(parents=True)
    _store(directory, top)
    names = {"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name.rpartition(":")[2]}
    (directory / "oci-layout").write_bytes(_json(imageLayoutVersion="1.0.0"))
    (directory / "index.json").write_bytes(
        _json(schemaVersion=2, manifests=[top.descriptor | {"annotations": names}])
    )
    if top.media_type == _MANIFEST:  # The format of `docker save` has one platform for each name.
        config, *layers = (blob.path for blob in top.children)
        saved = [{"Config": config, "RepoTags": [name], "Layers": layers}]
        (directory / "manifest.json").write_text(json.dumps(saved))


def _store(directory: Path, blob: Blob) -> None:
    (directory / blob.path).write_bytes(blob.content)
    for child in blob.children:
        _store(directory, child)


def _json(**fields: object) -> bytes:
    return json.dumps(fields).encode()


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"
