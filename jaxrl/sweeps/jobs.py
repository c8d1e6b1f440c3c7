"""Running a sweep's jobs, in local processes or on Ray. A job is a list of trials."""

import contextlib
import itertools
import os
from collections.abc import Callable, Generator, Mapping, Sequence
from functools import partial
from typing import Any

import jax

from jaxrl.config.fields import get_values
from jaxrl.errors import Interrupted
from jaxrl.runner.allocator import configure_garbage_collector
from jaxrl.runner.devices import find_devices
from jaxrl.sweeps.grid import Trial
from jaxrl.sweeps.resources import get_ray_request
from jaxrl.sweeps.vectorized import train_trials
from jaxrl.workers.cancellation import DEFAULT_TIMEOUT
from jaxrl.workers.pool import POLL_SECONDS, Failure
from jaxrl.workers.process_pool import PROCESS_DIED, ProcessResources
from jaxrl.workers.ray_pool import get_outcome, initialize_worker
from jaxrl.workers.task_pool import TaskPool

JOBS_BETWEEN_CACHE_CLEARS = 4  # compiled code takes memory mappings, which Linux limits
RAY_SAVE_SECONDS = 600  # for a cancelled Ray task to save, after --simulator-timeout

_MAX_RAY_WAIT_SECONDS = 1e6  # Ray counts milliseconds in a fixed-width integer
_FORWARDED_VARIABLES = ("WANDB_MODE", "WANDB_PROJECT", "WANDB_ENTITY", "WANDB_BASE_URL")
_job_counter = itertools.count(1)

type Job = list[Trial]
# The error message of each trial that failed, by the trial's name.
type TrialErrors = dict[str, str]
# Each job when it ends. Closing the generator makes the running jobs save and stop.
type JobResults = Generator[tuple[Job, TrialErrors]]


def run_in_this_process(jobs: Sequence[Job]) -> JobResults:
    """Run jobs one after another, on the devices that `jaxrl train` would use."""
    for job in jobs:
        yield job, train_trials(job)


def run_in_processes(
    jobs: Sequence[Job],
    platform: str,
    resources: Sequence[ProcessResources],
    check_cancelled: Callable[[], None],
) -> JobResults:
    """Run jobs in local processes, each of which takes one job after another.

    Args:
        jobs: The jobs.
        platform: Where they must learn. A job that cannot fails.
        resources: The cores and devices of each process.
        check_cancelled: Called while waiting. It may raise to stop the jobs.
    """
    with contextlib.closing(TaskPool(resources, check_cancelled)) as pool:
        while jobs:
            retried_jobs = []
            for job, outcome in pool.map_unordered(partial(run_job, platform=platform), jobs):
                if outcome == PROCESS_DIED and len(job) > 1:
                    # One trial may have crashed it, or all of them together may not fit in memory.
                    retried_jobs += [[trial] for trial in job]
                else:
                    yield job, _get_trial_errors(job, outcome)
            jobs = retried_jobs


def run_on_ray(
    jobs: Sequence[Job], platform: str, check_cancelled: Callable[[], None]
) -> JobResults:
    """Run each job as a Ray task, in a session that is already open.

    Args:
        jobs: The jobs.
        platform: Where they must learn. A job that cannot fails.
        check_cancelled: Called while waiting. It may raise to stop the jobs.
    """
    import ray

    config = jobs[0][0].config  # all trials have the same run settings
    request = get_ray_request(platform, config.devices)
    make_remote: Any = ray.remote
    remote_function = make_remote(
        num_cpus=request.pop("CPU"),
        num_gpus=request.pop("GPU", 0),
        resources=request,
        max_calls=1,  # JAX holds its devices until the process exits
    )(_run_ray_job)
    variables = {name: os.environ[name] for name in _FORWARDED_VARIABLES if name in os.environ}
    running = {remote_function.remote(job, platform, os.getcwd(), variables): job for job in jobs}
    try:
        while running:
            check_cancelled()
            ready_calls, _ = ray.wait(list(running), timeout=POLL_SECONDS)
            for call in ready_calls:
                job = running.pop(call)
                yield job, _get_trial_errors(job, get_outcome(call))
    finally:
        for call in running:
            ray.cancel(call)  # the task gets SIGINT
        if running:
            timeout = get_values(config).get("simulator_timeout", DEFAULT_TIMEOUT)
            timeout = min(timeout + RAY_SAVE_SECONDS, _MAX_RAY_WAIT_SECONDS)
            ray.wait(list(running), num_returns=len(running), timeout=timeout)


def run_job(job: Job, platform: str) -> TrialErrors:
    """Train a job in this worker process.

    Raises:
        UserError: If this process has no device of `platform`.
    """
    configure_garbage_collector()
    find_devices(platform)  # `--device auto` alone would fall back to the CPU
    try:
        return train_trials(job)
    except Interrupted as interruption:
        return _fail_unfinished_trials(job, f"It was {interruption}.")
    finally:
        if next(_job_counter) % JOBS_BETWEEN_CACHE_CLEARS == 0:
            jax.clear_caches()


def _run_ray_job(
    job: Job, platform: str, working_directory: str, variables: Mapping[str, str]
) -> TrialErrors:
    with contextlib.suppress(OSError):
        os.chdir(working_directory)  # it holds the user's modules
    os.environ.update(variables)
    initialize_worker(cpu_only=platform == "cpu")
    return run_job(job, platform)


def _get_trial_errors(job: Job, outcome: TrialErrors | Failure) -> TrialErrors:
    if not isinstance(outcome, Failure):
        return outcome
    if outcome == PROCESS_DIED:
        return _fail_unfinished_trials(job, "Its process died, perhaps for lack of memory.")
    return _fail_unfinished_trials(job, str(outcome.fatal_error or outcome.details))


def _fail_unfinished_trials(job: Job, message: str) -> TrialErrors:
    return {trial.name: message for trial in job if not trial.is_finished()}
