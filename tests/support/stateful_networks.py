"""Torsos with batch normalisation and dropout, in each style that Flax allows."""

import flax.linen as nn
import jax.numpy as jnp
from flax import nnx

FEATURES = 8
MOMENTUM = 0.5


class LinenTorso(nn.Module):
    """Normalises its inputs, so the running statistics are those of the observations."""

    dropout_rate: float = 0.5

    @nn.compact
    def __call__(self, x, train):
        x = x.reshape(len(x), -1).astype(jnp.float32)
        x = nn.BatchNorm(use_running_average=not train, momentum=MOMENTUM)(x)
        return nn.Dropout(self.dropout_rate, deterministic=not train)(nn.Dense(FEATURES)(x))


class NNXTorso(nnx.Module):
    """The same layers as `LinenTorso`."""

    def __init__(self, input_size, rngs, dropout_rate=0.5):
        self.norm = nnx.BatchNorm(input_size, momentum=MOMENTUM, rngs=rngs)
        self.layers = nnx.Sequential(
            nnx.Linear(input_size, FEATURES, rngs=rngs), nnx.Dropout(dropout_rate, rngs=rngs)
        )

    def __call__(self, x):
        return self.layers(self.norm(x.reshape(len(x), -1).astype(jnp.float32)))
