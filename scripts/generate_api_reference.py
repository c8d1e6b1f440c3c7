"""Write docs/api.md from the signatures and docstrings of the names in jaxrl/__init__.pyi.

It parses the source and imports none of it, so annotations and defaults appear as they are written.
"""

import ast
import copy
import functools
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from ruff import find_ruff_bin

ROOT = Path(__file__).parents[1]
PATH = ROOT / "docs" / "api.md"
HEADER = """# API reference

Every public name of `jaxrl`, with its signature and docstring. Start with the
[quick start](quick-start.md) and the [concepts](concepts.md).
`python scripts/generate_api_reference.py` writes this page.

A class also has the fields and methods of its bases. A field that is declared with `static_field`
or `pytree_node=False` is a compile-time constant, not a pytree leaf.
"""
SECTION_TITLES = {
    "api": "Runs",
    "sweeps": "Sweeps and reports",
    "analysis": "Sweeps and reports",
    "agents": "Agents",
    "networks": "Networks",
    "ops": "Heads, losses, returns, schedules and search",
    "buffers": "Buffers",
    "envs": "Environments",
    "algorithms": "Recipes and configs",
    "config": "Recipes and configs",
    "runner": "Callbacks, drivers and loops",
    "protocols": "Protocols",
    "types": "Records",
    "errors": "Errors",
}
BASE_SECTION_TITLE = "Base classes that are not exported"
PUBLIC_SPECIAL_METHODS = ("__init__", "__call__")
FORMAT_COMMAND = (find_ruff_bin(), "format", "--isolated", "--line-length=100", "-")


class Definition(NamedTuple):
    """A top-level class, function or type alias, and the dotted name of its module."""

    module: str
    name: str
    node: ast.stmt


def get_source_path(module: str) -> Path:
    """Return a module's file, relative to the repository."""
    return Path(*module.split(".")).with_suffix(".py")


@functools.cache
def parse_module(module: str) -> ast.Module:
    """Return a module's syntax tree."""
    return ast.parse((ROOT / get_source_path(module)).read_text(encoding="utf-8"))


def find_definition(module: str, name: str) -> Definition | None:
    """Return what `name` means in `module`, or None if jaxrl does not define it."""
    for node in reversed(parse_module(module).body):  # an implementation follows its overloads
        match node:
            case (
                ast.ClassDef(name=defined_name)
                | ast.FunctionDef(name=defined_name)
                | ast.TypeAlias(name=ast.Name(id=defined_name))
                | ast.Assign(targets=[ast.Name(id=defined_name)])
            ) if defined_name == name:
                return Definition(module, name, node)
            case ast.ImportFrom(module=str(source)) if source.startswith("jaxrl."):
                for alias in node.names:
                    if (alias.asname or alias.name) == name:
                        return find_definition(source, alias.name)
    return None


def list_public_definitions() -> list[Definition]:
    """Return the definition of each name in jaxrl/__init__.pyi."""
    stub = ast.parse((ROOT / "jaxrl" / "__init__.pyi").read_text(encoding="utf-8"))
    definitions = []
    for statement in stub.body:
        assert isinstance(statement, ast.ImportFrom)
        for alias in statement.names:
            definition = find_definition(f"jaxrl.{statement.module}", alias.name)
            if definition is None:
                raise ValueError(f"jaxrl.{alias.name} must be a class, a function or a type alias.")
            definitions.append(definition)
    return definitions


def list_bases(definition: Definition) -> list[Definition]:
    """Return the direct base classes that jaxrl defines."""
    if not isinstance(definition.node, ast.ClassDef):
        return []
    names = [ast.unparse(base).partition("[")[0] for base in definition.node.bases]
    return [base for name in names if (base := find_definition(definition.module, name))]


def find_ancestors(definition: Definition) -> set[Definition]:
    """Return the direct and indirect base classes that jaxrl defines."""
    bases = list_bases(definition)
    return set(bases).union(*map(find_ancestors, bases))


def is_public_member(node: ast.stmt) -> bool:
    """Return whether a statement of a class body is a docstring, public field or public method."""
    match node:
        case (
            ast.FunctionDef(name=name)
            | ast.AnnAssign(target=ast.Name(id=name))
            | ast.Assign(targets=[ast.Name(id=name)])
        ):
            return name in PUBLIC_SPECIAL_METHODS or not name.startswith("_")
        case ast.Expr(value=ast.Constant(value=str())):
            return True
    return False


def make_stub(node: ast.stmt) -> ast.stmt:
    """Return a copy of `node` without function bodies and private members."""
    stub = copy.copy(node)
    if isinstance(stub, ast.FunctionDef):
        stub.body = stub.body[:1] if ast.get_docstring(stub) else ast.parse("...").body
    elif isinstance(stub, ast.ClassDef):
        members = [make_stub(member) for member in stub.body if is_public_member(member)]
        stub.body = members or ast.parse("...").body
    return stub


def format_link(definition: Definition) -> str:
    """Return a Markdown link to a definition's entry."""
    return f"[`{definition.name}`](#{definition.name.lower()})"


def format_entry(definition: Definition) -> str:
    """Return the heading, source link and stub of one definition."""
    path = get_source_path(definition.module).as_posix()
    summary = f"Defined in [{path}](../{path})."
    if bases := list_bases(definition):
        summary += f" Inherits from {', '.join(map(format_link, bases))}."
    stub = subprocess.check_output(
        FORMAT_COMMAND, input=ast.unparse(make_stub(definition.node)), encoding="utf-8"
    )
    return f"### {definition.name}\n\n{summary}\n\n```py\n{stub}```\n"


def generate_source() -> str:
    """Return the content of the file."""
    public_definitions = list_public_definitions()
    sections = defaultdict(list, {title: [] for title in SECTION_TITLES.values()})
    for definition in public_definitions:
        package = definition.module.split(".")[1]
        sections[SECTION_TITLES.get(package, package.capitalize())].append(definition)
    ancestors = set().union(*map(find_ancestors, public_definitions))
    sections[BASE_SECTION_TITLE] = list(ancestors - set(public_definitions))

    index = "| Section | Names |\n|---|---|\n"
    parts = []
    for title, definitions in sections.items():
        definitions.sort(key=lambda definition: (definition.name.lower(), definition.module))
        index += f"| {title} | {', '.join(map(format_link, definitions))} |\n"
        parts += [f"## {title}\n", *map(format_entry, definitions)]
    return "\n".join([HEADER, index, *parts])


if __name__ == "__main__":
    PATH.write_text(generate_source(), encoding="utf-8")
