"""kubejoin's source as a graph of definitions: what each one can say, and which others it uses."""

import ast
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import kubejoin

SOURCE = Path(kubejoin.__file__).parent
FINDING_MAKERS = {"error", "warning", "info", "bad_input", "unsupported", "as_input"}


@dataclass
class Definition:
    """A function, class or constant at the top of a module."""

    texts: list[str] = field(default_factory=list)
    uses: set[str] = field(default_factory=set)


def _text(node):
    """A string, an f-string or a `command(...)`, with {} for each part that is not a literal."""
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.JoinedStr(values=parts):
            return "".join(_text(part) or "{}" for part in parts)
        case ast.Call(func=ast.Name(id="command"), args=words):
            return " ".join(_text(word) or "{}" for word in words)
    return None


def _texts(node):
    """Every text that could end up in a fix, by whatever way. Only what surely cannot is left out."""
    if text := _text(node):
        yield text
    match node:
        case ast.Expr(value=ast.Constant()) | ast.keyword(arg="help" | "epilog"):
            children = []
        case ast.Call(func=ast.Attribute(value=ast.Name(id="re"))):
            children = []
        case ast.Call(func=ast.Name(id=name), keywords=fix) if name in FINDING_MAKERS:
            children = fix  # The others are the summary and the evidence.
        case ast.JoinedStr(values=parts):
            children = [part for part in parts if not isinstance(part, ast.Constant)]
        case _:
            children = ast.iter_child_nodes(node)
    for child in children:
        yield from _texts(child)


def _name(statement):
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return "<module>"


def _uses(nodes, module, imported):
    for node in nodes:
        match node:
            case ast.Name(id=name):
                yield imported.get(name, f"{module}.{name}")
            case ast.Attribute(value=ast.Name(id=name), attr=attribute) if name in imported:
                yield f"{imported[name]}.{attribute}"


@cache
def definitions():
    """By dotted name, such as `host.checks.judge`. The lab is left out."""
    found = {}
    for path in sorted(SOURCE.rglob("*.py")):
        module = ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")
        if module.partition(".")[0] == "lab":
            continue
        walked = {
            statement: list(ast.walk(statement)) for statement in ast.parse(path.read_text("utf-8")).body
        }
        imported = {
            alias.asname or alias.name: f"{node.module}.{alias.name}".removeprefix("kubejoin.")
            for nodes in walked.values()
            for node in nodes
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        }
        for statement, nodes in walked.items():
            definition = found.setdefault(f"{module}.{_name(statement)}", Definition())
            definition.texts += _texts(statement)
            definition.uses.update(_uses(nodes, module, imported))
    for name, definition in found.items():
        definition.uses = (definition.uses & found.keys()) - {name}
    return found
