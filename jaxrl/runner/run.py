"""A run in progress: the loop over a driver, and the callbacks that observe it."""

from __future__ import annotations  # `Run` and `Callback` refer to each other

import contextlib
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, SupportsFloat

import numpy as np

from jaxrl.config.base import Config
from jaxrl.errors import Interrupted, UserError, WorkerError, format_suggestion
from jaxrl.runner.drivers.base import Driver, DriverLog, Episodes
from jaxrl.runner.learner import Learner
from jaxrl.runner.progress import Progress
from jaxrl.storage.checkpoints import CheckpointStore, TrainingState
from jaxrl.storage.replay_chunks import is_append_only
from jaxrl.workers.cancellation import CancellationToken

# These leave the learner's state valid, so the run is saved.
_RECOVERABLE_ERRORS = (Interrupted, WorkerError)


class Evaluation(NamedTuple):
    """One evaluation during training.

    Attributes:
        step: The agent steps of the policy.
        mean_return: The mean of `returns`.
        returns: The raw return of each episode.
        final_info: The mean of each number in the episodes' last `info`, such as `is_success`.
    """

    step: int
    mean_return: float
    returns: list[float]
    final_info: Mapping[str, float] = {}


class Callback:
    """Observes a run. Each method does nothing unless a subclass overrides it."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Refuse a misspelled event, whose method would never be called."""
        super().__init_subclass__(**kwargs)
        for name, member in vars(cls).items():
            # Stable-Baselines3 names its events with a leading underscore, as in `_on_step`.
            is_event_name = name.startswith("on_") or name.removeprefix("_") in _EVENTS
            if is_event_name and callable(member) and name not in _EVENTS:
                suggestion = format_suggestion(name, _EVENTS)
                raise UserError(
                    f"{cls.__name__}.{name} is not an event of jaxrl.Callback, which has "
                    f"{', '.join(_EVENTS)}.{suggestion}"
                )

    def on_start(self, run: Run) -> None:
        """Called once, after any checkpoint has been restored."""

    def on_episodes(self, run: Run, episodes: Episodes) -> None:
        """Called with training episodes that have just ended."""

    def on_step(self, run: Run, log: DriverLog) -> None:
        """Called each time that the driver returns, after a timestep, a rollout or a chunk."""

    def on_metrics(self, run: Run, metrics: Mapping[str, float]) -> None:
        """Called with the scalars that are logged at `run.progress.steps`, by tag.

        It is not called again for those that it logs itself.
        """

    def on_evaluation(self, run: Run, evaluation: Evaluation) -> None:
        """Called after each evaluation."""

    def on_checkpoint(self, run: Run) -> None:
        """Called after a checkpoint has been saved."""

    def on_message(self, run: Run, message: str) -> None:
        """Called with each line for the user."""

    def on_training_end(self, run: Run) -> None:
        """Called after the last step, also if a signal or a failed worker interrupted the run."""

    def on_end(self, run: Run) -> None:
        """Called last, if the final checkpoint was saved. `run.is_finished` is then final."""

    def get_steps_until_due(self, run: Run) -> int | None:
        """Return the most agent steps that may pass before the next `on_step`, or None."""
        return None


_EVENTS = [name for name in vars(Callback) if name.startswith("on_")]


class Run:
    """A run in progress, as its callbacks see it.

    Attributes:
        config: Its config.
        run_dir: Its directory.
        progress: Its counters.
        learner: Holds the agent, the buffer and their states.
        driver: Acts and learns.
        checkpoints: Its checkpoints and policy snapshots.
        resources: Whatever is pushed here is closed when the run ends, in any way.
        check_cancelled: Raises `Interrupted` after a stop signal. Call it during long work.
        is_interrupted: Whether a signal or a failed worker ended training.
        is_finished: Whether training and the final evaluation are complete.
    """

    def __init__(
        self,
        config: Config,
        run_dir: Path,
        learner: Learner,
        driver: Driver,
        progress: Progress,
        callbacks: Sequence[Callback],
        cancellation: CancellationToken,
    ) -> None:
        self.config = config
        self.run_dir = run_dir
        self.progress = progress
        self.learner = learner
        self.driver = driver
        self.checkpoints = CheckpointStore(run_dir)
        self.resources = contextlib.ExitStack()
        self.check_cancelled = cancellation.raise_if_cancelled
        self.is_interrupted = False
        self.is_finished = False
        self._methods = {
            name: _find_overrides(callbacks, name) for name in (*_EVENTS, "get_steps_until_due")
        }
        self._logging_methods: list[Callable[..., Any]] = []  # those that are running
        self._is_stop_requested = False
        self._checkpoint_step = progress.steps
        self._initial_updates = progress.updates
        self._rate_timer_start: tuple[int, float] | None = None  # agent steps and time
        self.set_start_time(time.monotonic())

    @property
    def should_continue(self) -> bool:
        """Whether there are steps left to train."""
        return self.progress.steps < self.config.steps and not self._is_stop_requested

    @property
    def seconds(self) -> float:
        """Wall-clock time so far, start-up included, summed over resumes."""
        return time.monotonic() - self._time_origin

    def request_stop(self) -> None:
        """End training after the current step. The run then saves, evaluates and finishes."""
        self._is_stop_requested = True

    def log_metrics(self, metrics: Mapping[str, SupportsFloat]) -> None:
        """Log scalars by tag at the current step, to TensorBoard and every other callback."""
        values = {tag: _convert_metric(tag, value) for tag, value in metrics.items()}
        self._notify_without_recursion("on_metrics", values)

    def log_evaluation(self, evaluation: Evaluation) -> None:
        """Pass an evaluation to every callback."""
        self._notify("on_evaluation", evaluation)

    def log_message(self, message: str) -> None:
        """Print a line above the progress bar, unless the run is quiet."""
        self._notify_without_recursion("on_message", message)

    def save_checkpoint(self) -> None:
        """Save the run, unless this step is saved already. A NaN is never saved."""
        if self.progress.steps == self._checkpoint_step:
            return
        self.learner.check_finite()
        state = get_training_state(self.learner, self.driver)
        self.checkpoints.save(self.progress.steps, state, asdict(self.progress))
        self._checkpoint_step = self.progress.steps
        self._notify("on_checkpoint")

    def set_start_time(self, start_time: float) -> None:
        """Count this process's seconds from `start_time`, a value of `time.monotonic()`."""
        self._time_origin = start_time - self.progress.seconds

    def get_steps_until_due(self) -> int:
        """Return the agent steps until a callback is due or the run ends."""
        limits = (method(self) for method in self._methods["get_steps_until_due"])
        return min([self.config.steps - self.progress.steps, *filter(None, limits)])

    @contextlib.contextmanager
    def open(self) -> Generator[None]:
        """Start the callbacks. Leaving the block ends the run, and saves it unless it failed."""
        with self.resources:
            self._notify("on_start")
            try:
                yield
            except _RECOVERABLE_ERRORS:
                self.is_interrupted = True
                self._finalize_run()
                raise
            self._finalize_run()

    def train(self) -> None:
        """Advance the driver until the run is over. Call this inside `open`."""
        if not self.should_continue:
            return
        with contextlib.closing(self.driver):
            self.driver.start(self.progress)
            while self.should_continue:
                self.check_cancelled()
                self.process_log(self.driver.advance(self.get_steps_until_due()))

    def process_log(self, log: DriverLog) -> None:
        """Count what the driver has just done, and pass it to the callbacks."""
        progress = self.progress
        progress.seconds = self.seconds
        if self._rate_timer_start:
            start_steps, start_time = self._rate_timer_start
            progress.timed_steps += progress.steps - start_steps
            progress.timed_seconds += time.monotonic() - start_time
        if log.episodes:
            progress.add_episodes(log.episodes.returns.tolist())
            self._notify("on_episodes", log.episodes)
        self._notify("on_step", log)
        if progress.updates > self._initial_updates:  # by now everything is compiled
            self._rate_timer_start = (progress.steps, time.monotonic())

    def _finalize_run(self) -> None:
        try:
            self._notify("on_training_end")
            self.is_finished = not self.is_interrupted
        finally:
            if self.progress.steps == self._checkpoint_step:  # otherwise saving has failed
                self._notify("on_end")

    def _notify(self, event: str, *arguments: object) -> None:
        for method in self._methods[event]:
            method(self, *arguments)

    def _notify_without_recursion(self, event: str, argument: object) -> None:
        for method in self._methods[event]:
            if method not in self._logging_methods:
                self._logging_methods.append(method)
                try:
                    method(self, argument)
                finally:
                    self._logging_methods.pop()


def _find_overrides(callbacks: Sequence[Callback], name: str) -> list[Callable[..., Any]]:
    """Return the callbacks' own methods `name`. An inherited one then costs nothing on a step."""
    methods = [getattr(callback, name) for callback in callbacks]
    default = getattr(Callback, name)
    return [method for method in methods if getattr(method, "__func__", None) is not default]


def _convert_metric(tag: object, value: Any) -> float:
    array = np.asarray(value)
    if not isinstance(tag, str) or array.size != 1 or array.dtype.kind in "OSUc":
        raise UserError(
            f"log_metrics takes one number for each string tag, not {tag!r}: {value!r:.200}."
        )
    return float(array.item())


def get_training_state(learner: Learner, driver: Driver) -> TrainingState:
    """Return the arrays that a checkpoint holds."""
    state = learner.state
    return TrainingState(
        state.agent, state.buffer, state.key, driver.state, is_append_only(learner.buffer)
    )
