"""The records that agents, buffers, environments and drivers exchange.

In shapes, N is the number of environments, B the batch size, T the number of timesteps and A the
number of actions.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, cast

import jax
import numpy as np
from gymnasium import Space

type Array = jax.Array | np.ndarray
type Tree = Any  # a pytree of arrays
type Scalar = float | jax.Array
type Metrics = dict[str, jax.Array]
type ObservationKind = Literal["image", "grid", "vector"]
type ObservationLayout = Literal["auto", "image", "vector"]

ACTION_MASK = "action_mask"
MEMORY = "memory"  # the key of the recurrent state in an agent's extras
MIN_IMAGE_SIDE = 20
MIN_GRID_SIDE = 5

_INFERRED_KIND = cast(ObservationKind, "inferred")


@dataclass(frozen=True)
class EnvSpec:
    """The observations and actions of one environment, or of one agent in a multi-agent one.

    Attributes:
        frame: A `jax.ShapeDtypeStruct` for each array of one unstacked observation.
        num_actions: A, the number of choices summed over all parts of a discrete action, or the
            dimension of a continuous action. For a mixed action, the sum of both.
        frame_stack: The number of frames, concatenated on the last axis, that an agent receives.
        clipped_rewards: Whether `TimeStep.reward` is clipped to [-1, 1].
        time_limit: The maximum number of agent steps in an episode, if it is known.
        num_agents: The number of consecutive batch elements that belong to one copy of the
            environment. They step together.
        action_parts: The number of choices in each part of a multi-discrete action, or in each
            discrete part of a mixed action.
        action_bounds: The lower and upper bounds onto which the environment maps continuous
            actions from [-1, 1]. None for discrete actions.
        observation_kind: "image"; "grid", a small [height, width, channels] board with values in
            [-1, 1]; or "vector", which includes nested observations. An environment derives it
            from its declared space. By default it is inferred from the shape of `frame`.
        observation_note: How an ambiguous observation space was interpreted, for a run to print.
        observation_space: The Gymnasium space that the environment declares, before encoding. A
            run stores both spaces, so that its policy can act without the environment.
        action_space: The Gymnasium space of the environment's own actions.
    """

    frame: Tree = field(hash=False)
    num_actions: int
    frame_stack: int = 1
    clipped_rewards: bool = False
    time_limit: int | None = None
    num_agents: int = 1
    action_parts: tuple[int, ...] = ()
    action_bounds: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    observation_kind: ObservationKind = _INFERRED_KIND
    observation_note: str | None = field(default=None, compare=False)
    observation_space: Space | None = field(default=None, compare=False, repr=False)
    action_space: Space | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.observation_kind == _INFERRED_KIND:
            features, _ = split_mask(self.frame)
            kind = infer_observation_kind(getattr(features, "shape", ()))
            object.__setattr__(self, "observation_kind", kind)

    @property
    def continuous(self) -> bool:
        """Whether actions are continuous, with no discrete part."""
        return self.action_bounds is not None and not self.action_parts

    @property
    def mixed(self) -> bool:
        """Whether an action has both discrete and continuous parts."""
        return self.action_bounds is not None and bool(self.action_parts)

    @property
    def action(self) -> jax.ShapeDtypeStruct:
        """The shape and dtype of one action. A mixed action has its discrete parts first."""
        if self.action_bounds is not None:
            low, _ = self.action_bounds
            return jax.ShapeDtypeStruct((len(self.action_parts) + len(low),), np.float32)
        shape = (len(self.action_parts),) if self.action_parts else ()
        return jax.ShapeDtypeStruct(shape, np.int32)


class TimeStep(NamedTuple):
    """One timestep of N environments.

    An episode's final observation has its own timestep, marked `last`. The action sent in reply is
    ignored, and the next timestep is `first`. A `first` timestep after one that is not `last`
    means that the episode was interrupted, for example by the restart of a worker.

    Attributes:
        observation: `[N, ...]` one unstacked frame. With a legal-action mask, it is a dictionary
            that holds the `[N, A]` mask under `ACTION_MASK`.
        reward: `[N]` the reward for the transition into this timestep, clipped if
            `EnvSpec.clipped_rewards` is set.
        discount: `[N]` 0 where the return ends (a termination or a lost life), -1 where the turn
            passes to the other player, and otherwise 1, also at a truncation.
        first: `[N]` whether this timestep starts an episode.
        last: `[N]` whether this timestep ends an episode.
        episode_return: `[N]` the sum of the episode's unclipped rewards so far.
        episode_length: `[N]` the number of agent steps in the episode so far.
        state: `[N, ...]` the simulator's state, for agents that plan.
        info: `[N]` for each scalar that the environment reports; NaN where it is absent.
    """

    observation: Tree
    reward: Array
    discount: Array
    first: Array
    last: Array
    episode_return: Array
    episode_length: Array
    state: Tree = None
    info: Mapping[str, Array] | None = None


class Symmetries(NamedTuple):
    """The S rotations and reflections of a board that preserve a game's rules.

    Attributes:
        cells: `[S, height * width]` the source index of each cell of a transformed position.
        actions: `[S, A]` the source index of each action of a transformed position.
    """

    cells: Array
    actions: Array


class Experience(NamedTuple):
    """Time-major timesteps and the actions taken in reply, as a buffer receives them.

    Attributes:
        frame: `[T, N, ...]` unstacked observations.
        reward: `[T, N]` the reward for the transition into each timestep.
        discount: `[T, N]` the discount of that transition.
        first: `[T, N]` whether each timestep starts an episode.
        action: `[T, N, ...]` the action taken at each timestep.
        extras: `[T, N, ...]` what the agent reported while acting.
    """

    frame: Tree
    reward: Array
    discount: Array
    first: Array
    action: Array
    extras: Tree = None


class Trajectory(NamedTuple):
    """A rollout of T actions, with one more timestep to bootstrap from.

    A timestep that precedes a `first` timestep ended its episode, and its action had no effect.

    Attributes:
        observation: `[T + 1, N, ...]` stacked observations.
        reward: `[T + 1, N]` the reward for the transition into each timestep.
        discount: `[T + 1, N]` the discount of that transition.
        first: `[T + 1, N]` whether each timestep starts an episode.
        action: `[T + 1, N, ...]` the action taken at each timestep.
        extras: `[T + 1, N, ...]` what the agent reported while acting.
    """

    observation: Tree
    reward: Array
    discount: Array
    first: Array
    action: Array
    extras: Tree


class Sequences(NamedTuple):
    """A batch of B sequences, each of T consecutive timesteps from one episode.

    A timestep outside the episode is padding: it repeats the nearest valid timestep, with a
    reward and a discount of 0. The action at t had an effect only if timestep t + 1 is valid.

    Attributes:
        observation: `[B, T, ...]` stacked observations.
        reward: `[B, T]` the reward for the transition into each timestep.
        discount: `[B, T]` the environment's discount of that transition, without gamma.
        first: `[B, T]` whether each timestep is valid and starts the episode.
        action: `[B, T, ...]` the action taken at each timestep.
        is_valid: `[B, T]` false for padding.
        weight: `[B]` importance-sampling weights.
        extras: `[B, T, ...]` what the agent reported while acting, if the buffer stores it.
        memory: `[B, ...]` the extra named "memory" at timestep 0, if the buffer stores it. It is
            zeros if the sequence has a `first` timestep.
    """

    observation: Tree
    reward: Array
    discount: Array
    first: Array
    action: Array
    is_valid: Array
    weight: Array
    extras: Tree = None
    memory: Tree = None


class Transition(NamedTuple):
    """A batch of n-step transitions, whose target is `reward + discount * V(next_observation)`.

    Attributes:
        observation: `[B, ...]` stacked observations.
        action: `[B, ...]` the action taken at `observation`.
        reward: `[B]` the discounted sum of up to n rewards.
        discount: `[B]` gamma to the power of the number of those rewards, or 0 if the return ended.
        next_observation: `[B, ...]` the stacked observation to bootstrap from.
        weight: `[B]` importance-sampling weights.
        extras: `[B, ...]` what the agent reported at `observation`, if the buffer stores it.
        future: `[B, K + 1, ...]` the timestep of `observation` and the K that follow it, if the
            buffer's `future_steps` is K > 0.
    """

    observation: Tree
    action: Array
    reward: Array
    discount: Array
    next_observation: Tree
    weight: Array
    extras: Tree = None
    future: Sequences | None = None


class UpdateInfo(NamedTuple):
    """What an agent's update returns beside its new state.

    Attributes:
        metrics: Scalars to log.
        priority: `[B]` the new priority of each replayed transition or sequence.
    """

    metrics: Metrics
    priority: jax.Array | None = None


def split_mask(observation: Tree) -> tuple[Tree, Array | None]:
    """Separates an observation from its legal-action mask.

    Args:
        observation: Any observation, batched or not.

    Returns:
        The observation without the mask, and the `[..., A]` mask or None. If the mask's
        dictionary has only one other entry, that entry is returned without the dictionary.
    """
    if not isinstance(observation, Mapping) or ACTION_MASK not in observation:
        return observation, None
    features = {name: value for name, value in observation.items() if name != ACTION_MASK}
    if len(features) == 1:
        (features,) = features.values()
    return features, observation[ACTION_MASK]


def is_image(shape: tuple[int, ...]) -> bool:
    """Returns whether an unbatched, encoded array is a [height, width, channels] image.

    Environments flatten any other array that has such a shape, so the shape alone decides.
    """
    return len(shape) == 3 and min(shape[:2]) >= MIN_IMAGE_SIDE


def infer_observation_kind(shape: tuple[int, ...]) -> ObservationKind:
    """Returns the kind of an unbatched, encoded array whose bounds are unknown."""
    if is_image(shape):
        return "image"
    if len(shape) == 3 and min(shape[:2]) >= MIN_GRID_SIDE:
        return "grid"
    return "vector"
