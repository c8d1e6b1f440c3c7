"""Turning the experience that actors send into a learner's updates."""

from typing import Protocol

import jax
import numpy as np

from jaxrl.buffers.base_replay import BaseReplay
from jaxrl.ops.trees import concatenate_trees, index_tree
from jaxrl.runner.learner import Learner
from jaxrl.runner.progress import Progress
from jaxrl.runner.update_schedule import UpdateSchedule
from jaxrl.types import Array, Experience


class ExperienceConsumer(Protocol):
    """Stores experience in a learner's buffer, and makes the updates that are then due."""

    def add(
        self, progress: Progress, env_ids: range, experience: Experience, priority: Array | None
    ) -> None:
        """Take one `RolloutResult`'s experience and priorities, and count the updates."""


class ReplayConsumer:
    """Updates keep pace with inserts, so the replay ratio holds whichever side is faster."""

    def __init__(self, learner: Learner, schedule: UpdateSchedule, prefetch: int) -> None:
        """`prefetch` updates are made at a time."""
        self._learner = learner
        self._schedule = schedule
        self._prefetch = prefetch
        can_prefetch = isinstance(learner.buffer, BaseReplay)
        self._learn = learner.learn_prefetched if can_prefetch else learner.learn_from_replay

    def add(
        self, progress: Progress, env_ids: range, experience: Experience, priority: Array | None
    ) -> None:
        self._learner.add_to_streams(np.array(env_ids), experience, priority)
        pending_steps = self._schedule.get_pending_steps(progress.steps, progress.updates)
        update_count = int(self._schedule.count_replay_updates(pending_steps))
        for _ in range(update_count // self._prefetch):
            self._learn(self._prefetch, progress.steps)
            progress.updates += self._prefetch


class RolloutConsumer:
    """Rollouts wait until there are as many as the learner's buffer has streams."""

    def __init__(self, learner: Learner, frame_stack: int) -> None:
        self._learner = learner
        self._rollout_length = learner.buffer.rollout_length
        self._batch_width = learner.buffer.num_streams
        self._frame_stack = frame_stack
        self._tails: dict[range, Experience] = {}  # each actor's last `frame_stack` timesteps
        self._pending: list[Experience] = []

    def add(
        self, progress: Progress, env_ids: range, experience: Experience, priority: Array | None
    ) -> None:
        self._pending.append(self._prepend_history(env_ids, experience))
        while sum(rollout.first.shape[1] for rollout in self._pending) >= self._batch_width:
            rollouts = concatenate_trees(self._pending, axis=1)
            batch = index_tree(rollouts, np.s_[:, : self._batch_width])
            self._pending = [index_tree(rollouts, np.s_[:, self._batch_width :])]
            self._learner.add(index_tree(batch, np.s_[:-1]))
            self._learner.learn_from_rollout(index_tree(batch, np.s_[-1:]))
            progress.updates += 1

    def _prepend_history(self, env_ids: range, experience: Experience) -> Experience:
        """Return `experience` [T + 1, N] after the timesteps that its first frame stack needs."""
        tail = self._tails.get(env_ids)
        if tail is None:
            tail = index_tree(experience, np.zeros(self._frame_stack, int))
        frame_count = len(jax.tree.leaves(experience.frame)[0])
        if frame_count == self._rollout_length:  # the actor sent the first frame last time
            frames = concatenate_trees([index_tree(tail.frame, np.s_[-1:]), experience.frame])
            experience = experience._replace(frame=frames)
        extended = concatenate_trees([index_tree(tail, np.s_[:-1]), experience])
        self._tails[env_ids] = index_tree(extended, np.s_[self._rollout_length :])
        return extended
