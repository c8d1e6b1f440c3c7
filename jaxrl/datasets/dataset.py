"""The records that every dataset format shares, and their conversion to `Experience`.

In shapes, T is the number of steps in an episode and A the number of actions.
"""

import contextlib
import zlib
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from gymnasium import spaces

from jaxrl.envs.spaces import ObservationFields
from jaxrl.errors import UserError
from jaxrl.types import Array, EnvSpec, Experience, ObservationKind, Tree

_CHECKSUM_BLOCK_BYTES = 2**24


class Episode(NamedTuple):
    """T consecutive steps, in the dataset's own spaces.

    Attributes:
        observations: `[T + 1, ...]` the observation before each action, and the final one.
        actions: `[T]` the action taken at each step.
        rewards: `[T]` the unclipped reward for each action.
        discounts: `[T]` 0 where the return ends, and otherwise 1.
        action_masks: `[T + 1, A]` the legal actions, if they are stored beside the observations.
    """

    observations: Tree
    actions: Array
    rewards: Array
    discounts: Array
    action_masks: Array | None = None


@dataclass(frozen=True)
class StoredDataset:
    """A dataset as its files describe it.

    Attributes:
        name: The name for error messages.
        path: Its file, or the directory of its files.
        observation_space: The space of the stored observations.
        action_space: The space of the stored actions.
        timestep_count: The number of steps plus one for each episode's final observation.
        read_episodes: Starts a pass over the files.
        settings: The environment that it names, as settings of a run. They come from a file, so
            `env` may name a module that must not be imported.
        wrapper_names: The recorded wrappers that `settings` cannot reproduce.
        encoding_version: The `behavior_version` of the encoder that the observations passed
            through before they were stored. None for raw observations.
        encoded_kind: The `observation_kind` of encoded observations, if it is recorded.
        declares_num_actions: False if `action_space` only covers the actions that occur.
        is_shuffled: Whether the steps are not in the order in which they were taken.
    """

    name: str
    path: Path
    observation_space: spaces.Space
    action_space: spaces.Discrete
    timestep_count: int
    read_episodes: Callable[[], Iterator[Episode]]
    settings: dict[str, Any]
    wrapper_names: tuple[str, ...] = ()
    encoding_version: int | None = None
    encoded_kind: ObservationKind | None = None
    declares_num_actions: bool = True
    is_shuffled: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.action_space, spaces.Discrete):
            raise UserError(
                f"{self.name} has the action space {self.action_space}, and offline training "
                "needs a Discrete one."
            )
        if not self.timestep_count:
            raise UserError(f"{self.name} holds no step whose next observation is known.")

    def iterate_episodes(self) -> Iterator[Episode]:
        """Yields each episode, once it is checked against the spaces and `timestep_count`."""
        remaining_count = self.timestep_count
        for index, episode in enumerate(self.read_episodes()):
            with translate_episode_errors(self.name, index):
                self._check_episode(episode)
            remaining_count -= len(episode.actions) + 1
            if remaining_count < 0:
                break
            yield episode
        if remaining_count:
            raise UserError(
                f"{self.name} is truncated or edited: its episodes do not add up to the "
                "total_steps and total_episodes in its metadata."
            )

    def _check_episode(self, episode: Episode) -> None:
        step_count = len(episode.actions)
        if not len(episode.rewards) == len(episode.discounts) == step_count:
            raise ValueError("its actions, rewards and terminations differ in length")
        _check_shapes(self.observation_space, episode.observations, step_count + 1)
        indices = episode.actions - self.action_space.start
        is_outside = (indices < 0) | (indices >= self.action_space.n)
        if is_outside.any():
            action = episode.actions[is_outside.argmax()]
            raise ValueError(f"action {action} is outside {self.action_space}")


@dataclass(frozen=True)
class Dataset:
    """A stored dataset and the encoding in which an agent receives it.

    Attributes:
        stored: The files.
        encode_frames: Returns the frames `[T + 1, ...]` of an episode.
        observation_fields: How the observations are interpreted.
        num_actions: A, which may include actions of the environment that the files lack.
        observation_space: The space that `encode_frames` encodes, if no environment declares it.
    """

    stored: StoredDataset
    encode_frames: Callable[[Episode], Tree]
    observation_fields: ObservationFields
    num_actions: int
    observation_space: spaces.Space | None = None

    @property
    def name(self) -> str:
        """The name for error messages."""
        return self.stored.name

    @property
    def settings(self) -> dict[str, Any]:
        """See `StoredDataset.settings`."""
        return self.stored.settings

    @property
    def timestep_count(self) -> int:
        """The total length of what `iterate_experience` yields."""
        return self.stored.timestep_count

    @cached_property
    def frame(self) -> Tree:
        """A `jax.ShapeDtypeStruct` for each array of one encoded observation."""
        frames = next(self.iterate_experience(clip_rewards=False)).frame
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), frames)

    def get_spec(self, frame_stack: int, clip_rewards: bool) -> EnvSpec:
        """Returns the spec for an agent that stacks `frame_stack` frames of this dataset."""
        if frame_stack > 1 and self.stored.is_shuffled:
            raise UserError(
                f"The steps of {self.name} are not consecutive, so {frame_stack} frames cannot be "
                "stacked. Save the steps in order, or pass --frame-stack 1."
            )
        return EnvSpec(
            frame=self.frame,
            num_actions=self.num_actions,
            frame_stack=frame_stack,
            clipped_rewards=clip_rewards,
            observation_space=self.observation_space,
            action_space=self.stored.action_space,
            **self.observation_fields,
        )

    def iterate_experience(self, clip_rewards: bool) -> Iterator[Experience]:
        """Reads and encodes one episode at a time.

        Args:
            clip_rewards: Whether to clip rewards to [-1, 1].

        Yields:
            The timesteps `[T + 1, ...]` of an episode, with actions counted from 0.

        Raises:
            UserError: If an episode is corrupt or does not fit its spaces.
        """
        for index, episode in enumerate(self.stored.iterate_episodes()):
            with translate_episode_errors(self.name, index):
                frames = self.encode_frames(episode)
                _check_finite(frames)
            rewards = episode.rewards.clip(-1, 1) if clip_rewards else episode.rewards
            actions = episode.actions - self.stored.action_space.start
            yield Experience(
                frame=frames,
                reward=np.concatenate([[0], rewards], dtype=np.float32),
                discount=np.concatenate([[0], episode.discounts], dtype=np.float32),
                first=np.arange(len(actions) + 1) == 0,
                action=np.concatenate([actions, [0]], dtype=np.int32),
            )

    def compute_checksum(self) -> str:
        """Returns the CRC-32 of the content of the dataset's files, whatever their location."""
        root = self.stored.path
        checksum = 0
        for path in sorted(filter(Path.is_file, [root, *root.rglob("*")])):
            with path.open("rb") as file:
                while block := file.read(_CHECKSUM_BLOCK_BYTES):
                    checksum = zlib.crc32(block, checksum)
        return f"{checksum:08x}"


@contextlib.contextmanager
def translate_episode_errors(dataset_name: str, episode_index: int) -> Generator[None]:
    """Raises a `ValueError` from the block as a `UserError` that names the episode."""
    try:
        yield
    except ValueError as error:
        cause = str(error).removesuffix(".")
        raise UserError(
            f"Cannot use episode {episode_index} of {dataset_name}: {cause}."
        ) from error


def _check_shapes(space: spaces.Space, observations: Tree, length: int) -> None:
    if isinstance(space, spaces.Dict):
        if missing_keys := space.spaces.keys() - observations.keys():
            raise ValueError(f"its observations lack {sorted(missing_keys)}")
        for key, subspace in space.items():
            _check_shapes(subspace, observations[key], length)
    elif isinstance(space, spaces.Tuple):
        for subspace, part in zip(space, observations, strict=True):
            _check_shapes(subspace, part, length)
    elif observations.shape != (expected_shape := (length, *(space.shape or ()))):
        raise ValueError(f"its observations have shape {observations.shape}, not {expected_shape}")


def _check_finite(frames: Tree) -> None:
    for array in jax.tree.leaves(frames):
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise ValueError("its observations hold a NaN or an infinity")
