"""The settings that an environment fixes: a vector environment, or an instance with no copies."""

from collections.abc import Mapping
from typing import Any

from jaxrl.config.base import OnlineConfig
from jaxrl.config.validation import replace_values
from jaxrl.envs.names import resolve_env_name
from jaxrl.errors import UserError
from jaxrl.workers.pool import log_warning

_REMEDY = "Pass a function that builds one copy."


def fit_config_to_env[C: OnlineConfig](config: C, overrides: Mapping[str, Any]) -> C:
    """Return `config` with the values that its environment needs, unless `overrides` has others."""
    backend = resolve_env_name(config.env).backend
    if backend.num_envs is None:
        return config
    required = dict.fromkeys(("workers", "actors", "remote_envs", "decorrelation_steps"), 0)
    required["num_envs"] = backend.num_envs
    cause = "is a vector environment"
    if backend.is_exclusive:
        required |= {"eval_episodes": 0, "eval_every": 0, "video_every": 0}
        cause = "cannot be copied"
    for name, value in required.items():
        if overrides.get(name, value) != value:
            raise UserError(
                f"{config.env} {cause}, so {name} must be {value}, not {overrides[name]}. {_REMEDY}"
            )
    if backend.is_exclusive and "eval_episodes" not in overrides:
        log_warning(
            f"{config.env} cannot be copied, so it trains with num_envs={backend.num_envs} and is "
            "not evaluated. For more copies and evaluation, pass a function that builds one."
        )
    return replace_values(config, required)
