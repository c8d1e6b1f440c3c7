"""Some algorithms use only what a user's own could: exported names and public members."""

import ast
import importlib
from pathlib import Path

import pytest

import jaxrl

PACKAGE_DIRECTORY = Path(jaxrl.__file__).parent
# Each algorithm's files, which may import from one another.
ALGORITHM_FILES = {
    "bbf": [
        "agents/resets.py",
        "networks/spr.py",
        "ops/augmentation.py",
        "algorithms/bbf/presets.py",
        "algorithms/bbf/recipe.py",
    ],
    "crossq": [
        "agents/crossq.py",
        "networks/batch_renorm.py",
        "algorithms/crossq/config.py",
        "algorithms/crossq/presets.py",
        "algorithms/crossq/recipe.py",
    ],
}


def list_imports(tree):
    """Return the dotted path of each name that a syntax tree imports from jaxrl."""
    paths = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            paths += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = f"jaxrl.{node.module}" if node.level else node.module
            paths += [f"{module}.{alias.name}" for alias in node.names]
    return [path for path in paths if path.startswith("jaxrl.")]


def list_private_members(tree):
    """Return the underscore attributes that a syntax tree reads, and the methods it defines."""
    attributes = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    names = attributes | list_methods(tree)
    private_names = {name for name in names if name.startswith("_") and not name.endswith("__")}
    return private_names - {"_replace", "_asdict", "_fields"}  # the public API of named tuples


def list_methods(tree):
    classes = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    return {node.name for cls in classes for node in cls.body if isinstance(node, ast.FunctionDef)}


def list_inherited_members(module_name, tree):
    """Return the members of the bases from other modules of each class in a module."""
    module = importlib.import_module(module_name)
    classes = [getattr(module, node.name) for node in tree.body if isinstance(node, ast.ClassDef)]
    bases = {base for cls in classes for base in cls.__mro__ if base.__module__ != module_name}
    return {name for base in bases for name in vars(base)}


def find_violations(module_name, source, own_modules=()):
    """Return the imports that are not exported, and the private members of other code."""
    tree = ast.parse(source)
    exports = list_imports(ast.parse((PACKAGE_DIRECTORY / "__init__.pyi").read_text()))
    public_paths = {*exports, *(f"jaxrl.{name}" for name in jaxrl.__all__)}
    imports = {
        path
        for path in list_imports(tree)
        if path not in public_paths and path.rpartition(".")[0] not in own_modules
    }
    own_members = list_methods(tree) - list_inherited_members(module_name, tree)
    return imports | (list_private_members(tree) - own_members)


@pytest.mark.parametrize("algorithm", ALGORITHM_FILES)
def test_algorithm_uses_only_the_public_api(algorithm):
    modules = {
        "jaxrl." + path.removesuffix(".py").replace("/", "."): PACKAGE_DIRECTORY / path
        for path in ALGORITHM_FILES[algorithm]
    }
    for name, path in modules.items():
        assert not find_violations(name, path.read_text(), modules), path


def test_private_imports_calls_and_overrides_are_found(tmp_path, monkeypatch):
    source = """
from jaxrl.agents.modes import ModeInterceptor
from jaxrl.agents.sac import SAC
from jaxrl.algorithms import builders

class Variant(SAC):
    def _train_actor(self):
        return self._get_temperature(self._get_own_value()._replace())

    def _get_own_value(self): ...
"""
    (tmp_path / "private_variant.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    assert find_violations("private_variant", source) == {
        "jaxrl.agents.modes.ModeInterceptor",
        "jaxrl.algorithms.builders",
        "_train_actor",
        "_get_temperature",
    }
