"""Converts stored observations to an environment's observation space, where that is unambiguous.

The result passes through the environment's own encoder, so training and evaluation agree on every
value. A converter takes a batch `[B, ...]`. Making or calling one raises `ValueError` with the
cause if the observations cannot be converted without a guess or a loss.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from jaxrl.datasets.atari_frames import preprocess_screens
from jaxrl.envs.layouts import ArrayLayout, choose_layout
from jaxrl.types import Tree

type Converter = Callable[[Tree], Tree]
# Starts a pass over all the stored values of one space, in batches.
type BatchReader = Callable[[], Iterator[Tree]]

_MAX_PIXEL = 255
# A pixel that was divided by 255 and saved as float16 comes back within this of an integer.
_PIXEL_TOLERANCE = 0.15


def make_converter(
    source: spaces.Space, target: spaces.Space, read_batches: BatchReader
) -> Converter:
    """Makes the converter from the stored space `source` to the environment's space `target`.

    Args:
        source: The space of the stored observations.
        target: The space that the environment declares.
        read_batches: Called only if the spaces leave the scale of an image undecided.

    Returns:
        A function from a batch in `source` to a batch in `target`.
    """
    if source == target:
        return lambda batch: batch
    match source, target:
        case spaces.Dict(), spaces.Dict() if source.keys() == target.keys():
            converters = {
                key: make_converter(source[key], target[key], _select_part(read_batches, key))
                for key in target
            }
            return lambda batch: {key: convert(batch[key]) for key, convert in converters.items()}
        case spaces.Tuple(), spaces.Tuple() if len(source) == len(target):
            parts = [
                make_converter(source[index], target[index], _select_part(read_batches, index))
                for index in range(len(target))
            ]
            return lambda batch: tuple(convert(batch[i]) for i, convert in enumerate(parts))
        case spaces.Box(), spaces.Tuple() if _is_tuple_of_scalars(target, source.shape):
            return lambda batch: tuple(batch.T)
        case spaces.Text(), spaces.Box() if target.dtype == np.uint8 and len(target.shape) == 1:
            return lambda batch: _encode_text(batch, target.shape[0])
        case spaces.Box(), spaces.Discrete() | spaces.MultiDiscrete():
            return _make_category_converter(source, target)
        case _, spaces.MultiBinary() if source.shape is not None:
            return make_converter(source, spaces.Box(0, 1, target.shape, np.int8), read_batches)
        case _, spaces.Box() if source.shape is not None:
            rearrange = _make_layout_converter(source.shape, target.shape)
            scale = _choose_scale(source, target, read_batches)
            return lambda batch: _convert_values(rearrange(batch), scale, target)
    raise ValueError(f"the dataset has {describe_space(source)}, not {describe_space(target)}")


def make_atari_converter(
    source: spaces.Space, target: spaces.Box, frame_stack: int, read_batches: BatchReader
) -> Converter:
    """Makes the converter from Atari screens to the preprocessed frames of `target`.

    The screens may be RGB or grayscale, of any size from the frame's upward, and channels-first or
    channels-last. Of `frame_stack` stacked grayscale frames, the last is taken as the newest.
    """
    layout = _choose_array_layout(source.shape or ())
    frame_height, frame_width, _ = _choose_array_layout(target.shape).shape
    if layout.kind != "image" or layout.shape[-1] not in (1, 3, frame_stack):
        raise ValueError(f"the dataset has {describe_space(source)}, not Atari screens")
    height, width, channel_count = layout.shape
    if height < frame_height or width < frame_width:
        raise ValueError(
            f"the dataset's frames are {height} x {width}, smaller than --frame-size {frame_height}"
        )
    pixels = spaces.Box(0, _MAX_PIXEL, source.shape, np.uint8)
    convert_pixels = make_converter(source, pixels, read_batches)
    channels = slice(None) if channel_count == 3 else slice(-1, None)

    def convert_screens(batch: np.ndarray) -> np.ndarray:
        screens = np.asarray(layout.arrange_axes(convert_pixels(batch)))[..., channels]
        return preprocess_screens(screens, frame_height, frame_width).reshape(-1, *target.shape)

    return convert_screens


def replace_text_spaces(space: spaces.Space) -> spaces.Space:
    """Returns `space` with zero-padded bytes for each Text, as EnvPool encodes text."""
    return map_spaces(
        lambda leaf: (
            spaces.Box(0, 255, (leaf.max_length,), np.uint8)
            if isinstance(leaf, spaces.Text)
            else leaf
        ),
        space,
    )


def map_spaces(
    function: Callable[[spaces.Space], spaces.Space], space: spaces.Space
) -> spaces.Space:
    """Applies `function` to each leaf of nested Dict and Tuple spaces."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, map_spaces(function, part)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map_spaces(function, part) for part in space)
    return function(space)


def describe_space(space: spaces.Space) -> str:
    """Describes a space in one line, which the bounds in its `repr` can exceed."""
    match space:
        case spaces.Dict():
            return f"a Dict with keys {list(space)}"
        case spaces.Tuple():
            return f"a Tuple of length {len(space)}"
        case spaces.Box():
            return f"{space.dtype} observations of shape {space.shape}"
        case spaces.Text():
            return "text"
    return str(space)


def _select_part(read_batches: BatchReader, key: str | int) -> BatchReader:
    return lambda: (batch[key] for batch in read_batches())


def _is_tuple_of_scalars(space: spaces.Tuple, shape: tuple[int, ...]) -> bool:
    return shape == (len(space),) and all(part.shape == () for part in space)


def _encode_text(texts: np.ndarray, byte_count: int) -> np.ndarray:
    encoded = np.strings.encode(texts, "utf-8")
    if encoded.itemsize > byte_count:
        raise ValueError(f"a text has {encoded.itemsize} bytes, and the limit is {byte_count}")
    return encoded.astype(f"S{byte_count}").view(np.uint8).reshape(len(texts), byte_count)


def _make_category_converter(
    source: spaces.Box, target: spaces.Discrete | spaces.MultiDiscrete
) -> Converter:
    """Accepts indices, which the encoder validates, or one-hot vectors."""
    sizes = np.ravel(target.n if isinstance(target, spaces.Discrete) else target.nvec)
    if math.prod(source.shape) == len(sizes):
        return lambda batch: batch
    if source.shape != (sizes.sum(),):
        raise ValueError(f"the dataset has {describe_space(source)}, not {target}")

    def decode_one_hot(batch: np.ndarray) -> np.ndarray:
        parts = np.split(batch, np.cumsum(sizes)[:-1], axis=1)
        for part in parts:
            if ((part != 0).sum(axis=1) != 1).any() or (part.max(axis=1) != 1).any():
                raise ValueError(f"its observations are not one-hot vectors of {target}")
        return np.column_stack([part.argmax(axis=1) for part in parts]) + np.ravel(target.start)

    return decode_one_hot


def _choose_array_layout(shape: tuple[int, ...]) -> ArrayLayout:
    """Returns the layout of an array of this shape if its bounds were those of an image."""
    return choose_layout(spaces.Box(0, 1, shape), "auto")


def _make_layout_converter(
    source_shape: tuple[int, ...], target_shape: tuple[int, ...]
) -> Converter:
    """Adds or drops axes of length 1, or moves the channels of an image."""
    if [n for n in source_shape if n != 1] == [n for n in target_shape if n != 1]:
        return lambda batch: batch.reshape(len(batch), *target_shape)
    source_layout = _choose_array_layout(source_shape)
    target_layout = _choose_array_layout(target_shape)
    if source_layout.shape != target_layout.shape:
        raise ValueError(
            f"the dataset has observations of shape {source_shape}, not {target_shape}"
        )
    target_indices = np.arange(math.prod(target_shape)).reshape(1, *target_shape)
    inverse = target_layout.arrange_axes(target_indices).ravel().argsort().reshape(target_shape)
    return lambda batch: source_layout.arrange_axes(batch).reshape(len(batch), -1)[:, inverse]


def _choose_scale(source: spaces.Space, target: spaces.Box, read_batches: BatchReader) -> float:
    """Returns the factor between pixels in [0, 1] and in [0, 255], or 1 if none applies.

    The first batch that tells the ranges apart decides. `_convert_values` checks every other.
    """
    if _choose_array_layout(target.shape).kind != "image" or target.low.min() != 0:
        return 1
    is_source_integer = np.issubdtype(source.dtype, np.integer)
    is_target_integer = np.issubdtype(target.dtype, np.integer)
    if is_source_integer:
        has_unit_range = target.high.max() == 1 and np.issubdtype(target.dtype, np.floating)
        is_scaled = has_unit_range and any(batch.max() > 1 for batch in read_batches())
        return 1 / _MAX_PIXEL if is_scaled else 1
    if target.high.max() != _MAX_PIXEL:
        return 1
    for batch in read_batches():
        if batch.max() > 1:
            return 1
        if is_target_integer and (batch % 1).any():
            return _MAX_PIXEL
    raise ValueError(
        f"the dataset's {source.dtype} pixels are at most 1, and the environment's range is "
        "[0, 255]. Save the images as the environment returns them"
    )


def _convert_values(values: Any, scale: float, target: spaces.Box) -> np.ndarray:
    converted = values if scale == 1 else values * np.float64(scale)
    _check_bounds(converted, target)
    is_exact_cast = not np.issubdtype(target.dtype, np.floating) and values.dtype != target.dtype
    with np.errstate(over="ignore", invalid="ignore"):  # reported below, or as an infinity
        if not is_exact_cast:
            return converted.astype(target.dtype, copy=False)
        rounded = converted if scale == 1 else np.rint(converted)
        result = rounded.astype(target.dtype)
    is_exact = result == rounded
    if scale != 1:
        is_exact &= np.abs(converted - rounded) <= _PIXEL_TOLERANCE
    if not is_exact.all():
        raise ValueError(
            f"its observations hold {values[~is_exact][0]}, which has no equivalent in the "
            f"environment's dtype {target.dtype}"
        )
    return result


def _check_bounds(values: np.ndarray, space: spaces.Box) -> None:
    """Detects other units. Environments overshoot their bounds, so one range's width is allowed."""
    low = space.low.astype(np.float64)
    high = space.high.astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        width = high - low
        extremes = np.stack([values.min(axis=0), values.max(axis=0)])
        is_outside = (extremes < low - width) | (extremes > high + width)
    if is_outside.any():
        _, *element = index = tuple(np.argwhere(is_outside)[0])
        raise ValueError(
            f"its observations hold {extremes[index]:g} where the environment declares "
            f"[{low[*element]:g}, {high[*element]:g}]. Save the observations as the environment "
            "returns them, or correct its observation_space"
        )
