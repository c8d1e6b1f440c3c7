"""Interprets a Box observation as an image, a grid or a vector, from its declared space."""

from dataclasses import dataclass, replace

import numpy as np
from gymnasium import spaces

from jaxrl.types import (
    MIN_GRID_SIDE,
    MIN_IMAGE_SIDE,
    Array,
    ObservationKind,
    ObservationLayout,
    infer_observation_kind,
    is_image,
)

_PIXEL_RANGES = ((0, 1), (0, 255), (-1, 1))


@dataclass(frozen=True)
class ArrayLayout:
    """How one array of an observation is arranged for a network.

    Attributes:
        kind: How the array is interpreted.
        shape: The unbatched shape after arranging.
        spatial_axis: The index of the height axis in the declared shape. The width axis follows
            it, and all other axes are merged into channels. None keeps the order of the elements.
        is_ambiguous: Whether the declared space also admits the other of image and vector.
    """

    kind: ObservationKind
    shape: tuple[int, ...]
    spatial_axis: int | None = None
    is_ambiguous: bool = False

    def arrange_axes(self, batch: Array) -> Array:
        """Converts `[B, *declared_shape]` to `[B, *shape]`."""
        if self.spatial_axis:
            spatial_axes = (self.spatial_axis + 1, self.spatial_axis + 2)
            channel_axes = [axis for axis in range(1, batch.ndim) if axis not in spatial_axes]
            batch = batch.transpose(0, *spatial_axes, *channel_axes)
        return batch.reshape(len(batch), *self.shape)

    def arrange_bounds(self, space: spaces.Box) -> np.ndarray:
        """Returns the lower and upper bounds `[2, *shape]`."""
        return np.asarray(self.arrange_axes(np.array([space.low, space.high])))


def choose_layout(space: spaces.Box, layout: ObservationLayout) -> ArrayLayout:
    """Chooses the layout of a Box from its shape, dtype and bounds.

    Args:
        space: The declared space.
        layout: "auto", or the user's choice for arrays whose shape admits an image.

    Returns:
        A layout whose shape satisfies `is_image` exactly if its kind is "image".
    """
    shape = space.shape or (1,)
    vector = ArrayLayout("vector", (int(np.prod(shape)),) if is_image(shape) else shape)
    if layout == "vector":
        return vector
    spatial_axis = _find_spatial_axis(shape)
    if spatial_axis is None:
        return _find_grid_layout(space) or vector
    image = _make_channels_last_layout("image", shape, spatial_axis)
    if layout == "image":
        return image
    if not _has_pixel_bounds(space, image):
        return replace(vector, is_ambiguous=True)
    return replace(image, is_ambiguous=not _is_conventional_image(space))


def choose_version_1_layout(shape: tuple[int, ...]) -> ArrayLayout:
    """Chooses a layout from the shape alone, as `behavior_version` 1 does."""
    if is_image((*shape, 1)):
        return _make_channels_last_layout("image", shape, 0)
    is_channels_first = len(shape) == 3 and max(shape[0] + 1, MIN_IMAGE_SIDE) <= min(shape[1:])
    if is_channels_first or is_image(shape[1:]):
        return _make_channels_last_layout("image", shape, 1)
    return ArrayLayout(infer_observation_kind(shape), shape or (1,))


def get_channel_bounds(space: spaces.Box, image: ArrayLayout) -> tuple[np.ndarray, np.ndarray]:
    """Returns the lowest and highest declared value `[C]` of each channel of an image."""
    low, high = image.arrange_bounds(space).astype(np.float64)
    return low.min(axis=(0, 1)), high.max(axis=(0, 1))


def _find_spatial_axis(shape: tuple[int, ...]) -> int | None:
    """Finds the adjacent pair of axes with the longest shorter side, if it can be an image's."""
    shorter_sides = [min(shape[axis : axis + 2]) for axis in range(len(shape) - 1)]
    if max(shorter_sides, default=0) < MIN_IMAGE_SIDE:
        return None
    return int(np.argmax(shorter_sides))


def _make_channels_last_layout(
    kind: ObservationKind, shape: tuple[int, ...], spatial_axis: int
) -> ArrayLayout:
    height, width = shape[spatial_axis : spatial_axis + 2]
    channel_count = int(np.prod(shape)) // (height * width)
    return ArrayLayout(kind, (height, width, channel_count), spatial_axis)


def _find_grid_layout(space: spaces.Box) -> ArrayLayout | None:
    shape = space.shape
    if len(shape) != 3 or space.low.min() < -1 or space.high.max() > 1:
        return None
    if min(shape[:2]) < MIN_GRID_SIDE:
        return None
    is_channels_first = shape[0] < shape[1] == shape[2]
    return _make_channels_last_layout("grid", shape, 1 if is_channels_first else 0)


def _has_pixel_bounds(space: spaces.Box, image: ArrayLayout) -> bool:
    """Whether all pixels of each channel share one range, of a size that intensities have."""
    low, high = get_channel_bounds(space, image)
    bounds = image.arrange_bounds(space)
    if (bounds[0] != low).any() or (bounds[1] != high).any():
        return False  # a table, whose columns have their own ranges
    if space.low.dtype in (np.uint8, np.uint16):
        return True
    has_unit_range = (low >= -1) & (high <= 1)
    has_byte_range = (low >= 0) & (high <= 255)
    has_channel_axis = len(space.shape) > 2
    if has_channel_axis:
        return bool((has_unit_range | has_byte_range).all())
    return (space.low.min(), space.high.max()) in _PIXEL_RANGES


def _is_conventional_image(space: spaces.Box) -> bool:
    pixel_range = (space.low.min(), space.high.max())
    if space.dtype == np.uint8 and pixel_range == (0, 255):
        return True
    return len(space.shape) > 2 and pixel_range in _PIXEL_RANGES
