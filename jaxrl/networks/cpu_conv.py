"""Convolution on a CPU, as one matrix multiplication and a few shifted sums.

XLA's CPU convolution ignores bfloat16, and inside a compiled loop its gradient falls back to code
that is many times slower. Matrix multiplication has neither problem. Data moves only through slices
and sums, because XLA gathers one element at a time. Where windows overlap, those copies make XLA's
own forward pass faster in float32, so only the gradient is computed here.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from jaxrl.networks.cpu_matmul import Residuals, matmul_backward, matmul_forward
from jaxrl.types import Array

# XLA's convolution is slow under `vmap`, which sweeps apply to small networks.
MIN_XLA_CONV_WEIGHTS = 2**12

type Window = tuple[int, int]  # height and width
type Offset = tuple[int, ...]  # vertical and horizontal position within a window
type Shift = Callable[[jax.Array, Window, Offset], jax.Array]


def conv(x: Array, weights: Array, stride: int, padding: int, dtype: DTypeLike) -> jax.Array:
    """Convolves images with square filters.

    Args:
        x: Images, [B, H, W, C].
        weights: Filters, [size, size, C, features].
        stride: The stride along both spatial axes.
        padding: Number of zeros added on each side of both spatial axes.
        dtype: The dtype that the operands of the matrix multiplication are cast to.

    Returns:
        float32 outputs, [B, H', W', features].
    """
    has_overlapping_windows = len(weights) > stride
    if dtype == jnp.float32 and has_overlapping_windows and weights.size >= MIN_XLA_CONV_WEIGHTS:
        return _conv_with_matmul_gradient(x, weights, stride, padding)
    return _conv_by_matmul(x, weights, stride, padding, dtype)


def xla_conv(
    x: jax.Array, weights: jax.Array, stride: int, padding: int, precision: str | None = None
) -> jax.Array:
    """Like `conv`, with XLA's own operation, in the dtype of the operands."""
    return lax.conv_general_dilated(
        x,
        weights,
        window_strides=(stride, stride),
        padding=[(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision=precision,
    )


@partial(jax.custom_vjp, nondiff_argnames=("stride", "padding"))
def _conv_with_matmul_gradient(x: Array, weights: Array, stride: int, padding: int) -> jax.Array:
    outputs, _ = _xla_conv_forward(x, weights, stride, padding)
    return outputs


def _xla_conv_forward(
    x: Array, weights: Array, stride: int, padding: int
) -> tuple[jax.Array, Residuals]:
    residuals = (jnp.asarray(x), jnp.asarray(weights))  # bytes are cheaper to rearrange than floats
    return xla_conv(jnp.float32(x), jnp.float32(weights), stride, padding), residuals


def _matmul_conv_backward(
    stride: int, padding: int, residuals: Residuals, output_gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    convolve = partial(_conv_by_matmul, stride=stride, padding=padding, dtype=jnp.float32)
    _, compute_gradients = jax.vjp(convolve, *residuals)  # XLA drops the unused forward pass
    return compute_gradients(output_gradient)


_conv_with_matmul_gradient.defvjp(_xla_conv_forward, _matmul_conv_backward)


def _conv_by_matmul(
    x: Array, weights: Array, stride: int, padding: int, dtype: DTypeLike
) -> jax.Array:
    size, _, channels, features = weights.shape
    x = jnp.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])

    # On blocks of stride x stride pixels, a filter spans `span` blocks each way and has stride 1.
    span = math.ceil(size / stride)
    block_counts = [(length - size) // stride + span for length in x.shape[1:3]]
    blocks = _space_to_depth(x, block_counts, block_size=stride)
    block_channels = blocks.shape[-1]

    # Each offset needs a shifted copy of the input or of the output. Vertical offsets copy
    # whichever has fewer channels, and horizontal offsets copy the output.
    input_height = span if block_channels <= features else 1
    output_height = span // input_height

    filter_padding = (0, span * stride - size)
    weights = jnp.pad(weights, [filter_padding, filter_padding, (0, 0), (0, 0)])
    weights = weights.reshape(
        input_height, output_height, stride, span, stride * channels, features
    )
    # [output offsets * features, input offsets * block channels]
    matrix = weights.transpose(1, 3, 5, 0, 2, 4).reshape(-1, input_height * block_channels)
    input_window = (input_height, 1)
    output_window = (output_height, span)
    return _unit_stride_conv(blocks.astype(jnp.float32), matrix, input_window, output_window, dtype)


def _space_to_depth(x: jax.Array, block_counts: list[int], block_size: int) -> jax.Array:
    """Maps [B, H, W, C] to [B, *block_counts, block_size**2 * C], cropping or padding to fit."""
    batch_size, height, width, _ = x.shape
    vertical_count, horizontal_count = block_counts
    height_padding = (0, vertical_count * block_size - height, 0)
    width_padding = (0, horizontal_count * block_size - width, 0)
    x = lax.pad(x, np.zeros((), x.dtype), [(0, 0, 0), height_padding, width_padding, (0, 0, 0)])
    x = x.reshape(batch_size, vertical_count, block_size, horizontal_count, -1)
    # Fused with the operation before or after it, the transpose would move one element at a time.
    x = lax.optimization_barrier(x).swapaxes(2, 3)
    return lax.optimization_barrier(x.reshape(batch_size, vertical_count, horizontal_count, -1))


@partial(jax.custom_vjp, nondiff_argnames=("input_window", "output_window", "dtype"))
def _unit_stride_conv(
    x: jax.Array, matrix: jax.Array, input_window: Window, output_window: Window, dtype: DTypeLike
) -> jax.Array:
    """Concatenates inputs over `input_window`, multiplies, and sums over `output_window`."""
    outputs, _ = _conv_forward(x, matrix, input_window, output_window, dtype)
    return outputs


def _conv_forward(
    x: jax.Array, matrix: jax.Array, input_window: Window, output_window: Window, dtype: DTypeLike
) -> tuple[jax.Array, Residuals]:
    patches = _concatenate_shifted(x, _crop_at_offset, input_window, dtype)
    terms, residuals = matmul_forward(patches.reshape(-1, patches.shape[-1]), matrix, dtype)
    terms = terms.reshape(*patches.shape[:3], -1)
    return _sum_shifted(terms, _crop_at_offset, output_window), residuals


def _conv_backward(
    input_window: Window,
    output_window: Window,
    dtype: DTypeLike,
    residuals: Residuals,
    output_gradient: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    term_gradient = _concatenate_shifted(output_gradient, _pad_at_offset, output_window, dtype)
    patch_gradient, matrix_gradient = matmul_backward(
        dtype, residuals, term_gradient.reshape(-1, term_gradient.shape[-1])
    )
    patch_gradient = patch_gradient.reshape(*term_gradient.shape[:3], -1)
    return _sum_shifted(patch_gradient, _pad_at_offset, input_window), matrix_gradient


_unit_stride_conv.defvjp(_conv_forward, _conv_backward)


def _concatenate_shifted(x: jax.Array, shift: Shift, window: Window, dtype: DTypeLike) -> jax.Array:
    """Concatenates, along the channels, a shifted copy of `x` for each offset in `window`."""
    x = lax.optimization_barrier(x.astype(dtype))  # otherwise each copy is cast separately
    return jnp.concatenate([shift(x, window, offset) for offset in np.ndindex(window)], axis=-1)


def _sum_shifted(x: jax.Array, shift: Shift, window: Window) -> jax.Array:
    """Splits the channels into a group for each offset in `window`, and sums the shifted groups."""
    group_size = x.shape[-1] // math.prod(window)
    terms = [
        shift(x[..., index * group_size : (index + 1) * group_size], window, offset)
        for index, offset in enumerate(np.ndindex(window))
    ]
    return sum(terms[1:], start=terms[0])


def _crop_at_offset(x: jax.Array, window: Window, offset: Offset) -> jax.Array:
    """Selects the pixels of [B, H, W, C] that one offset of a sliding window visits."""
    top, left = offset
    height = x.shape[1] - window[0] + 1
    width = x.shape[2] - window[1] + 1
    return x[:, top : top + height, left : left + width]


def _pad_at_offset(x: jax.Array, window: Window, offset: Offset) -> jax.Array:
    """Applies the adjoint of `_crop_at_offset`."""
    margins = [(start, size - 1 - start) for start, size in zip(offset, window, strict=True)]
    return jnp.pad(x, [(0, 0), *margins, (0, 0)])
