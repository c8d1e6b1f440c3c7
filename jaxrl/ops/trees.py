"""Indexing and concatenation of all the arrays in a pytree."""

from collections.abc import Iterable, Sequence
from types import EllipsisType

import jax
import numpy as np

from jaxrl.types import Array, TimeStep, Tree

type _AxisIndex = int | np.integer | slice | Sequence[int] | Array | EllipsisType | None
type Index = _AxisIndex | tuple[_AxisIndex, ...]


def index_tree(tree: Tree, index: Index) -> Tree:
    """Returns `tree` with each array `x` replaced by `x[index]`."""
    return jax.tree.map(lambda x: x[index], tree)


def concatenate_trees(trees: Iterable[Tree], axis: int = 0) -> Tree:
    """Concatenates pytrees in host memory.

    Args:
        trees: Pytrees of one structure. Timesteps may differ in the keys of `info`, and missing
            values become NaN.
        axis: The axis to concatenate along.

    Returns:
        A pytree of NumPy arrays.
    """
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis), *_align_info_keys(trees))


def stack_trees(trees: Iterable[Tree]) -> Tree:
    """Stacks pytrees along a new first axis in host memory.

    Args:
        trees: Pytrees of one structure, as for `concatenate_trees`.

    Returns:
        A pytree of NumPy arrays.
    """
    return jax.tree.map(
        lambda *arrays: np.stack([np.asarray(x) for x in arrays]), *_align_info_keys(trees)
    )


def scatter_tree(tree: Tree, index: Index, updates: Tree) -> Tree:
    """Copies a pytree to host memory and sets `x[index]` in each array.

    Args:
        tree: The pytree to copy.
        index: The elements to replace.
        updates: Their new values, with the structure of `tree`, as for `concatenate_trees`.

    Returns:
        A pytree of NumPy arrays.
    """

    def scatter_leaf(array: Array, update: Array) -> np.ndarray:
        result = np.array(array)
        result[index] = update
        return result

    return jax.tree.map(scatter_leaf, *_align_info_keys([tree, updates]))


def _align_info_keys(trees: Iterable[Tree]) -> list[Tree]:
    """Gives each timestep the union of the `info` keys, with NaN for those that it lacks."""
    trees = list(trees)
    if not isinstance(trees[0], TimeStep):
        return trees
    values = {key: value for timestep in trees for key, value in (timestep.info or {}).items()}
    if not values:
        return trees

    def fill_info(timestep: TimeStep) -> TimeStep:
        defaults = {
            key: np.full(timestep.first.shape, np.nan, np.result_type(value.dtype, np.float32))
            for key, value in values.items()
        }
        return timestep._replace(info={**defaults, **(timestep.info or {})})

    return [fill_info(timestep) for timestep in trees]
