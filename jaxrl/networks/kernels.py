"""Matrix multiplication and convolution, dispatched by device and precision.

A CPU uses `cpu_matmul` and `cpu_conv`, and an accelerator uses XLA's own operations. Every
implementation takes the same parameters.
"""

import re
from pathlib import Path
from typing import Literal

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike

from jaxrl.networks import cpu_conv, cpu_matmul
from jaxrl.types import Array

# How a multiplication treats its inputs. Parameters are always float32.
#   float32, bfloat16: the input dtype, with the fastest implementation for the device.
#   plain: float32 with XLA's own operations, the reference for the other implementations.
#   rounded: `plain` on inputs rounded as `bfloat16` rounds them on a CPU, for portable exports.
#   plain-bfloat16: what `bfloat16` is on an accelerator, on any device, for portable exports.
type Precision = Literal["float32", "bfloat16", "plain", "rounded", "plain-bfloat16"]

# In a layer with fewer weights, casting to bfloat16 costs a CPU more time than it saves.
MIN_BFLOAT16_WEIGHTS = 2**12
MIN_BFLOAT16_COMPUTE_CAPABILITY = 8.0  # NVIDIA's Ampere; a T4 has 7.5 and a V100 7.0


def get_platform() -> str:
    """Returns the platform, such as `cpu`, that the code being traced will run on."""
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device)


def detect_precision() -> Precision:
    """Returns `bfloat16` if the hardware supports it. Emulated, it is slower than `float32`."""
    platform = get_platform()
    if platform == "cpu":
        cpu_info = Path("/proc/cpuinfo")
        is_supported = cpu_info.exists() and "_bf16" in cpu_info.read_text()
    else:
        is_supported = has_bfloat16(jax.local_devices(backend=platform)[0])
    return "bfloat16" if is_supported else "float32"


def has_bfloat16(accelerator: jax.Device) -> bool:
    """Returns whether an accelerator multiplies bfloat16 natively, as all but older NVIDIAs do."""
    capability = str(getattr(accelerator, "compute_capability", ""))
    is_nvidia = re.fullmatch(r"\d+\.\d+", capability)  # AMD's is a name, such as gfx90a
    return not is_nvidia or float(capability) >= MIN_BFLOAT16_COMPUTE_CAPABILITY


def get_portable_precision(precision: Precision) -> Precision:
    """Returns the precision that rounds as `precision` does here, with XLA's operations alone."""
    if precision != "bfloat16":
        return "plain"
    return "rounded" if get_platform() == "cpu" else "plain-bfloat16"


def dense(x: Array, weights: Array, precision: Precision) -> jax.Array:
    """Computes `x @ weights.T`.

    Args:
        x: Inputs, [B, inputs].
        weights: Weights, [features, inputs].
        precision: The precision of the multiplication.

    Returns:
        float32 outputs, [B, features].
    """
    x = x.astype(jnp.float32)
    if precision == "rounded":
        x, weights = _round_operands(x, weights)
    if _uses_cpu_kernels(precision):
        return cpu_matmul.dense(x, weights, _select_cpu_dtype(precision, weights))
    dtype = _get_dtype(precision)
    return jnp.dot(
        x.astype(dtype),
        weights.T.astype(dtype),
        precision=_get_xla_precision(precision),
        preferred_element_type=jnp.float32,
    )


def conv(x: Array, weights: Array, stride: int, padding: int, precision: Precision) -> jax.Array:
    """Convolves images with square filters.

    Args:
        x: Images, [B, H, W, C].
        weights: Filters, [size, size, C, features].
        stride: The stride along both spatial axes.
        padding: Number of zeros added on each side of both spatial axes.
        precision: The precision of the multiplication.

    Returns:
        Outputs, [B, H', W', features]. They are float32, except in bfloat16 on an accelerator,
        where wider activations would double the memory traffic.
    """
    if precision == "rounded":
        x, weights = _round_operands(x, weights)
    if _uses_cpu_kernels(precision):
        return cpu_conv.conv(x, weights, stride, padding, _select_cpu_dtype(precision, weights))
    dtype = _get_dtype(precision)
    x = jnp.astype(x, dtype)
    weights = jnp.astype(weights, dtype)
    return cpu_conv.xla_conv(x, weights, stride, padding, _get_xla_precision(precision))


def _uses_cpu_kernels(precision: Precision) -> bool:
    return precision in ("float32", "bfloat16") and get_platform() == "cpu"


def _get_dtype(precision: Precision) -> DTypeLike:
    return jnp.bfloat16 if precision in ("bfloat16", "plain-bfloat16") else jnp.float32


def _select_cpu_dtype(precision: Precision, weights: Array) -> DTypeLike:
    return _get_dtype(precision) if weights.size >= MIN_BFLOAT16_WEIGHTS else jnp.float32


def _get_xla_precision(precision: Precision) -> str | None:
    # By default, accelerators round the inputs of a float32 multiplication.
    return None if _get_dtype(precision) == jnp.bfloat16 else "highest"


def _round_operands(x: Array, weights: Array) -> tuple[jax.Array, jax.Array]:
    dtype = jnp.finfo(_select_cpu_dtype("bfloat16", weights))
    rounded_x = lax.reduce_precision(jnp.float32(x), dtype.nexp, dtype.nmant)
    return rounded_x, lax.reduce_precision(weights, dtype.nexp, dtype.nmant)
