"""Converts an agent's actions to those of a Gymnasium action space."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NotRequired, TypedDict

import numpy as np
from gymnasium import spaces

from jaxrl.errors import NonFiniteError, UserError
from jaxrl.types import Array, Tree

# Some environments declare "unbounded" as the largest number of their dtype.
MAX_BOUND = 1e30


class ActionFields(TypedDict):
    """The fields of `EnvSpec` that describe an action space."""

    num_actions: int
    action_parts: NotRequired[tuple[int, ...]]
    action_bounds: NotRequired[tuple[tuple[float, ...], tuple[float, ...]]]


@dataclass(frozen=True)
class DiscreteActionCodec:
    """The codec for Discrete, MultiDiscrete and MultiBinary. Agents count choices from 0.

    Attributes:
        sizes: The number of choices in each part, shaped like one action of the environment.
        starts: The environment's first choice in each part, of the same shape.
    """

    sizes: np.ndarray
    starts: np.ndarray

    @property
    def size(self) -> int:
        """The number of elements in one action."""
        return self.sizes.size

    def get_spec_fields(self) -> ActionFields:
        """Returns the fields of `EnvSpec` that describe these actions."""
        parts = tuple(self.sizes.ravel().tolist()) if self.sizes.ndim else ()
        return {"num_actions": int(self.sizes.sum()), "action_parts": parts}

    def check_action(self, action: np.ndarray, batch_size: int) -> None:
        """Refuses an action outside the space, which could crash a simulator written in C++."""
        sizes = self.sizes.ravel() if self.sizes.ndim else self.sizes
        has_expected_shape = action.shape == (batch_size, *sizes.shape)
        if (
            not has_expected_shape
            or np.count_nonzero((action >= 0) & (action < sizes)) < action.size
        ):
            raise UserError(f"Expected {batch_size} actions from 0 to {sizes - 1}, not {action}.")

    def check_mask(self, mask: Array, last: Array) -> None:
        """Refuses a mask `[N, A]` of the wrong size, or one that is empty where not `last`."""
        if mask.shape[1] != self.sizes.sum():
            raise UserError(
                f"The action mask has {mask.shape[1]} entries, but the action space has "
                f"{self.sizes.sum()} choices."
            )
        has_legal_action = np.logical_or.reduceat(mask, self._part_offsets, axis=1).all(axis=1)
        if not (has_legal_action | last).all():
            raise UserError("The action mask allows no action, but the episode has not ended.")

    def decode(self, action: Array) -> Array:
        """Converts a NumPy or JAX batch of an agent's actions to the environment's."""
        return action.reshape(-1, *self.sizes.shape).astype(np.int32) + self.starts.astype(np.int32)

    @cached_property
    def _part_offsets(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes.ravel()


@dataclass(frozen=True)
class BoxActionCodec:
    """The codec for a Box. Agents act in [-1, 1], and values beyond that range are clipped.

    Attributes:
        low: The environment's action for -1.
        high: The environment's action for 1.
    """

    low: np.ndarray
    high: np.ndarray

    @property
    def size(self) -> int:
        """The number of elements in one action."""
        return self.low.size

    def get_spec_fields(self) -> ActionFields:
        """Returns the fields of `EnvSpec` that describe these actions."""
        bounds = (tuple(self.low.ravel().tolist()), tuple(self.high.ravel().tolist()))
        return {"num_actions": self.low.size, "action_bounds": bounds}

    def check_action(self, action: np.ndarray, batch_size: int) -> None:
        """Refuses an action of the wrong shape, or one that is NaN."""
        expected_shape = (batch_size, self.low.size)
        if action.shape != expected_shape:
            raise UserError(f"Expected actions of shape {expected_shape}, not {action.shape}.")
        if np.count_nonzero(np.isnan(action)) > 0:
            raise NonFiniteError("The learner's policy chose an action that is NaN.")

    def check_mask(self, mask: Array, last: Array) -> None:
        """Refuses any mask."""
        raise UserError("The environment has an action mask, but its actions are continuous.")

    def decode(self, action: Array) -> Array:
        """Converts a NumPy or JAX batch of an agent's actions to the environment's."""
        fraction = (action.reshape(-1, *self.low.shape) + 1) / 2
        return (self.low + fraction * (self.high - self.low)).clip(self.low, self.high)


class NestedActionCodec:
    """The codec for a Dict or a Tuple. An agent's action is one flat array.

    It holds the choices of all discrete parts, then the values of all boxes. If there are both, the
    choices are floats too. Each kind is in the order of the space.

    Args:
        space: The action space.
    """

    def __init__(self, space: spaces.Dict | spaces.Tuple) -> None:
        self._space = space
        codecs = [_make_leaf_codec(leaf) for leaf in _iterate_leaves(space)]
        if not codecs:
            raise UserError(f"The action space {space} holds no action.")
        discrete = [codec for codec in codecs if isinstance(codec, DiscreteActionCodec)]
        boxes = [codec for codec in codecs if isinstance(codec, BoxActionCodec)]
        sizes = np.array([size for codec in discrete for size in codec.sizes.flat], int)
        self._choices = DiscreteActionCodec(sizes, np.zeros_like(sizes))
        self._values = BoxActionCodec(
            np.array([bound for codec in boxes for bound in codec.low.flat]),
            np.array([bound for codec in boxes for bound in codec.high.flat]),
        )
        self._leaves: list[tuple[DiscreteActionCodec | BoxActionCodec, slice]] = []
        offsets = {"choices": 0, "values": len(sizes)}
        for codec in codecs:
            kind = "values" if isinstance(codec, BoxActionCodec) else "choices"
            start = offsets[kind]
            offsets[kind] += codec.size
            self._leaves.append((codec, slice(start, start + codec.size)))

    def get_spec_fields(self) -> ActionFields:
        """Returns the fields of `EnvSpec` that describe these actions."""
        fields = self._choices.get_spec_fields()
        if self._values.size:
            fields["num_actions"] += self._values.size
            fields["action_bounds"] = self._values.get_spec_fields()["action_bounds"]
        return fields

    def check_action(self, action: np.ndarray, batch_size: int) -> None:
        """Refuses an action of the wrong shape, a choice outside its range, or a NaN."""
        expected_shape = (batch_size, self._choices.size + self._values.size)
        if action.shape != expected_shape:
            raise UserError(f"Expected actions of shape {expected_shape}, not {action.shape}.")
        self._values.check_action(action[:, self._choices.size :], batch_size)
        self._choices.check_action(action[:, : self._choices.size], batch_size)

    def check_mask(self, mask: Array, last: Array) -> None:
        """Refuses a mask that does not fit the discrete parts, which are all that it covers."""
        (self._choices if self._choices.size else self._values).check_mask(mask, last)

    def decode(self, action: Array) -> Tree:
        """Converts a NumPy or JAX batch of an agent's actions to arrays nested like the space."""
        arrays = (codec.decode(action[:, columns]) for codec, columns in self._leaves)
        return _nest_leaves(self._space, arrays)


type ActionCodec = DiscreteActionCodec | BoxActionCodec | NestedActionCodec


def make_action_codec(space: spaces.Space) -> ActionCodec:
    """Makes the codec for an action space.

    Raises:
        UserError: If the space is not supported.
    """
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return NestedActionCodec(space)
    return _make_leaf_codec(space)


def unbatch_actions(space: spaces.Space, batch: Tree) -> Sequence[Any]:
    """Splits a batch from `decode` into elements of `space`, each with the space's own types."""
    match space:
        case spaces.Discrete():
            return batch.tolist()
        case spaces.Dict():
            parts = [unbatch_actions(part, batch[name]) for name, part in space.items()]
            return [dict(zip(space, values, strict=True)) for values in zip(*parts, strict=True)]
        case spaces.Tuple():
            parts = [unbatch_actions(*pair) for pair in zip(space, batch, strict=True)]
            return list(zip(*parts, strict=True))
    return batch.astype(space.dtype)


def _make_leaf_codec(space: spaces.Space) -> DiscreteActionCodec | BoxActionCodec:
    match space:
        case spaces.Discrete():
            return DiscreteActionCodec(np.asarray(space.n), np.asarray(space.start))
        case spaces.MultiDiscrete():
            return DiscreteActionCodec(space.nvec, space.start)
        case spaces.MultiBinary():
            return DiscreteActionCodec(np.full(space.shape, 2), np.zeros(space.shape, int))
        case spaces.Box() if space.low.dtype.kind != "f":
            raise UserError(f"The action space {space} holds integers. Use MultiDiscrete.")
        case spaces.Box() if np.abs([space.low, space.high], dtype=float).max() > MAX_BOUND:
            raise UserError(f"The action space {space} is unbounded. Give it finite bounds.")
        case spaces.Box():
            return BoxActionCodec(space.low, space.high)
    raise UserError(
        f"The action space {type(space).__name__} is not supported. "
        "Use Discrete, MultiDiscrete, MultiBinary, Box, or a Dict or Tuple of those."
    )


def _iterate_leaves(space: spaces.Space) -> Iterator[spaces.Space]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            yield from _iterate_leaves(part)
    else:
        yield space


def _nest_leaves(space: spaces.Space, arrays: Iterator[Array]) -> Tree:
    """Nests `arrays`, which are in the order of `_iterate_leaves`, like `space`."""
    if isinstance(space, spaces.Dict):
        return {name: _nest_leaves(part, arrays) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest_leaves(part, arrays) for part in space)
    return next(arrays)
