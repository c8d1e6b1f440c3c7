"""Deciding whether a command resumes a stored run, and with which settings."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxrl.algorithms.registry import get_config_type, get_preset_settings
from jaxrl.api.trust import check_code_is_trusted
from jaxrl.config.base import Config
from jaxrl.config.fields import format_flag, get_settings, get_values
from jaxrl.config.serialization import decode_value
from jaxrl.config.validation import replace_values
from jaxrl.envs.references import is_object_text
from jaxrl.errors import UserError
from jaxrl.storage.run_record import (
    IDENTITY_SETTINGS,
    RunRecord,
    get_hyperparameters,
    read_run_record,
)

MAX_SHOWN_CONFLICTS = 3
_HORIZON_SETTINGS = ("learning_rate_steps", "learning_rate_schedule")
# These belong to one command. A cluster can also run code here, so no run directory may choose it.
_COMMAND_SETTINGS = ("run_dir", "quiet", "ray_address")


def read_stored_command(
    run_dir: Path, algorithm: str, given_names: Collection[str], trust_code: bool
) -> tuple[str, dict[str, Any]]:
    """Return the algorithm and the settings of the command that last trained a run.

    Args:
        run_dir: The run directory.
        algorithm: The algorithm that the caller expects, or "" for any.
        given_names: The settings for which the caller has its own value.
        trust_code: Whether the run may name any module.
    """
    if not (run_dir / "config.json").is_file():
        raise UserError(
            f"{run_dir} holds no run to resume. A new run needs an algorithm and --env."
        )
    record = read_run_record(run_dir)
    if algorithm:
        _check_same_algorithm(run_dir, record, algorithm)
        given_names = [*given_names, "algorithm"]
    if not trust_code:
        check_code_is_trusted(run_dir, record, given_names)
    stored = {name: decode_value(value) for name, value in record.settings.items()}
    names = record.overrides
    if names is None:  # format 1 did not record them
        defaults = get_preset_settings(record.algorithm, stored["preset"])
        names = [name for name in stored if stored[name] != defaults.get(name)]
    names = [*names, "preset", *(name for name in IDENTITY_SETTINGS if stored.get(name))]
    known_names = get_settings(get_config_type(record.algorithm)).keys() - _COMMAND_SETTINGS
    return record.algorithm, {name: stored[name] for name in names if name in known_names}


def merge_stored_config(run_dir: Path, record: RunRecord, config: Config) -> Config:
    """Return the command's run settings with the stored run's hyperparameters.

    A stored run therefore keeps its values where defaults have changed since it began.

    Raises:
        UserError: If the command describes another run.
    """
    _check_same_algorithm(run_dir, record, config.algorithm)
    stored_config = record.load_config(type(config))
    stored_values = get_values(stored_config)
    requested_values = get_values(config)
    fixed_names = [name for name in get_hyperparameters(config) if name in record.settings]
    zero_step = stored_config.get_zero_learning_rate_step()
    if zero_step is not None and config.steps > zero_step:
        # The run could not be extended otherwise.
        new_horizons = set(_HORIZON_SETTINGS).intersection(config.overrides or ())
        fixed_names = [name for name in fixed_names if name not in new_horizons]

    if conflicts := [name for name in record.find_conflicts(config) if name in fixed_names]:
        flags = {name: format_flag(name) for name in get_settings(type(config))}
        changes = [
            f"{flags.get(name, name)} was {stored_values[name]}, not {requested_values[name]}"
            for name in conflicts[:MAX_SHOWN_CONFLICTS]
        ]
        raise UserError(
            f"{run_dir} holds a run with another config: {'; '.join(changes)}.\n"
            "Repeat its settings to resume it, or use another --run-dir."
            + _format_object_hint(stored_config, config)
        )

    # The command's own references are equal to the stored ones, and also carry their objects.
    kept_names = set(fixed_names) - {"env", "wrappers"}
    config = replace_values(config, {name: stored_values[name] for name in kept_names})
    if record.overrides is None:
        config = replace(config, overrides=None)
    config.check_consistency()
    return config


def check_learning_rate_horizon(config: Config) -> None:
    """Raise `UserError` if the run would go on after its learning rate has annealed to 0."""
    zero_step = config.get_zero_learning_rate_step()
    if zero_step is not None and config.steps > zero_step:
        setting = (
            "learning_rate_schedule" if config.learning_rate_schedule else "learning_rate_steps"
        )
        raise UserError(
            f"The learning rate reaches 0 at step {zero_step:,.0f}, so nothing would be learned "
            f"from there to --steps {config.steps:,}. Extend the horizon with "
            f"{format_flag(setting)}, which may change when this run resumes."
        )


def _check_same_algorithm(run_dir: Path, record: RunRecord, algorithm: str) -> None:
    if record.algorithm != algorithm:
        raise UserError(f"{run_dir} holds a {record.algorithm} run. Use another --run-dir.")


def _format_object_hint(stored_config: Config, config: Config) -> str:
    """A hash also changes with values that mean nothing to the task, such as a creation time."""
    for name in ("env", "wrappers"):
        stored, requested = (get_values(each).get(name) or "" for each in (stored_config, config))
        texts = stored if isinstance(stored, list) else [stored]
        if stored != requested and any(map(is_object_text, texts)):
            return (
                " If your object is still the same task, pass it as "
                "jaxrl.ObjectReference(stored_text, your_object)."
            )
    return ""
