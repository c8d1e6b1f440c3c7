"""Small tasks, in JAX, where a small reward comes at once and a much larger one comes later.

Action 0 takes the small reward, and action 1 moves towards the large one.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from gymnasium import spaces

SMALL_REWARD = 1.0
LARGE_REWARD = 10.0


@dataclass(frozen=True)
class Params:
    """The parameters that gymnax's methods take."""

    max_steps_in_episode: int


class State(NamedTuple):
    """The agent's position from 0, and the steps since the episode began."""

    position: jax.Array
    time: jax.Array


class _Line:
    """The base of tasks on `length` positions, which are observed one-hot."""

    length: int
    time_limit: int

    @property
    def default_params(self) -> Params:
        return Params(self.time_limit)

    def observation_space(self, params: Params) -> spaces.Space:
        return spaces.Box(0, 1, self.make_observation(jnp.int32(0)).shape)

    def action_space(self, params: Params) -> spaces.Space:
        return spaces.Discrete(2)

    def reset_env(self, key: jax.Array, params: Params) -> tuple[jax.Array, State]:
        state = State(jnp.int32(0), jnp.int32(0))
        return self.make_observation(state.position), state

    def step_env(
        self, key: jax.Array, state: State, action: jax.Array, params: Params
    ) -> tuple[Any, ...]:
        position, reward, terminated = self.compute_transition(state.position, action == 1)
        return (
            self.make_observation(position),
            State(position, state.time + 1),
            reward,
            terminated,
            {},
        )

    def is_truncated(self, state: State, params: Params) -> jax.Array:
        return state.time >= params.max_steps_in_episode

    def make_observation(self, position: jax.Array) -> jax.Array:
        """Returns the observation of a position."""
        return jax.nn.one_hot(position, self.length)

    def compute_transition(
        self, position: jax.Array, is_forward: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Returns the next position, the reward, and whether the episode terminates."""
        raise NotImplementedError


class Chain(_Line):
    """Action 0 returns to the start. Action 1 is rewarded only at the end, where it stays.

    This is the chain of Strens (2000), longer and without slips. The optimal return is 430.
    """

    length = 8
    time_limit = 50

    def compute_transition(
        self, position: jax.Array, is_forward: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        is_at_end = position == self.length - 1
        reward = jnp.where(is_forward, jnp.where(is_at_end, LARGE_REWARD, 0.0), SMALL_REWARD)
        next_position = jnp.where(is_forward, jnp.minimum(position + 1, self.length - 1), 0)
        return next_position, reward, jnp.bool(False)


class Lock(_Line):
    """Action 0 ends the episode, and is rewarded only at the start. The optimal return is 10.

    Under a uniform policy, action 1 at the start is worth less than action 0.
    """

    length = 9
    time_limit = 9

    def compute_transition(
        self, position: jax.Array, is_forward: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        is_at_end = position == self.length - 1
        exit_reward = jnp.where(position == 0, SMALL_REWARD, 0.0)
        reward = jnp.where(is_forward, jnp.where(is_at_end, LARGE_REWARD, 0.0), exit_reward)
        return position + 1, reward, is_at_end | ~is_forward


class Delay(_Line):
    """Only the first action matters: 0 ends the episode, and 1 is rewarded 100 steps later.

    The delay exceeds a rollout, so the reward must be bootstrapped. The optimal return is 10.
    """

    length = 100
    time_limit = 100

    def make_observation(self, position: jax.Array) -> jax.Array:
        return jnp.float32([position == 0, position / self.length])

    def compute_transition(
        self, position: jax.Array, is_forward: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        is_exit = (position == 0) & ~is_forward
        is_at_end = position == self.length - 1
        reward = jnp.where(is_exit, SMALL_REWARD, jnp.where(is_at_end, LARGE_REWARD, 0.0))
        return position + 1, reward, is_exit | is_at_end
