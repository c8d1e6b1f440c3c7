"""The loop beside environments that step on the host, for one run or for vectorized trials.

R counts the trials. Arrays have a leading axis [R] if the learner is a `StackedLearner`, and lack
it otherwise; shapes below write it as `...`.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import jax
import numpy as np

from jaxrl.ops.trees import index_tree
from jaxrl.runner.collect import EnvGroup, ScheduledExploration, make_actor_state
from jaxrl.runner.learner import Learner
from jaxrl.runner.progress import Progress
from jaxrl.runner.update_schedule import UpdateSchedule
from jaxrl.types import Array, EnvSpec, TimeStep


class Stepper(Protocol):
    """The part of an `Environment` that the loop uses."""

    def send(self, action: Array, env_ids: np.ndarray | None = None) -> None: ...

    def recv(self) -> TimeStep: ...


class GroupStep(NamedTuple):
    """A step that one group of environments has finished.

    Attributes:
        first_env_index: The index of the group's first environment.
        timestep: The timesteps [..., G] that followed, without their observations.
    """

    first_env_index: int
    timestep: TimeStep


class Counters:
    """The counters of `Progress` that the loop advances, as integer arrays [...]."""

    def __init__(self, progress: Progress | Sequence[Progress]) -> None:
        self._progresses = np.asarray(progress, object)
        self.steps = self._gather_counter("steps")
        self.timesteps = self._gather_counter("timesteps")
        self.updates = self._gather_counter("updates")

    def write_back(self, index: int | tuple[()] = ()) -> None:
        """Copy the counters of the trial at `index` to its `Progress`."""
        progress = self._progresses[index]
        progress.steps = int(self.steps[index])
        progress.timesteps = int(self.timesteps[index])
        progress.updates = int(self.updates[index])

    def _gather_counter(self, name: str) -> np.ndarray:
        values = [getattr(progress, name) for progress in self._progresses.flat]
        return np.reshape(values, self._progresses.shape).astype(np.int64)


def init_env_groups(
    learner: Learner, spec: EnvSpec, key: jax.Array, timestep: TimeStep, group_count: int
) -> list[EnvGroup]:
    """Divide one run's environments into equal groups, given their first timesteps [N]."""
    env_ids = np.arange(len(timestep.first), dtype=np.int32).reshape(group_count, -1)
    groups = []
    for index, stream_ids in enumerate(env_ids):
        group_key = jax.random.fold_in(key, index) if index else key
        actor = make_actor_state(learner.agent, spec, len(stream_ids), group_key)
        group = EnvGroup(
            # Placed from the start, or the second step would compile again.
            actor=jax.device_put(actor, learner.placement),
            stream_ids=jax.device_put(stream_ids, learner.buffer_placement),
            timestep=index_tree(timestep._replace(info=None), stream_ids),
        )
        groups.append(group)
    return groups


class HostLoop:
    """Acts, stores and learns on the device, while environments step on the host.

    Updates from replay always run while environments step. With two groups of environments, one
    also steps while the other acts. An update on a rollout runs between two steps, because the
    policy must not lag. The order of all this work is fixed, so timing never changes a result.
    """

    def __init__(
        self,
        learner: Learner,
        schedule: UpdateSchedule,
        env: Stepper,
        groups: Sequence[EnvGroup],
        counters: Counters,
    ) -> None:
        self._learner = learner
        self._schedule = schedule
        self._env = env
        self._groups = list(groups)
        self._counters = counters
        self._group_size = groups[0].stream_ids.shape[-1]
        self._env_ids = [None] if len(groups) == 1 else self._list_env_ids()
        self._updates_per_dispatch = schedule.get_max_updates(self._group_size)
        self._stepping_index: int | None = None
        self._finished_steps: list[GroupStep] = []

    def step(self) -> None:
        """Act once in every environment, and make the updates that are then due."""
        for index, group in enumerate(self._groups):
            actor, action = self._learner.act_and_store(group, self._get_exploration())
            self._groups[index] = group._replace(actor=actor)
            if self._stepping_index is None:
                self._send_actions(index, action)
                self._learn_from_replay()
            else:
                self._learn_from_replay()
                self._receive_step()
                self._send_actions(index, action)

        counters = self._counters
        counters.timesteps += 1
        is_rollout_complete = self._schedule.is_rollout_complete(counters.timesteps.item(0))
        if is_rollout_complete or len(self._groups) == 1:
            self._receive_step()
        if is_rollout_complete:
            self._learner.finish_rollout(self._groups, self._get_exploration())
            counters.updates += 1

    def pop_finished_steps(self) -> list[GroupStep]:
        """Return the steps that have finished since the previous call, in order."""
        finished_steps = self._finished_steps
        self._finished_steps = []
        return finished_steps

    def _list_env_ids(self) -> list[np.ndarray]:
        return list(np.arange(len(self._groups) * self._group_size).reshape(-1, self._group_size))

    def _get_exploration(self) -> ScheduledExploration:
        steps = self._counters.steps
        is_random = np.asarray(self._schedule.acts_at_random(steps))
        return ScheduledExploration(steps.astype(np.float32), is_random)

    def _send_actions(self, index: int, action: jax.Array) -> None:
        self._env.send(action, self._env_ids[index])
        self._stepping_index = index

    def _receive_step(self) -> None:
        index = self._stepping_index
        assert index is not None
        timestep = self._env.recv()
        self._stepping_index = None
        self._groups[index] = self._groups[index]._replace(timestep=timestep._replace(info=None))
        self._counters.steps += self._group_size - timestep.first.sum(axis=-1)
        self._finished_steps.append(
            GroupStep(index * self._group_size, timestep._replace(observation=None))
        )

    def _learn_from_replay(self) -> None:
        if self._schedule.is_on_policy:
            return
        counters = self._counters
        pending_steps = self._schedule.get_pending_steps(counters.steps, counters.updates)
        due_count = self._schedule.count_replay_updates(pending_steps)
        update_count = np.maximum(due_count, 0).astype(np.int32)
        self._learner.learn_from_replay(update_count, counters.steps, self._updates_per_dispatch)
        counters.updates += update_count
