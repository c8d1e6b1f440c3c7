"""Expanding a sweep's lists of settings into all their combinations."""

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

from jaxrl.algorithms.registry import normalize_algorithm_name
from jaxrl.config.fields import Role, format_flag, get_settings
from jaxrl.config.validation import validate_value
from jaxrl.envs.suites import SUITES, find_suite
from jaxrl.errors import UserError

MAX_TRIALS = 20_000
_SUITE_DEFAULTS = {"Atari-100k": {"steps": 100_000}}

# The values of each setting, by name.
type Axes = dict[str, list[Any]]
# One value of each setting, by name. It always has `algorithm` and `env`.
type GridPoint = dict[str, Any]


def make_axes(settings: Mapping[str, Any]) -> Axes:
    """Return each setting as a list of values, with `seed` last so that it varies fastest.

    Raises:
        UserError: If a setting has no value, or is `run_dir`.
    """
    names = sorted(settings, key=lambda name: name == "seed")
    axes = {name: _to_list(settings[name]) for name in names}
    if "run_dir" in axes:
        raise UserError("A sweep names its own runs. Give their parent directory as --out.")
    for name, values in axes.items():
        if not values:
            raise UserError(f"{format_flag(name)} needs a value.")
    # An object becomes a reference, which names its trials and can be sent to their processes.
    for name in axes.keys() & {"env", "wrappers"}:
        axes[name] = [validate_value(name, value, str) for value in axes[name]]
    return axes


def check_run_settings(axes: Axes, config_type: type) -> None:
    """Raise `UserError` if a run setting of `config_type` has several values.

    Run settings are no part of a run's identity, so those trials would share one directory.
    """
    for name, setting in get_settings(config_type).items():
        if setting.role is Role.RUN_SETTING and len(axes.get(name, ())) > 1:
            raise UserError(
                f"{format_flag(name)} is not a hyperparameter, so it takes one value, "
                f"not {len(axes[name])}."
            )


def expand_axes(axes: Axes) -> list[GridPoint]:
    """Return the distinct combinations of one value from each axis, with suites expanded.

    Raises:
        UserError: If there are more than `MAX_TRIALS`.
    """
    algorithm_choices = [{"algorithm": _get_algorithm_name(name)} for name in axes["algorithm"]]
    env_choices = [choice for name in axes.get("env", [""]) for choice in _expand_suite(name)]
    other_choices = [
        [{name: value} for value in values]
        for name, values in axes.items()
        if name not in ("algorithm", "env")
    ]
    all_choices = [algorithm_choices, env_choices, *other_choices]
    trial_count = math.prod(len(choices) for choices in all_choices)
    if trial_count > MAX_TRIALS:
        raise UserError(f"That sweep has {trial_count:,} trials, and the limit is {MAX_TRIALS:,}.")
    points: dict[str, GridPoint] = {}
    for combination in itertools.product(*all_choices):
        point = _merge_settings(combination)
        if point.get("agent") == "default" and len(axes["agent"]) > 1:
            point.pop("agent_kwargs", None)  # they are for the agents that it is compared with
        points[repr(point)] = point
    return list(points.values())


def _to_list(value: Any) -> list[Any]:
    is_array = getattr(value, "ndim", 0) > 0
    return list(value) if is_array or isinstance(value, list | tuple | range) else [value]


def _get_algorithm_name(algorithm: Any) -> str:
    if isinstance(algorithm, type):
        return normalize_algorithm_name(algorithm)
    try:
        return normalize_algorithm_name(str(algorithm))
    except UserError:
        return str(algorithm)  # only its own trials fail


def _expand_suite(name: str) -> list[dict[str, Any]]:
    if suite := find_suite(name):
        return [{"env": env, **_SUITE_DEFAULTS.get(suite, {})} for env in SUITES[suite]]
    return [{"env": name}]


def _merge_settings(parts: Iterable[Mapping[str, Any]]) -> GridPoint:
    """Later parts override earlier ones."""
    return {name: value for part in parts for name, value in part.items()}
