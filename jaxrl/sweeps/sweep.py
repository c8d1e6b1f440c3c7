"""`jaxrl.sweep`: plan the trials, run those that are left, and report the results."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypedDict

from annotated_types import Interval

from jaxrl.algorithms.recipe import Recipe
from jaxrl.config.validation import validate_value
from jaxrl.errors import UserError
from jaxrl.sweeps.axes import expand_axes, make_axes
from jaxrl.sweeps.grid import Trial
from jaxrl.sweeps.hardware import call_isolated
from jaxrl.sweeps.jobs import (
    Job,
    JobResults,
    TrialErrors,
    run_in_processes,
    run_in_this_process,
    run_on_ray,
)
from jaxrl.sweeps.output_directory import check_output_directory, update_manifest
from jaxrl.sweeps.planning import (
    MAX_VECTORIZED_TRIALS,
    Plan,
    plan_sweep,
    select_pending_trials,
    split_groups,
)
from jaxrl.sweeps.progress import SweepProgress
from jaxrl.sweeps.resources import (
    Capacity,
    assign_process_resources,
    compute_cluster_capacity,
    compute_local_capacity,
)
from jaxrl.workers.cancellation import CancellationToken
from jaxrl.workers.ray_session import get_node_resources, open_ray_session

type Algorithm = str | type[Recipe[Any]]
_GroupSize = Annotated[int, Interval(ge=1, le=MAX_VECTORIZED_TRIALS)]


class TrialResult(TypedDict):
    """The state of one trial when a sweep returns.

    Attributes:
        name: The trial's name, such as `rainbow-Pong-learning_rate=0.0001-seed0`.
        run_dir: The absolute path of its run directory.
        finished: Whether it has reached `steps` or `stop_at_return`.
        error: Why its settings were refused or its training failed, or None.
    """

    name: str
    run_dir: str
    finished: bool
    error: str | None


@dataclass(frozen=True)
class _Options:
    """The validated arguments of `sweep` that say where and how its trials run."""

    output_directory: Path
    jobs: int | None
    group_size: int | None
    ray: bool
    ray_address: str | None
    index: int | None
    quiet: bool


def sweep(
    algorithm: Algorithm | Sequence[Algorithm],
    *,
    out: str | os.PathLike[str],
    jobs: int | None = None,
    group_size: int | None = None,
    ray: bool = False,
    ray_address: str | None = None,
    index: int | None = None,
    list_only: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> list[TrialResult]:
    """Train every combination of the settings. Finished trials are skipped, and others resume.

    It spawns processes, so a script must call it under `if __name__ == "__main__":`.

    Args:
        algorithm: One or several, each a built-in name, `module:Recipe` or a `Recipe` class.
        out: The parent of the trials' run directories.
        jobs: The number of processes. By default, as many as the hardware allows.
        group_size: The most trials that train as one vectorized program. By default, as many as
            memory allows, or 1 where that is faster.
        ray: Whether to run the trials on a local Ray instance.
        ray_address: Run the trials on the Ray cluster at `HOST:PORT`, or `auto`.
        index: Train only this trial, counted from 0, in this process.
        list_only: Whether to return the trials without training or writing anything.
        quiet: Whether to show no progress.
        **settings: The keywords of `train`, each with one value or a list of values.

    Returns:
        The result of each trial in grid order, or only that of `index`.

    Raises:
        UserError: If the sweep cannot start. Nothing in `out` has then changed.
        Interrupted: After a stop signal, once the running trials have saved.
    """
    output_directory = Path(validate_value("out", out, str)).expanduser().absolute()
    jobs = validate_value("jobs", jobs, int | None)
    group_size = validate_value("group_size", group_size, _GroupSize | None)
    ray = validate_value("ray", ray, bool)
    ray_address = validate_value("ray_address", ray_address, str | None)
    index = validate_value("index", index, int | None)
    list_only = validate_value("list_only", list_only, bool)
    quiet = validate_value("quiet", quiet, bool)
    if jobs is not None and jobs < 1:
        raise UserError(f"--jobs must be at least 1, not {jobs}.")
    axes = make_axes({"algorithm": algorithm, **settings})
    trial_count = len(expand_axes(axes))
    if index is not None and not 0 <= index < trial_count:
        raise UserError(f"--index must be from 0 to {trial_count - 1} in this sweep, not {index}.")

    needs_groups = index is None and not list_only
    needs_machine = needs_groups and not ray_address
    make_plan = partial(plan_sweep, axes, output_directory, needs_groups, needs_machine)
    if index is None or list_only:
        plan = call_isolated(make_plan, cpu_only=not needs_machine or axes.get("device") == ["cpu"])
    else:
        plan = make_plan()  # this process will use the accelerator itself
    trials = plan.trials if index is None else [plan.trials[index]]

    errors = {}
    if not list_only:
        options = _Options(output_directory, jobs, group_size, ray, ray_address, index, quiet)
        errors = _train_pending_trials(plan, trials, options)
    return [
        TrialResult(
            name=trial.name,
            run_dir=str(output_directory / trial.name),
            finished=trial.is_finished(),
            error=trial.error_message or errors.get(trial.name),
        )
        for trial in trials
    ]


def _train_pending_trials(plan: Plan, trials: Sequence[Trial], options: _Options) -> TrialErrors:
    pending_trials = select_pending_trials(trials)
    check_output_directory(options.output_directory, pending_trials)
    with contextlib.ExitStack() as stack:
        token = stack.enter_context(CancellationToken())
        progress = SweepProgress(pending_trials, options.quiet)
        stack.callback(progress.close)
        for trial in trials:
            if trial.error_message:
                progress.log_message(f"{trial.name} cannot run: {trial.error_message}")
        progress.log_message(f"{len(pending_trials)} of {len(trials)} trials are left to train.")

        def check_cancelled() -> None:
            token.raise_if_cancelled()
            progress.refresh()

        if options.index is not None or not plan.groups:
            results = run_in_this_process([[trial] for trial in pending_trials])
        elif options.ray or options.ray_address:
            stack.enter_context(_open_sweep_session(plan, options))
            results = _schedule_ray_jobs(plan, options, progress, check_cancelled)
        else:
            results = _schedule_local_jobs(plan, options, progress, check_cancelled)
        stack.callback(results.close)
        # Nothing can refuse the sweep now, and no job starts until `results` is iterated.
        if options.index in (None, 0):  # the tasks of a SLURM array would all write the same
            update_manifest(options.output_directory, plan.trials)
        errors = {}
        for job, job_errors in results:
            token.raise_if_cancelled()
            errors |= job_errors
            for trial in job:
                progress.log_trial_end(trial, job_errors.get(trial.name))
        return errors


def _schedule_local_jobs(
    plan: Plan, options: _Options, progress: SweepProgress, check_cancelled: Callable[[], None]
) -> JobResults:
    assert plan.machine is not None
    capacity = _compute_local_capacity(plan, options)
    jobs = _make_jobs(plan, options, capacity, progress)
    process_count = min(capacity.job_count, len(jobs))
    resources = assign_process_resources(
        plan.machine, process_count, plan.run_settings.devices, os.environ
    )
    return run_in_processes(jobs, capacity.platform, resources, check_cancelled)


def _schedule_ray_jobs(
    plan: Plan, options: _Options, progress: SweepProgress, check_cancelled: Callable[[], None]
) -> JobResults:
    settings = plan.run_settings
    capacity = compute_cluster_capacity(get_node_resources(), settings.device, settings.devices)
    return run_on_ray(
        _make_jobs(plan, options, capacity, progress), capacity.platform, check_cancelled
    )


def _open_sweep_session(plan: Plan, options: _Options) -> contextlib.AbstractContextManager[None]:
    if options.ray_address:
        return open_ray_session(options.ray_address, cpus=0)
    capacity = _compute_local_capacity(plan, options)
    if capacity.platform != "cpu":
        raise UserError("A local Ray instance has no accelerator. Drop --ray, or use --device cpu.")
    return open_ray_session(None, cpus=capacity.job_count)


def _compute_local_capacity(plan: Plan, options: _Options) -> Capacity:
    assert plan.machine is not None
    buffer_bytes = max(group.buffer_bytes for group in plan.groups)
    devices_per_job = plan.run_settings.devices
    return compute_local_capacity(plan.machine, devices_per_job, buffer_bytes, options.jobs)


def _make_jobs(
    plan: Plan, options: _Options, capacity: Capacity, progress: SweepProgress
) -> list[Job]:
    jobs = split_groups(plan.groups, capacity, options.group_size)
    concurrent_jobs = min(capacity.job_count, len(jobs))
    progress.log_message(f"Platform: {capacity.platform.upper()}. Processes: {concurrent_jobs}.")
    return jobs
