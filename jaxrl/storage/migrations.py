"""Reading earlier format versions as the present one. Stored files are never rewritten for it.

| Version | Differs from the next in                                                           |
|---------|------------------------------------------------------------------------------------|
| 1       | no checksums; other array and counter names; settings that an algorithm never read |
"""

import re
from collections.abc import Mapping
from typing import Any

from jaxrl.errors import UserError
from jaxrl.storage.files import CorruptFileError

FORMAT_VERSION = 2

_FORMAT_1_RUN_SETTINGS = """steps stop_at_return run_dir log_every eval_every eval_episodes
    eval_epsilon video_every wandb checkpoint_seconds quiet device devices replay_device precision
    workers simulator_timeout actors remote_envs ray_address queue_size broadcast_every positions
    dataset"""

_FORMAT_1_UNREAD_SETTINGS = {
    **dict.fromkeys(("a2c", "ppo", "pqn", "ga3c"), "replay_device"),
    "impala": "replay_device clip minibatches",
    "alphazero": """torso layer_norm normalize_observations frame_stack decorrelation_steps
        stop_at_return workers remote_envs replay_device queue_size env_kwargs eval_env_kwargs
        time_limit simulator_timeout broadcast_every atari""",
    "offline_dqn": """num_envs decorrelation_steps stop_at_return steps_per_update warmup_steps
        epsilon final_epsilon epsilon_steps max_action_repeat actors remote_envs ray_address
        queue_size broadcast_every prefetch rollout_length exploration_spread""",
}

# Each setting that format 2 added: one that the same algorithms have, and its value in format 1.
_FORMAT_2_SETTINGS = {
    "behavior_version": ("seed", 1),
    "observation_layout": ("frame_stack", "auto"),
    "wrappers": ("env_kwargs", None),
    "pooled_size": ("torso", 8),
    "impala_width": ("torso", 2),
    "impala_spectral_norm": ("torso", True),
    "munchausen_online": ("munchausen", False),
    "env_groups": ("remote_envs", 0),
    "policy_delay": ("temperature", 1),
    "critic_dropout": ("temperature", 0.0),
    "critic_reduction": ("temperature", "min"),
    "random_warmup": ("warmup_steps", True),
    "epsilon_delay": ("epsilon_steps", 0),
}
_FORMAT_2_ATARI_SETTINGS = {"fire_reset": False}
_FORMAT_2_DQN_SETTINGS: dict[str, Any] = {
    "max_shift": 0,
    "intensity_scale": 0.0,
    "spr_weight": 0.0,
    "spr_steps": 5,
    "reset_period": 0,
    "reset_shrink_factor": 0.5,
    "initial_n_step": None,
    "initial_gamma": None,
    "anneal_steps": 5_000,
}

_FORMAT_1_ACTOR_CRITIC_VALUES = {
    "gamma": 0.99,
    "entropy_weight": 0.001,
    "entropy_end_factor": 1.0,
    "entropy_steps": 1_000_000,
}
# The values that presets had in format 1, where they have changed since, by algorithm and preset.
# Format 1 did not record which settings a user gave, so this tells a changed default from those.
_FORMAT_1_PRESET_VALUES: dict[tuple[str, str], dict[str, Any]] = {
    ("a2c", "paper"): {
        "optimizer": "rmsprop",
        "value_weight": 0.25,
        "learning_rate_end_factor": 1.0,
        "learning_rate_steps": 1_000_000,
    },
    ("ppo", "paper"): {"value_weight": 0.5},
    ("impala", "paper"): {"optimizer": "rmsprop", "optimizer_epsilon": 1e-5, "max_grad_norm": 0.5},
    ("pqn", "paper"): {"epsilon_steps": 1_000_000},
    ("pqn", "fast"): {
        "epsilon": 1.0,
        "final_epsilon": 0.01,
        "epsilon_steps": 50_000,
        "learning_rate_end_factor": 1.0,
        "learning_rate_steps": 1_000_000,
    },
    ("pqn", "vector"): {"max_action_repeat": 1},
    ("sac", "vector"): {"batch_size": 256, "steps_per_update": 1.0},
    ("ppo", "vector"): {
        **_FORMAT_1_ACTOR_CRITIC_VALUES,
        "rollout_length": 32,
        "minibatches": 4,
        "learning_rate": 1e-3,
        "gae_lambda": 0.95,
    },
    **{
        (algorithm, "vector"): {
            **_FORMAT_1_ACTOR_CRITIC_VALUES,
            "num_envs": 8,
            "rollout_length": 64,
            "learning_rate_steps": 300_000,
        }
        for algorithm in ("a2c", "impala", "ga3c")
    },
}

# The keyword arguments with which an environment behaves as it did in format 1.
FORMAT_1_ENV_KWARGS = {"jaxrl.applications.traffic.env:TrafficEnv": {"observation_version": 1}}

_FORMAT_1_ARRAY_RENAMES = {
    r"^replay\.laps$": "buffer.wrap_count",
    r"^replay\.": "buffer.",
    r"^((agent\.)?steps)\.rest$": r"\1.remainder",
    r"^simulators\b": "env_state",
    r"^credit$": "pending_steps",
}


def migrate_run_record(record: dict[str, Any], source: object) -> dict[str, Any]:
    """Return the content of a config.json in the present format. `source` names it in errors."""
    version = record["format_version"]
    if version == FORMAT_VERSION:
        return record
    if version != 1:
        raise UserError(
            f"{source} has format version {version}, and this jaxrl reads versions 1 to "
            f"{FORMAT_VERSION}. Upgrade jaxrl."
        )
    unread = _FORMAT_1_UNREAD_SETTINGS.get(record["algorithm"], "").split()
    config = {name: value for name, value in record["config"].items() if name not in unread}
    for name, (sibling, value) in _FORMAT_2_SETTINGS.items():
        if sibling in config:
            config.setdefault(name, value)
    if record["algorithm"] in ("rainbow", "dqn", "apex_dqn"):
        config = _FORMAT_2_DQN_SETTINGS | config
    if config.get("atari"):
        config["atari"] = _FORMAT_2_ATARI_SETTINGS | config["atari"]
    run_settings = [name for name in _FORMAT_1_RUN_SETTINGS.split() if name in config]
    return record | {"config": config, "run_settings": run_settings, "overrides": None}


def find_format_1_defaults(algorithm: str, settings: Mapping[str, Any]) -> set[str]:
    """Return the settings of a format-1 run that hold a default which has changed since."""
    defaults = {name: value for name, (_, value) in _FORMAT_2_SETTINGS.items()}
    defaults |= _FORMAT_2_ATARI_SETTINGS | _FORMAT_2_DQN_SETTINGS
    defaults |= _FORMAT_1_PRESET_VALUES.get((algorithm, settings["preset"]), {})
    return {
        name for name, value in settings.items() if name in defaults and defaults[name] == value
    }


def migrate_checkpoint_record(record: Any) -> dict[str, Any]:
    """Return the content of a progress.json, with where its arrays are and how they are named.

    The result has `driver_directory`, which is None if no driver state was saved, and the
    `array_renames` that `rename_arrays` takes.
    """
    try:
        if "format_version" in record:
            driver_directory = "driver" if record["has_driver_state"] else None
            return record | {"driver_directory": driver_directory, "array_renames": {}}
        progress = dict(record["progress"])
        progress["timesteps"] = progress.pop("rows")
        return record | {
            "progress": progress,
            "driver_directory": "world" if record["world"] else None,
            "array_renames": _FORMAT_1_ARRAY_RENAMES,
        }
    except (KeyError, TypeError) as error:
        raise CorruptFileError(f"progress.json is not a checkpoint's: {error!r}.") from error


def rename_arrays(arrays: Mapping[str, Any], renames: Mapping[str, str]) -> dict[str, Any]:
    """Apply each regular-expression substitution in `renames` to the names of `arrays`."""
    renamed = {}
    for name, array in arrays.items():
        for pattern, replacement in renames.items():
            name = re.sub(pattern, replacement, name)
        renamed[name] = array
    return renamed
