"""Adapts PettingZoo's parallel environments to a batch with one slot for each agent."""

import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from jaxrl.envs.actions import make_action_codec, unbatch_actions
from jaxrl.envs.backends.base import EnvRequest, RawStep, Simulators
from jaxrl.envs.masks import convert_mask, find_mask
from jaxrl.errors import UserError
from jaxrl.types import ACTION_MASK, Tree, split_mask


@dataclass
class _EnvInstance:
    """One parallel environment, its active agents, and each agent's latest observation."""

    env: Any
    seed: int | None
    active_agents: set[str] = field(default_factory=set)
    observations: dict[str, Tree] = field(default_factory=dict)


class PettingZooAdapter(Simulators):
    """Gives all agents one observation space and one action space, so one network plays them all.

    Observations are padded with zeros, and the actions that an agent lacks are masked.

    Args:
        envs: One `ParallelEnv` for each copy.
        request: What they were built from.
        resources: Is closed with this object.
    """

    def __init__(
        self, envs: Sequence[Any], request: EnvRequest, resources: contextlib.ExitStack
    ) -> None:
        self._resources = resources
        self._agents = list(envs[0].possible_agents)
        if hasattr(envs[0], "agent_iter"):
            raise UserError("This PettingZoo environment is turn-based. Use its parallel_env.")
        if any(list(env.possible_agents) != self._agents for env in envs):
            raise UserError("All copies of a PettingZoo environment must have the same agents.")
        self._copies = [
            _EnvInstance(env, seed) for env, seed in zip(envs, request.seeds, strict=True)
        ]
        self._behavior_version = request.behavior_version
        self._observation_spaces = {
            agent: _remove_mask_space(envs[0].observation_space(agent)) for agent in self._agents
        }
        self._action_spaces = {agent: envs[0].action_space(agent) for agent in self._agents}

        self.num_agents = len(self._agents)
        self.observation_space = _unify_observation_spaces([*self._observation_spaces.values()])
        self.action_space = _unify_action_spaces([*self._action_spaces.values()])
        self._agents_to_pad = {
            agent
            for agent, space in self._observation_spaces.items()
            if space != self.observation_space
        }
        self._placeholder = _make_placeholder(self.observation_space)

    def step(self, action: Tree, env_ids: np.ndarray, restart: np.ndarray) -> Iterator[RawStep]:
        actions = unbatch_actions(self.action_space, action)
        for start in range(0, len(env_ids), self.num_agents):
            env_copy = self._copies[env_ids[start] // self.num_agents]
            if restart[start]:
                yield from self._reset_copy(env_copy)
            else:
                yield from self._step_copy(env_copy, actions[start : start + self.num_agents])

    def render(self) -> np.ndarray | None:
        env = self._copies[0].env
        return np.asarray(env.render()) if getattr(env, "render_mode", None) else None

    def close(self) -> None:
        self._resources.close()

    def _reset_copy(self, env_copy: _EnvInstance) -> Iterator[RawStep]:
        observations, infos = env_copy.env.reset(seed=env_copy.seed)
        env_copy.seed = None  # later episodes continue the environment's generator
        env_copy.active_agents = set(env_copy.env.agents)
        env_copy.observations.clear()
        for agent in self._agents:
            if agent in env_copy.active_agents:
                yield self._make_step(env_copy, agent, observations, infos)
            else:
                yield self._make_absent_step(agent)

    def _step_copy(self, env_copy: _EnvInstance, action: Sequence[Any]) -> Iterator[RawStep]:
        actions = {
            agent: self._convert_action(agent, agent_action)
            for agent, agent_action in zip(self._agents, action, strict=True)
            if agent in env_copy.active_agents
        }
        observations, rewards, terminations, truncations, infos = env_copy.env.step(actions)
        env_copy.active_agents = {
            agent
            for agent in env_copy.env.agents
            if not terminations.get(agent) and not truncations.get(agent)
        }
        for agent in self._agents:
            if agent not in actions and agent not in env_copy.active_agents:
                yield self._make_absent_step(agent)
                continue
            terminated = terminations.get(agent, False)
            yield self._make_step(env_copy, agent, observations, infos)._replace(
                reward=rewards.get(agent, 0.0),
                terminated=terminated,
                truncated=agent not in env_copy.active_agents and not terminated,
            )

    def _make_step(
        self,
        env_copy: _EnvInstance,
        agent: str,
        observations: Mapping[str, Tree] | None,
        infos: Mapping[str, Any] | None,
    ) -> RawStep:
        """An agent without an observation, as at some environments' last step, repeats its last."""
        info = (infos or {}).get(agent) or {}
        observation, mask = split_mask((observations or {}).get(agent))
        if observation is not None:
            env_copy.observations[agent] = self._pad_observation(agent, observation)
        if mask is None:
            mask = find_mask(info, self._behavior_version)
        return RawStep(
            observation=env_copy.observations.get(agent, self._placeholder),
            info=info,
            action_mask=self._pad_mask(agent, mask),
        )

    def _make_absent_step(self, agent: str) -> RawStep:
        return RawStep(self._placeholder, action_mask=self._pad_mask(agent, None), is_absent=True)

    def _pad_observation(self, agent: str, observation: Tree) -> Tree:
        if agent not in self._agents_to_pad:
            return copy.deepcopy(observation)
        space = self._observation_spaces[agent]
        shape = self.observation_space.shape or ()
        if not isinstance(space, spaces.Box) or len(space.shape) != len(shape):
            observation = spaces.flatten(space, observation)
        return _pad_with_zeros(np.asarray(observation), shape)

    def _pad_mask(self, agent: str, mask: Any) -> Any:
        space = self._action_spaces[agent]
        if not isinstance(space, spaces.Discrete):
            return mask
        assert isinstance(self.action_space, spaces.Discrete)
        mask = np.ones(space.n, bool) if mask is None else convert_mask(mask)
        if len(mask) != space.n:
            raise UserError(
                f"The action mask of agent {agent!r} has {len(mask)} entries, but its action "
                f"space has {space.n} choices."
            )
        return _pad_with_zeros(mask, (int(self.action_space.n),))

    def _convert_action(self, agent: str, action: Any) -> Any:
        space = self._action_spaces[agent]
        if isinstance(space, spaces.Discrete):
            return int(action + space.start)
        if space == self.action_space:
            return action
        batch = make_action_codec(space).decode(action[: space.low.size])
        return unbatch_actions(space, batch)[0]


def _unify_observation_spaces(agent_spaces: Sequence[Any]) -> spaces.Space:
    if all(space == agent_spaces[0] for space in agent_spaces):
        return agent_spaces[0]
    are_boxes = all(isinstance(space, spaces.Box) for space in agent_spaces)
    if not are_boxes or len({len(space.shape) for space in agent_spaces}) > 1:
        agent_spaces = [cast(spaces.Box, spaces.flatten_space(space)) for space in agent_spaces]
    shape = tuple(np.max([space.shape for space in agent_spaces], axis=0).astype(int).tolist())
    if all(space.dtype == np.uint8 for space in agent_spaces):
        return spaces.Box(0, 255, shape, np.uint8)
    dtype = np.result_type(np.float32, *(space.dtype for space in agent_spaces))
    low = min(float(space.low.min(initial=0)) for space in agent_spaces)
    high = max(float(space.high.max(initial=0)) for space in agent_spaces)
    return spaces.Box(low, high, shape, dtype.type)


def _unify_action_spaces(agent_spaces: Sequence[Any]) -> spaces.Space:
    if all(isinstance(space, spaces.Discrete) for space in agent_spaces):
        return spaces.Discrete(max(space.n for space in agent_spaces))
    if all(space == agent_spaces[0] for space in agent_spaces):
        return agent_spaces[0]
    if all(isinstance(space, spaces.Box) for space in agent_spaces):
        return spaces.Box(-1, 1, (max(space.low.size for space in agent_spaces),))
    raise UserError(f"Unequal action spaces must be all Discrete or all Box, not {agent_spaces}.")


def _remove_mask_space(space: spaces.Space) -> spaces.Space:
    if not isinstance(space, spaces.Dict) or ACTION_MASK not in space.spaces:
        return space
    features, _ = split_mask(space.spaces)
    return spaces.Dict(features) if isinstance(features, dict) else features


def _make_placeholder(space: spaces.Space) -> Tree:
    """Returns an absent agent's observation: zeros, or the first category."""
    match space:
        case spaces.Discrete() | spaces.MultiDiscrete():
            return space.start
        case spaces.Dict():
            return {name: _make_placeholder(part) for name, part in space.items()}
        case spaces.Tuple():
            return tuple(_make_placeholder(part) for part in space)
    return np.zeros(space.shape or (), space.dtype)


def _pad_with_zeros(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    padded = np.zeros(shape, array.dtype)
    padded[tuple(slice(length) for length in array.shape)] = array
    return padded
