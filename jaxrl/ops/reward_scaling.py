"""A reward scale that keeps returns within the range that a Q-network can learn.

Dividing all rewards by one positive number does not change the optimal policy. After a change of
that number a network must learn its values in the new unit, so it is 1 where possible and changes
rarely.

The state is one float32 scalar: the divisor, or 0 while every reward has been zero.
"""

import jax
import jax.numpy as jnp

from jaxrl.types import Array, Scalar

# Rewards are ordinary if their largest magnitude is in this range. Below it, they are smaller than
# a new network's errors. Above it, a regression needs too many steps to reach their returns.
MIN_REWARD = 0.1
MAX_REWARD = 1e3
# Other rewards are scaled so that the largest has this magnitude.
SCALED_REWARD = 10.0
# Scaled rewards can grow by this factor before the next change.
HEADROOM = 10.0


def init_reward_scale() -> jax.Array:
    """Returns the state before any reward has been seen."""
    return jnp.zeros(())


def update_reward_scale(scale: Array, reward: Array, max_reward: Scalar) -> jax.Array:
    """Updates the scale so that a batch of rewards is in range.

    Args:
        scale: The current state.
        reward: Unscaled rewards of any shape.
        max_reward: Upper bound on the magnitude of ordinary and of scaled rewards.

    Returns:
        The new state. It never decreases, and is 1 while the largest reward so far is ordinary.
    """
    magnitude = jnp.abs(reward).max()
    scaled_reward = jnp.minimum(SCALED_REWARD, max_reward / HEADROOM)
    is_ordinary = (magnitude >= MIN_REWARD) & (magnitude <= max_reward)
    exceeds_limit = magnitude > jnp.where(scale == 1, max_reward, scale * scaled_reward * HEADROOM)
    rescaled = jnp.where(exceeds_limit, magnitude / scaled_reward, scale)
    return jnp.where(is_ordinary, jnp.maximum(scale, 1.0), rescaled)


def get_divisor(scale: Array) -> jax.Array:
    """Returns the positive number that rewards are divided by in the state `scale`."""
    return jnp.where(scale > 0, scale, 1.0)


def divide_by_scale(values: Array, divisor: Scalar) -> jax.Array:
    """Returns `values / divisor`, in a form that leaves later results bit-identical at 1."""
    # XLA would turn a plain division into a multiplication, and fuse that with the next addition.
    return jnp.where(divisor == 1, values, values / divisor)


def get_conversion_factor(old_scale: Array, new_scale: Array) -> jax.Array:
    """Returns the factor that converts values from the state `old_scale` to a later state."""
    return jnp.where(old_scale > 0, old_scale / get_divisor(new_scale), 1.0)
