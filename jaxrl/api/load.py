"""Loading the config, agent and policy of a stored run."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.algorithms.agent_builder import AgentFunction, get_agent_builder, set_behavior_version
from jaxrl.algorithms.registry import get_config_type, load_recipe
from jaxrl.api.compatibility import check_same_spaces
from jaxrl.api.trust import check_code_is_trusted
from jaxrl.config.base import Config
from jaxrl.config.fields import Count, format_flag, get_settings
from jaxrl.config.validation import replace_values, validate_settings, validate_value
from jaxrl.datasets.recorded_env import is_built_in_env
from jaxrl.envs.names import get_env_module
from jaxrl.errors import UserError
from jaxrl.protocols import Agent
from jaxrl.runner.learn import init_agent
from jaxrl.storage.arrays import flatten_by_name, unflatten_by_name
from jaxrl.storage.checkpoints import CheckpointStore
from jaxrl.storage.env_spec import read_env_spec
from jaxrl.storage.files import CorruptFileError
from jaxrl.storage.run_record import RunRecord, read_run_record
from jaxrl.storage.tables import get_evaluations_table
from jaxrl.types import EnvSpec, Tree
from jaxrl.workers.pool import log_warning

type PathLike = str | os.PathLike[str]


class LoadedRun(NamedTuple):
    """A stored run, ready to act.

    Attributes:
        config: Its config, of its algorithm's config class.
        agent: Its agent.
        policy: What the agent's `act` takes.
    """

    config: Any
    agent: Any
    policy: Tree


def load_run(
    run_dir: PathLike,
    checkpoint: str | int = "latest",
    agent: AgentFunction | None = None,
    *,
    trust_code: bool = False,
    **overrides: Any,
) -> LoadedRun:
    """Load a run's config, its agent, and the policy of one of its checkpoints.

    Args:
        run_dir: The run directory.
        checkpoint: `latest`, `best` by evaluation, or a step.
        agent: The function that built the run's agent, if that cannot be imported by name.
        trust_code: Import the modules that the run names, though you did not train it here.
        **overrides: Settings that replace the run's own, such as an `env` or `wrappers` that
            cannot be imported. A value of None changes nothing.
    """
    run_dir = Path(run_dir).expanduser()
    defaults = {"device": "auto", "eval_episodes": 1}
    config = load_config(run_dir, defaults | overrides, agent, trust_code)
    loaded_agent, policy, _ = load_agent(run_dir, config, checkpoint, agent)
    return LoadedRun(config, loaded_agent, policy)


def load_config(
    run_dir: Path,
    overrides: Mapping[str, Any],
    agent: AgentFunction | None,
    trust_code: bool,
    needs_env: bool = True,
) -> Config:
    """Return a run's config with the `overrides` that are not None, if its code is trusted.

    Without `needs_env`, a user's environment and wrappers need no trust, and are left out.
    """
    overrides = {name: value for name, value in overrides.items() if value is not None}
    record = read_run_record(run_dir)
    if not trust_code:
        if not needs_env and _names_user_env(record):
            record = replace(record, config=record.config | {"env": ""})
        if not needs_env and record.config.get("wrappers"):
            record = replace(record, config=record.config | {"wrappers": None})
        check_code_is_trusted(run_dir, record, [*overrides, "agent"] if agent else overrides)
    config_type = get_config_type(record.algorithm)
    if unknown := sorted(overrides.keys() - get_settings(config_type).keys()):
        raise UserError(
            f"{run_dir} is a run of {record.algorithm}, which has no {format_flag(unknown[0])}."
        )
    overrides = validate_settings(config_type, overrides)
    config = record.load_config(config_type)
    if env := overrides.pop("env", None):
        config = load_recipe(config.algorithm).select_env(config, env)
    config = replace_values(config, overrides)
    config.check_consistency()
    return config


def load_agent(
    run_dir: Path,
    config: Config,
    checkpoint: str | int,
    agent: AgentFunction | None,
    spec: EnvSpec | None = None,
) -> tuple[Agent, Tree, int]:
    """Return a run's agent, the policy that `checkpoint` selects, and that policy's step.

    The agent is built for `spec`, which defaults to that of the config's environment.
    """
    recipe = load_recipe(config.algorithm)
    steps = _list_candidate_steps(run_dir, checkpoint, recipe.keeps_best_policy)
    spec = spec or probe_env_spec(run_dir, config)
    _check_same_spaces(run_dir, config, spec)
    loaded_agent = get_agent_builder(config, agent)(config, spec)
    policy, step = _load_first_valid_policy(run_dir, steps, loaded_agent, spec)
    return loaded_agent, policy, step


def probe_env_spec(run_dir: Path, config: Config) -> EnvSpec:
    """Build one copy of the config's evaluation environment, and return its spec."""
    if not config.env:
        raise UserError(f"{run_dir} names no environment. Give --env.")
    return load_recipe(config.algorithm).probe_env(config, evaluation=True).spec


def load_initial_policy(source: Path, config: Config, agent: Agent, spec: EnvSpec) -> Tree:
    """Return the latest policy of the run `source`, for `--init-from`. It imports no code."""
    source_settings = read_run_record(source).settings
    load_recipe(config.algorithm).check_initial_policy(config, source_settings)
    source_agent = set_behavior_version(agent, source_settings["behavior_version"])
    policy, _ = _load_first_valid_policy(source, _list_candidate_steps(source), source_agent, spec)
    # A version-1 policy lacks the scales of its features and rewards, which were all 1.
    template = get_policy_template(agent, spec)
    arrays = flatten_by_name(policy)
    for name, leaf in flatten_by_name(template).items():
        if name not in arrays:
            arrays[name] = jnp.ones(leaf.shape, leaf.dtype)
    return unflatten_by_name(arrays, template, source)


def _check_same_spaces(run_dir: Path, config: Config, spec: EnvSpec) -> None:
    record = read_run_record(run_dir)
    stored_env = record.config["env"]
    stored_wrappers = record.config.get("wrappers")
    is_other_env = config.env != stored_env
    trained_spec = read_env_spec(run_dir)
    if not trained_spec and is_other_env and is_built_in_env(stored_env) and not stored_wrappers:
        trained_config = replace(record.load_config(type(config)), eval_episodes=1)
        trained_spec = probe_env_spec(run_dir, trained_config)
    if trained_spec:
        # Keyword arguments alone may widen a range, as for a larger maze, but they keep its unit.
        check_same_spaces(trained_spec, spec, config.env, compare_ranges=is_other_env)


def _names_user_env(record: RunRecord) -> bool:
    env = record.config["env"]
    return bool(env and get_env_module(env))


def get_policy_template(agent: Agent, spec: EnvSpec) -> Tree:
    """Return the shapes and dtypes of the agent's policy, without computing it."""
    return jax.eval_shape(lambda: init_agent(agent, jax.random.key(0), spec).policy)


def _load_first_valid_policy(
    run_dir: Path, steps: list[int], agent: Agent, spec: EnvSpec
) -> tuple[Tree, int]:
    template = get_policy_template(agent, spec)
    step, *fallback_steps = steps
    while True:
        try:
            policy = CheckpointStore(run_dir).load_policy(step, template)
        except CorruptFileError as error:
            if not fallback_steps:
                raise
            step = fallback_steps.pop(0)
            log_warning(f"{error} Trying the policy of step {step:,} instead.")
        else:
            return jax.device_put(policy, may_alias=False), step


def _list_candidate_steps(
    run_dir: Path, checkpoint: str | int = "latest", latest_is_best: bool = False
) -> list[int]:
    """Return the step that `checkpoint` selects, then those to use if its policy is corrupt."""
    steps = CheckpointStore(run_dir).list_policy_steps()
    if not steps:
        raise UserError(f"{run_dir} has no checkpoint yet.")
    choice = str(checkpoint).strip().lower()
    if choice == "latest" or (choice == "best" and latest_is_best):
        return steps[::-1]
    if choice == "best":
        columns = get_evaluations_table(run_dir).read_columns()
        evaluations = zip(columns["mean_return"], columns["steps"], strict=True)
        ranking = [int(step) for _, step in sorted(evaluations, reverse=True) if step in steps]
        if not ranking:
            raise UserError(
                f"{run_dir} has no evaluation yet, so no best. Use --checkpoint latest."
            )
        return ranking
    try:
        return [validate_value("checkpoint", choice, Count)]
    except UserError:
        raise UserError(
            f"--checkpoint must be latest, best or a step, not {checkpoint!r}."
        ) from None
