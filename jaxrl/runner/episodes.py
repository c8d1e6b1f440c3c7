"""Playing whole episodes without learning, for evaluation, videos and the applications."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import jax
import numpy as np

from jaxrl.protocols import Agent, Environment
from jaxrl.runner.collect import Collector
from jaxrl.types import TimeStep, Tree

DEFAULT_TIME_LIMIT = 27_000  # a stuck policy must not hang an environment that has no limit


class EpisodeResult(NamedTuple):
    """One finished episode.

    Attributes:
        episode_return: Its raw return; with several agents, their mean.
        length: Its agent steps; with several agents, the most that one took.
        final_info: The numbers in the `info` of its last timestep, of the first agent that ended.
    """

    episode_return: float
    length: int
    final_info: dict[str, float]


def iterate_episodes(
    agent: Agent,
    policy: Tree,
    env: Environment,
    key: jax.Array,
    episode_count: int,
    explore: float = 0.0,
    on_timestep: Callable[[TimeStep], object] = lambda timestep: None,
) -> Iterator[EpisodeResult]:
    """Play episodes in evaluation mode.

    Each copy of the environment plays a fixed share of them, because taking the first episodes to
    finish would favour short ones.

    Args:
        agent: The agent.
        policy: Its policy.
        env: The environments, which are reset before each episode.
        key: Seeds the actions, which are computed on its device.
        episode_count: The number of episodes, over all copies.
        explore: The level of exploration from 0 to 1, such as epsilon.
        on_timestep: Called with the timesteps [N] after each reset and step. It may raise.
    """
    copy_count = env.num_envs // env.spec.num_agents
    policy = jax.device_put(policy, key.sharding)
    collector = Collector(agent, env, key, env.reset(), training=False)
    for played_count in range(0, episode_count, copy_count):
        if played_count:
            collector.timestep = env.reset()
        on_timestep(collector.timestep)
        is_playing = np.arange(copy_count) < episode_count - played_count
        tracker = _EpisodeTracker(env, is_playing)
        while tracker.is_playing.any():
            collector.step_subset(policy, explore, tracker.is_playing)
            on_timestep(collector.timestep)
            tracker.update(collector.timestep)
        yield from map(tracker.get_result, np.flatnonzero(is_playing))


def average_final_info(results: Sequence[EpisodeResult]) -> dict[str, float]:
    """Return the mean of each number in `final_info`, over the episodes where it is finite."""
    values = defaultdict(list)
    for result in results:
        for name, value in result.final_info.items():
            if math.isfinite(value):
                values[name].append(value)
    return {name: fmean(values[name]) for name in sorted(values)}


class _EpisodeTracker:
    """Follows one episode of each copy to its end. Arrays are [copies, agents]."""

    def __init__(self, env: Environment, is_playing: np.ndarray) -> None:
        self.is_playing = is_playing.copy()
        self._shape = (len(is_playing), env.spec.num_agents)
        self._time_limit = env.spec.time_limit or DEFAULT_TIME_LIMIT
        self._returns = np.full(self._shape, np.nan)
        self._lengths = np.full(self._shape, np.nan)
        self._final_infos: dict[int, dict[str, float]] = {}

    def update(self, timestep: TimeStep) -> None:
        is_overdue = (timestep.episode_length >= self._time_limit) & ~timestep.last
        if is_overdue.any():
            message = f"An evaluation episode was truncated after {self._time_limit:,} steps."
            warnings.warn(message, stacklevel=2)
        has_ended = np.reshape(timestep.last | is_overdue, self._shape)
        if not has_ended.any():
            return
        self._returns[has_ended] = np.reshape(timestep.episode_return, self._shape)[has_ended]
        self._lengths[has_ended] = np.reshape(timestep.episode_length, self._shape)[has_ended]
        is_absent = np.reshape(timestep.first, self._shape)  # an agent that left or has not joined
        is_over = has_ended.any(axis=1) & (has_ended | is_absent).all(axis=1)
        for copy_index in np.flatnonzero(is_over & self.is_playing).tolist():
            agent_index = has_ended[copy_index].argmax()
            self._final_infos[copy_index] = {
                name: float(np.reshape(values, self._shape)[copy_index, agent_index])
                for name, values in (timestep.info or {}).items()
            }
        self.is_playing &= ~is_over

    def get_result(self, copy_index: int) -> EpisodeResult:
        return EpisodeResult(
            episode_return=float(np.nanmean(self._returns[copy_index])),
            length=int(np.nanmax(self._lengths[copy_index])),
            final_info=self._final_infos[copy_index],
        )
