"""Encodes a stored dataset as the frames that its environment returns."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from gymnasium import spaces

from jaxrl.datasets.columns import parse_action_masks
from jaxrl.datasets.conversion import (
    Converter,
    make_atari_converter,
    make_converter,
    replace_text_spaces,
)
from jaxrl.datasets.dataset import Dataset, Episode, StoredDataset
from jaxrl.envs.spaces import ObservationFields, make_observation_encoder
from jaxrl.errors import UserError
from jaxrl.ops.trees import concatenate_trees, index_tree
from jaxrl.types import (
    ACTION_MASK,
    EnvSpec,
    ObservationLayout,
    Tree,
    infer_observation_kind,
    split_mask,
)

# Bounds the memory of decoded images: an Atari game can have 27,000 screens of 100 kB.
_BATCH_TIMESTEPS = 256


class TargetEnv(NamedTuple):
    """The environment whose frames a dataset must match.

    Attributes:
        name: Its name, for error messages.
        observation_space: The space that it declares, before encoding.
        spec: Its spec.
        is_atari: Whether its frames are preprocessed Atari screens.
    """

    name: str
    observation_space: spaces.Space
    spec: EnvSpec
    is_atari: bool = False


class EnvMismatchError(UserError):
    """A dataset cannot be converted to the spaces of an environment."""


def encode_dataset(
    stored: StoredDataset,
    env: TargetEnv | None = None,
    layout: ObservationLayout = "auto",
    behavior_version: int = 2,
) -> Dataset:
    """Chooses how a dataset's observations become frames.

    Args:
        stored: The dataset.
        env: The environment to match. Without one, the dataset's own space is encoded.
        layout: The run's `observation_layout`.
        behavior_version: 1 encodes the dataset's own space, with no conversion and no mask but
            one in the observations, as runs of format version 1 were trained.

    Returns:
        The dataset. With `env`, its frames have the structure, shapes and dtypes of `env.spec`.

    Raises:
        EnvMismatchError: If the dataset does not fit `env`.
    """
    if behavior_version == 1:
        encoder = make_observation_encoder(stored.observation_space, layout, behavior_version)
        return Dataset(
            stored,
            encode_frames=lambda episode: _encode_in_batches(encoder, episode.observations),
            observation_fields=encoder.get_spec_fields(),
            num_actions=int(stored.action_space.n),
        )
    if env is None:
        return _encode_own_space(stored, layout)
    first_episode = next(stored.iterate_episodes())  # outside `try`: corruption is no mismatch
    try:
        dataset = _encode_for_env(stored, env, layout)
        _check_frames(dataset.encode_frames(first_episode), env.spec.frame)
    except ValueError as error:
        raise EnvMismatchError(
            f"{stored.name} does not fit {env.name}: {str(error).removesuffix('.')}. "
            "Pass another --env, or --eval-episodes 0 to train without one."
        ) from error
    return dataset


def _encode_own_space(stored: StoredDataset, layout: ObservationLayout) -> Dataset:
    source = _get_feature_space(stored.observation_space)
    if stored.encoding_version is None:
        target = replace_text_spaces(source)
        convert = make_converter(source, target, lambda: _iterate_features(stored))
        encoder = make_observation_encoder(target, layout)
        encode_features = _compose_functions(convert, encoder)
        fields = encoder.get_spec_fields()
    else:
        if layout not in ("auto", stored.settings.get("observation_layout")):
            raise UserError(f"{stored.name} is already encoded, so omit --observation-layout.")
        encode_features = _identity
        kind = stored.encoded_kind or infer_observation_kind(source.shape or ())
        fields = ObservationFields(observation_kind=kind, observation_note=None)
    first_episode = next(stored.iterate_episodes())
    template = first_episode.observations
    if split_mask(template)[1] is None and first_episode.action_masks is not None:
        template = {"observation": template, ACTION_MASK: first_episode.action_masks}
    dataset = _make_dataset(stored, encode_features, template, fields, int(stored.action_space.n))
    return replace(dataset, observation_space=target if stored.encoding_version is None else None)


def _encode_for_env(stored: StoredDataset, env: TargetEnv, layout: ObservationLayout) -> Dataset:
    _check_actions(stored, env.spec)
    source = _get_feature_space(stored.observation_space)
    target = _get_feature_space(env.observation_space)
    encoder = make_observation_encoder(target, layout)

    def read_batches() -> Iterator[Tree]:
        return _iterate_features(stored)

    if env.is_atari and isinstance(target, spaces.Box) and target.shape[0] == 1:
        convert = make_atari_converter(source, target, env.spec.frame_stack, read_batches)
        encode_features = _compose_functions(convert, encoder)
    elif stored.encoding_version in (None, 1):  # version 1 rearranged values, but scaled none
        encode_features = _compose_functions(make_converter(source, target, read_batches), encoder)
    else:
        encode_features = _identity
    fields = ObservationFields(
        observation_kind=env.spec.observation_kind, observation_note=env.spec.observation_note
    )
    return _make_dataset(stored, encode_features, env.spec.frame, fields, env.spec.num_actions)


def _make_dataset(
    stored: StoredDataset,
    encode_features: Converter,
    template: Tree,
    fields: ObservationFields,
    num_actions: int,
) -> Dataset:
    """Its frames have a legal-action mask if `template` has one, and are nested like it."""

    def encode_frames(episode: Episode) -> Tree:
        features = _encode_in_batches(encode_features, split_mask(episode.observations)[0])
        if split_mask(template)[1] is None:
            return features
        keys = [key for key in template if key != ACTION_MASK]
        frames = {keys[0]: features} if len(keys) == 1 else features
        masks = _get_action_masks(episode, int(stored.action_space.start), num_actions)
        return {**frames, ACTION_MASK: masks}

    return Dataset(stored, encode_frames, fields, num_actions)


def _get_action_masks(episode: Episode, first_action: int, num_actions: int) -> np.ndarray:
    """Returns `[T + 1, A]`. Where no mask was recorded, every action counts as legal."""
    step_count = len(episode.actions)
    _, recorded = split_mask(episode.observations)
    if recorded is None:
        recorded = episode.action_masks
    if recorded is None:
        return np.ones((step_count + 1, num_actions), bool)
    masks = parse_action_masks(ACTION_MASK, recorded, (step_count + 1, num_actions))
    # Random policies ignore Taxi's mask. A masked action has probability 0, so the conservative
    # loss of one that was taken would be infinite.
    masks[np.arange(step_count), episode.actions - first_action] = True
    return masks


def _check_actions(stored: StoredDataset, spec: EnvSpec) -> None:
    if spec.continuous or spec.action_parts:
        raise ValueError("the environment's actions are not Discrete")
    count = stored.action_space.n
    if count > spec.num_actions or (count < spec.num_actions and stored.declares_num_actions):
        raise ValueError(f"the dataset has {count} actions, not {spec.num_actions}")


def _check_frames(frames: Tree, expected_frame: Tree) -> None:
    actual = jax.tree.map(lambda x: f"{x.dtype}{list(x.shape[1:])}", frames)
    expected = jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", expected_frame)
    if actual != expected:
        raise ValueError(f"the dataset's encoded observations are {actual}, not {expected}")


def _get_feature_space(space: spaces.Space) -> spaces.Space:
    """Applies `split_mask` to a space."""
    if not isinstance(space, spaces.Dict):
        return space
    features, _ = split_mask(space.spaces)
    return spaces.Dict(features) if isinstance(features, dict) else features


def _iterate_features(stored: StoredDataset) -> Iterator[Tree]:
    for episode in stored.iterate_episodes():
        yield from _iterate_batches(split_mask(episode.observations)[0])


def _iterate_batches(observations: Tree) -> Iterator[Tree]:
    timestep_count = len(jax.tree.leaves(observations)[0])
    for start in range(0, timestep_count, _BATCH_TIMESTEPS):
        yield index_tree(observations, slice(start, start + _BATCH_TIMESTEPS))


def _encode_in_batches(encode: Callable[[Tree], Tree], observations: Tree) -> Tree:
    batches = [encode(batch) for batch in _iterate_batches(observations)]
    return batches[0] if len(batches) == 1 else concatenate_trees(batches)


def _compose_functions(first: Converter, second: Converter) -> Converter:
    return lambda batch: second(first(batch))


def _identity(batch: Tree) -> Tree:
    return batch
