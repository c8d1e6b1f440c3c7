"""Random transformations of the images that a network learns from."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.errors import UserError
from jaxrl.types import Array, Scalar, Tree, is_image

# Intensity noise is clipped to this many standard deviations.
INTENSITY_NOISE_LIMIT = 2.0


class RandomShift(struct.PyTreeNode):
    """Shifts each image by a random offset, repeating its edge pixels (Kostrikov et al. 2021).

    The frames of a stack share one offset.

    Attributes:
        max_shift: The offset along each axis is uniform from `-max_shift` to `max_shift` pixels.
    """

    max_shift: int = struct.field(pytree_node=False, default=4)

    def __call__(self, key: jax.Array, observation: Tree) -> Tree:
        """Transforms each batch of images [B, H, W, C] in `observation`, and no other array."""
        return _map_images(self._shift_images, key, observation, "max_shift (--max-shift)")

    def _shift_images(self, key: jax.Array, images: Array) -> jax.Array:
        batch_size, height, width, _ = images.shape
        if self.max_shift >= min(height, width):
            raise UserError(
                f"max_shift (--max-shift) is {self.max_shift}, and the images have {height} x "
                f"{width} pixels. Use a value below {min(height, width)}."
            )

        def shift_image(image: Array, offset: jax.Array) -> jax.Array:
            image = jnp.take(image, jnp.arange(height) + offset[0], axis=0, mode="clip")
            return jnp.take(image, jnp.arange(width) + offset[1], axis=1, mode="clip")

        offsets = jax.random.randint(key, (batch_size, 2), -self.max_shift, self.max_shift + 1)
        return jax.vmap(shift_image)(images, offsets)


class RandomIntensity(struct.PyTreeNode):
    """Multiplies each image by `1 + scale * clip(N(0, 1), -2, 2)` (Kostrikov et al. 2021).

    An image keeps its dtype, so a `uint8` one is rounded, and saturates at 255.

    Attributes:
        scale: The standard deviation of the factor, before clipping.
    """

    scale: Scalar = 0.05

    def __call__(self, key: jax.Array, observation: Tree) -> Tree:
        """Transforms each batch of images [B, H, W, C] in `observation`, and no other array."""
        return _map_images(self._scale_images, key, observation, "scale (--intensity-scale)")

    def _scale_images(self, key: jax.Array, images: Array) -> jax.Array:
        noise = jax.random.normal(key, (len(images), 1, 1, 1))
        noise = jnp.clip(noise, -INTENSITY_NOISE_LIMIT, INTENSITY_NOISE_LIMIT)
        # Without the barrier, XLA would draw the noise again for each pixel.
        scaled = images * jax.lax.optimization_barrier(1 + self.scale * noise)
        if jnp.issubdtype(images.dtype, jnp.integer):
            limits = jnp.iinfo(images.dtype)
            scaled = jnp.clip(jnp.round(scaled), limits.min, limits.max)
        return scaled.astype(images.dtype)


# A pytree that maps a PRNG key and a batch of network inputs to inputs of the same shapes.
type Augmentation = Callable[[jax.Array, Tree], Tree]


def _map_images(
    transform: Callable[[jax.Array, Array], jax.Array],
    key: jax.Array,
    observation: Tree,
    parameter_name: str,
) -> Tree:
    arrays, structure = jax.tree.flatten(observation)
    if not any(is_image(array.shape[1:]) for array in arrays):
        shapes = ", ".join(str(array.shape[1:]) for array in arrays)
        raise UserError(
            f"The augmentation with {parameter_name} needs images, and the observations have the "
            f"shape {shapes}. Set it to 0, or remove it from the agent's augmentations."
        )
    return structure.unflatten(
        transform(jax.random.fold_in(key, index), array) if is_image(array.shape[1:]) else array
        for index, array in enumerate(arrays)
    )
