"""Small environments written in JAX."""

import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class State(environment.EnvState):
    position: float


class Walk(environment.Environment):
    """Is deterministic. Three steps to the right terminate it, and any seven truncate it."""

    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=7)

    def reset_env(self, key, params):
        return jnp.zeros(2), State(time=0, position=0.0)

    def step_env(self, key, state, action, params):
        state = State(time=state.time + 1, position=state.position + jnp.sum(action > 0))
        observation = jnp.array([state.time, state.position])
        return observation, state, state.position, state.position >= 3, {}

    def action_space(self, params=None):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(0, 7, (2,))


class ContinuousWalkEnv(Walk):
    """Has continuous actions."""

    def action_space(self, params=None):
        return spaces.Box(-2.0, 2.0, (1,))


class Broken(Walk):
    """Observes NaN at its second step."""

    def step_env(self, key, state, action, params):
        observation, state, reward, terminated, info = super().step_env(key, state, action, params)
        return jnp.where(state.time == 2, jnp.nan, observation), state, reward, terminated, info


class Rounded(Walk):
    """Its position is an integer after a reset, and a float after a step."""

    def reset_env(self, key, params):
        return jnp.zeros(2), State(time=0, position=0)

    def step_env(self, key, state, action, params):
        return super().step_env(key, state.replace(position=state.position + 0.4), action, params)
