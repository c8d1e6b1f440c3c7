"""Drivers that advance R trials at once, as one program under `vmap`."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Protocol

import jax
import numpy as np

from jaxrl.envs.shared import DeferredEnv, SharedEnv
from jaxrl.errors import Interrupted, NonFiniteError
from jaxrl.ops.trees import index_tree, stack_trees
from jaxrl.runner.drivers.base import DriverLog, make_driver_log
from jaxrl.runner.drivers.compiled import MAX_CHUNK_STEPS, CompiledDriver, run_chunk
from jaxrl.runner.drivers.host import HostDriver, stack_group_steps
from jaxrl.runner.host_loop import Counters, HostLoop
from jaxrl.runner.loop import LoopState
from jaxrl.runner.run import Run
from jaxrl.runner.stacked_learner import StackedLearner, index_on_device, stack_on_device

# The most timesteps between two calls of each trial's callbacks, which take Python time.
MAX_CHUNK_TIMESTEPS = 128

# For each active trial by its index: what it has just done, or the error that ends it.
type TrialOutcomes = dict[int, DriverLog | Exception]

_run_chunks = jax.jit(
    jax.vmap(partial(run_chunk, axis_name="trial"), axis_name="trial"), donate_argnums=1
)


class VectorizedDriver(Protocol):
    """Does the work of several runs' drivers, and keeps each run's counters current.

    Attributes:
        interruption: The simulators' error, or None. The learners' states are still valid.
    """

    interruption: Exception | None

    def advance(self, max_steps: np.ndarray) -> TrialOutcomes:
        """Act and learn until a trial has taken its `max_steps` [R]; 0 marks one that has ended."""

    def close(self) -> None:
        """Release the environments."""


def get_program_key(run: Run) -> Hashable | None:
    """Return a key that is equal for runs that can share a driver, or None if this one cannot."""
    driver = run.driver
    learner = run.learner
    if learner.buffer_placement != learner.placement:
        return None
    if type(driver) is CompiledDriver:
        return jax.tree.structure(driver.loop)  # a float can change it, as a clip of 0 does
    if type(driver) is HostDriver and isinstance(driver.env, DeferredEnv):
        schedule = driver.schedule
        return (
            jax.tree.structure((learner.agent, learner.buffer, schedule)),
            schedule.get_max_updates(driver.env.num_envs),  # fewer updates would wait for more
            run.progress.timesteps % (schedule.rollout_length or 1),
        )
    return None


def make_vectorized_driver(runs: Sequence[Run]) -> VectorizedDriver:
    """Start the driver for runs that have the same `get_program_key`."""
    if isinstance(runs[0].driver, CompiledDriver):
        return _VectorizedCompiledDriver(runs)
    return _VectorizedHostDriver(runs)


class _VectorizedCompiledDriver:
    interruption = None

    def __init__(self, runs: Sequence[Run]) -> None:
        self._drivers = _get_drivers(runs, CompiledDriver)
        for run in runs:
            run.driver.start(run.progress)
        self._learner = StackedLearner([run.learner for run in runs])
        loops = stack_trees(driver.loop for driver in self._drivers)
        self._loop = jax.device_put(loops, self._learner.placement)
        self._collector = stack_on_device([driver.state for driver in self._drivers])

    def advance(self, max_steps: np.ndarray) -> TrialOutcomes:
        learner = self._learner
        learner.collect_states()
        state = LoopState(learner.state, self._collector)
        limits = np.minimum(max_steps, MAX_CHUNK_STEPS).astype(np.int32)
        (learner.state, self._collector), results = _run_chunks(self._loop, state, limits)
        learner.publish_states()
        results = jax.device_get(results)
        outcomes: TrialOutcomes = {}
        for index in np.flatnonzero(max_steps).tolist():
            driver = self._drivers[index]
            driver.state = index_on_device(self._collector, index)
            try:
                outcomes[index] = driver.process_chunk(index_tree(results, index))
            except NonFiniteError as error:
                outcomes[index] = error
        return outcomes

    def close(self) -> None:
        """Do nothing: the environments are arrays."""


class _VectorizedHostDriver:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.interruption: Exception | None = None
        self._runs = runs
        self._check_cancelled: Callable[[], None] = runs[0].check_cancelled
        drivers = _get_drivers(runs, HostDriver)
        with contextlib.ExitStack() as on_failure:
            factories = [x.env.factory for x in drivers if isinstance(x.env, DeferredEnv)]
            self._env = SharedEnv(factories)
            on_failure.callback(self._env.close)
            groups_by_trial = [
                driver.start_episodes(self._env.get_trial_env(index))
                for index, driver in enumerate(drivers)
            ]
            on_failure.pop_all()
        groups = stack_on_device(groups_by_trial)
        schedule = stack_trees(driver.schedule for driver in drivers)
        self._learner = StackedLearner([run.learner for run in runs])
        self._counters = Counters([run.progress for run in runs])
        self._loop = HostLoop(self._learner, schedule, self._env, groups, self._counters)

    def advance(self, max_steps: np.ndarray) -> TrialOutcomes:
        is_active = max_steps > 0
        self._env.is_active = is_active.copy()
        self._learner.collect_states()
        self._run_chunk(np.where(is_active, self._counters.steps + max_steps, np.inf))
        self._learner.publish_states()

        steps = self._loop.pop_finished_steps()
        first_env_indices, timesteps = stack_group_steps(steps) if steps else (None, None)
        outcomes: TrialOutcomes = {}
        for index in np.flatnonzero(is_active).tolist():
            run = self._runs[index]
            run.learner.unlogged_updates += int(
                self._counters.updates[index] - run.progress.updates
            )
            self._counters.write_back(index)
            if index in self._env.errors:
                outcomes[index] = self._env.errors[index]
            elif first_env_indices is None:
                outcomes[index] = DriverLog()
            else:
                trial_timesteps = index_tree(timesteps, np.s_[:, index])
                steps = run.progress.steps
                outcomes[index] = make_driver_log(trial_timesteps, steps, first_env_indices)
        return outcomes

    def close(self) -> None:
        self._env.close()

    def _run_chunk(self, end_steps: np.ndarray) -> None:
        try:
            for _ in range(MAX_CHUNK_TIMESTEPS):
                self._check_cancelled()
                self._loop.step()
                if (self._counters.steps >= end_steps).any():
                    return
        except Interrupted:
            pass  # each trial raises it again, once its steps are counted
        except jax.errors.JaxRuntimeError:
            raise  # the state that was donated to the program is lost
        except Exception as error:  # in the simulators, which do not say whose fault it is
            self.interruption = error


def _get_drivers[D](runs: Sequence[Run], driver_type: type[D]) -> list[D]:
    return [run.driver for run in runs if isinstance(run.driver, driver_type)]
