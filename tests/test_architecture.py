import ast
from functools import cache
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import kubejoin
from kubejoin.findings import Cause
from kubejoin.findings.catalogue import causes

SOURCE = Path(kubejoin.__file__).parent
DOCS = Path(__file__).parent.parent / "docs"
# A package may import only from the layers after its own.
LAYERS = [
    {"cli"},
    {"doctor"},
    {"dispatch"},
    {"commands", "approver"},
    {"systems"},
    {"lifecycle"},
    {"cluster"},
    {"kubelet"},
    {"enroll"},
    {"kube"},
    {"host"},
    {"pki"},
    {"admin_options"},
    {"formats", "run", "options", "background"},
    {"network"},
    {"findings"},
    {"frozen"},
]
DEPTH = {package: depth for depth, layer in enumerate(LAYERS) for package in layer}


def modules():
    for path in SOURCE.rglob("*.py"):
        if path.relative_to(SOURCE).parts[0] != "lab":
            yield ast.parse(path.read_text())


def name_of(path):
    return ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")


@cache
def imports():
    """For each module, those of kubejoin's that it imports, in whatever form and wherever in its file."""
    paths = {name_of(path): path for path in SOURCE.rglob("*.py")}
    graph = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name(
                    "." * node.level + (node.module or ""), name_of(path.with_stem("__init__"))
                )
                named = (f"{base}.{alias.name}" for alias in node.names)
                graph[name] |= {each if each in paths else base for each in named}
    return {name: others & set(paths) for name, others in graph.items()}


def may_import(importer, imported):
    ours, theirs = (f"{name}.".split(".")[1] for name in (importer, imported))
    if ours == theirs:
        return True
    if "lab" in (ours, theirs):
        return importer.startswith("kubejoin.cli.demo")
    if imported == "kubejoin":
        return ours == "cli"
    return ours in ("", "__main__") or DEPTH[theirs] > DEPTH[ours]


def test_imports_point_down():
    pairs = [(name, other) for name, others in imports().items() for other in others]
    assert [pair for pair in pairs if not may_import(*pair)] == []


def test_no_modules_import_each_other():
    assert len(list(TopologicalSorter(imports()).static_order())) == len(imports())


def test_type_checkers_see_the_public_names():
    tree = ast.parse((SOURCE / "__init__.py").read_text())
    typed = {
        alias.asname: getattr(import_module(node.module), alias.name)
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("kubejoin.")
        for alias in node.names
    }
    assert typed == {name: getattr(kubejoin, name) for name in kubejoin.__all__}


def test_every_cause_is_in_the_catalogue():
    assert set(Cause) == set(causes())


def test_no_slug_is_written_as_text():
    texts = [node.value for tree in modules() for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    assert sorted(text for text in texts if text in set(Cause)) == sorted(Cause)  # The enum's own.
