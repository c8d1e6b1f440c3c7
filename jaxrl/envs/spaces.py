"""Encodes observations of Gymnasium spaces as the arrays that networks read.

Environments, JAX simulators and datasets all use this encoder, so they agree on every value.
"""

from collections.abc import Iterator, Mapping
from typing import Any, TypedDict, get_args

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl.envs.casts import ValueCast, choose_cast
from jaxrl.envs.layouts import ArrayLayout, choose_layout, choose_version_1_layout
from jaxrl.envs.leaf_encoders import ArrayEncoder, MaskEncoder, OneHotEncoder, Version1ArrayEncoder
from jaxrl.errors import UserError
from jaxrl.types import (
    ACTION_MASK,
    MIN_IMAGE_SIDE,
    Array,
    ObservationKind,
    ObservationLayout,
    Tree,
    infer_observation_kind,
    split_mask,
)


class ObservationFields(TypedDict):
    """The fields of `EnvSpec` that describe how an observation space is interpreted."""

    observation_kind: ObservationKind
    observation_note: str | None


class ObservationEncoder:
    """Encodes batches of observations. `make_observation_encoder` documents the arguments."""

    def __init__(
        self, space: spaces.Space, layout: ObservationLayout, behavior_version: int
    ) -> None:
        layouts = get_args(ObservationLayout.__value__)
        if layout not in layouts:
            raise UserError(f"--observation-layout must be one of {layouts}, not {layout!r}.")
        self._layout = layout
        self._behavior_version = behavior_version
        self._encoders = self._make_encoders(space, "observation")
        features = jax.tree.leaves(split_mask(self._encoders)[0])
        self._array_encoders = [leaf for leaf in features if isinstance(leaf, ArrayEncoder)]
        if not features:
            raise UserError(f"The observation space {space} holds no values to learn from.")
        if layout == "image" and all(leaf.layout.kind != "image" for leaf in self._array_encoders):
            raise UserError(
                f"--observation-layout image needs an array with two adjacent axes of length "
                f"{MIN_IMAGE_SIDE} or more, but the observation space is {space}."
            )

    def __call__(self, batch: Any) -> Tree:
        """Encodes a batch on the host.

        Args:
            batch: Observations with a leading batch axis, nested like their space.

        Returns:
            New NumPy arrays `[B, ...]` of dtype bool, uint8 or float32.

        Raises:
            UserError: If an observation does not fit its space, or would lose information.
        """
        if isinstance(self._encoders, ArrayEncoder):  # the common case, on the per-step path
            return self._encoders.encode(batch)
        encoded = [encoder.encode(part) for encoder, part in _pair_leaves(self._encoders, batch)]
        return _fill_leaves(self._encoders, iter(encoded))

    def encode_traced(self, batch: Tree) -> tuple[Tree, jax.Array | None]:
        """Encodes a batch of JAX arrays, where no exception can depend on a value.

        Returns:
            The encoded batch, and whether it lost no information. The latter is None if no value
            of this space can lose any.
        """
        results = [
            encoder.encode_traced(part) for encoder, part in _pair_leaves(self._encoders, batch)
        ]
        checks = [is_valid.all() for _, is_valid in results if is_valid is not None]
        encoded = _fill_leaves(self._encoders, (array for array, _ in results))
        return encoded, jnp.stack(checks).all() if checks else None

    def scale_values(self, observation: Tree) -> Tree:
        """Applies the scale of each cast to an observation that is otherwise encoded already.

        Args:
            observation: JAX arrays with the encoded structure, shapes and dtypes, and the values
                of the environment. Frames may be stacked on the last axis.

        Raises:
            UserError: If the encoded dtype cannot hold the environment's values.
        """
        features, _ = split_mask(self._encoders)
        encoders = iter(jax.tree.leaves(features))

        def scale_leaf(path: jax.tree_util.KeyPath, array: jax.Array) -> jax.Array:
            if path == (jax.tree_util.DictKey(ACTION_MASK),):
                return array
            encoder = next(encoders)
            return encoder.scale_values(array) if isinstance(encoder, ArrayEncoder) else array

        return jax.tree.map_with_path(scale_leaf, observation)

    def get_spec_fields(self) -> ObservationFields:
        """Returns the kind of the observation, and a note if its space is ambiguous."""
        features, _ = split_mask(self._encoders)
        kind = features.layout.kind if isinstance(features, ArrayEncoder) else "vector"
        notes = [leaf.format_note() for leaf in self._array_encoders if leaf.layout.is_ambiguous]
        return {"observation_kind": kind, "observation_note": " ".join(notes) or None}

    def _make_encoders(self, space: spaces.Space, path: str) -> Tree:
        """Returns a leaf encoder for each array, nested like `space`."""
        match space:
            case spaces.Dict():
                return {
                    name: MaskEncoder()
                    if name == ACTION_MASK
                    else self._make_encoders(part, f"{path}[{name!r}]")
                    for name, part in space.items()
                    if not _is_empty(part)
                }
            case spaces.Tuple():
                return tuple(
                    self._make_encoders(part, f"{path}[{index}]")
                    for index, part in enumerate(space)
                )
            case spaces.Discrete():
                return OneHotEncoder(np.ravel(space.n), np.ravel(space.start), path)
            case spaces.MultiDiscrete():
                return OneHotEncoder(space.nvec.ravel(), space.start.ravel(), path)
            case spaces.Box() | spaces.MultiBinary():
                return None if _is_empty(space) else self._make_array_encoder(space, path)
        raise UserError(
            f"The {path} space {type(space).__name__} is not supported. "
            "Use Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of those."
        )

    def _make_array_encoder(
        self, space: spaces.Box | spaces.MultiBinary, path: str
    ) -> ArrayEncoder:
        box = space
        if isinstance(box, spaces.MultiBinary):
            box = spaces.Box(0, 1, box.shape, np.bool)  # ty: ignore[invalid-argument-type]
        if self._behavior_version >= 2:
            layout = choose_layout(box, self._layout)
            is_flag_matrix = isinstance(space, spaces.MultiBinary) and len(box.shape) == 2
            if is_flag_matrix and layout.is_ambiguous:  # more often a graph than an image
                layout = ArrayLayout("vector", box.shape, is_ambiguous=True)
            return ArrayEncoder(box, layout, choose_cast(box, layout), path)
        if isinstance(space, spaces.Box):
            layout = choose_version_1_layout(box.shape)
        else:
            layout = ArrayLayout(infer_observation_kind(box.shape), box.shape)
        dtype = box.low.dtype if box.dtype in (np.uint8, np.bool) else np.dtype(np.float32)
        return Version1ArrayEncoder(box, layout, ValueCast(dtype), path)


def make_observation_encoder(
    space: spaces.Space, layout: ObservationLayout = "auto", behavior_version: int = 2
) -> ObservationEncoder:
    """Makes the encoder for an observation space.

    Categories become one-hot vectors, images become [height, width, channels], and numbers other
    than bytes and flags become float32. An encoded array satisfies `is_image` exactly if it is to
    be treated as an image.

    Args:
        space: The declared observation space.
        layout: "image" or "vector" overrides the interpretation of the declared space.
        behavior_version: 1 gives the shapes and values that runs of format version 1 were trained
            on, which depend on the space's shape alone.

    Returns:
        A callable that takes a batch of raw observations and returns new arrays.

    Raises:
        UserError: If the space is not supported.
    """
    return ObservationEncoder(space, layout, behavior_version)


def describe_observation_space(
    space: spaces.Space, layout: ObservationLayout = "auto", behavior_version: int = 2
) -> ObservationFields:
    """Returns `observation_kind` and `observation_note`, as keyword arguments for `EnvSpec`.

    The arguments are those of `make_observation_encoder`.
    """
    return make_observation_encoder(space, layout, behavior_version).get_spec_fields()


def _pair_leaves(encoders: Tree, batch: Any) -> Iterator[tuple[Any, Any]]:
    """Yields each leaf encoder with its part of `batch`."""
    if isinstance(encoders, dict):
        for name, encoder in encoders.items():
            yield from _pair_leaves(encoder, batch[name])
    elif isinstance(encoders, tuple):
        for encoder, part in zip(encoders, batch, strict=True):
            yield from _pair_leaves(encoder, part)
    elif encoders is not None:
        yield encoders, batch


def _fill_leaves(encoders: Tree, arrays: Iterator[Array]) -> Tree:
    """Nests `arrays`, which are in the order of `_pair_leaves`, like `encoders`."""
    if isinstance(encoders, Mapping):
        return {name: _fill_leaves(encoder, arrays) for name, encoder in encoders.items()}
    if isinstance(encoders, tuple):
        return tuple(_fill_leaves(encoder, arrays) for encoder in encoders)
    return None if encoders is None else next(arrays)


def _is_empty(space: spaces.Space) -> bool:
    return space.shape is not None and 0 in space.shape
