"""The environment contract, applied once to the simulators of any backend stepped from Python."""

from collections.abc import Mapping
from typing import Self

import jax
import numpy as np
from gymnasium import spaces

from jaxrl.envs.actions import ActionCodec, make_action_codec
from jaxrl.envs.backends.base import EnvRequest, RawStep, Simulators
from jaxrl.envs.casts import FLOAT32_MAX
from jaxrl.envs.masks import convert_mask, find_mask
from jaxrl.envs.spaces import make_observation_encoder
from jaxrl.envs.stacking import StepStacker
from jaxrl.errors import NonFiniteError, UserError
from jaxrl.protocols import Environment, JaxEnvironment
from jaxrl.types import ACTION_MASK, Array, EnvSpec, TimeStep, Tree, split_mask
from jaxrl.workers.cancellation import apply_stop_timeout


class HostEnv(Environment):
    """An `Environment` that is stepped from Python, and closed at the end of a `with` block.

    Attributes:
        observation_space: The space of one batch element's observations, before they are encoded.
        action_codec: Converts an agent's actions to the simulators' own. An environment whose
            simulators run in other processes does not have one.
        jax_env: The pure environment behind this one, or None if it is not written in JAX.
    """

    observation_space: spaces.Space
    action_codec: ActionCodec
    jax_env: JaxEnvironment | None = None

    def step(self, action: Array) -> TimeStep:
        """Steps all N environments with actions `[N, ...]`, and waits for their timestep."""
        self.send(action)
        return self.recv()

    def render(self) -> np.ndarray | None:
        """Returns the first copy's RGB image `[H, W, 3]`, or None if it cannot render."""
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()


class BatchedEnv(HostEnv):
    """Applies episode boundaries, time limits, masks, reward clipping and observation encoding.

    Args:
        simulators: The backend's simulators, which this object closes.
        request: What they were built from.
    """

    def __init__(self, simulators: Simulators, request: EnvRequest) -> None:
        self.num_envs = len(request.seeds) * simulators.num_agents
        self.action_codec = make_action_codec(simulators.action_space)
        self._encoder = make_observation_encoder(
            simulators.observation_space, request.observation_layout, request.behavior_version
        )
        self._stacker = StepStacker(simulators.observation_space, request.behavior_version)
        self.observation_space = simulators.observation_space
        self._simulators = simulators
        self._num_agents = simulators.num_agents
        self._behavior_version = request.behavior_version
        self._clip_rewards = request.atari is not None and request.atari.clip_rewards
        self._enforced_time_limit = None
        if not simulators.applies_time_limit:
            self._enforced_time_limit = request.time_limit or simulators.time_limit

        self._all_ids = np.arange(self.num_envs)
        self._is_between_episodes = np.ones(self.num_envs, bool)
        self._returns = np.zeros(self.num_envs)
        self._lengths = np.zeros(self.num_envs, np.int64)
        self._lives = np.zeros(self.num_envs, np.int64)
        self._steps_since_restart = np.zeros(self.num_envs, np.int64)

        # Only a real observation shows whether there is a mask. `reset` returns this timestep
        # until an action is sent, so that building an environment consumes no episode.
        self._has_mask: bool | None = None
        self._initial_timestep: TimeStep | None = None
        self._initial_timestep = self.reset()
        self.spec = EnvSpec(
            frame=jax.tree.map(
                lambda batch: jax.ShapeDtypeStruct(batch.shape[1:], batch.dtype),
                self._initial_timestep.observation,
            ),
            frame_stack=request.frame_stack,
            clipped_rewards=self._clip_rewards,
            time_limit=self._enforced_time_limit or simulators.time_limit,
            num_agents=self._num_agents,
            observation_space=simulators.observation_space,
            action_space=simulators.action_space,
            **self.action_codec.get_spec_fields(),
            **self._encoder.get_spec_fields(),
        )

    def reset(self) -> TimeStep:
        if self._initial_timestep is not None:
            return self._initial_timestep
        self._is_between_episodes[:] = True
        action_spec = EnvSpec(None, **self.action_codec.get_spec_fields()).action
        return self.step(np.zeros((self.num_envs, *action_spec.shape), action_spec.dtype))

    def send(self, action: Array, env_ids: np.ndarray | None = None) -> None:
        self._initial_timestep = None
        self._sent_ids = self._all_ids if env_ids is None else np.asarray(env_ids, np.intp)
        action = np.asarray(action)
        self.action_codec.check_action(action, len(self._sent_ids))
        self._sent_action = self.action_codec.decode(action)
        self._restart = self._find_restarts(self._sent_ids)
        self._start_step()

    @apply_stop_timeout
    def recv(self) -> TimeStep:
        raw = self._simulators.step(self._sent_action, self._sent_ids, self._restart)
        if not isinstance(raw, RawStep):
            raw = self._stacker.stack(raw)
        return self._make_timestep(raw, self._sent_ids)

    @apply_stop_timeout
    def render(self) -> np.ndarray | None:
        return self._simulators.render()

    @apply_stop_timeout
    def close(self) -> None:
        self._simulators.close()

    @apply_stop_timeout  # unlike `send`, which also waits for the device to compute the actions
    def _start_step(self) -> None:
        self._simulators.send(self._sent_action, self._sent_ids, self._restart)

    def _find_restarts(self, env_ids: np.ndarray) -> np.ndarray:
        """A copy restarts once none of its agents is in an episode."""
        is_between_episodes = self._is_between_episodes[env_ids]
        if self._num_agents == 1:
            return is_between_episodes
        if len(env_ids) != len(np.unique(env_ids // self._num_agents)) * self._num_agents:
            raise UserError("The agents of one environment must all step together.")
        is_finished = is_between_episodes.reshape(-1, self._num_agents).all(axis=1)
        return is_finished.repeat(self._num_agents)

    def _make_timestep(self, raw: RawStep, env_ids: np.ndarray) -> TimeStep:
        first = self._is_between_episodes[env_ids]
        is_ending = np.logical_or(raw.terminated, raw.truncated) & ~first
        if raw.is_absent is not None:
            first |= raw.is_absent
            is_ending |= raw.is_absent
        episode_length = _increment_counts(self._lengths, env_ids, reset=first)
        if self._enforced_time_limit is not None:
            step_count = episode_length
            if self._num_agents > 1:  # an agent may have joined late
                step_count = _increment_counts(self._steps_since_restart, env_ids, self._restart)
            is_ending |= step_count >= self._enforced_time_limit
        self._is_between_episodes[env_ids] = is_ending
        last = is_ending & ~first

        observation = self._encode_observation(raw, last)
        reward = np.where(first, 0.0, _flatten_reward(np.asarray(raw.reward), len(env_ids)))
        check_finite(observation, reward, env_ids)

        ends_return = raw.terminated
        if raw.lives is not None:
            ends_return = ends_return | (raw.lives < self._lives[env_ids])
            self._lives[env_ids] = raw.lives

        episode_return = self._returns[env_ids] + reward
        if raw.episode_return is not None:
            is_recorded = ~np.isnan(raw.episode_return)
            episode_return[is_recorded] = raw.episode_return[is_recorded]
        episode_return[first] = 0.0
        self._returns[env_ids] = episode_return

        return TimeStep(
            observation=observation,
            reward=(reward.clip(-1, 1) if self._clip_rewards else reward).astype(np.float32),
            discount=(first | np.logical_not(ends_return)).astype(np.float32),
            first=first,
            last=last,
            episode_return=episode_return,
            episode_length=episode_length,
            info=_select_scalars(raw.info or {}) or None,
        )

    def _encode_observation(self, raw: RawStep, last: np.ndarray) -> Tree:
        observation = self._encoder(raw.observation)
        _, mask = split_mask(observation)
        if mask is None:
            mask = self._find_separate_mask(raw, len(last))
            if mask is None:
                return observation
            observation = {"observation": observation, ACTION_MASK: mask}
        self.action_codec.check_mask(mask, last)
        return observation

    def _find_separate_mask(self, raw: RawStep, batch_size: int) -> np.ndarray | None:
        """The first reset fixes the observation's structure, and so whether it has a mask."""
        mask = raw.action_mask
        if mask is None and raw.info:
            mask = find_mask(raw.info, self._behavior_version)
        if self._has_mask is None:
            self._has_mask = mask is not None
        if mask is None:
            if not self._has_mask:
                return None
            return np.ones((batch_size, *self.spec.frame[ACTION_MASK].shape), bool)
        mask = convert_mask(mask, batch_rank=1)
        if self._has_mask:
            return mask
        if not mask.all():
            raise UserError(
                "The environment returned an action mask from step, but none from reset. Return "
                f"{ACTION_MASK!r} in the info of reset too, with ones if every action is legal. "
                "A wrapper in --wrappers can add it."
            )
        return None


def check_finite(observation: Tree, reward: Array, env_ids: np.ndarray) -> None:
    """Raises `NonFiniteError`, naming the environment and the array, for a NaN or an infinity."""
    # On the per-step path, `count_nonzero` is several times faster than `all`.
    for array in jax.tree.leaves(observation):
        if array.dtype.kind == "f" and np.count_nonzero(np.isfinite(array)) < array.size:
            named_arrays = jax.tree.leaves_with_path({"observation": observation})
            path = next(path for path, leaf in named_arrays if leaf is array)
            name = jax.tree_util.keystr(path, simple=True, separator=".")
            raise _make_non_finite_error(name, np.isfinite(array), env_ids)
    is_finite = np.abs(reward) <= FLOAT32_MAX
    if np.count_nonzero(is_finite) < is_finite.size:
        raise _make_non_finite_error("reward", is_finite, env_ids)


def _make_non_finite_error(name: str, is_finite: Array, env_ids: np.ndarray) -> NonFiniteError:
    env_id = env_ids[np.argwhere(~is_finite)[0, 0]]
    return NonFiniteError(f"Environment {env_id} returned a NaN or infinite {name}.")


def _increment_counts(counts: np.ndarray, env_ids: np.ndarray, reset: np.ndarray) -> np.ndarray:
    """Adds 1 to `counts[env_ids]`, or sets them to 0 where `reset`, and returns a copy of them."""
    updated = counts[env_ids] + 1
    updated[reset] = 0
    counts[env_ids] = updated
    return updated


def _flatten_reward(reward: np.ndarray, batch_size: int) -> np.ndarray:
    if reward.ndim <= 1:
        return reward
    if reward.size != batch_size:
        raise UserError(f"The reward must be one number, not an array of shape {reward.shape[1:]}.")
    return reward.ravel()


def _select_scalars(info: Mapping[str, object]) -> dict[str, Array]:
    return {
        name: value.astype(float)
        for name, value in info.items()
        if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "biuf"
    }
