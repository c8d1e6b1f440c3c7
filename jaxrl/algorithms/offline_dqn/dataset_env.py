"""The environment that a dataset names, as settings of a run."""

from typing import Any

from jaxrl.config.serialization import decode_value
from jaxrl.datasets.dataset import StoredDataset
from jaxrl.datasets.encoding import EnvMismatchError
from jaxrl.datasets.recorded_env import is_built_in_env
from jaxrl.envs.names import resolve_env_name


def choose_env(dataset: StoredDataset, requested_env: str) -> str:
    """Return the environment to evaluate in, or "" if there is none.

    A file must not choose a module to import, so only the user can name an environment that is
    not built in.
    """
    recorded_env = dataset.settings.get("env", "")
    if requested_env or dataset.wrapper_names or not is_built_in_env(recorded_env):
        return requested_env
    return recorded_env


def get_env_settings(dataset: StoredDataset, env: str) -> dict[str, Any]:
    """Return the recorded settings that apply to `env`, which may differ from the recorded one."""
    recorded = {name: value for name, value in dataset.settings.items() if value is not None}
    names = ["frame_stack", "observation_layout"]
    protocol = {}
    if env:
        env_name = resolve_env_name(env)
        if env_name.backend.has_atari_protocol:
            protocol = recorded.get("atari", {})
        if env_name.canonical == recorded.get("env") or (protocol and _is_recorded(dataset, env)):
            names += ["env_kwargs", "time_limit"]
    return protocol | {name: decode_value(recorded[name]) for name in names if name in recorded}


def check_wrappers(dataset: StoredDataset, env: str) -> None:
    """Raise `EnvMismatchError` if `env` is the recorded environment without its wrappers."""
    if dataset.wrapper_names and _is_recorded(dataset, env):
        raise EnvMismatchError(
            f"{dataset.name} was recorded through {', '.join(dataset.wrapper_names)}, which {env} "
            "lacks. Give them as --wrappers, or pass --eval-episodes 0."
        )


def describe_missing_env(dataset: StoredDataset) -> str:
    """Return why `choose_env` found no environment, and how to give one."""
    recorded_env = dataset.settings.get("env")
    if dataset.wrapper_names:
        return (
            f"{dataset.name} was recorded through {', '.join(dataset.wrapper_names)}, which jaxrl "
            "does not import. To evaluate, give --env and --wrappers."
        )
    if recorded_env:
        return (
            f"{dataset.name} names an environment that is not built in. To evaluate in it, give "
            f"--env {recorded_env}."
        )
    return f"{dataset.name} names no environment. To evaluate, give --env."


def _is_recorded(dataset: StoredDataset, env: str) -> bool:
    """Whether `env` is the recorded task, on any backend and in any spelling."""
    recorded_env = dataset.settings.get("env", "")
    env_name = resolve_env_name(env)
    if is_built_in_env(recorded_env):
        return resolve_env_name(recorded_env).id == env_name.id
    return recorded_env == env_name.canonical
