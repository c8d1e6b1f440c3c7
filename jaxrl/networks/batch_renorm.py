"""Batch renormalisation, and CrossQ's networks, which apply it to the input of every layer."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxrl.networks.kernels import Precision
from jaxrl.networks.layers import MLP, Dense
from jaxrl.networks.torsos import TorsoNetwork
from jaxrl.types import Array, Tree

LECUN_GAIN = 1.0  # the scale of Flax's default initialiser, which CrossQ's authors use


class BatchRenorm(nn.Module):
    """Batch renormalisation (Ioffe 2017) of features [B, F].

    Training computes `(x - mu_B) / sigma_B * r + d`. The constants `r = sigma_B / sigma` and
    `d = (mu_B - mu) / sigma` make that equal to evaluation's `(x - mu) / sigma`, unless they are
    clipped, while the gradient still flows through the batch's statistics.

    Attributes:
        momentum: The decay rate of the running statistics mu and sigma^2.
        warmup_updates: Training calls that use `r = 1` and `d = 0`, as batch normalisation does.
        max_ratio: `r` is clipped to [1 / max_ratio, max_ratio].
        max_shift: `d` is clipped to [-max_shift, max_shift].
        epsilon: A constant that is added to both variances.
    """

    momentum: float = 0.99
    warmup_updates: int = 100_000
    max_ratio: float = 3.0
    max_shift: float = 5.0
    epsilon: float = 1e-3

    @nn.compact
    def __call__(self, x: jax.Array, use_running_average: bool = True) -> jax.Array:
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        variance = self.variable("batch_stats", "variance", jnp.ones, shape)
        update_count = self.variable("batch_stats", "update_count", jnp.zeros, (), jnp.int32)
        deviation = jnp.sqrt(variance.value + self.epsilon)
        if use_running_average or self.is_initializing():
            return (x - mean.value) * (scale / deviation) + bias

        batch_mean = jnp.mean(x, axis=0)
        centered = x - batch_mean
        batch_variance = jnp.mean(centered**2, axis=0)
        batch_deviation = jnp.sqrt(batch_variance + self.epsilon)
        is_warmed_up = update_count.value >= self.warmup_updates
        r = jnp.clip(batch_deviation / deviation, 1 / self.max_ratio, self.max_ratio)
        d = jnp.clip((batch_mean - mean.value) / deviation, -self.max_shift, self.max_shift)
        r = jax.lax.stop_gradient(jnp.where(is_warmed_up, r, 1.0))
        d = jax.lax.stop_gradient(jnp.where(is_warmed_up, d, 0.0))

        mean.value += (1 - self.momentum) * (batch_mean - mean.value)
        variance.value += (1 - self.momentum) * (batch_variance - variance.value)
        update_count.value = optax.safe_increment(update_count.value)
        return centered * (scale * r / batch_deviation) + (scale * d + bias)


class RenormMLP(nn.Module):
    """Layers from [B, inputs] to [B, output_size], each with a `BatchRenorm` on its input.

    Attributes:
        hidden_sizes: The width of each hidden layer.
        output_size: The width of the final linear layer.
        momentum: That of each `BatchRenorm`.
        warmup_updates: That of each `BatchRenorm`.
        layer_norm: Whether to also apply layer normalisation before each ReLU.
        dropout_rate: The rate of dropout in the hidden layers, in training.
        precision: The precision of the matrix multiplications.
    """

    hidden_sizes: tuple[int, ...]
    output_size: int
    momentum: float = 0.99
    warmup_updates: int = 100_000
    layer_norm: bool = False
    dropout_rate: float = 0.0
    precision: Precision = "float32"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = BatchRenorm(self.momentum, self.warmup_updates)(x)
        for size in self.hidden_sizes:
            layer = MLP(
                (size,),
                layer_norm=self.layer_norm,
                precision=self.precision,
                gain=LECUN_GAIN,
                dropout_rate=self.dropout_rate,
            )
            x = BatchRenorm(self.momentum, self.warmup_updates)(layer(x))
        return Dense(self.output_size, precision=self.precision, gain=LECUN_GAIN)(x)


class RenormActor(TorsoNetwork):
    """CrossQ's policy, from observations [B, ...] to a Gaussian's parameters [B, 2 A].

    Attributes:
        torso: Maps observations to features, [B, F].
        mlp: Maps the features to the outputs.
    """

    mlp: RenormMLP

    def __call__(self, observation: Tree) -> jax.Array:
        return self.mlp(self.torso(observation))


class RenormCritics(TorsoNetwork):
    """CrossQ's Q-functions, from observations [B, ...] and actions [B, A] to [count, B].

    Attributes:
        torso: Maps observations to features, [B, F]. It is the only part that the critics share.
        mlp: The architecture of each critic, with one output.
        count: Number of critics.
    """

    mlp: RenormMLP
    count: int = 2

    @nn.compact
    def __call__(self, observation: Tree, action: Array) -> jax.Array:
        inputs = jnp.hstack([self.torso(observation), action])
        critics = [self.mlp.copy(name=f"critic_{index}") for index in range(self.count)]
        return jnp.stack([critic(inputs)[:, 0] for critic in critics])
