"""Feed-forward layers that use the kernels in `kernels`."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.errors import UserError
from jaxrl.networks import kernels
from jaxrl.networks.kernels import Precision
from jaxrl.types import Array, is_image

# A gain is the ratio of a new layer's output scale to its input scale.
DQN_GAIN = 3**-0.5  # uniform within 1 / sqrt(inputs), as in the DQN and noisy-network papers
RELU_GAIN = 2**0.5  # He et al. 2015

type Activation = Callable[[jax.Array], jax.Array]


def fan_in_uniform(
    gain: float = DQN_GAIN, in_axis: int = -2, out_axis: int = -1
) -> nn.initializers.Initializer:
    """Builds a uniform initialiser with a standard deviation of `gain / sqrt(fan_in)`.

    Args:
        gain: The ratio of the layer's output scale to its input scale.
        in_axis: The kernel's input axis.
        out_axis: The kernel's output axis.

    Returns:
        The initialiser.
    """
    return nn.initializers.variance_scaling(gain**2, "fan_in", "uniform", in_axis, out_axis)


class Dense(nn.Module):
    """A linear layer from [B, inputs] to [B, features], optionally with parameter noise.

    Attributes:
        features: Number of outputs.
        noise_scale: If positive, sigma_0 of a factorised noisy layer (Fortunato et al. 2018). Noise
            is sampled only when `apply` is given a `noise` key, as it is in training.
        precision: The precision of the matrix multiplication.
        gain: The gain of the initial weights.
    """

    features: int
    noise_scale: float = 0.0
    precision: Precision = "float32"
    gain: float = DQN_GAIN

    @nn.compact
    def __call__(self, x: Array) -> jax.Array:
        input_size = x.shape[-1]
        kernel_init = fan_in_uniform(self.gain, in_axis=1, out_axis=0)
        kernel = self.param("kernel", kernel_init, (self.features, input_size))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        if self.noise_scale:
            sigma_init = nn.initializers.constant(self.noise_scale / input_size**0.5)
            kernel_sigma = self.param("kernel_sigma", sigma_init, kernel.shape)
            bias_sigma = self.param("bias_sigma", sigma_init, bias.shape)
            if self.has_rng("noise"):
                noise = self._sample_noise(input_size + self.features)
                output_noise = noise[input_size:]
                input_noise = noise[:input_size]
                kernel = kernel + kernel_sigma * jnp.outer(output_noise, input_noise)
                bias = bias + bias_sigma * output_noise
        return kernels.dense(x, kernel, self.precision) + bias

    def _sample_noise(self, size: int) -> jax.Array:
        """Samples noise, which a mutable `noise` collection caches for other forward passes."""
        if self.has_variable("noise", "sample"):
            return self.get_variable("noise", "sample")
        normal = jax.random.normal(self.make_rng("noise"), (size,))
        noise = jax.lax.optimization_barrier(jnp.sign(normal) * jnp.sqrt(jnp.abs(normal)))
        if self.is_mutable_collection("noise"):
            self.put_variable("noise", "sample", noise)
        return noise


class MLP(nn.Module):
    """Hidden layers from [B, inputs] to [B, sizes[-1]], each followed by the activation.

    Attributes:
        sizes: The width of each layer.
        activation: The activation function.
        layer_norm: Whether to apply layer normalisation before each activation.
        precision: The precision of the matrix multiplications.
        gain: The gain of the initial weights.
        dropout_rate: The rate of dropout before each layer normalisation and activation. It applies
            only when `apply` is given a `dropout` key, as it is in training.
    """

    sizes: tuple[int, ...]
    activation: Activation = nn.relu
    layer_norm: bool = False
    precision: Precision = "float32"
    gain: float = DQN_GAIN
    dropout_rate: float = 0.0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for size in self.sizes:
            x = Dense(size, precision=self.precision, gain=self.gain)(x)
            if self.dropout_rate:
                x = nn.Dropout(self.dropout_rate, deterministic=not self.has_rng("dropout"))(x)
            if self.layer_norm:
                x = nn.LayerNorm()(x)
            x = self.activation(x)
        return x


class Conv(nn.Module):
    """A convolution from [B, H, W, C] to [B, H', W', features]. It divides uint8 images by 255.

    On an accelerator with `precision` bfloat16, its outputs are bfloat16 too.

    Attributes:
        features: Number of output channels.
        size: The side of the square filters.
        stride: The stride along both spatial axes.
        padding: Number of zeros added on each side of both spatial axes.
        precision: The precision of the multiplication.
        kernel_init: The initialiser of the filters.
        transform: A function applied to the filters before each use.
    """

    features: int
    size: int
    stride: int = 1
    padding: int = 0
    precision: Precision = "float32"
    kernel_init: nn.initializers.Initializer = fan_in_uniform()
    transform: Callable[[jax.Array], jax.Array] | None = None

    @nn.compact
    def __call__(self, x: Array) -> jax.Array:
        height, width = x.shape[1:3]
        if min(height, width) + 2 * self.padding < self.size:
            raise UserError(
                f"The images are too small for this network: a {self.size} x {self.size} "
                f"convolution receives a {height} x {width} input. Use --torso compact."
            )
        kernel_shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, kernel_shape)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        if self.transform is not None:
            kernel = self.transform(kernel)
        if x.dtype == jnp.uint8 and is_image(x.shape[1:]):  # a small uint8 grid holds codes
            kernel = kernel / 255  # cheaper than dividing the images
        outputs = kernels.conv(x, kernel, self.stride, self.padding, self.precision)
        return (outputs + bias).astype(outputs.dtype)  # the bias's gradient is summed in float32
