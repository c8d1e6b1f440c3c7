"""The interface of a network, and the roles of its variable collections.

Of Flax's variable collections only `params` is trainable, and `constants` never changes. The
others, such as `batch_stats`, are mutable: the network updates them in training mode. A pytree that
has no `params` entry is trainable as a whole.
"""

from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import flax.core
import jax
import jax.numpy as jnp

from jaxrl.types import Array, Scalar, Tree

if TYPE_CHECKING:
    from flax import nnx

TRAINABLE_COLLECTION = "params"
CONSTANT_COLLECTION = "constants"


class FunctionalNetwork(Protocol):
    """A Flax linen module, or any hashable object with the same `init` and `apply`."""

    def init(self, key: jax.Array, /, *inputs: Any, **options: Any) -> Tree:
        """Return the initial variables, given a batch of example inputs."""

    def apply(self, variables: Tree, /, *inputs: Any, **options: Any) -> Any:
        """Return the outputs for a batch of inputs."""


type Network = FunctionalNetwork | nnx.Module


def get_mutable_collections(variables: Tree) -> list[str]:
    """Return the names of the collections that one network may update in training mode."""
    if not _has_collections(variables):
        return []
    return [name for name in variables if name not in (TRAINABLE_COLLECTION, CONSTANT_COLLECTION)]


def interpolate_variables(start: Tree, end: Tree, fraction: Scalar) -> Tree:
    """Move variables towards others, as a target network follows the online network.

    Running statistics are interpolated like the weights that they describe. Constants, and leaves
    that are not floats, are those of `end`.

    Args:
        start: The variables of one or several networks.
        end: A pytree of the same structure.
        fraction: From 0 to 1. At 1 the result equals `end` exactly.

    Returns:
        A pytree of that structure.
    """

    def interpolate_leaf(path: jax.tree_util.KeyPath, start: Array, end: Array) -> Array:
        is_constant = jax.tree_util.DictKey(CONSTANT_COLLECTION) in path[:1]
        if is_constant or not jnp.issubdtype(jnp.result_type(end), jnp.inexact):
            return end
        return jnp.where(fraction == 1, end, start + fraction * (end - start))

    interpolate_node = partial(jax.tree.map_with_path, interpolate_leaf)
    return jax.tree.map(interpolate_node, start, end, is_leaf=_has_collections)


def merge_variables(trainable: Tree, frozen: Tree) -> Tree:
    """Combine two pytrees of the same structure, which may each hold several networks.

    Args:
        trainable: The source of the trainable leaves.
        frozen: The source of all other leaves.

    Returns:
        A pytree of that structure.
    """

    def merge_node(trainable_node: Tree, frozen_node: Tree) -> Tree:
        if not _has_collections(trainable_node):
            return trainable_node
        params = trainable_node[TRAINABLE_COLLECTION]
        return flax.core.copy(frozen_node, {TRAINABLE_COLLECTION: params})

    return jax.tree.map(merge_node, trainable, frozen, is_leaf=_has_collections)


def mask_frozen(variables: Tree) -> Tree:
    """Replace each frozen leaf by float zeros, so that it is safe to differentiate and average.

    The leaves are not dropped, because checkpoints hold an optimiser state for all of them.

    Args:
        variables: The variables of one or several networks. Frozen leaves may have any dtype.

    Returns:
        A pytree with the structure, shapes and trainable leaves of `variables`.
    """
    zeros = jax.tree.map(lambda leaf: jnp.zeros(jnp.shape(leaf)), variables)
    return merge_variables(variables, zeros)


def _has_collections(node: Tree) -> bool:
    return isinstance(node, dict | flax.core.FrozenDict) and TRAINABLE_COLLECTION in node
