"""The interface between an environment library and the contract that jaxrl applies above it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from jaxrl.envs.atari import AtariProtocol
from jaxrl.errors import UserError
from jaxrl.protocols import JaxEnvironment
from jaxrl.types import ObservationLayout, Tree

type Kwargs = dict[str, Any]


class RawStep(NamedTuple):
    """A step as simulators report it, before any conversion.

    The fields hold either arrays with a leading batch axis, or the values of one slot. A slot is
    one copy of the environment, or one agent of a copy. The defaults describe a reset.

    Attributes:
        observation: An element of the observation space.
        reward: A scalar, or an array of one element.
        terminated: Whether the episode reached a terminal state.
        truncated: Whether the simulator itself cut the episode short.
        info: Its scalars are logged, and it may hold the legal-action mask.
        action_mask: The legal-action mask, if neither `observation` nor `info` holds it.
        lives: The remaining lives, if losing one is to end the return.
        episode_return: The return to log, where it is not the sum of `reward`; otherwise NaN.
        is_absent: Whether the slot's agent is not in the episode: it has left, or has yet to join.
    """

    observation: Tree
    reward: Any = 0.0
    terminated: Any = False
    truncated: Any = False
    info: Mapping[str, Any] | None = None
    action_mask: Any = None
    lives: Any = None
    episode_return: Any = None
    is_absent: Any = None


class Simulators:
    """The base class for a batch of simulators that are stepped from Python.

    A subclass sets the two spaces and implements `step`. `BatchedEnv` applies everything else:
    episode boundaries, time limits, masks, reward shapes, `info` and observation encoding.

    Attributes:
        observation_space: The space of one slot's observation.
        action_space: The space of one slot's action.
        num_agents: The number of consecutive slots that belong to one copy.
        time_limit: The task's own maximum episode length, if it has one.
        applies_time_limit: Whether these simulators truncate their episodes at `time_limit`, which
            then accounts for `EnvRequest.time_limit` too. Otherwise `BatchedEnv` truncates them.
    """

    observation_space: spaces.Space
    action_space: spaces.Space
    num_agents: int = 1
    time_limit: int | None = None
    applies_time_limit: bool = False

    def step(
        self, action: Tree, env_ids: np.ndarray, restart: np.ndarray
    ) -> RawStep | Iterable[RawStep]:
        """Advances the given slots by one timestep.

        Args:
            action: `[n, ...]` elements of the action space, nested like a Dict or a Tuple.
            env_ids: `[n]` slot indices, in ascending order.
            restart: `[n]` whether to start a new episode and ignore the action.

        Returns:
            One batched step, or one step for each slot. Each of the latter is copied before the
            next is requested, so a generator may reuse its arrays.
        """
        raise NotImplementedError

    def send(self, action: Tree, env_ids: np.ndarray, restart: np.ndarray) -> None:
        """Announces the arguments of the next `step`, which may start in the background."""

    def render(self) -> np.ndarray | None:
        """Returns the first copy's RGB image `[H, W, 3]`, or None if it cannot render."""
        return None

    def close(self) -> None:
        """Releases the simulators."""


@dataclass(frozen=True)
class EnvRequest:
    """The copies of an environment that a backend is to build in this process.

    Attributes:
        env_id: The backend's id for the task.
        seeds: The seed of each copy.
        kwargs: The user's keyword arguments for each copy.
        evaluation: Whether the copies are for evaluation.
        atari: The protocol, for a backend that has `has_atari_protocol`.
        frame_stack: The number of frames that an agent receives.
        time_limit: The user's episode length limit, which replaces the task's own.
        num_threads: The maximum number of threads to step in; 0 for one on each core.
        observation_layout: The user's override of how observations are interpreted.
        behavior_version: 1 for a run of format version 1, which keeps its task's definition.
        wrappers: The user's wrappers, innermost first, for a backend that has `applies_wrappers`.
    """

    env_id: str
    seeds: Sequence[int]
    kwargs: Sequence[Kwargs]
    evaluation: bool = False
    atari: AtariProtocol | None = None
    frame_stack: int = 1
    time_limit: int | None = None
    num_threads: int = 0
    observation_layout: ObservationLayout = "auto"
    behavior_version: int = 2
    wrappers: Sequence[Callable[[Any], Any]] = ()

    def get_shared_kwargs(self) -> Kwargs:
        """Returns the keyword arguments, for a backend whose copies cannot differ."""
        if any(kwargs != self.kwargs[0] for kwargs in self.kwargs[1:]):
            raise UserError(
                "Its copies in one process must share their keyword arguments. "
                f"Use --workers {len(self.kwargs)}, or as many as --num-envs."
            )
        return dict(self.kwargs[0])


@dataclass(frozen=True)
class Backend:
    """An environment library and its capabilities.

    A backend is pickled for worker processes, so its functions must be defined at module level.

    Attributes:
        name: The library's name, for messages.
        list_ids: Returns the ids of its tasks.
        make: Builds the requested copies: a `JaxEnvironment` if `is_jax_native`, and otherwise
            `Simulators`.
        is_jax_native: Whether its tasks compile into one program with the agent.
        is_two_player: Whether its tasks are two-player games for self-play.
        has_atari_protocol: Whether it applies `EnvRequest.atari`.
        has_independent_copies: Whether any number of copies of any task can share a process.
        applies_wrappers: Whether it applies `EnvRequest.wrappers`.
        num_envs: The number of copies, if that is fixed. They then stay in the caller's process.
        is_exclusive: Whether it has only one set of simulators, so none to evaluate in meanwhile.
    """

    name: str
    list_ids: Callable[[], Sequence[str]]
    make: Callable[[EnvRequest], Simulators | JaxEnvironment]
    is_jax_native: bool = False
    is_two_player: bool = False
    has_atari_protocol: bool = False
    has_independent_copies: bool = False
    applies_wrappers: bool = False
    num_envs: int | None = None
    is_exclusive: bool = False
