"""From the settings that a user gives to a whole config."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from jaxrl.algorithms.registry import get_config_type, get_preset, load_recipe, normalize_reference
from jaxrl.config.base import Config
from jaxrl.config.fields import format_flag
from jaxrl.config.validation import validate_config, validate_settings
from jaxrl.envs.names import EnvLike
from jaxrl.errors import UserError


def make_config(
    algorithm: str, env: EnvLike = "", preset: str | None = None, **settings: Any
) -> Any:
    """Return the config that `train` would use.

    Later sources win: the preset, then the Atari protocol that `env` implies, then `settings`.

    Args:
        algorithm: A built-in algorithm's name, or `module:Recipe`.
        env: The environment, in any form that `train` takes.
        preset: The preset's name. Default: the one that suits the environment.
        **settings: Fields of the algorithm's config and of `AtariProtocol`.
    """
    recipe = load_recipe(algorithm)
    config_type = get_config_type(algorithm)
    named = {
        name: value
        for name, value in {"env": env, "preset": preset}.items()
        if value not in ("", None)
    }
    overrides = validate_settings(config_type, named | settings)
    if not overrides.get(config_type.required_setting):
        raise UserError(f"{algorithm} needs {format_flag(config_type.required_setting)}.")
    # Each has one spelling, because it is part of a run's identity.
    if "agent" in overrides:
        overrides["agent"] = normalize_reference(overrides["agent"])
    if overrides.get("init_from"):
        overrides["init_from"] = os.path.normpath(overrides["init_from"])

    names = tuple(overrides)
    preset = overrides.pop("preset", None) or recipe.select_preset(overrides)
    config: Config = recipe.resolve_config(get_preset(algorithm, preset), overrides)
    config = validate_config(replace(config, overrides=names))
    config.check_consistency()
    return config


def reject_ineffective_settings(
    overrides: Mapping[str, object], names: Collection[str], requirement: str
) -> None:
    """Raise `UserError` if `overrides` has any of `names`, which do nothing without `requirement`.

    A setting that changes nothing is probably half of what its user meant.
    """
    if ineffective := sorted(overrides.keys() & names):
        raise UserError(f"{format_flag(ineffective[0])} has no effect without {requirement}.")
