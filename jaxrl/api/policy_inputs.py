"""From an environment's own observations, single or batched, to the frames that an agent reads."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from gymnasium import spaces

from jaxrl.datasets.atari_frames import preprocess_screens
from jaxrl.envs.masks import convert_mask
from jaxrl.envs.spaces import make_observation_encoder
from jaxrl.errors import UserError
from jaxrl.types import ACTION_MASK, EnvSpec, ObservationLayout, Tree, split_mask

_ATARI_SCREEN_SHAPES = ((210, 160), (214, 160), (230, 160), (250, 160))  # a few games are taller


class EncodedObservation(NamedTuple):
    """An observation of N environments.

    Attributes:
        features: The encoded arrays [N, ...], without a mask.
        mask: The legal actions [N, A], if the observation held them.
        batch_shape: `(N,)`, or `()` for a single observation, for which N is 1.
    """

    features: Tree
    mask: np.ndarray | None
    batch_shape: tuple[int, ...]


class InputEncoder:
    """Validates and encodes observations as the training environment's were.

    Args:
        spec: The training environment's spec, with its declared `observation_space`.
        layout: The run's `observation_layout`.
        behavior_version: The run's `behavior_version`.
        is_atari: Whether to accept Atari screens too.
    """

    def __init__(
        self, spec: EnvSpec, layout: ObservationLayout, behavior_version: int, is_atari: bool
    ) -> None:
        assert spec.observation_space is not None
        self._space = spec.observation_space
        if isinstance(self._space, spaces.Dict) and ACTION_MASK in self._space.spaces:
            parts = [(name, part) for name, part in self._space.items() if name != ACTION_MASK]
            self._space = parts[0][1] if len(parts) == 1 else spaces.Dict(parts)
        self._encoder = make_observation_encoder(self._space, layout, behavior_version)
        self._shape = self._space.shape or ()
        self._accepts_screens = is_atari and self._shape[:1] == (1,)

    def __call__(self, observation: Any) -> EncodedObservation:
        """Encode one observation, or a batch of them.

        Raises:
            UserError: If it does not fit the observation space.
        """
        features, mask = split_mask(observation)
        if self._accepts_screens:
            features = self._convert_screens(_convert_to_array(features, "observation"))
        batch_shapes: dict[str, tuple[int, ...]] = {}
        batch = _convert_to_batch(self._space, features, "observation", batch_shapes)
        if len(set(batch_shapes.values())) > 1:
            raise UserError(f"The observation's parts have different batch shapes: {batch_shapes}.")
        batch_shape = next(iter(batch_shapes.values()))
        if batch_shape == (0,):
            raise UserError("The batch of observations is empty.")
        if mask is not None:
            mask = convert_mask_batch(mask, batch_shape)
        return EncodedObservation(self._encoder(batch), mask, batch_shape)

    def _convert_screens(self, screens: np.ndarray) -> np.ndarray:
        """Convert RGB or grayscale screens, or frames of the right size, to the declared shape."""
        if screens.shape[-3:] == self._shape:
            return screens
        _, height, width = self._shape
        pixels = screens if screens.shape[-1:] in ((1,), (3,)) else screens[..., None]
        is_screen = pixels.shape[-3:-1] in (*_ATARI_SCREEN_SHAPES, (height, width))
        if not is_screen or screens.dtype != np.uint8:
            raise UserError(
                f"The observation is {screens.dtype}{list(screens.shape)}. This policy takes uint8 "
                f"Atari screens [210, 160, 3] or [210, 160], frames [{height}, {width}], or a "
                "batch of those. It resizes, scales and stacks them itself."
            )
        frames = preprocess_screens(pixels.reshape(-1, *pixels.shape[-3:]), height, width)
        return frames.reshape(*pixels.shape[:-3], *self._shape)


def convert_mask_batch(mask: Any, batch_shape: tuple[int, ...]) -> np.ndarray:
    """Return flags [N, A] from a mask in any form, for observations of `batch_shape`."""
    if not batch_shape:
        return convert_mask(mask)[None]
    has_batched_parts = isinstance(mask, tuple) and np.ndim(mask[0]) == 2
    if has_batched_parts or (isinstance(mask, np.ndarray) and mask.dtype != object):
        flags = convert_mask(mask, batch_rank=1)
    else:  # one mask for each environment, as `VectorEnv.call` returns them
        flags = np.array([convert_mask(element) for element in mask])
    if len(flags) != batch_shape[0]:
        raise UserError(f"There are {len(flags)} action masks for {batch_shape[0]} observations.")
    return flags


def assemble_frame(template: Tree, features: Tree, mask: np.ndarray | None) -> Tree:
    """Nest encoded `features` and their `mask` [N, A] like `template`, an `EnvSpec.frame`."""
    if mask is None:
        return features
    structure = jax.tree.structure({name: x for name, x in template.items() if name != ACTION_MASK})
    return structure.unflatten(jax.tree.leaves(features)) | {ACTION_MASK: mask}


def _convert_to_batch(
    space: spaces.Space, observation: Any, path: str, batch_shapes: dict[str, tuple[int, ...]]
) -> Tree:
    """Return arrays [N, ...] nested like `space`, and add each one's entry to `batch_shapes`."""
    if isinstance(space, spaces.Dict):
        if not isinstance(observation, Mapping) or space.keys() - observation.keys():
            raise _make_structure_error(path, f"a dict with keys {[*space.keys()]}", observation)
        return {
            name: _convert_to_batch(part, observation[name], f"{path}[{name!r}]", batch_shapes)
            for name, part in space.items()
        }
    if isinstance(space, spaces.Tuple):
        if not np.iterable(observation) or len(observation) != len(space):
            raise _make_structure_error(path, f"a tuple of {len(space)} parts", observation)
        return tuple(
            _convert_to_batch(part, observation[index], f"{path}[{index}]", batch_shapes)
            for index, part in enumerate(space)
        )
    array = _convert_to_array(observation, path)
    shape = space.shape or ()
    if array.ndim > 0 and array.shape[1:] == shape:
        batch_shapes[path] = array.shape[:1]
        return array
    # Training too accepts an observation that differs from its space in axes of length 1.
    if array.shape != shape and array.squeeze().shape != np.empty(shape, bool).squeeze().shape:
        batch_text = ", ".join(["N", *map(str, shape)])
        raise UserError(
            f"The {path} has shape {list(array.shape)}, but this policy takes {list(shape)}, or "
            f"[{batch_text}] for a batch."
        )
    batch_shapes[path] = ()
    return array.reshape(1, *shape)


def _convert_to_array(observation: Any, path: str) -> np.ndarray:
    try:
        array = np.asarray(observation)
    except ValueError:  # its elements have different shapes
        raise _make_structure_error(path, "an array of numbers", observation) from None
    if array.dtype.kind not in "biuf":
        raise _make_structure_error(path, "an array of numbers", observation)
    return array


def _make_structure_error(path: str, expected: str, observation: Any) -> UserError:
    is_reset_result = (
        isinstance(observation, tuple)
        and len(observation) == 2
        and isinstance(observation[1], Mapping)
    )
    hint = " Gymnasium's reset returns (observation, info)." if is_reset_result else ""
    return UserError(f"The {path} must be {expected}, not {observation!r:.200}.{hint}")
