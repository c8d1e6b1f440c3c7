"""Comparing dataclasses whose fields may hold arrays."""

from dataclasses import fields, is_dataclass
from typing import Any

import jax
import numpy as np


def have_equal_fields(left: Any, right: Any) -> bool:
    """Returns whether two dataclass instances have one type and equal values, at any depth."""
    if type(left) is not type(right):
        return False
    return all(_are_equal(getattr(left, x.name), getattr(right, x.name)) for x in fields(left))


def _are_equal(left: Any, right: Any) -> bool:
    if left is right:
        return True
    if is_dataclass(type(left)):
        return have_equal_fields(left, right)
    if isinstance(left, np.ndarray | jax.Array) or isinstance(right, np.ndarray | jax.Array):
        return np.array_equal(left, right)
    left_leaves, left_structure = jax.tree.flatten(left)
    right_leaves, right_structure = jax.tree.flatten(right)
    if left_structure != right_structure:
        return False
    if jax.tree_util.all_leaves([left]):
        return bool(left == right)
    return all(_are_equal(*pair) for pair in zip(left_leaves, right_leaves, strict=True))
