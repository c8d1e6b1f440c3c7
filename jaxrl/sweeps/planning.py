"""Deciding which trials are left, and which of them train together as one job."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import jax

from jaxrl.algorithms.registry import load_recipe
from jaxrl.api.load import get_policy_template
from jaxrl.config.base import Config
from jaxrl.config.fields import get_values
from jaxrl.config.groups import RunSettings
from jaxrl.errors import UserError
from jaxrl.protocols import RolloutBuffer
from jaxrl.runner.compilation_cache import enable_compilation_cache
from jaxrl.runner.devices import find_devices
from jaxrl.runner.memory import compute_buffer_bytes, estimate_rollout_bytes
from jaxrl.sweeps.axes import Axes, check_run_settings, expand_axes
from jaxrl.sweeps.grid import Trial, make_trials
from jaxrl.sweeps.hardware import inspect_machine
from jaxrl.sweeps.resources import Capacity, Machine
from jaxrl.types import EnvSpec
from jaxrl.workers.pool import partition_range

MAX_VECTORIZED_TRIALS = 64  # each holds files open
# A vectorized trial's buffer exists stacked with the others, and alone while it is loaded or saved.
VECTORIZED_BUFFER_COPIES = 2
# Weights times batch size. On a CPU, DQN's `vector` gains from `vmap` at 1e6, and Rainbow's loses
# at 1e7.
MAX_VECTORIZED_UPDATE_SIZE = 4_000_000


@dataclass(frozen=True)
class TrialGroup:
    """Trials that can train as one vectorized program.

    Attributes:
        trials: The trials.
        buffer_bytes: The size of each one's buffer; for a rollout, with its update's arrays.
        is_compute_bound: Whether arithmetic, not dispatch, takes most of a trial's time on a CPU.
    """

    trials: list[Trial]
    buffer_bytes: int = 0
    is_compute_bound: bool = False


@dataclass(frozen=True)
class Plan:
    """All that a sweep learns through JAX before its jobs start.

    Attributes:
        trials: One trial for each grid point.
        groups: The trials that are left to train, if they were requested.
        machine: The local hardware, if it was requested and there are trials left.
    """

    trials: list[Trial]
    groups: list[TrialGroup]
    machine: Machine | None

    @property
    def run_settings(self) -> RunSettings:
        """The settings that are not hyperparameters, which all trials share."""
        return next(trial.config for trial in self.trials if not trial.error_message)


def plan_sweep(axes: Axes, output_directory: Path, needs_groups: bool, needs_machine: bool) -> Plan:
    """Make a sweep's trials. It initializes JAX's backends.

    Args:
        axes: The sweep's settings.
        output_directory: The parent of the run directories, which is only read.
        needs_groups: Whether to group and measure the trials that are left.
        needs_machine: Whether to inspect the local hardware too.

    Raises:
        UserError: If no trial has valid settings, or the devices are absent.
    """
    enable_compilation_cache()
    varied_settings = [name for name, values in axes.items() if len(values) > 1]
    with jax.default_device(find_devices("cpu")[0]):
        trials = make_trials(expand_axes(axes), varied_settings, output_directory)
        if all(trial.error_message for trial in trials):
            raise UserError(trials[0].error_message)
        for config_type in {type(trial.config) for trial in trials if not trial.error_message}:
            check_run_settings(axes, config_type)
        groups = group_trials(select_pending_trials(trials)) if needs_groups else []
    plan = Plan(trials, groups, machine=None)
    if groups and needs_machine:
        settings = plan.run_settings
        return replace(plan, machine=inspect_machine(settings.device, settings.devices))
    return plan


def select_pending_trials(trials: Sequence[Trial]) -> list[Trial]:
    """Return the valid trials that are not finished, without duplicates."""
    valid_trials = {trial.name: trial for trial in trials if not trial.error_message}
    return [trial for trial in valid_trials.values() if not trial.is_finished()]


def group_trials(trials: Sequence[Trial]) -> list[TrialGroup]:
    """Group the vectorizable trials that differ only in seeds and floats. Others are alone."""
    trials_by_key = defaultdict(list)
    for trial in trials:
        trials_by_key[_get_group_key(trial)].append(trial)
    spec_cache: dict[str, EnvSpec] = {}
    return [_measure_group(members, spec_cache) for members in trials_by_key.values()]


def split_groups(
    groups: Sequence[TrialGroup], capacity: Capacity, group_size: int | None = None
) -> list[list[Trial]]:
    """Split groups into jobs that fit in memory, and are enough to use all of `capacity`.

    Args:
        groups: The groups.
        capacity: The hardware that runs the jobs.
        group_size: The value of `--group-size`. By default, the size that is fastest.
    """
    jobs = []
    for group in groups:
        trial_bytes = max(VECTORIZED_BUFFER_COPIES * group.buffer_bytes, 1)
        max_job_size = group_size or _get_fastest_size(group, capacity.platform)
        max_job_size = max(min(capacity.job_bytes // trial_bytes, max_job_size), 1)
        trial_count = len(group.trials)
        min_job_count = math.ceil(trial_count / max_job_size)
        job_count = min(max(min_job_count, capacity.job_count // len(groups)), trial_count)
        for indices in partition_range(trial_count, job_count):
            jobs.append(group.trials[indices.start : indices.stop])
    return jobs


def _get_fastest_size(group: TrialGroup, platform: str) -> int:
    """`vmap` saves dispatches. On a CPU it slows arithmetic down, by up to a third."""
    return 1 if platform == "cpu" and group.is_compute_bound else MAX_VECTORIZED_TRIALS


def _get_group_key(trial: Trial) -> str:
    config = trial.config
    recipe = load_recipe(config.algorithm)
    if config.devices > 1 or not (recipe.is_single_program(config) or recipe.can_share_env(config)):
        return trial.name
    floats = {name: 0.0 for name, value in vars(config).items() if isinstance(value, float)}
    return repr(replace(config, seed=0, run_dir=None, **floats))


def _measure_group(trials: list[Trial], spec_cache: dict[str, EnvSpec]) -> TrialGroup:
    config = trials[0].config
    with contextlib.suppress(Exception):
        recipe = load_recipe(config.algorithm)
        cache_key = repr(recipe.make_env_factory(replace(config, seed=0)))
        if cache_key not in spec_cache:
            spec_cache[cache_key] = recipe.probe_env(config).spec
        spec = spec_cache[cache_key]
        buffer = recipe.build_buffer(config, spec)
        has_images = spec.observation_kind == "image"
        if isinstance(buffer, RolloutBuffer):
            return TrialGroup(trials, estimate_rollout_bytes(buffer, spec), has_images)
        is_compute_bound = has_images or (len(trials) > 1 and _has_large_updates(config, spec))
        return TrialGroup(trials, compute_buffer_bytes(buffer, spec, extras=None), is_compute_bound)
    return TrialGroup(trials)  # each trial reports the cause when it runs


def _has_large_updates(config: Config, spec: EnvSpec) -> bool:
    agent = load_recipe(config.algorithm).build_agent(config, spec)
    weight_count = sum(leaf.size for leaf in jax.tree.leaves(get_policy_template(agent, spec)))
    return weight_count * get_values(config).get("batch_size", 1) > MAX_VECTORIZED_UPDATE_SIZE
