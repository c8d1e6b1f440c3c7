"""The invertible transformation of values by Pohlen et al. 2018, which replaces reward clipping."""

import jax
import jax.numpy as jnp

from jaxrl.types import Array, Scalar


def rescale_value(value: Array, epsilon: Scalar = 1e-3) -> jax.Array:
    """Computes h(x) = sign(x) (sqrt(|x| + 1) - 1) + epsilon x.

    Args:
        value: Values x of any shape.
        epsilon: The slope of the linear term, which makes the inverse Lipschitz continuous.

    Returns:
        The rescaled values.
    """
    return jnp.divide(value, jnp.sqrt(jnp.abs(value) + 1) + 1) + epsilon * value


def invert_value_rescaling(rescaled: Array, epsilon: Scalar = 1e-3) -> jax.Array:
    """Computes the inverse of `rescale_value`.

    Args:
        rescaled: Rescaled values h(x) of any shape.
        epsilon: The `epsilon` of `rescale_value`.

    Returns:
        The values x.
    """
    # u = sqrt(|x| + 1) - 1 solves epsilon u^2 + (1 + 2 epsilon) u = |h|. This form of the root
    # subtracts no nearly equal numbers, which would cost float32 four digits.
    magnitude = jnp.abs(rescaled)
    slope = 1 + 2 * epsilon
    root = 2 * magnitude / (slope + jnp.sqrt(slope**2 + 4 * epsilon * magnitude))
    return jnp.sign(rescaled) * root * (root + 2)
