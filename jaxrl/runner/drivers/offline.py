"""The offline driver: learning from a dataset, with no acting."""

from collections.abc import Callable, Iterable

import jax
import numpy as np

from jaxrl.ops.trees import concatenate_trees, index_tree
from jaxrl.runner.drivers.base import DriverLog
from jaxrl.runner.learner import Learner
from jaxrl.runner.progress import Progress
from jaxrl.types import Experience

CHUNK_TIMESTEPS = 1024
PADDING_TIMESTEPS = 2 * CHUNK_TIMESTEPS  # the most that `fill_replay` adds to a dataset
MAX_UPDATES = 50  # between two returns to Python, where a stop signal is noticed


class OfflineDriver:
    """Updates from a replay that `fill_replay` has filled. A step is an update."""

    state = None

    def __init__(self, learner: Learner, fill_buffer: Callable[[], None]) -> None:
        """A resume calls `fill_buffer` if the checkpoint's replay is damaged."""
        self._learner = learner
        self.fill_buffer = fill_buffer

    def start(self, progress: Progress) -> None:
        self._progress = progress

    def advance(self, max_steps: int) -> DriverLog:
        update_count = min(max_steps, MAX_UPDATES)
        self._learner.learn_from_replay(update_count, self._progress.steps, MAX_UPDATES)
        jax.block_until_ready(self._learner.policy)
        self._progress.steps += update_count
        self._progress.updates += update_count
        return DriverLog()

    def close(self) -> None:
        """Do nothing: there are no workers."""


def fill_replay(
    learner: Learner,
    episodes: Iterable[Experience],
    check_cancelled: Callable[[], None] = lambda: None,
) -> None:
    """Stream episodes [T, ...] into a replay of one stream, in chunks of one size."""

    def add_whole_chunks(experience: Experience) -> Experience:
        """Return the timesteps that are left over."""
        while len(experience.first) >= CHUNK_TIMESTEPS:
            check_cancelled()
            learner.add(index_tree(experience, np.s_[:CHUNK_TIMESTEPS, None]))
            jax.block_until_ready(learner.state.buffer)  # or every chunk would queue up in memory
            experience = index_tree(experience, np.s_[CHUNK_TIMESTEPS:])
        return experience

    pending = []
    pending_count = 0
    for episode in episodes:
        pending.append(episode)
        pending_count += len(episode.first)
        if pending_count >= CHUNK_TIMESTEPS:
            pending = [add_whole_chunks(concatenate_trees(pending))]
            pending_count %= CHUNK_TIMESTEPS
    # Copies of a `first` timestep are never sampled. They fill the last chunk, and complete the
    # n-step windows of the last episode.
    padding = index_tree(episode, np.zeros(PADDING_TIMESTEPS - pending_count, int))
    add_whole_chunks(concatenate_trees([*pending, padding]))
