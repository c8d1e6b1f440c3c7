"""Encoders for the individual arrays of an observation.

Each has `encode`, for a batch on the host, and `encode_traced`, for a batch of JAX arrays. The
latter cannot raise on a value, so it also returns which elements it preserved, or None if it
preserves all values.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl.envs.casts import ResolutionMonitor, ValueCast
from jaxrl.envs.layouts import ArrayLayout
from jaxrl.envs.masks import convert_mask
from jaxrl.errors import UserError
from jaxrl.types import Array, Tree

MAX_CATEGORIES = 100_000


class MaskEncoder:
    """Converts a legal-action mask to `[B, A]` flags."""

    def encode(self, batch: Any) -> np.ndarray:
        return convert_mask(batch, batch_rank=1)

    def encode_traced(self, batch: Tree) -> tuple[jax.Array, None]:
        parts = [part.reshape(len(part), -1) for part in jax.tree.leaves(batch)]
        return jnp.concatenate(parts, axis=1).astype(bool), None


class OneHotEncoder:
    """Concatenates one one-hot vector for each part of a Discrete or MultiDiscrete."""

    def __init__(self, sizes: np.ndarray, starts: np.ndarray, path: str) -> None:
        self._sizes = sizes.astype(np.int64)
        self._starts = starts.astype(np.int64)
        self._offsets = np.cumsum(self._sizes) - self._sizes
        self._category_count = sum(sizes.tolist())
        self._path = path
        if self._category_count > MAX_CATEGORIES:
            raise UserError(
                f"The {path} has {self._category_count:,} categories, and the limit is "
                f"{MAX_CATEGORIES:,}. Split it into a MultiDiscrete, or describe it with a Box."
            )

    def encode(self, batch: Any) -> np.ndarray:
        values = _convert_to_numbers(batch, self._path).reshape(len(batch), -1)
        if values.shape[1] != len(self._sizes) or not self._is_in_space(values).all():
            raise UserError(
                f"The {self._path} is outside its space, which has integers from {self._starts} "
                f"to {self._starts + self._sizes - 1}: {values}."
            )
        indices = values.astype(np.int64) - self._starts + self._offsets
        one_hot = np.zeros((len(values), self._category_count), bool)
        np.put_along_axis(one_hot, indices, True, axis=1)
        return one_hot

    def encode_traced(self, batch: jax.Array) -> tuple[jax.Array, Array]:
        values = batch.reshape(len(batch), -1)
        indices = values.astype(jnp.int32) - self._starts + self._offsets
        one_hot = jax.nn.one_hot(indices, self._category_count, dtype=bool).any(axis=1)
        return one_hot, self._is_in_space(values)

    def _is_in_space(self, values: Array) -> Array:
        is_in_range = (values >= self._starts) & (values < self._starts + self._sizes)
        return is_in_range & (values == values.round()) if values.dtype.kind == "f" else is_in_range


class ArrayEncoder:
    """Arranges and casts a Box. Values beyond its bounds pass if the cast preserves them."""

    def __init__(self, space: spaces.Box, layout: ArrayLayout, cast: ValueCast, path: str) -> None:
        self.layout = layout
        self._space = space
        self._cast = cast
        self._path = path
        # An environment that declares float32 has accepted that precision.
        self._declares_floats = space.low.dtype.kind == "f"
        self._monitor = ResolutionMonitor(path) if space.dtype == np.float64 else None

    def encode(self, batch: Any) -> np.ndarray:
        values = self._cast.subtract_offset(
            self._arrange_batch(_convert_to_numbers(batch, self._path))
        )
        if self._monitor:
            self._monitor.check_values(np.asarray(values))
        is_exact = self._is_exact(values)
        if is_exact is not None and not is_exact.all():
            raise UserError(
                f"The {self._path} holds {values[~is_exact][0]}, which cannot be converted from "
                f"its space {self._space} to {self._cast.dtype} without loss. Correct the bounds "
                "or dtype of the space, or rescale the value in the environment."
            )
        return np.asarray(self._cast.convert_values(values))

    def encode_traced(self, batch: jax.Array) -> tuple[Array, Array | None]:
        values = self._cast.subtract_offset(self._arrange_batch(batch))
        return self._cast.convert_values(values), self._is_exact(values)

    def scale_values(self, frames: jax.Array) -> jax.Array:
        """Scales arranged frames that are stacked on the last axis."""
        if self._cast.offset is not None:
            raise UserError(
                f"The {self._path} has a range that float32 cannot resolve, and an export takes no "
                "wider type. Use jaxrl.load_policy, or subtract the offset in the environment."
            )
        if self._cast.scale is None:
            return frames
        unstacked = frames.reshape(*frames.shape[:-1], -1, self.layout.shape[-1])
        return (unstacked * self._cast.scale).astype(frames.dtype).reshape(frames.shape)

    def format_note(self) -> str:
        """Returns a sentence that says how the array is read, and how to override that."""
        if self.layout.kind == "image":
            reading = f"an image of shape {self.layout.shape}"
            alternative = "a table of features, pass --observation-layout vector"
        else:
            reading = "a table of features"
            alternative = "an image, pass --observation-layout image"
        return (
            f"The {self._path} of shape {self._space.shape} and dtype {self._space.dtype} is read "
            f"as {reading}; if it is {alternative}."
        )

    def _is_exact(self, values: Array) -> Array | None:
        return None if self._declares_floats else self._cast.is_exact(values)

    def _arrange_batch(self, batch: Array) -> Array:
        shape = self._space.shape
        if batch.shape[1:] != shape:
            if _drop_unit_axes(batch.shape[1:]) != _drop_unit_axes(shape):
                raise UserError(
                    f"The {self._path} has shape {batch.shape[1:]}, which does not fit its space "
                    f"of shape {shape}."
                )
            batch = batch.reshape(len(batch), *shape)
        return self.layout.arrange_axes(batch)


class Version1ArrayEncoder(ArrayEncoder):
    """Casts through the declared dtype, with no check."""

    def encode(self, batch: Any) -> np.ndarray:
        values = np.asarray(batch).astype(self._space.dtype, copy=False)
        values = values.reshape(len(values), *self._space.shape)
        return np.asarray(self._cast.convert_values(self.layout.arrange_axes(values)))


def _convert_to_numbers(batch: Any, path: str) -> np.ndarray:
    values = np.asarray(batch)
    if values.dtype.kind not in "biuf":
        raise UserError(f"The {path} does not fit its space: it holds {values.dtype}, not numbers.")
    return values


def _drop_unit_axes(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]
