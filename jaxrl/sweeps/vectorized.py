"""Training a job's trials in this process, as one program under `vmap` where they allow it."""

import contextlib
import gc
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Generator, Hashable
from typing import NamedTuple

import numpy as np

from jaxrl.api.assemble import open_run
from jaxrl.api.train import configure_process, open_training_context, train_config
from jaxrl.errors import Interrupted, NonFiniteError, UserError, WorkerError
from jaxrl.runner.drivers.base import DriverLog
from jaxrl.runner.drivers.vectorized import get_program_key, make_vectorized_driver
from jaxrl.runner.run import Run
from jaxrl.sweeps.grid import Trial
from jaxrl.workers.cancellation import CancellationToken

# Yields its run, and is sent each log of the group's driver, or None to finish the run alone.
type TrialCoroutine = Generator[Run, DriverLog | None]


class _GroupError(Exception):
    """What the trials share has failed, so each must resume alone from its last checkpoint."""


class _RecoverableGroupError(_GroupError, WorkerError):
    """The learners' states are still valid, so each trial saves first."""


class _OpenTrial(NamedTuple):
    coroutine: TrialCoroutine
    run: Run

    def send_outcome(self, outcome: DriverLog | BaseException | None) -> bool:
        """Pass a driver's outcome to the trial, and return whether it needs another."""
        try:
            if isinstance(outcome, BaseException):
                self.coroutine.throw(outcome)
            else:
                self.coroutine.send(outcome)
        except StopIteration:
            return False
        return True


def train_trials(trials: list[Trial]) -> dict[str, str]:
    """Train one trial, or several that differ only in seeds and floats.

    A stop signal saves all of them, and is then raised.

    Returns:
        The error message of each trial that failed, by its name.
    """
    errors: dict[str, str] = {}
    configure_process()
    with open_training_context(trials[0].config) as cancellation:
        single_trials = trials
        if len(trials) > 1:
            single_trials = []
            _train_vectorized([_run_trial(x, cancellation, errors, single_trials) for x in trials])
            gc.collect()  # the group's learners refer to each other, and hold its buffers
        for trial in single_trials:
            with _record_failure(trial, errors):
                cancellation.raise_if_cancelled()
                train_config(trial.config, cancellation, time.monotonic())
        cancellation.raise_if_cancelled()
    return errors


def _run_trial(
    trial: Trial,
    cancellation: CancellationToken,
    errors: dict[str, str],
    single_trials: list[Trial],
) -> TrialCoroutine:
    """Add the trial to `errors` if it fails, and to `single_trials` if its group does."""
    with _record_failure(trial, errors):
        cancellation.raise_if_cancelled()
        try:
            with open_run(trial.config, cancellation, time.monotonic(), is_vectorized=True) as run:
                while run.should_continue:
                    run.check_cancelled()
                    log = yield run
                    if log is None:
                        run.train()
                    else:
                        run.process_log(log)
        except _GroupError:
            single_trials.append(trial)


def _train_vectorized(coroutines: list[TrialCoroutine]) -> None:
    groups: dict[Hashable, list[_OpenTrial]] = defaultdict(list)
    for coroutine in coroutines:
        with contextlib.suppress(StopIteration):  # it is finished, or has failed
            run = next(coroutine)
            groups[get_program_key(run) or run].append(_OpenTrial(coroutine, run))
    for trials in groups.values():
        for trial in trials:
            trial.run.set_start_time(time.monotonic())  # it has only waited for others so far
        if len(trials) == 1:
            trials[0].send_outcome(None)
        else:
            _train_group(trials)


def _train_group(trials: list[_OpenTrial]) -> None:
    active_trials = dict(enumerate(trials))
    try:
        driver = make_vectorized_driver([trial.run for trial in trials])
        with contextlib.closing(driver):
            while active_trials and not driver.interruption:
                max_steps = np.zeros(len(trials), np.int64)
                for index, trial in active_trials.items():
                    max_steps[index] = trial.run.get_steps_until_due()
                for index, outcome in driver.advance(max_steps).items():
                    if not trials[index].send_outcome(outcome):
                        del active_trials[index]
            # They save before the simulators close, which may fail too.
            _end_trials(active_trials, driver.interruption, _RecoverableGroupError)
    except Interrupted as interruption:  # while the environments started
        for trial in active_trials.values():
            trial.send_outcome(interruption)
    except Exception as error:  # for instance, the group does not fit in memory
        _end_trials(active_trials, error, _GroupError)


def _end_trials(
    trials: dict[int, _OpenTrial], cause: Exception | None, error_type: type[_GroupError]
) -> None:
    if trials:
        print(f"{len(trials)} trials resume singly, after their group's {cause!r}", file=sys.stderr)
    while trials:
        _, trial = trials.popitem()
        trial.send_outcome(error_type())


@contextlib.contextmanager
def _record_failure(trial: Trial, errors: dict[str, str]) -> Generator[None]:
    traceback_path = trial.run_dir / "error.txt"
    try:
        traceback_path.unlink(missing_ok=True)
        yield
    except Interrupted:
        pass  # the other trials save too
    except (UserError, NonFiniteError) as error:
        errors[trial.name] = str(error)
    except Exception as error:
        errors[trial.name] = repr(error)
        with contextlib.suppress(OSError):
            trial.run_dir.mkdir(exist_ok=True)
            traceback_path.write_text(traceback.format_exc())
            errors[trial.name] += f" The traceback is in {traceback_path}."
