"""Training into a run directory."""

import contextlib
import time
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any, Unpack, overload

import jax

from jaxrl.algorithms.agent_builder import AgentFunction, get_agent_builder, get_function_reference
from jaxrl.algorithms.configure import make_config
from jaxrl.algorithms.drivers import make_loop
from jaxrl.algorithms.recipe import Recipe
from jaxrl.algorithms.registry import get_config_type, load_recipe, normalize_algorithm_name
from jaxrl.api.assemble import build_agent_and_buffer, open_run
from jaxrl.api.resume import read_stored_command
from jaxrl.api.settings import Settings
from jaxrl.config.base import Config
from jaxrl.config.fields import Role, get_settings, get_values
from jaxrl.config.validation import validate_value
from jaxrl.envs.names import EnvLike
from jaxrl.envs.references import WrapperLike
from jaxrl.errors import UserError
from jaxrl.runner.allocator import configure_allocator
from jaxrl.runner.callbacks.summary import summarize_run
from jaxrl.runner.compilation_cache import enable_compilation_cache
from jaxrl.runner.devices import find_devices
from jaxrl.runner.loop import Loop
from jaxrl.runner.run import Callback
from jaxrl.storage.run_record import read_run_record
from jaxrl.storage.summary import Summary
from jaxrl.workers.cancellation import CancellationToken


class TrainResult(Summary):
    """The result of `train`: the content of summary.json, and `run_dir`, the run directory."""

    run_dir: str


@overload
def train(
    algorithm: str = "",
    env: EnvLike = "",
    *,
    wrappers: Sequence[WrapperLike] | None = None,
    agent: AgentFunction | str | None = None,
    callbacks: Sequence[Callback] = (),
    trust_code: bool = False,
    start_time: float | None = None,
    **settings: Unpack[Settings],
) -> TrainResult: ...
@overload
def train(
    algorithm: type[Recipe[Any]],
    env: EnvLike = "",
    *,
    wrappers: Sequence[WrapperLike] | None = None,
    agent: AgentFunction | str | None = None,
    callbacks: Sequence[Callback] = (),
    trust_code: bool = False,
    start_time: float | None = None,
    **settings: Any,
) -> TrainResult: ...
def train(
    algorithm: str | type[Recipe[Any]] = "",
    env: EnvLike = "",
    *,
    wrappers: Sequence[WrapperLike] | None = None,
    agent: AgentFunction | str | None = None,
    callbacks: Sequence[Callback] = (),
    trust_code: bool = False,
    start_time: float | None = None,
    **settings: Any,
) -> TrainResult:
    """Train or resume a run, as `jaxrl train` does.

    Without `algorithm` or without `env`, it resumes `run_dir` with that run's own settings.

    Args:
        algorithm: A built-in algorithm's name, `module:Recipe`, or a `Recipe` subclass.
        env: The environment's name; a function or a class that builds one copy; an instance, of
            which copies are made; or a Gymnasium vector environment.
        wrappers: Gymnasium wrappers for each copy, innermost first: classes, functions from an
            environment to one, or their names as `module:Wrapper`.
        agent: A function from the config and the `EnvSpec` to an agent, to swap in parts of your
            own; or its name as `module:function`.
        callbacks: Your own callbacks, which run after the built-in ones.
        trust_code: Import the modules that only `run_dir` names, though you did not train it here.
        start_time: The `time.monotonic()` from which the run's seconds count. Default: now.
        **settings: The command's flags, with underscores.

    Returns:
        The run's summary and directory.

    Raises:
        UserError: For a mistake in the arguments.
        NonFiniteError: If an environment or the learner produces a NaN or an infinity.
        Interrupted: After a stop signal, once the run is saved.
    """
    start_time = start_time or time.monotonic()
    configure_process()
    algorithm = normalize_algorithm_name(algorithm) if algorithm else ""
    named = {"env": env, "wrappers": wrappers, "agent": agent}
    settings |= {name: value for name, value in named.items() if value not in ("", None)}
    algorithm, settings = _add_stored_settings(algorithm, settings, trust_code)
    config, agent_function = _make_config(algorithm, **settings)
    with open_training_context(config) as cancellation:
        if not isinstance(callbacks, Sequence):
            callbacks = [] if callbacks is None else [callbacks]
        return train_config(config, cancellation, start_time, agent_function, callbacks)


def train_config(
    config: Config,
    cancellation: CancellationToken,
    start_time: float,
    agent: AgentFunction | None = None,
    callbacks: Sequence[Callback] = (),
) -> TrainResult:
    """Train a resolved config, inside `open_training_context`. `open_run` has the arguments."""
    with open_run(config, cancellation, start_time, agent, callbacks) as run:
        run.train()
    return TrainResult(**summarize_run(run), run_dir=str(run.run_dir))


def configure_process() -> None:
    """Set this process up for speed, before it compiles anything."""
    configure_allocator()
    enable_compilation_cache()


@contextlib.contextmanager
def open_training_context(config: Config) -> Generator[CancellationToken]:
    """Select the config's device, and make stop signals wait for a checkpoint."""
    timeout = get_values(config).get("simulator_timeout")
    token = CancellationToken(timeout) if timeout else CancellationToken()
    with token as cancellation, jax.default_device(find_devices(config.device)[0]):
        yield cancellation


@overload
def build_loop(
    algorithm: str,
    env: EnvLike,
    *,
    agent: AgentFunction | str | None = None,
    **settings: Unpack[Settings],
) -> Loop: ...
@overload
def build_loop(
    algorithm: type[Recipe[Any]],
    env: EnvLike,
    *,
    agent: AgentFunction | str | None = None,
    **settings: Any,
) -> Loop: ...
def build_loop(
    algorithm: str | type[Recipe[Any]],
    env: EnvLike,
    *,
    agent: AgentFunction | str | None = None,
    **settings: Any,
) -> Loop:
    """Return the `Loop` that `train` would run in an environment written in JAX.

    Args:
        algorithm: As for `train`.
        env: The environment, such as `gymnax:CartPole-v1` or a class with gymnax's methods.
        agent: As for `train`.
        **settings: The settings that shape learning, and `precision`. The random keys, the length
            and the devices are up to the caller.
    """
    algorithm = normalize_algorithm_name(algorithm)
    fields = get_settings(get_config_type(algorithm))
    run_settings = {name for name, field in fields.items() if field.role is Role.RUN_SETTING}
    if unused := sorted(settings.keys() & ({*run_settings, "seed", "init_from"} - {"precision"})):
        raise UserError(f"build_loop accepts only hyperparameters, and {unused[0]} is not one.")
    config, agent_function = _make_config(algorithm, env, agent, **settings)
    recipe = load_recipe(algorithm)
    if not recipe.is_single_program(config):
        raise UserError(
            f"{algorithm} on {config.env} is not one compiled program. Use jaxrl.train, or an "
            "online algorithm without Ray in an environment such as gymnax:CartPole-v1."
        )
    with recipe.make_env_factory(config).make() as host_env:
        assert host_env.jax_env is not None
        agent_builder = get_agent_builder(config, agent_function)
        built_agent, buffer = build_agent_and_buffer(recipe, config, host_env.spec, agent_builder)
        schedule = recipe.build_update_schedule(config, built_agent, buffer)
        return make_loop(built_agent, buffer, host_env.jax_env, schedule)


def _make_config(
    algorithm: str, env: EnvLike = "", agent: AgentFunction | str | None = None, **settings: Any
) -> tuple[Config, AgentFunction | None]:
    """Return the config, and `agent` if it is a function."""
    if agent is None:
        return make_config(algorithm, env, **settings), None
    if isinstance(agent, str):
        return make_config(algorithm, env, agent=agent, **settings), None
    return make_config(algorithm, env, agent=get_function_reference(agent), **settings), agent


def _add_stored_settings(
    algorithm: str, settings: dict[str, Any], trust_code: bool
) -> tuple[str, dict[str, Any]]:
    """Complete a command that names no algorithm or no environment from its run directory."""
    run_dir = validate_value("run_dir", settings.get("run_dir"), str | None)
    if algorithm and (not run_dir or get_config_type(algorithm).required_setting in settings):
        return algorithm, _get_stored_preset(algorithm, run_dir) | settings
    if not run_dir:
        raise UserError("train needs an algorithm, or the run_dir of a run to resume.")
    algorithm, stored_settings = read_stored_command(
        Path(run_dir).expanduser(), algorithm, settings, trust_code
    )
    return algorithm, stored_settings | settings


def _get_stored_preset(algorithm: str, run_dir: Any) -> dict[str, str]:
    """Format 1 chose presets by other rules, and did not record whether the user named one."""
    with contextlib.suppress(UserError, KeyError, TypeError):  # `open_run` reports a bad record
        record = read_run_record(Path(run_dir).expanduser())
        if record.overrides is None and record.algorithm == algorithm:
            return {"preset": record.config["preset"]}
    return {}
