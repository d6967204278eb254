"""kubeadm's patch files, as they apply to a KubeletConfiguration."""

import copy
import re
from collections.abc import Iterable
from typing import Any

from kubejoin.findings import Cause, Failure, Json, Malformed, error
from kubejoin.formats.documents import load_all
from kubejoin.frozen import frozen

TARGET = "kubeletconfiguration"

_TYPES = ("strategic", "merge", "json")
_NAME = re.compile(rf"{TARGET}[^.+]*(\+)?({'|'.join(_TYPES)})?")
_OPERANDS = {
    "add": "value",
    "replace": "value",
    "test": "value",
    "move": "from",
    "copy": "from",
    "remove": "path",
}
_DELETE_FROM_LIST = "$deleteFromPrimitiveList/"


@frozen
class Patch:
    """One document of a patch file. `kind` is `strategic`, `merge` or `json`."""

    source: str
    kind: str
    content: Any


def patch_kind(file_name: str) -> str | None:
    """The type in `kubeletconfiguration[suffix][+type].yaml`; None for a file that is not for the kubelet."""
    found = _NAME.match(file_name)
    if found and file_name.endswith(".yml"):
        raise Malformed("a patch file's name must end in .yaml or .json")
    if not found or not file_name.endswith((".yaml", ".json")):
        return None
    if found[1] and not found[2]:
        raise Malformed(f"the patch type after + must be one of {', '.join(_TYPES)}")
    return found[2] or "strategic"


def parse_patches(source: str, kind: str, data: bytes) -> list[Patch]:
    documents = load_all(data, typed=True)
    for document in documents:
        if kind == "json":
            _check_operations(document)
        elif not isinstance(document, dict):
            raise Malformed(f"a {kind} patch must be a mapping; a list of operations needs +json in its name")
    return [Patch(source, kind, document) for document in documents]


def _check_operations(document: Any) -> None:
    if not isinstance(document, list):
        raise Malformed("a json patch must be a list of operations")
    for number, operation in enumerate(document, 1):
        if not isinstance(operation, dict) or str(operation.get("op")) not in _OPERANDS:
            raise Malformed(f"operation {number} needs an op out of {', '.join(_OPERANDS)}")
        for key in ("path", _OPERANDS[operation["op"]]):
            if key not in operation:
                raise Malformed(f"operation {number} has no {key}")
            pointer = operation[key]
            if key != "value" and not (isinstance(pointer, str) and pointer[:1] in ("", "/")):
                raise Malformed(f"the {key} of operation {number} must start with /")


def apply_patches(configuration: Json, patches: Iterable[Patch]) -> Json:
    """The configuration after each patch in turn. Neither argument is changed."""
    for patch in patches:
        content = copy.deepcopy(patch.content)
        try:
            if patch.kind == "json":
                patched = _operated(configuration, content)
            else:
                patched = _merged(configuration, content, strategic=patch.kind == "strategic")
            if not isinstance(patched, dict) or any(
                patched.get(key) != configuration.get(key) for key in ("apiVersion", "kind")
            ):
                raise Malformed("the result has another apiVersion or kind")
        except Malformed as problem:
            raise Failure(
                error(
                    Cause.KUBELET_CONFIG_WRONG,
                    f"The patch {patch.source} does not apply to the kubelet's configuration.",
                    str(problem),
                    fix=f"Correct {patch.source}. To see what it is applied to, run on the control plane: "
                    "kubectl -n kube-system get configmap kubelet-config -o yaml",
                )
            ) from None
        configuration = patched
    return configuration


def _operated(configuration: Json, operations: list[Json]) -> Any:
    import jsonpatch
    import jsonpointer

    result: Any = configuration
    for number, operation in enumerate(operations, 1):
        # The library behind kubeadm lets `replace` set a member that is absent, and patches rely on it.
        member = not re.search(r"/([0-9]+|-)$", operation["path"])
        lenient = [operation | {"op": "add"}] if operation["op"] == "replace" and member else []
        for attempt in (operation, *lenient):
            try:
                result = jsonpatch.apply_patch(result, [attempt])
                break
            except (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, TypeError, LookupError):
                continue
        else:
            reason = "the value differs" if operation["op"] == "test" else "there is no such path"
            raise Malformed(f"operation {number} ({operation['op']} {operation['path']}): {reason}")
    return result


def _merged(original: Any, patch: Any, *, strategic: bool) -> Any:
    """RFC 7386. No list of a KubeletConfiguration has a merge key, so `strategic` only adds directives."""
    if not isinstance(patch, dict):
        return patch
    result = dict(original) if isinstance(original, dict) else {}
    for key, value in patch.items():
        if strategic and key.startswith("$"):
            result = _directed(result, key, value)
    if strategic and patch.get("$patch") == "delete":
        return {}
    for key, value in patch.items():
        if strategic and key.startswith("$"):
            continue
        if value is None:
            result.pop(key, None)
        else:
            result[key] = _merged(result.get(key), value, strategic=strategic)
    return result


def _directed(original: Json, directive: str, value: Any) -> Json:
    if directive == "$patch" and value in ("replace", "delete"):
        return {}
    if directive == "$retainKeys" and isinstance(value, list):
        return {key: kept for key, kept in original.items() if key in value}
    if directive.startswith(_DELETE_FROM_LIST) and isinstance(value, list):
        key = directive.removeprefix(_DELETE_FROM_LIST)
        if not isinstance(original.get(key), list):
            return original
        return original | {key: [item for item in original[key] if item not in value]}
    raise Malformed(f"the directive {directive} is unknown, or has a value that it does not take")
