"""The interfaces of agents, buffers and environments.

In shapes, N counts environments, B a batch, T timesteps and S streams.
"""

import inspect
from typing import Any, Protocol, runtime_checkable

import jax
import numpy as np
from typing_extensions import get_protocol_members  # noqa: UP035 (GPU images have Python 3.12)

from jaxrl.errors import UserError
from jaxrl.types import Array, EnvSpec, Experience, Metrics, Scalar, TimeStep, Tree, UpdateInfo


class Agent[State, Batch](Protocol):
    """A frozen pytree of hyperparameters, with pure methods that `jit` and `vmap` accept.

    Its `State` is any pytree of arrays with a `policy` attribute, which is all that acting needs.
    Its `Batch` is whatever its buffer samples.
    """

    @property
    def gamma(self) -> Scalar:
        """The discount factor, which the buffer folds into multi-step returns."""

    def init(self, key: jax.Array, spec: EnvSpec, /) -> State:
        """Return the state before the first update."""

    def init_memory(self, num_envs: int, training: bool = True, /) -> Tree:
        """Return the arrays [N, ...] that `act` carries between steps, or None.

        With `training` false, only those that evaluation's actions depend on are needed.
        """

    def act(
        self,
        policy: Tree,
        key: jax.Array,
        timestep: TimeStep,
        memory: Tree,
        explore: Scalar,
        training: bool,
        /,
    ) -> tuple[jax.Array, Tree, Tree]:
        """Choose an action for each environment.

        Args:
            policy: A state's `policy`.
            key: A random key.
            timestep: Timesteps [N], with stacked frames.
            memory: The previous call's, or `init_memory`'s. Reset it where `timestep.first` is set.
            explore: The level of exploration from 0 to 1, where 1 means uniformly random actions.
            training: False in evaluation and exports. It is static.

        Returns:
            The actions [N, ...], the next memory, and extras [N, ...] for the buffer to store.
        """

    def update(self, state: State, key: jax.Array, batch: Batch, /) -> tuple[State, UpdateInfo]:
        """Learn from one batch. The new state has the structure, shapes and types of the old."""

    def replace_policy(self, state: State, policy: Tree, /) -> State:
        """Return an initial `state` changed to start from another run's `policy`."""

    def get_exploration(self, steps: Scalar, /) -> Scalar:
        """Return the `explore` to train with after `steps` agent steps."""

    def get_schedule_values(self, steps: Scalar, /) -> Metrics:
        """Return scheduled scalars to log after `steps` agent steps."""


class Buffer[State, Batch](Protocol):
    """A frozen pytree whose pure methods store experience and sample batches of it.

    Each environment writes one stream. `State` is any pytree of arrays.
    """

    @property
    def num_streams(self) -> int:
        """The number of streams."""

    @property
    def capacity(self) -> int:
        """Timesteps that it can hold, summed over all streams."""

    @property
    def min_steps(self) -> int:
        """Agent steps after which there is something to sample."""

    def init(self, spec: EnvSpec, extras: Tree, /) -> State:
        """Return an empty state. `extras` has the shapes and types of one environment's extras."""

    def add(self, state: State, stream_ids: Array, chunk: Experience, /) -> State:
        """Append `chunk` [T, S, ...] to the distinct streams `stream_ids` [S]."""

    def sample(
        self, state: State, key: jax.Array, gamma: Scalar, steps: Scalar, /
    ) -> tuple[Batch, Any]:
        """Return a batch after `steps` agent steps, and the ids that `reprioritize` takes."""

    def reprioritize(self, state: State, ids: Any, priority: Any, /) -> State:
        """Record the `UpdateInfo.priority` of the batch that `ids` came with."""

    def get_schedule_values(self, steps: Scalar, /) -> Metrics:
        """Return scheduled scalars to log after `steps` agent steps."""


@runtime_checkable
class RolloutBuffer[State, Batch](Buffer[State, Batch], Protocol):
    """A buffer for on-policy learning: there is one update after each rollout."""

    @property
    def rollout_length(self) -> int:
        """Timesteps of each stream between updates."""

    def write_bootstrap_step(self, state: State, stream_ids: Array, step: Experience, /) -> State:
        """Write the timestep [1, S, ...] that follows a rollout. The next `add` overwrites it."""


class Environment(Protocol):
    """N environments that step in the background between `send` and `recv`."""

    spec: EnvSpec
    num_envs: int

    def reset(self) -> TimeStep:
        """Start new episodes, and return their first timesteps [N]."""

    def send(self, action: Array, env_ids: np.ndarray | None = None) -> None:
        """Start a step of the environments `env_ids` (ascending; default all), one action each."""

    def recv(self) -> TimeStep:
        """Wait for that step, and return its timesteps in arrays that nothing reuses."""

    def close(self) -> None:
        """Release the simulators."""


class JaxEnvironment(Protocol):
    """N environments as pure functions, which compile together with the agent."""

    @property
    def spec(self) -> EnvSpec:
        """The observations and actions of one environment."""

    @property
    def num_envs(self) -> int:
        """N."""

    def reset(self, key: jax.Array) -> tuple[Tree, TimeStep]:
        """Return the environments' state [N, ...] and their first timesteps [N]."""

    def step(
        self, key: jax.Array, state: Tree, timestep: TimeStep, action: Array
    ) -> tuple[Tree, TimeStep]:
        """Return the state and the timesteps that follow `timestep`."""


def check_protocol(component: object, protocol: type) -> None:
    """Raise `UserError`, naming the member, unless `component` has all that `protocol` declares."""
    prefix = f"{type(component).__name__} does not implement jaxrl.{protocol.__name__}"
    members = sorted(get_protocol_members(protocol))
    if missing := [name for name in members if not hasattr(component, name)]:
        raise UserError(f"{prefix}: it lacks {', '.join(missing)}.")
    for name in members:
        declaration = getattr(protocol, name, None)
        if not inspect.isfunction(declaration):
            continue
        _, *parameters = inspect.signature(declaration).parameters
        try:
            inspect.signature(getattr(component, name)).bind(*parameters)
        except TypeError as error:
            expected = f"{name}({', '.join(parameters)})"
            raise UserError(f"{prefix}: {name} must be a method {expected}: {error}.") from None
