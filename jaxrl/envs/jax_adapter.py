"""Steps an environment that is written in JAX from Python."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.batched import HostEnv, check_finite
from jaxrl.errors import NonFiniteError
from jaxrl.protocols import JaxEnvironment
from jaxrl.types import Array, TimeStep, Tree, split_mask


class JaxEnvAdapter(HostEnv):
    """A `JaxEnvironment` behind the `send` and `recv` interface.

    Args:
        jax_env: The pure environment, which must also have an `observation_space` and an
            `action_codec`.
        key: The random key from which all resets and steps draw.
    """

    def __init__(self, jax_env: Any, key: jax.Array) -> None:
        self.jax_env = jax_env
        self.spec = jax_env.spec
        self.num_envs = jax_env.num_envs
        self.observation_space = jax_env.observation_space
        self.action_codec = jax_env.action_codec
        self._key = key
        self._all_ids = np.arange(self.num_envs)
        self.reset()  # refuses an invalid mask before any training

    def reset(self) -> TimeStep:
        self._key, (self._state, self._timestep) = _reset(self.jax_env, self._key)
        self._sent_ids = self._all_ids
        return self.recv()

    def send(self, action: Array, env_ids: np.ndarray | None = None) -> None:
        self._sent_ids = self._all_ids if env_ids is None else np.asarray(env_ids)
        action = np.asarray(action)
        self.action_codec.check_action(action, len(self._sent_ids))
        padded_action = np.zeros((self.num_envs, *self.spec.action.shape), self.spec.action.dtype)
        padded_action[self._sent_ids] = action
        is_stepping = np.isin(self._all_ids, self._sent_ids)
        self._key, (self._state, self._timestep) = _step(
            self.jax_env, self._key, self._state, self._timestep, padded_action, is_stepping
        )

    def recv(self) -> TimeStep:
        timestep = jax.tree.map(lambda leaf: np.asarray(leaf)[self._sent_ids], self._timestep)
        try:
            check_finite(timestep.observation, timestep.reward, self._sent_ids)
        except NonFiniteError as error:
            raise NonFiniteError(
                f"{error} A JAX environment also reports a NaN reward for an observation that is "
                "outside its discrete space, or an integer that float32 cannot hold."
            ) from None
        _, mask = split_mask(timestep.observation)
        if mask is not None:
            self.action_codec.check_mask(mask, timestep.last)
        return timestep

    def close(self) -> None:
        """There is nothing to release."""


@jax.jit
def _reset(env: JaxEnvironment, key: jax.Array) -> tuple[jax.Array, tuple[Tree, TimeStep]]:
    key, reset_key = jax.random.split(key)
    return key, env.reset(reset_key)


@jax.jit
def _step(
    env: JaxEnvironment,
    key: jax.Array,
    state: Tree,
    timestep: TimeStep,
    action: Array,
    is_stepping: Array,
) -> tuple[jax.Array, tuple[Tree, TimeStep]]:
    """Steps all environments, and keeps the old state and timestep where not `is_stepping`."""
    key, step_key = jax.random.split(key)
    stepped = env.step(step_key, state, timestep, action)
    return key, jax.tree.map(
        lambda new, old: jax.vmap(jnp.where)(is_stepping, new, old), stepped, (state, timestep)
    )
