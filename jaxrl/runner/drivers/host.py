"""The host driver: environments step on the host while the device learns."""

from collections.abc import Callable, Sequence

import jax
import numpy as np

from jaxrl.ops.trees import stack_trees
from jaxrl.protocols import Environment
from jaxrl.runner.collect import EnvGroup, reset_decorrelated
from jaxrl.runner.drivers.base import DriverLog, make_driver_log
from jaxrl.runner.host_loop import Counters, GroupStep, HostLoop, init_env_groups
from jaxrl.runner.learner import Learner
from jaxrl.runner.progress import Progress
from jaxrl.runner.update_schedule import UpdateSchedule
from jaxrl.types import TimeStep


class HostDriver:
    """Runs a `HostLoop`, one timestep of each environment for each `advance`.

    Attributes:
        schedule: When updates are due.
        env: The environments.
        group_count: The groups of environments that take turns to act and to step.
    """

    state = None

    def __init__(
        self,
        learner: Learner,
        schedule: UpdateSchedule,
        env: Environment,
        key: jax.Array,
        decorrelation_steps: int = 0,
        check_cancelled: Callable[[], None] = lambda: None,
        group_count: int = 1,
    ) -> None:
        self.schedule = schedule
        self.env = env
        self.group_count = group_count
        self._learner = learner
        self._key = jax.device_put(key, learner.placement)
        self._decorrelation_steps = decorrelation_steps
        self._check_cancelled = check_cancelled

    def start(self, progress: Progress) -> None:
        self._progress = progress
        self._counters = Counters(progress)
        groups = self.start_episodes(self.env)
        self._loop = HostLoop(self._learner, self.schedule, self.env, groups, self._counters)

    def start_episodes(self, env: Environment) -> list[EnvGroup]:
        """Reset `env`, which may replace this driver's own, and return its groups."""
        learner = self._learner
        timestep = reset_decorrelated(
            learner.agent,
            learner.policy,
            env,
            self._key,
            self._decorrelation_steps,
            self._check_cancelled,
        )
        return init_env_groups(learner, env.spec, self._key, timestep, self.group_count)

    def advance(self, max_steps: int) -> DriverLog:
        self._loop.step()
        self._counters.write_back()
        first_env_indices, timesteps = stack_group_steps(self._loop.pop_finished_steps())
        return make_driver_log(timesteps, self._progress.steps, first_env_indices)

    def close(self) -> None:
        """Do nothing: the environment belongs to whoever opened it."""


def stack_group_steps(steps: Sequence[GroupStep]) -> tuple[np.ndarray, TimeStep]:
    """Return T steps' first environment indices [T], and their timesteps [T, ..., G]."""
    first_env_indices = np.array([step.first_env_index for step in steps])
    if len(steps) == 1 and steps[0].timestep.first.ndim == 1:
        return first_env_indices, steps[0].timestep  # a log takes [G] too, with no copy
    return first_env_indices, stack_trees(step.timestep for step in steps)
