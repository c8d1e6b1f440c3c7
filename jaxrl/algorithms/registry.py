"""Finding an algorithm's recipe and presets by name.

A built-in algorithm's presets load without its recipe, and so without JAX.
"""

from __future__ import annotations  # `Recipe` imports JAX

import importlib
import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxrl.config.base import Config
from jaxrl.config.fields import get_values
from jaxrl.errors import UserError, format_suggestion, import_user_module

if TYPE_CHECKING:
    from jaxrl.algorithms.recipe import Recipe


class _Location(NamedTuple):
    """A package in `jaxrl.algorithms` with `presets.PRESETS[name]`, and a class in its `recipe`."""

    package: str
    class_name: str


ALGORITHMS = {
    "rainbow": _Location("dqn", "RainbowRecipe"),
    "dqn": _Location("dqn", "DQNRecipe"),
    "bbf": _Location("bbf", "BBFRecipe"),
    "r2d2": _Location("r2d2", "R2D2Recipe"),
    "a2c": _Location("actor_critic", "A2CRecipe"),
    "ppo": _Location("actor_critic", "PPORecipe"),
    "pqn": _Location("pqn", "PQNRecipe"),
    "sac": _Location("continuous", "SACRecipe"),
    "crossq": _Location("crossq", "CrossQRecipe"),
    "td3": _Location("continuous", "TD3Recipe"),
    "ddpg": _Location("continuous", "DDPGRecipe"),
    "impala": _Location("actor_critic", "IMPALARecipe"),
    "ga3c": _Location("actor_critic", "GA3CRecipe"),
    "apex_dqn": _Location("dqn", "ApexDQNRecipe"),
    "apex_ddpg": _Location("continuous", "ApexDDPGRecipe"),
    "alphazero": _Location("alphazero", "AlphaZeroRecipe"),
    "offline_dqn": _Location("offline_dqn", "OfflineDQNRecipe"),
}


def normalize_algorithm_name(algorithm: str | type[Recipe[Any]]) -> str:
    """Return the one spelling that runs record: a built-in's name, or `module:Recipe`."""
    if isinstance(algorithm, type):
        return _get_class_reference(algorithm)
    if not isinstance(algorithm, str):
        raise UserError(f"The algorithm must be a name or a Recipe subclass, not {algorithm!r}.")
    if ":" in algorithm:
        return normalize_reference(algorithm)
    name = algorithm.strip().lower().replace("-", "_")
    if name not in ALGORITHMS:
        raise UserError(
            f"Unknown algorithm {algorithm!r}.{format_suggestion(name, ALGORITHMS)} "
            f"Use module:Recipe, or one of: {', '.join(ALGORITHMS)}."
        )
    return name


def normalize_reference(reference: str) -> str:
    """Return `module:name` for the same with a file's spelling, such as `./module.py:name`."""
    return re.sub(r"^\./|\.py(?=:)", "", reference.strip())


def import_reference(reference: str) -> Any:
    """Return the member of a user's module that `module:name` refers to."""
    module, _, name = reference.rpartition(":")
    members = vars(import_user_module(module))
    if name not in members:
        raise UserError(f"{module} has no member {name!r}.{format_suggestion(name, members)}")
    return members[name]


def load_recipe(algorithm: str) -> Recipe[Any]:
    """Return the recipe of a built-in algorithm, or import that of `module:Recipe`."""
    from jaxrl.algorithms.recipe import check_recipe_class

    name = normalize_algorithm_name(algorithm)
    if location := ALGORITHMS.get(name):
        module = importlib.import_module(f"jaxrl.algorithms.{location.package}.recipe")
        recipe_class = getattr(module, location.class_name)
    else:
        recipe_class = import_reference(name)
    check_recipe_class(recipe_class, name)
    return recipe_class()


def get_presets(algorithm: str) -> Mapping[str, Config]:
    """Return an algorithm's presets by name. The first is the one that `--help` shows."""
    name = normalize_algorithm_name(algorithm)
    if location := ALGORITHMS.get(name):
        return importlib.import_module(f"jaxrl.algorithms.{location.package}.presets").PRESETS[name]
    return load_recipe(name).presets


def get_config_type(algorithm: str) -> type[Config]:
    """Return the class of an algorithm's configs."""
    return type(next(iter(get_presets(algorithm).values())))


def get_preset(algorithm: str, preset: str) -> Config:
    """Return one of an algorithm's presets, by its name in any letter case."""

    def normalize_name(name: str) -> str:
        return name.strip().lower().replace("_", "-")

    presets = get_presets(algorithm)
    for name, config in presets.items():
        if normalize_name(name) == normalize_name(preset):
            return replace(config, algorithm=normalize_algorithm_name(algorithm), preset=name)
    raise UserError(
        f"{algorithm} has no preset {preset!r}.{format_suggestion(preset, presets)} "
        f"It has: {', '.join(presets)}."
    )


def get_preset_settings(algorithm: str, preset: str) -> dict[str, Any]:
    """Return a built-in preset's values by name, or {} for any other. It imports no user code."""
    if algorithm not in ALGORITHMS or preset not in get_presets(algorithm):
        return {}
    return get_values(get_preset(algorithm, preset))


def _get_class_reference(recipe_class: type) -> str:
    module = recipe_class.__module__
    for name, location in ALGORITHMS.items():
        is_in_package = module == f"jaxrl.algorithms.{location.package}.recipe"
        if is_in_package and recipe_class.__name__ == location.class_name:
            return name
    if getattr(sys.modules.get(module), recipe_class.__name__, None) is not recipe_class:
        raise UserError(
            f"{recipe_class.__qualname__} must be defined at the top level of a module, so that "
            "its runs can find it again."
        )
    return f"{module}:{recipe_class.__name__}"
