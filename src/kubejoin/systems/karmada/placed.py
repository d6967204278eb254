"""What Karmada placed in a member, and which of it must outlive the membership."""

from collections.abc import Iterable, Iterator, Set
from dataclasses import field
from functools import cached_property

from kubejoin.findings import Json
from kubejoin.formats.fields import dig, objects_at, text_at
from kubejoin.frozen import frozen
from kubejoin.kube.api import Api, path_of
from kubejoin.kube.listing import for_each
from kubejoin.systems.karmada.objects import Object

_MANAGED = "karmada.io/managed"
_WORK = "work.karmada.io/"
_KINDS_THAT_STAY = {
    ("", "Namespace"): "it may hold the member's own objects",
    ("apiextensions.k8s.io", "CustomResourceDefinition"): "the member may have its own objects of this kind",
    ("", "PersistentVolumeClaim"): "it holds data",
    ("", "PersistentVolume"): "it holds data",
}


@frozen
class Placed:
    """An object in the member that a Work describes. `stays` says why, and is empty for one that goes.

    `release` is the patch that takes Karmada's marks off it, so that no agent would delete it.
    """

    work: str
    title: str
    path: str
    uid: str
    stays: str
    release: Json | None = field(repr=False)


def why_it_stays(work: Json, manifest: Json, found: Json, volume_owners: Set[str]) -> str:
    """Why `found`, the member's copy of a Work's manifest, is not to be deleted. Empty if it is."""
    if not is_managed(work, found):
        return "it is the member's own"
    if reason := _KINDS_THAT_STAY.get((_group(manifest), text_at(manifest, "kind"))):
        return reason
    if text_at(found, "metadata", "uid") in volume_owners:
        return "a PersistentVolumeClaim would go with it"
    if dig(work, "spec", "preserveResourcesOnDeletion") is True:
        return "its policy preserves it"
    resolutions = [
        text_at(each, "metadata", "annotations", _WORK + "conflict-resolution") for each in (work, manifest)
    ]
    return "Karmada may have taken it over from the member" if "overwrite" in resolutions else ""


def is_managed(work: Json, found: Json) -> bool:
    """As in pkg/util/objectwatcher. Up to 1.9 the Work is named in labels, and later in annotations."""
    labels, annotations = (dig(found, "metadata", key) for key in ("labels", "annotations"))
    annotated = text_at(annotations, _WORK + "namespace") if text_at(labels, _MANAGED) == "true" else ""
    return text_at(work, "metadata", "namespace") in {text_at(labels, _WORK + "namespace"), annotated} - {""}


def usual_plural(kind: str) -> str:
    """The resource of a kind. It is right for all of Kubernetes' own."""
    name = kind.lower()
    if name == "endpoints":
        return name
    if name.endswith("y") and not name.endswith(("ay", "ey", "oy", "uy")):
        return name[:-1] + "ies"
    return name + ("es" if name.endswith("s") else "s")


def _group(manifest: Json) -> str:
    return text_at(manifest, "apiVersion").rpartition("/")[0]


def _without_marks(found: Json) -> Json:
    marks = {
        key: {name: None for name in dig(found, "metadata", key) or () if name.startswith((_WORK, _MANAGED))}
        for key in ("labels", "annotations")
    }
    return {"metadata": marks}


class Inventory:
    """Looks up in the member what Works describe."""

    def __init__(self, member: Api) -> None:
        self._api = member

    def of(self, works: Iterable[Json]) -> Iterator[Placed]:
        for work in works:
            for manifest in objects_at(work, "spec", "workload", "manifests"):
                kind, metadata = text_at(manifest, "kind"), dig(manifest, "metadata")
                wanted = Object(kind, text_at(metadata, "name"), text_at(metadata, "namespace"))
                if not (kind and wanted.name and text_at(manifest, "apiVersion")):
                    continue
                if located := self._locate(manifest, wanted):
                    path, found = located
                    stays = why_it_stays(work, manifest, found, self._volume_owners)
                    release = _without_marks(found) if stays and is_managed(work, found) else None
                    name, uid = text_at(work, "metadata", "name"), text_at(found, "metadata", "uid")
                    yield Placed(name, str(wanted), path, uid, stays, release)

    def _locate(self, manifest: Json, wanted: Object) -> tuple[str, Json] | None:
        group, version = _group(manifest), text_at(manifest, "apiVersion").rpartition("/")[2]
        root = path_of("/apis/{}/{}", group, version) if group else path_of("/api/{}", version)
        scope = path_of("/namespaces/{}", wanted.namespace) if wanted.namespace else ""
        for plural in self._plurals(group, wanted.kind):
            path = root + scope + path_of("/{}/{}", plural, wanted.name)
            if (found := self._api.get_or_none(path)) and found.get("kind") == wanted.kind:
                return path, found
        return None

    def _plurals(self, group: str, kind: str) -> Iterator[str]:
        yield usual_plural(kind)
        if "." in group and (defined := self._custom_plurals.get((group, kind))):
            yield defined

    @cached_property
    def _custom_plurals(self) -> dict[tuple[str, str], str]:
        plurals: dict[tuple[str, str], str] = {}

        def take(definition: Json) -> None:
            group, names = text_at(definition, "spec", "group"), dig(definition, "spec", "names")
            plurals[group, text_at(names, "kind")] = text_at(names, "plural")

        for_each(self._api, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", take, plurals.clear)
        return plurals

    @cached_property
    def _volume_owners(self) -> set[str]:
        owners: list[Json] = []
        for_each(
            self._api,
            "/api/v1/persistentvolumeclaims",
            lambda claim: owners.extend(objects_at(claim, "metadata", "ownerReferences")),
            owners.clear,
        )
        return {text_at(each, "uid") for each in owners}
