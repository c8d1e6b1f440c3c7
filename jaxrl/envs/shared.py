"""One pool of simulators for several trials, so that one call steps all their environments."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import jax
import numpy as np

from jaxrl.envs.backends.base import EnvRequest
from jaxrl.envs.batched import HostEnv
from jaxrl.envs.factory import EnvFactory
from jaxrl.envs.names import EnvName
from jaxrl.errors import NonFiniteError
from jaxrl.ops.trees import index_tree
from jaxrl.protocols import Environment
from jaxrl.types import Array, EnvSpec, TimeStep


class DeferredEnv(HostEnv):
    """A trial's own environments, which are built only if it steps them outside a `SharedEnv`.

    Attributes:
        factory: Describes them.
    """

    def __init__(self, factory: EnvFactory, spec: EnvSpec) -> None:
        self.factory = factory
        self.spec = spec
        self.num_envs = factory.num_envs * spec.num_agents

    def reset(self) -> TimeStep:
        return self._env.reset()

    def send(self, action: Array, env_ids: np.ndarray | None = None) -> None:
        self._env.send(action, env_ids)

    def recv(self) -> TimeStep:
        return self._env.recv()

    def close(self) -> None:
        if "_env" in vars(self):
            self._env.close()

    @cached_property
    def _env(self) -> HostEnv:
        return self.factory.make()


class SharedEnv:
    """The N environments of each of R trials, with arrays [R, N, ...].

    Each trial's environments have the seeds that they would have alone.

    Attributes:
        is_active: [R]. An inactive trial's environments do not step, and its timesteps are
            arbitrary but valid. Change it only between `recv` and `send`.
        errors: The error of each trial that chose an invalid action, by its index. Such a trial
            becomes inactive.
    """

    def __init__(self, factories: Sequence[EnvFactory]) -> None:
        """The factories must differ only in their seeds."""
        self._pool = _JointFactory.join_factories(factories).make()
        self._initial_timestep = self._pool.reset()
        self._env_ids = np.arange(self._pool.num_envs).reshape(len(factories), -1)
        self.is_active = np.ones(len(factories), bool)
        self.errors: dict[int, Exception] = {}

    def get_trial_env(self, index: int) -> Environment:
        """Return one trial's environments, for use before the first `send`."""
        return _TrialEnv(self._pool, self._initial_timestep, self._env_ids[index])

    def send(self, action: Array, env_ids: np.ndarray | None = None) -> None:
        """Start a step of the environments `env_ids` [G] (default all) of each active trial."""
        action = np.asarray(action)
        pool_ids = self._env_ids if env_ids is None else self._env_ids[:, env_ids]
        if action.dtype.kind == "f" and np.isnan(action).any():
            self._deactivate_invalid_trials(action)
        self._sent_trials = np.flatnonzero(self.is_active)
        if not self._sent_trials.size:
            raise NonFiniteError("The policy of every active trial chose an action that is NaN.")
        sent_action = action[self._sent_trials].reshape(-1, *action.shape[2:])
        self._pool.send(sent_action, pool_ids[self._sent_trials].ravel())

    def recv(self) -> TimeStep:
        """Wait for that step, and return its timesteps [R, G]."""
        sent_count = len(self._sent_trials)
        timestep = jax.tree.map(
            lambda x: x.reshape(sent_count, -1, *x.shape[1:]), self._pool.recv()
        )
        trial_count = len(self.is_active)
        if sent_count == trial_count:
            return timestep
        source_indices = np.zeros(trial_count, int)  # the others repeat an active trial's timesteps
        source_indices[self._sent_trials] = np.arange(sent_count)
        return index_tree(timestep, source_indices)

    def close(self) -> None:
        """Release the simulators."""
        self._pool.close()

    def _deactivate_invalid_trials(self, action: np.ndarray) -> None:
        for index in np.flatnonzero(self.is_active).tolist():
            try:
                self._pool.action_codec.check_action(action[index], action.shape[1])
            except Exception as error:
                self.errors[index] = error
                self.is_active[index] = False


class _TrialEnv:
    """Some consecutive environments of a pool, as an `Environment`."""

    def __init__(self, pool: HostEnv, initial_timestep: TimeStep, pool_ids: np.ndarray) -> None:
        self.spec = pool.spec
        self.num_envs = len(pool_ids)
        self._pool = pool
        self._pool_ids = pool_ids
        self._initial_timestep = index_tree(initial_timestep, pool_ids)

    def reset(self) -> TimeStep:
        return self._initial_timestep

    def send(self, action: Array, env_ids: np.ndarray | None = None) -> None:
        self._pool.send(action, self._pool_ids if env_ids is None else self._pool_ids[env_ids])

    def recv(self) -> TimeStep:
        return self._pool.recv()

    def close(self) -> None:
        """Do nothing: the pool belongs to its `SharedEnv`."""


@dataclass(frozen=True)
class _JointFactory(EnvFactory):
    """Builds the copies of several factories as one batch."""

    factories: Sequence[EnvFactory] = ()

    @classmethod
    def join_factories(cls, factories: Sequence[EnvFactory]) -> Self:
        values = {field.name: getattr(factories[0], field.name) for field in fields(EnvFactory)}
        return cls(**values, factories=factories)

    def _make_request(
        self, name: EnvName, copies: range, generation: int, threads: int
    ) -> EnvRequest:
        requests = [x._make_request(name, copies, generation, threads) for x in self.factories]
        return replace(
            requests[0],
            seeds=[seed for request in requests for seed in request.seeds],
            kwargs=[kwargs for request in requests for kwargs in request.kwargs],
        )
