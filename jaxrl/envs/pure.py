"""The environment contract, applied once to any simulator written in JAX."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl.envs.actions import ActionCodec, make_action_codec
from jaxrl.envs.backends.base import EnvRequest
from jaxrl.envs.equality import have_equal_fields
from jaxrl.envs.foreign_spaces import convert_space
from jaxrl.envs.spaces import ObservationEncoder, make_observation_encoder
from jaxrl.errors import UserError, format_suggestion
from jaxrl.ops.trees import index_tree
from jaxrl.types import (
    ACTION_MASK,
    Array,
    EnvSpec,
    ObservationLayout,
    TimeStep,
    Tree,
    is_image,
    split_mask,
)


class JaxSimulator(Protocol):
    """One environment as pure functions, with the method names that gymnax uses."""

    def observation_space(self, params: Any, /) -> Any:
        """Returns a space of Gymnasium or gymnax."""

    def action_space(self, params: Any, /) -> Any:
        """Returns a space of Gymnasium or gymnax."""

    def reset_env(self, key: jax.Array, params: Any, /) -> tuple[Tree, Tree]:
        """Returns the first observation and the state."""

    def step_env(self, key: jax.Array, state: Any, action: Any, params: Any, /) -> tuple[Any, ...]:
        """Returns the observation, the state, the reward, the terminated flag and `info`."""

    def is_truncated(self, state: Any, params: Any, /) -> Any:
        """Returns whether `state` has reached the simulator's own time limit."""


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class GymnaxEnv:
    """A `JaxEnvironment` made of copies of a gymnax environment, or of a class with its methods.

    gymnax's own `step` resets in the step that ends an episode. This class resets in the next
    one, so that the final observation has a timestep, as in every other environment.

    Attributes:
        simulator: The environment.
        params: Its parameters, which are compiled in as constants.
        num_envs: N, the number of copies.
        frame_stack: The number of frames that an agent receives.
        time_limit: Truncates episodes at this length, in addition to the simulator's own limit.
        observation_layout: Overrides how the observation space is interpreted.
        behavior_version: 1 encodes observations as runs of format version 1 saw them.
    """

    simulator: JaxSimulator
    params: Any
    num_envs: int = 1
    frame_stack: int = 1
    time_limit: int | None = None
    observation_layout: ObservationLayout = "auto"
    behavior_version: int = 2

    def __eq__(self, other: object) -> bool:
        """`jit` compares environments, and `==` fails on `params` that hold an array."""
        return have_equal_fields(self, other)

    def __hash__(self) -> int:
        return hash((type(self.simulator), self.num_envs))

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with other attributes."""
        return replace(self, **changes)

    @classmethod
    def from_request(cls, simulator: JaxSimulator, params: Any, request: EnvRequest) -> Self:
        """Builds the copies that `request` describes.

        Args:
            simulator: The environment.
            params: A dataclass of its default parameters, which the user's keyword arguments
                and time limit replace.
            request: The argument of `Backend.make`.
        """
        changes = request.get_shared_kwargs()
        if unknown := sorted(changes.keys() - vars(params).keys()):
            suggestion = format_suggestion(unknown[0], vars(params))
            raise UserError(f"It has no parameter {unknown[0]!r}.{suggestion}")
        if request.time_limit and hasattr(params, "max_steps_in_episode"):
            changes["max_steps_in_episode"] = request.time_limit
        return cls(
            simulator=simulator,
            params=replace(params, **changes),
            num_envs=len(request.seeds),
            frame_stack=request.frame_stack,
            time_limit=request.time_limit,
            observation_layout=request.observation_layout,
            behavior_version=request.behavior_version,
        )

    @property
    def spec(self) -> EnvSpec:
        """The observations and actions of one copy."""
        _, timestep = jax.eval_shape(self._reset_copy, jax.random.key(0))
        time_limit = self.time_limit or getattr(self.params, "max_steps_in_episode", None)
        spec = EnvSpec(
            timestep.observation,
            frame_stack=self.frame_stack,
            time_limit=None if time_limit is None else int(time_limit),
            **self.action_codec.get_spec_fields(),
        )
        if self.behavior_version == 1:
            return spec
        return replace(
            spec,
            observation_space=self.observation_space,
            action_space=self._action_space,
            **self._encoder.get_spec_fields(),
        )

    @cached_property
    def observation_space(self) -> spaces.Space:
        """The space of one copy's observations, before they are encoded."""
        observation, _ = jax.eval_shape(
            lambda: self.simulator.reset_env(jax.random.key(0), self.params)
        )
        with jax.ensure_compile_time_eval():
            space = convert_space(self.simulator.observation_space(self.params))
        return _fit_space(space, observation)

    @property
    def action_codec(self) -> ActionCodec:
        """Converts an agent's actions to the simulator's own."""
        return make_action_codec(self._action_space)

    def reset(self, key: jax.Array) -> tuple[Tree, TimeStep]:
        """Returns the simulators' states `[N, ...]` and their first timestep."""
        return jax.vmap(self._reset_copy)(jax.random.split(key, self.num_envs))

    def step(
        self, key: jax.Array, state: Tree, timestep: TimeStep, action: Array
    ) -> tuple[Tree, TimeStep]:
        """Returns the states and the timestep that follow `timestep`, given actions `[N, ...]`."""
        keys = jax.random.split(key, self.num_envs)
        return jax.vmap(self._step_copy)(keys, state, timestep, self.action_codec.decode(action))

    def _reset_copy(self, key: jax.Array) -> tuple[Tree, TimeStep]:
        observation, state = self.simulator.reset_env(key, self.params)
        state = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)
        observation, reward = self._encode(observation, jnp.float32(0))
        return state, TimeStep(
            observation=observation,
            reward=reward,
            discount=jnp.float32(1),
            first=jnp.bool(True),
            last=jnp.bool(False),
            episode_return=jnp.float32(0),
            episode_length=jnp.int32(0),
            info=dict.fromkeys(self._trace_info_names(key, state), jnp.float32(jnp.nan)) or None,
        )

    def _step_copy(
        self, key: jax.Array, state: Tree, previous: TimeStep, action: Tree
    ) -> tuple[Tree, TimeStep]:
        observation, state, reward, terminated, info = self.simulator.step_env(
            key, state, action, self.params
        )
        if jnp.size(reward) != 1:
            raise UserError(
                f"The reward must be one number, not an array of shape {jnp.shape(reward)}."
            )
        observation, reward = self._encode(observation, jnp.float32(reward).reshape(()))
        has_mask = split_mask(observation)[1] is not None
        if self.behavior_version >= 2 and ACTION_MASK in (info or {}) and not has_mask:
            raise UserError(
                f"reset_env returns no info, so a JAX environment must put {ACTION_MASK!r} in a "
                "dictionary observation, not in info."
            )
        terminated = jnp.bool(terminated).reshape(())
        episode_length = previous.episode_length + 1
        last = terminated | self.simulator.is_truncated(state, self.params)
        if self.time_limit is not None:
            last |= episode_length >= self.time_limit
        timestep = TimeStep(
            observation=observation,
            reward=reward,
            discount=jnp.float32(~terminated),
            first=jnp.bool(False),
            last=last,
            episode_return=previous.episode_return + reward,
            episode_length=episode_length,
            info={name: jnp.float32(info[name]) for name in _get_scalar_names(info)} or None,
        )

        def select_leaf(path: jax.tree_util.KeyPath, initial: Array, stepped: Array) -> jax.Array:
            if _is_float(stepped) and not _is_float(initial):
                name = jax.tree_util.keystr(path[1:], simple=True, separator=".")
                raise UserError(
                    f"The environment's {name} starts as an integer, then holds floats. "
                    "Return a float from reset_env."
                )
            return jnp.where(previous.last, initial, stepped).astype(initial.dtype)

        # Only one of the reset and the step is kept, so they can share the key.
        return jax.tree.map_with_path(select_leaf, self._reset_copy(key), (state, timestep))

    def _trace_info_names(self, key: jax.Array, state: Tree) -> list[str]:
        codec = self.action_codec
        action_shape = EnvSpec(None, **codec.get_spec_fields()).action.shape
        action = index_tree(codec.decode(jnp.zeros((1, *action_shape))), 0)
        *_, info = jax.eval_shape(lambda: self.simulator.step_env(key, state, action, self.params))
        return _get_scalar_names(info)

    def _encode(self, observation: Tree, reward: jax.Array) -> tuple[Tree, jax.Array]:
        """Compiled code cannot raise, so a lossy encoding makes the reward NaN."""
        if self.behavior_version == 1:
            space = self.simulator.observation_space(self.params)
            return _encode_version_1(space, observation), reward
        batch = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], observation)
        encoded, is_lossless = self._encoder.encode_traced(batch)
        if is_lossless is not None:
            reward = jnp.where(is_lossless, reward, jnp.nan)
        return index_tree(encoded, 0), reward

    @property
    def _action_space(self) -> spaces.Space:
        with jax.ensure_compile_time_eval():
            space = convert_space(self.simulator.action_space(self.params))
        if isinstance(space, spaces.Box):
            return spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))
        return space

    @cached_property
    def _encoder(self) -> ObservationEncoder:
        return make_observation_encoder(self.observation_space, self.observation_layout)


def _fit_space(space: spaces.Space, observation: Tree) -> spaces.Space:
    """Gives each Box the traced shape and dtype, which gymnax's spaces often misstate."""
    if isinstance(observation, Mapping):
        parts = space.spaces if isinstance(space, spaces.Dict) else {}
        if missing := observation.keys() - {*parts, ACTION_MASK}:
            raise UserError(f"The observation has keys {sorted(missing)} that {space} lacks.")
        return spaces.Dict(
            {
                name: spaces.MultiBinary(leaf.shape)
                if name == ACTION_MASK
                else _fit_space(parts[name], leaf)
                for name, leaf in observation.items()
            }
        )
    if isinstance(space, spaces.Tuple):
        pairs = zip(space.spaces, observation, strict=True)
        return spaces.Tuple(_fit_space(part, leaf) for part, leaf in pairs)
    if not isinstance(space, spaces.Box):
        return space
    dtype: Any = np.dtype(np.float32) if _is_float(observation) else observation.dtype
    bounds = np.array([space.low, space.high], np.float64)
    if space.shape != observation.shape:
        bounds = np.multiply.outer([bounds.min(), bounds.max()], np.ones(observation.shape))
    if dtype.kind in "iu":
        bounds = bounds.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    low, high = bounds.astype(dtype)
    return spaces.Box(np.asarray(low), np.asarray(high), dtype=dtype.type)


def _encode_version_1(space: Any, observation: Tree) -> Tree:
    if isinstance(observation, Mapping):
        return {
            name: jnp.asarray(part, bool)
            if name == ACTION_MASK
            else _encode_version_1(space.spaces[name], part)
            for name, part in observation.items()
        }
    if isinstance(observation, tuple):
        pairs = zip(space.spaces, observation, strict=True)
        return tuple(_encode_version_1(part, value) for part, value in pairs)
    if hasattr(space, "n"):
        return jax.nn.one_hot(jnp.reshape(observation, ()), space.n, dtype=bool)
    array = jnp.atleast_1d(observation)
    if is_image((*array.shape, 1)):
        array = array[..., None]
    return array if array.dtype in (jnp.uint8, bool) else array.astype(jnp.float32)


def _get_scalar_names(info: Mapping[str, Any] | None) -> list[str]:
    """Omits `discount`, which all of gymnax's own environments repeat in `info`."""
    return [
        name
        for name, value in (info or {}).items()
        if name != "discount"
        and (isinstance(value, int | float) or getattr(value, "shape", None) == ())
    ]


def _is_float(array: Array) -> bool:
    return jnp.issubdtype(jnp.result_type(array), jnp.floating)
