"""The networks of the DQN family."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.networks.kernels import Precision
from jaxrl.networks.layers import Dense
from jaxrl.networks.torsos import TorsoNetwork
from jaxrl.types import Tree


class QNetwork(TorsoNetwork):
    """Maps observations [B, ...] to outputs [B, A, K] through a torso and one hidden layer.

    Attributes:
        torso: Maps observations to features, [B, F].
        num_actions: A, the number of actions.
        outputs_per_action: K, the `size` of the agent's head.
        hidden_size: The width of the hidden layer, or of each stream if `dueling`.
        dueling: Whether to use separate value and advantage streams (Wang et al. 2016).
        noise_scale: If positive, sigma_0 of the noisy layers that follow the torso.
        layer_norm: Whether to apply layer normalisation to the hidden layer.
        precision: The precision of the matrix multiplications.
    """

    num_actions: int
    outputs_per_action: int = 1
    hidden_size: int = 512
    dueling: bool = False
    noise_scale: float = 0.0
    layer_norm: bool = False
    precision: Precision = "float32"

    def __call__(self, observation: Tree) -> jax.Array:
        return self.compute_outputs(self.torso(observation))

    @nn.compact
    def compute_outputs(self, features: jax.Array) -> jax.Array:
        """Maps the torso's features [B, F] to outputs [B, A, K]."""
        return self.streams(features)

    @nn.compact
    def project_features(self, features: jax.Array) -> jax.Array:
        """Applies only the hidden layer's linear map, without noise, to features [B, F]."""
        return self._make_hidden_layer(noise_scale=0.0)(features)

    @nn.nowrap
    def streams(self, features: jax.Array) -> jax.Array:
        """Applies the layers that follow the torso. A subclass calls this from its `__call__`.

        Args:
            features: The torso's output, [B, F].

        Returns:
            Outputs, [B, A, K].
        """
        dense = partial(Dense, noise_scale=self.noise_scale, precision=self.precision)
        hidden = self._make_hidden_layer(self.noise_scale)(features)
        if self.layer_norm:
            hidden = nn.LayerNorm()(hidden)
        streams = jnp.split(nn.relu(hidden), self._stream_count, axis=-1)

        outputs = dense(self.num_actions * self.outputs_per_action, name="actions")(streams[0])
        outputs = outputs.reshape(len(features), self.num_actions, self.outputs_per_action)
        if not self.dueling:
            return outputs
        value = dense(self.outputs_per_action, name="value")(streams[1])
        return value[:, None] + outputs - outputs.mean(axis=1, keepdims=True)

    @property
    def _stream_count(self) -> int:
        return 2 if self.dueling else 1

    @nn.nowrap
    def _make_hidden_layer(self, noise_scale: float) -> Dense:
        # One matrix multiplication computes the hidden layer of both streams.
        size = self.hidden_size * self._stream_count
        return Dense(size, noise_scale, self.precision, name="hidden")


class ImplicitQuantileNetwork(QNetwork):
    """IQN's network (Dabney et al. 2018b), for an `ImplicitQuantileHead`.

    Its outputs [B, A, 2 * quantiles] are the quantiles followed by their fractions. Fractions are
    sampled when `apply` is given a `noise` key, and are evenly spaced otherwise.

    Attributes:
        quantiles: Number of fractions, which must equal the head's.
        cosines: Number of cosine basis functions in the embedding of a fraction.
    """

    quantiles: int = 8
    cosines: int = 64

    @nn.compact
    def compute_outputs(self, features: jax.Array) -> jax.Array:
        shape = (len(features), self.quantiles)
        if self.has_rng("noise"):
            fractions = jax.random.uniform(self.make_rng("noise"), shape)
        else:
            fractions = jnp.broadcast_to((jnp.arange(self.quantiles) + 0.5) / self.quantiles, shape)

        basis = jnp.cos(fractions.reshape(-1, 1) * np.pi * jnp.arange(self.cosines))
        embedding = Dense(features.shape[-1], precision=self.precision, name="fractions")(basis)
        values = self.streams(jnp.repeat(features, self.quantiles, axis=0) * nn.relu(embedding))
        values = values.reshape(*shape, self.num_actions).swapaxes(1, 2)
        fractions = jnp.broadcast_to(fractions[:, None], values.shape)
        return jnp.concatenate([values, fractions], axis=-1)
