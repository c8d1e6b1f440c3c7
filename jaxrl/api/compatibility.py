"""Refusing an environment whose values would mean something else to a trained policy."""

from collections.abc import Iterator

import jax
import numpy as np
from gymnasium import spaces

from jaxrl.envs.actions import MAX_BOUND
from jaxrl.errors import UserError
from jaxrl.types import ACTION_MASK, EnvSpec, split_mask

# Two implementations of one task may round a bound, such as pi, differently.
_BOUND_TOLERANCE = 1e-3


def check_same_spaces(trained_spec: EnvSpec, spec: EnvSpec, env: str, compare_ranges: bool) -> None:
    """Raise `UserError` if `env` has the shapes that a policy was trained on, but other values.

    Whether other shapes fit depends on the network, so loading its weights decides that.

    Args:
        trained_spec: The spec that the policy was trained for.
        spec: The spec of `env`.
        env: The environment's name.
        compare_ranges: Whether to compare the bounds that both declare, besides the dtypes.
    """
    trained_arrays = jax.tree.leaves(split_mask(trained_spec.frame)[0])
    arrays = jax.tree.leaves(split_mask(spec.frame)[0])
    if [array.shape for array in arrays] != [array.shape for array in trained_arrays]:
        return
    for array, trained_array in zip(arrays, trained_arrays, strict=True):
        if array.dtype != trained_array.dtype:
            raise UserError(
                f"An observation of {env} is encoded as {array.dtype}, but the policy was trained "
                f"on {trained_array.dtype}. Use an environment with the same spaces."
            )
    if compare_ranges:
        _check_same_ranges(trained_spec, spec, env)


def _check_same_ranges(trained_spec: EnvSpec, spec: EnvSpec, env: str) -> None:
    for role, trained_space, space in (
        ("observation", trained_spec.observation_space, spec.observation_space),
        ("action", trained_spec.action_space, spec.action_space),
    ):
        pairs = zip(_iterate_boxes(trained_space), _iterate_boxes(space), strict=False)
        for trained_box, box in pairs:
            if not _have_same_bounds(trained_box, box):
                raise UserError(
                    f"The {role} space of {env} has {box}, but the policy was trained on "
                    f"{trained_box}. Rescale the {role}s to that range with a wrapper."
                )


def _iterate_boxes(space: spaces.Space | None) -> Iterator[spaces.Box]:
    match space:
        case spaces.Box():
            yield space
        case spaces.Dict():
            for name in sorted(space.keys() - {ACTION_MASK}):
                yield from _iterate_boxes(space[name])
        case spaces.Tuple():
            for part in space:
                yield from _iterate_boxes(part)


def _have_same_bounds(first: spaces.Box, second: spaces.Box) -> bool:
    """An infinite bound says nothing about the values, so it matches any other."""
    first_bounds = np.array([first.low, first.high], float)
    second_bounds = np.array([second.low, second.high], float)
    if first.shape != second.shape:  # such as an image with its channels first
        first_bounds = np.array([first_bounds.min(), first_bounds.max()])
        second_bounds = np.array([second_bounds.min(), second_bounds.max()])
    is_bounded = (np.abs(first_bounds) < MAX_BOUND) & (np.abs(second_bounds) < MAX_BOUND)
    return np.allclose(first_bounds[is_bounded], second_bounds[is_bounded], _BOUND_TOLERANCE)
