"""Casts the values of a Box observation to a network's dtype without losing information."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from jaxrl.envs.layouts import ArrayLayout, get_channel_bounds
from jaxrl.errors import UserError
from jaxrl.types import Array

FLOAT32_MAX = float(np.finfo(np.float32).max)
# float32 represents every integer up to this magnitude.
MAX_EXACT_INTEGER = 2**24
# A declared range is rescaled if it is narrower than this, in absolute terms or relative to its
# distance from zero.
_MIN_ABSOLUTE_WIDTH = 1e-6
_MIN_RELATIVE_WIDTH = 2**-10
# A float64 element is refused if this many observations span fewer float32 values than this.
_RESOLUTION_SAMPLE_COUNT = 256
_MIN_DISTINCT_VALUES = 16


@dataclass(frozen=True)
class ValueCast:
    """The conversion `((values - offset) * scale).astype(dtype)` of an arranged array.

    Attributes:
        dtype: bool, uint8 or float32.
        offset: Broadcasts against one arranged array. None stands for 0.
        scale: Broadcasts against one arranged array. None stands for 1.
    """

    dtype: np.dtype
    offset: np.ndarray | None = None
    scale: np.ndarray | None = None

    def subtract_offset(self, values: Array) -> Array:
        """Subtracts `offset` in the precision of `values`, before any rounding."""
        return values if self.offset is None else values - self.offset

    def convert_values(self, values: Array) -> Array:
        """Scales and casts the result of `subtract_offset`."""
        if self.scale is not None:
            values = values * self.scale
        if isinstance(values, np.ndarray):
            return np.array(values, self.dtype, order="C")
        return values.astype(self.dtype)

    def is_exact(self, values: Array) -> Array | None:
        """Marks the integers and codes that `convert_values` preserves; None means all.

        Args:
            values: The result of `subtract_offset`.
        """
        if self.dtype == np.float32:
            if values.dtype.kind not in "iu" or values.dtype.itemsize <= 2:
                return None
            return values.astype(np.float32).astype(values.dtype) == values
        if self.scale is not None:
            return (values.astype(np.uint8) == values) & (values <= 255 // self.scale)
        return None if values.dtype == self.dtype else values.astype(self.dtype) == values


def choose_cast(space: spaces.Box, layout: ArrayLayout) -> ValueCast:
    """Chooses the cast for a Box from its dtype and bounds.

    An image becomes bytes that span [0, 255] or floats within [-1, 1], because networks assume
    those ranges. A declared range that float32 cannot resolve is mapped onto [0, 1].
    """
    dtype = space.low.dtype
    if dtype == np.bool:
        return ValueCast(dtype)
    if not np.can_cast(dtype, np.float32) and (cast := _find_narrow_range_cast(space, layout)):
        return cast
    if layout.kind == "image":
        return _choose_image_cast(space, layout)
    return ValueCast(dtype if dtype == np.uint8 else np.dtype(np.float32))


def _choose_image_cast(space: spaces.Box, layout: ArrayLayout) -> ValueCast:
    low, high = get_channel_bounds(space, layout)
    if space.dtype == np.uint8:
        scale = (255 // np.maximum(high, 1)).astype(np.uint8)
        return ValueCast(np.dtype(np.uint8), scale=scale if (scale > 1).any() else None)
    magnitude = np.maximum(np.abs(low), np.abs(high))
    needs_scaling = (magnitude > 1) & (magnitude < np.iinfo(np.int32).max)  # else it is unbounded
    scale = 1 / np.where(needs_scaling, magnitude, 1).astype(np.float32)
    return ValueCast(np.dtype(np.float32), scale=scale if needs_scaling.any() else None)


def _find_narrow_range_cast(space: spaces.Box, layout: ArrayLayout) -> ValueCast | None:
    """Maps the elements whose range float32 cannot resolve onto [0, 1], if there are any."""
    low, high = layout.arrange_bounds(space)
    with np.errstate(over="ignore", invalid="ignore"):
        width = high.astype(np.float64) - low
        magnitude = np.abs(low.astype(np.float64))
        is_narrow = width < np.maximum(_MIN_ABSOLUTE_WIDTH, _MIN_RELATIVE_WIDTH * magnitude)
    is_narrow &= high > low
    if not is_narrow.any():
        return None
    offset = np.where(is_narrow, low, 0)
    scale = 1 / (np.where(is_narrow, high, 1) - offset)
    return ValueCast(np.dtype(np.float32), offset, scale)


class ResolutionMonitor:
    """Refuses float64 observations whose variation float32 would erase, such as timestamps.

    Rounding a large value is harmless if the element varies by much more than the rounding error,
    so this tracks the range of each element while any value exceeds `MAX_EXACT_INTEGER`.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._sample_count = 0
        self._minimum: np.ndarray | float = np.inf
        self._maximum: np.ndarray | float = -np.inf

    def check_values(self, values: np.ndarray) -> None:
        """Raises `UserError` if the values `[B, ...]` seen so far do not survive the cast."""
        # On the per-step path, `count_nonzero` is several times faster than `any` or `max`.
        if np.count_nonzero(np.abs(values) > MAX_EXACT_INTEGER) == 0:
            return
        magnitude = np.abs(values).max()
        if not np.isfinite(magnitude):  # which `check_finite` reports
            return
        if magnitude > FLOAT32_MAX:
            raise UserError(
                f"The {self._path} holds a value of magnitude {magnitude:g}, which overflows "
                "float32. Rescale or clip it in the environment."
            )
        self._minimum = minimum = np.minimum(self._minimum, values.min(axis=0))
        self._maximum = maximum = np.maximum(self._maximum, values.max(axis=0))
        self._sample_count += len(values)
        if self._sample_count < _RESOLUTION_SAMPLE_COUNT:
            return
        spacing = np.spacing(np.abs(maximum).astype(np.float32))
        is_erased = (spacing > 1) & (minimum < maximum)
        is_erased &= maximum - minimum < _MIN_DISTINCT_VALUES * spacing
        if is_erased.any():
            raise UserError(
                f"An element of the {self._path} varies from {minimum[is_erased][0]} to "
                f"{maximum[is_erased][0]}, which float32 cannot resolve. Declare those bounds in "
                "its space, or subtract an offset in the environment."
            )
