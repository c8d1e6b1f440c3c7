"""The driver protocol, and the log that a driver returns."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from jaxrl.runner.progress import Progress
from jaxrl.types import Array, TimeStep, Tree


class Episodes(NamedTuple):
    """E finished training episodes, in order.

    Attributes:
        returns: [E], their raw returns.
        lengths: [E], their agent steps.
        steps: [E], the run's agent steps when each ended.
        env_indices: [E], the environment that played each.
    """

    returns: np.ndarray
    lengths: np.ndarray
    steps: np.ndarray
    env_indices: np.ndarray


class InfoLog(NamedTuple):
    """The numbers in the `info` of some timesteps. All arrays have one shape.

    Attributes:
        values: Each number by its name; NaN where it was absent.
        first: True after a reset, which is not an agent step.
        last: True where an episode ended.
    """

    values: Mapping[str, Array]
    first: Array
    last: Array


class DriverLog(NamedTuple):
    """What happened in one call of `Driver.advance`.

    Attributes:
        episodes: The episodes that ended, or None if none did.
        info: The environments' `info`, or None if they have none.
        metrics: The driver's own measurements by tag, whose means are logged.
    """

    episodes: Episodes | None = None
    info: InfoLog | None = None
    metrics: Mapping[str, float] = {}


class Driver(Protocol):
    """Acts and learns, a little at a time. Its constructor starts no process and takes no step.

    Attributes:
        state: Arrays that checkpoints keep, or None if it has none. Before `start`, a resume
            replaces them by the stored ones, or by None if another kind of driver saved the run.
    """

    state: Tree

    def start(self, progress: Progress) -> None:
        """Prepare to go on from `progress`, whose counters `advance` then increases."""

    def advance(self, max_steps: int) -> DriverLog:
        """Act and learn for a while: at least once, and no longer than `max_steps` needs."""

    def close(self) -> None:
        """Stop any workers. It is also called if `start` was not."""


class Outcomes(NamedTuple):
    """What followed each action in T timesteps of N environments, without the observations.

    Attributes:
        first: [T, N] or [N], true after a reset.
        last: [T, N] or [N], true where an episode ended.
        episode_return: [T, N] or [N], the raw return so far.
        episode_length: [T, N] or [N], the agent steps so far.
        info: The same shape for each number in `info`, or None.
    """

    first: Array
    last: Array
    episode_return: Array
    episode_length: Array
    info: Mapping[str, Array] | None


def count_agent_steps(outcomes: Outcomes | TimeStep) -> int:
    """Return the number of timesteps that are not resets."""
    return int(np.count_nonzero(~outcomes.first))


def make_driver_log(
    outcomes: Outcomes | TimeStep,
    steps: int,
    first_env_index: int | np.ndarray = 0,
    metrics: Mapping[str, float] | None = None,
) -> DriverLog:
    """Find the finished episodes among some outcomes.

    Args:
        outcomes: [T, N] or [N], in host memory.
        steps: The run's agent steps, these included.
        first_env_index: The index of the first of the N environments, or [T] such indices.
        metrics: The driver's own measurements.
    """
    info = InfoLog(outcomes.info, outcomes.first, outcomes.last) if outcomes.info else None
    if not outcomes.last.any():
        return DriverLog(None, info, metrics or {})
    time_indices, env_indices = np.nonzero(np.atleast_2d(outcomes.last))
    cumulative_steps = np.cumsum(np.count_nonzero(~np.atleast_2d(outcomes.first), axis=1))
    first_env_indices = np.broadcast_to(first_env_index, cumulative_steps.shape)
    episodes = Episodes(
        returns=np.atleast_2d(outcomes.episode_return)[time_indices, env_indices],
        lengths=np.atleast_2d(outcomes.episode_length)[time_indices, env_indices],
        steps=steps - cumulative_steps[-1] + cumulative_steps[time_indices],
        env_indices=first_env_indices[time_indices] + env_indices,
    )
    return DriverLog(episodes, info, metrics or {})
