"""Conditional computation that suits each platform.

A CPU saves time by skipping work. An accelerator would have to copy the predicate to the host and
wait for it, so there the work is always done and `where` selects the result.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from jaxrl.types import Array, Tree


def apply_if(predicate: Array | bool, function: Callable[[Tree], Tree], operand: Tree) -> Tree:
    """Return `function(operand)` if `predicate` is true, and `operand` otherwise.

    Args:
        predicate: A boolean scalar.
        function: A pure function that preserves its argument's structure, shapes and dtypes.
        operand: A pytree of arrays.
    """

    def apply_in_place(operand: Tree) -> Tree:
        # A loop of zero or one iterations reuses the operand's buffers, which `cond` would copy.
        iteration_count = jnp.where(predicate, 1, 0)
        return jax.lax.fori_loop(0, iteration_count, lambda _, carry: function(carry), operand)

    def apply_and_select(operand: Tree) -> Tree:
        return optax.tree.where(predicate, function(operand), operand)

    return jax.lax.platform_dependent(operand, cpu=apply_in_place, default=apply_and_select)


def compute_if(predicate: Array | bool, function: Callable[[], jax.Array]) -> jax.Array:
    """Return `function()` if `predicate` is true, and zeros of the same shape otherwise.

    Args:
        predicate: A boolean scalar.
        function: A pure function that returns one array.
    """
    zeros = jnp.zeros_like(jax.eval_shape(function))
    return jax.lax.platform_dependent(
        cpu=lambda: jax.lax.cond(predicate, function, lambda: zeros),
        default=lambda: jnp.where(predicate, function(), zeros),
    )
