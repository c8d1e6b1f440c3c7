"""A run's identity: its config.json, which is read without importing anything that it names."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from jaxrl.config.base import Config
from jaxrl.config.fields import Role, get_fields, get_values
from jaxrl.config.serialization import decode_value, encode_value, strip_tags
from jaxrl.config.validation import validate_config
from jaxrl.envs.atari import AtariProtocol
from jaxrl.errors import UserError
from jaxrl.storage import migrations
from jaxrl.storage.files import CorruptFileError, read_json, write_json

_PACKAGES = ("jaxrl", "jax", "jaxlib", "flax", "optax", "envpool", "gymnasium", "orbax-checkpoint")
# These say which run it is and choose the code that runs, so they always come from the command.
IDENTITY_SETTINGS = (
    *("seed", "env", "env_kwargs", "eval_env_kwargs", "wrappers"),
    *("agent", "agent_kwargs"),
)


@dataclass(frozen=True)
class RunRecord:
    """The content of a config.json, in the present format.

    Attributes:
        algorithm: A built-in algorithm's name, or `module:Recipe`.
        config: The config's fields as JSON, with any Atari protocol under `atari`.
        run_settings: The names of the settings that may change when the run resumes.
        overrides: The names of the settings that the user gave; None for a run begun in format 1.
        code_signatures: Proof that this user's own command named the modules in the config.
    """

    algorithm: str
    config: dict[str, Any]
    run_settings: list[str]
    overrides: list[str] | None
    code_signatures: list[str]

    @property
    def has_atari_protocol(self) -> bool:
        return bool(self.config.get("atari"))

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting as JSON, with the Atari protocol's in place of `atari`."""
        settings = dict(self.config)
        protocol = settings.pop("atari", None) or {}
        return settings | protocol

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """The settings that shape learning, which are fixed when the run resumes."""
        return {k: v for k, v in self.settings.items() if k not in self.run_settings}

    def load_config[C: Config](self, config_type: type[C]) -> C:
        """Return the run's validated config."""
        values = {name: decode_value(value) for name, value in self.config.items()}
        overrides = None if self.overrides is None else tuple(self.overrides)
        try:
            if self.has_atari_protocol:
                values["atari"] = AtariProtocol(**values["atari"])
            config = config_type(algorithm=self.algorithm, overrides=overrides, **values)
        except TypeError as error:
            raise UserError(f"config.json does not fit {self.algorithm}: {error}.") from error
        return validate_config(config)

    def find_conflicts(self, config: Config) -> list[str]:
        """Return the hyperparameters that keep `config` from being this run.

        One that neither command gave is no conflict: its default has changed, and the run keeps
        the stored value.
        """
        stored = self.settings
        defaults = self._find_defaults(type(config)) - set(config.overrides or ())
        return [
            name
            for name, value in get_hyperparameters(config).items()
            if name in stored
            and name not in defaults
            and strip_tags(value) != strip_tags(stored[name])
        ]

    def _find_defaults(self, config_type: type[Config]) -> set[str]:
        """Return the hyperparameters whose stored values came from defaults."""
        if self.overrides is None:
            return migrations.find_format_1_defaults(self.algorithm, self.settings)
        fields = get_fields(config_type)
        names = {name for name, field in fields.items() if field.role is Role.HYPERPARAMETER}
        return {"behavior_version", *names} - {*self.overrides, *IDENTITY_SETTINGS}


def get_hyperparameters(config: Config) -> dict[str, Any]:
    """Return a config's settings that shape learning, as `RunRecord.hyperparameters` has them."""
    return make_run_record(config).hyperparameters


def make_run_record(config: Config) -> RunRecord:
    """Return the record of `config`, without code signatures."""
    values = {
        name: vars(value) if isinstance(value, AtariProtocol) else encode_value(value, name)
        for name, value in vars(config).items()
        if name not in ("algorithm", "overrides")
    }
    fields = get_fields(type(config))
    free_roles = (Role.RUN_SETTING, Role.INPUT_PATH)
    run_settings = [name for name in get_values(config) if fields[name].role in free_roles]
    overrides = None if config.overrides is None else sorted(config.overrides)
    return RunRecord(config.algorithm, values, run_settings, overrides, code_signatures=[])


def read_run_record(run_dir: Path) -> RunRecord:
    """Read a run's config.json, in any released format."""
    path = run_dir / "config.json"
    if not path.is_file():
        raise UserError(f"{run_dir} is not a run directory: it has no config.json.")
    content = read_json(path)
    try:
        content = migrations.migrate_run_record(content, run_dir)
        return RunRecord(
            algorithm=str(content["algorithm"]),
            config=dict(content["config"]),
            run_settings=list(content["run_settings"]),
            overrides=content["overrides"],
            code_signatures=list(content.get("code_signatures", [])),
        )
    except (AttributeError, KeyError, TypeError) as error:
        raise CorruptFileError(f"{path} is not a jaxrl config: {error!r}.") from error


def write_run_record(run_dir: Path, record: RunRecord, details: Mapping[str, Any]) -> None:
    """Write config.json, with `details` about the environment and hardware for people to read."""
    versions = {package: _get_version(package) for package in _PACKAGES}
    content = {
        "format_version": migrations.FORMAT_VERSION,
        **vars(record),
        **details,
        "versions": {"python": platform.python_version(), **versions},
    }
    write_json(run_dir / "config.json", content)


def _get_version(package: str) -> str | None:
    """Return None for a package that is on the path without being installed."""
    return next((found.version for found in metadata.distributions(name=package)), None)
