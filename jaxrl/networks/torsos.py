"""Torsos, which map observations [B, ...] to features [B, F]."""

import math
from functools import partial
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.networks.chunking import exceeds_cache_size, map_in_chunks
from jaxrl.networks.kernels import Precision
from jaxrl.networks.layers import DQN_GAIN, MLP, Conv, fan_in_uniform
from jaxrl.networks.spectral_norm import spectral_normalize
from jaxrl.types import Array, Tree, is_image

# Values of `ConvTorso.layers`.
NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Mnih et al. 2015
DATA_EFFICIENT = ((32, 5, 5), (64, 5, 5))  # van Hasselt et al. 2019
GRID = ((16, 3, 1),)  # MinAtar (Young and Tian 2019)

COMPACT_GRID_SIZE = 7


class Torso(nn.Module):
    """The base class of jaxrl's torsos, which read both uint8 and standardised images.

    A network receives images as the environment encodes them, under every preset, unless its
    `accepts_standardized_images` attribute is true.
    """

    accepts_standardized_images: ClassVar[bool] = True


class ImageTorso(Torso):
    """The base class of torsos whose features are a flattened feature map."""

    def __call__(self, x: Array) -> jax.Array:
        return _flatten_features(self.compute_feature_map(x))

    def compute_feature_map(self, x: Array) -> jax.Array:
        """Maps images [B, H, W, C] to a feature map [B, H', W', C']."""
        raise NotImplementedError


class TorsoNetwork(nn.Module):
    """The base class of networks that pass observations directly to a torso.

    A subclass that reads images itself should set `accepts_standardized_images = False`.

    Attributes:
        torso: Maps observations [B, ...] to features [B, F].
    """

    torso: nn.Module

    @property
    def accepts_standardized_images(self) -> bool:
        """Whether the torso declares that it accepts standardised images."""
        return accepts_standardized_images(self.torso)


def accepts_standardized_images(network: object) -> bool:
    """Returns whether `normalize_observations` applies to the images that `network` receives."""
    return getattr(network, "accepts_standardized_images", False)


class ConvTorso(ImageTorso):
    """Unpadded convolutions over images [B, H, W, C], each followed by a ReLU.

    Attributes:
        layers: The features, filter size and stride of each layer. The default is Nature DQN's.
        precision: The precision of the convolutions.
        layer_norm: Whether to apply layer normalisation before each ReLU.
        gain: The gain of the initial weights.
    """

    layers: tuple[tuple[int, int, int], ...] = NATURE
    precision: Precision = "float32"
    layer_norm: bool = False
    gain: float = DQN_GAIN

    @nn.compact
    def compute_feature_map(self, x: Array) -> jax.Array:
        if not self.is_initializing() and exceeds_cache_size(x, self.precision):
            # A module that is bound to the outer trace cannot be called inside `lax.map`.
            unbound = self.clone(parent=None)
            return map_in_chunks(
                lambda chunk: unbound.bind(self.variables).compute_feature_map(chunk), x
            )
        kernel_init = fan_in_uniform(self.gain)
        for features, size, stride in self.layers:
            x = Conv(features, size, stride, precision=self.precision, kernel_init=kernel_init)(x)
            if self.layer_norm:
                x = nn.LayerNorm()(x)
            x = nn.relu(x)
        return jnp.asarray(x)


class CompactTorso(ImageTorso):
    """Two convolutions over non-overlapping tiles, which reduce any image to at most 7 x 7 cells.

    Attributes:
        frame_stack: Number of frames stacked in the channels of the images [B, H, W, C].
        features: The output channels of each convolution.
        precision: The precision of the convolutions.
    """

    frame_stack: int = 1
    features: tuple[int, int] = (16, 32)
    precision: Precision = "float32"

    @nn.compact
    def compute_feature_map(self, x: Array) -> jax.Array:
        height, width = x.shape[1:3]
        tile_size = math.ceil(max(height, width) / (2 * COMPACT_GRID_SIZE))
        cell_size = 2 * tile_size
        x = jnp.pad(x, [(0, 0), (0, -height % cell_size), (0, -width % cell_size), (0, 0)])

        tile_features, cell_features = self.features
        conv = partial(Conv, precision=self.precision, kernel_init=nn.initializers.he_normal())
        transform = partial(_amplify_motion, frame_stack=self.frame_stack)
        x = nn.relu(conv(tile_features, size=tile_size, stride=tile_size, transform=transform)(x))
        return nn.relu(conv(cell_features, size=2, stride=2)(x))


class ImpalaTorso(ImageTorso):
    """IMPALA's residual network (Espeholt et al. 2018), as modified by Schmidt and Schmied (2021).

    Attributes:
        width: The multiplier of every layer's channels.
        spectral_norm: Whether to spectrally normalise the convolutions in residual blocks.
        precision: The precision of the convolutions.
        cells: The side of the grid that the last feature map is max-pooled to.
    """

    width: int = 2
    spectral_norm: bool = True
    precision: Precision = "float32"
    cells: int = 8

    @nn.compact
    def compute_feature_map(self, x: Array) -> jax.Array:
        transform = spectral_normalize if self.spectral_norm else None
        for features in (16, 32, 32):
            conv = partial(Conv, features * self.width, size=3, padding=1, precision=self.precision)
            x = conv()(x)
            x = nn.max_pool(x, window_shape=(3, 3), strides=(2, 2), padding=[(1, 1), (1, 1)])
            for _ in range(2):
                hidden = conv(transform=transform)(nn.relu(x))
                x = x + conv(transform=transform)(nn.relu(hidden))
        return _adaptive_max_pool(nn.relu(x), self.cells)


class FlatTorso(Torso):
    """The concatenation of an observation's flattened arrays. Images go through a `CompactTorso`.

    Attributes:
        frame_stack: Number of frames stacked in the channels of each image.
        precision: The precision of the convolutions.
    """

    frame_stack: int = 1
    precision: Precision = "float32"

    @nn.compact
    def __call__(self, observation: Tree) -> jax.Array:
        features = []
        for x in jax.tree.leaves(observation):
            if is_image(x.shape[1:]):
                features.append(CompactTorso(self.frame_stack, precision=self.precision)(x))
            else:
                features.append(_flatten_features(x))
        return jnp.hstack(features)


class VectorTorso(Torso):
    """A `FlatTorso` followed by one hidden layer.

    Attributes:
        features: The width of the hidden layer.
        frame_stack: Number of frames stacked in the channels of each image.
        precision: The precision of the multiplications.
        layer_norm: Whether to apply layer normalisation before the ReLU.
    """

    features: int = 128
    frame_stack: int = 1
    precision: Precision = "float32"
    layer_norm: bool = False

    @nn.compact
    def __call__(self, observation: Tree) -> jax.Array:
        x = FlatTorso(self.frame_stack, self.precision)(observation)
        return MLP((self.features,), layer_norm=self.layer_norm, precision=self.precision)(x)


def _flatten_features(x: Array) -> jax.Array:
    return jnp.reshape(x, (len(x), -1)).astype(jnp.float32)


def _amplify_motion(kernel: jax.Array, frame_stack: int) -> jax.Array:
    """Triples a filter's response to differences between frames, so motion is learned sooner."""
    kernel_by_frame = kernel.reshape(*kernel.shape[:2], frame_stack, -1)
    amplified = 3 * kernel_by_frame - 2 * kernel_by_frame.mean(axis=2, keepdims=True)
    return amplified.reshape(kernel.shape)


def _adaptive_max_pool(x: jax.Array, cells: int) -> jax.Array:
    """Maps [B, H, W, C] to [B, cells, cells, C], the maximum of the pixels each cell overlaps."""
    for axis in (1, 2):
        edges = np.arange(cells + 1) * x.shape[axis] / cells
        starts = np.floor(edges[:-1]).astype(int)
        stops = np.ceil(edges[1:]).astype(int)
        maxima = [
            jax.lax.slice_in_dim(x, start, stop, axis=axis).max(axis)
            for start, stop in zip(starts, stops, strict=True)
        ]
        x = jnp.stack(maxima, axis)
    return x
