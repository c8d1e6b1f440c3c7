"""Normalisation of observations and rewards by running statistics, which a policy stores."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.ops.control_flow import apply_if
from jaxrl.types import Array, Tree, is_image, split_mask

# Image statistics are frozen after this many frames. The background is known by then, and updating
# them costs as much as a network layer.
MAX_IMAGE_SAMPLES = 10_000
# Images are divided by this many standard deviations. Most pixels are constant, so those that
# change lie far from their mean.
IMAGE_STANDARD_DEVIATIONS = 8.0
# Normalised features and rewards are clipped to this magnitude.
CLIP_LIMIT = 10.0
VARIANCE_EPSILON = 1e-12
# Outside this range of magnitudes, `VARIANCE_EPSILON` would hide a feature or a sum of its squares
# could overflow float32, so the feature is divided by its largest magnitude first.
MIN_UNSCALED_MAGNITUDE = 1e-5
MAX_UNSCALED_MAGNITUDE = 1e12


class Moments(NamedTuple):
    """Running statistics of one array.

    Attributes:
        count: Number of samples, a scalar.
        mean: The mean of `sample / divisor`, with the shape of one sample.
        variance: The population variance of `sample / divisor`, with the shape of one sample.
        max_magnitude: The largest absolute value of each feature, or of a whole image. None fixes
            `divisor` at 1.
    """

    count: jax.Array
    mean: jax.Array
    variance: jax.Array
    max_magnitude: jax.Array | None = None

    @property
    def divisor(self) -> jax.Array | float:
        """1 for features of ordinary or zero magnitude, and `max_magnitude` for the others."""
        if self.max_magnitude is None:
            return 1.0
        is_tiny = (self.max_magnitude > 0) & (self.max_magnitude < MIN_UNSCALED_MAGNITUDE)
        is_huge = self.max_magnitude > MAX_UNSCALED_MAGNITUDE
        # XLA may multiply by the reciprocal, which these bounds keep from underflow and overflow.
        return jnp.where(is_tiny | is_huge, jnp.clip(self.max_magnitude, 1e-37, 1e37), 1.0)


def init_statistics(observation: Tree, include_images: bool = True, rescale: bool = True) -> Tree:
    """Creates statistics with no samples.

    Args:
        observation: An example batch, [B, ...].
        include_images: If false, images have no statistics, and normalisation leaves them as is.
        rescale: Whether floating-point arrays track `Moments.max_magnitude`, which makes
            normalisation work at any float32 scale.

    Returns:
        A pytree with `Moments` or None in place of each array of `observation`.
    """

    def init_leaf(x: Array) -> Moments | None:
        shape = x.shape[1:]
        if is_image(shape) and not include_images:
            return None
        moments = Moments(count=jnp.zeros(()), mean=jnp.zeros(shape), variance=jnp.ones(shape))
        if rescale and jnp.issubdtype(x.dtype, jnp.floating):
            return moments._replace(max_magnitude=jnp.zeros(() if is_image(shape) else shape))
        return moments

    return jax.tree.map(init_leaf, observation)


def is_empty(statistics: Tree) -> jax.Array:
    """Returns whether `statistics` contains `Moments` with no samples. None contains none."""
    leaves = jax.tree.leaves(statistics, is_leaf=lambda x: isinstance(x, Moments))
    return jnp.array([moments.count == 0 for moments in leaves], bool).any()


def update_statistics(statistics: Tree, observation: Tree) -> Tree:
    """Adds a batch of samples to the statistics.

    Boolean arrays keep a mean of 0 and a variance of 1, so normalisation leaves flags and one-hot
    codes unchanged.

    Args:
        statistics: Statistics from `init_statistics` or an earlier update.
        observation: Samples, [B, ...].

    Returns:
        The new statistics.
    """

    def update_leaf(x: Array, moments: Moments | None) -> Moments | None:
        if moments is None:
            return None
        if is_image(x.shape[1:]):
            needs_samples = moments.count < MAX_IMAGE_SAMPLES
            return apply_if(needs_samples, lambda moments: _merge_batch(moments, x), moments)
        if x.dtype == bool:
            return moments._replace(count=moments.count + len(x))
        return _merge_batch(moments, x)

    return jax.tree.map(update_leaf, observation, statistics)


def normalize_observation(statistics: Tree, observation: Tree) -> Tree:
    """Standardises each feature separately, and each image with one scale for all its pixels.

    Args:
        statistics: Statistics with the structure of `observation`.
        observation: Observations without an action mask, [B, ...].

    Returns:
        The standardised observations, [B, ...].
    """

    def normalize_leaf(x: Array, moments: Moments | None) -> Array:
        if moments is None:
            return x
        centered = x.astype(jnp.float32) / moments.divisor - moments.mean
        if is_image(x.shape[1:]):
            # A scale for each pixel would be infinite for pixels that have not changed yet.
            variance = moments.variance.mean() * IMAGE_STANDARD_DEVIATIONS**2
            return centered * jnp.where(variance > 0, jax.lax.rsqrt(variance), 1.0)
        return _divide_by_root(centered, moments.variance)

    return jax.tree.map(normalize_leaf, observation, statistics)


def preprocess_observation(statistics: Tree, observation: Tree) -> Tree:
    """Converts observations to a network's inputs.

    Args:
        statistics: Observation statistics, or None for no normalisation.
        observation: Observations [B, ...], which may contain an action mask.

    Returns:
        The observations without the mask, standardised if there are statistics.
    """
    observation, _ = split_mask(observation)
    return observation if statistics is None else normalize_observation(statistics, observation)


def normalize_rewards(returns: Moments, reward: Array) -> jax.Array:
    """Divides rewards by the root mean square of returns, whose variance alone may be zero.

    Args:
        returns: Statistics of the discounted return.
        reward: Rewards of any shape.

    Returns:
        The scaled rewards, clipped to `CLIP_LIMIT`.
    """
    return _divide_by_root(reward / returns.divisor, returns.variance + returns.mean**2)


def _merge_batch(moments: Moments, batch: Array) -> Moments:
    """Applies the pairwise update of Chan, Golub and LeVeque (1979)."""
    moments = _update_unit(moments, batch)
    batch = batch.astype(jnp.float32) / moments.divisor
    count = moments.count + len(batch)
    batch_weight = len(batch) / count
    delta = batch.mean(axis=0) - moments.mean
    old_term = (1 - batch_weight) * (moments.variance + batch_weight * delta**2)
    variance = old_term + batch_weight * batch.var(axis=0)
    mean = moments.mean + batch_weight * delta
    return moments._replace(count=count, mean=mean, variance=variance)


def _update_unit(moments: Moments, batch: Array) -> Moments:
    """Adds `batch` to `max_magnitude`, and converts the mean and variance to the new divisor."""
    if moments.max_magnitude is None:
        return moments
    batch_magnitude = jnp.abs(batch).max(axis=None if is_image(batch.shape[1:]) else 0)
    updated = moments._replace(max_magnitude=jnp.maximum(moments.max_magnitude, batch_magnitude))
    # The divisor decreases only if every earlier sample was zero, which needs no conversion.
    ratio = jnp.minimum(moments.divisor / updated.divisor, 1.0)
    return updated._replace(mean=moments.mean * ratio, variance=moments.variance * ratio**2)


def _divide_by_root(x: Array, mean_square: jax.Array) -> jax.Array:
    scaled = x * jax.lax.rsqrt(mean_square + VARIANCE_EPSILON)
    return jnp.clip(scaled, -CLIP_LIMIT, CLIP_LIMIT)
