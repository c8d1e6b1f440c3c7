"""The network of self-predictive representations (SPR; Schwarzer et al. 2021)."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks.kernels import Precision
from jaxrl.networks.layers import Conv, Dense
from jaxrl.networks.q_network import QNetwork
from jaxrl.networks.torsos import ImageTorso
from jaxrl.types import Array, Tree

RANGE_EPSILON = 1e-5


class TransitionModel(nn.Module):
    """Predicts the next latent state by two layers: 3 x 3 convolutions, or dense for a vector.

    Attributes:
        num_actions: The number of actions.
        precision: The precision of the multiplications.
    """

    num_actions: int
    precision: Precision = "float32"

    @nn.compact
    def __call__(self, latent: jax.Array, action: Array) -> jax.Array:
        """Maps latent states [B, H, W, C] or [B, C], and actions [B], to the same shape."""
        grid_axes = tuple(range(1, latent.ndim - 1))
        dense = partial(Dense, latent.shape[-1], precision=self.precision)
        conv = partial(Conv, latent.shape[-1], size=3, padding=1, precision=self.precision)
        layer = conv if grid_axes else dense

        # Away from the edges, this bias equals a convolution of one-hot planes, which costs more.
        bias = dense(name="actions")(jax.nn.one_hot(action, self.num_actions))
        hidden = nn.relu(layer()(latent) + jnp.expand_dims(bias, grid_axes))
        return rescale_latent(nn.relu(layer()(hidden)))


class SPRNetwork(nn.Module):
    """A `QNetwork` that also predicts its own future latent states, for the `SPR` loss.

    A latent state is the torso's output, rescaled to [0, 1]. Its projection, of size P, is the
    linear part of the Q-network's hidden layer.

    Attributes:
        network: Its `torso` encodes observations, and its `compute_outputs` reads latent states.
    """

    network: QNetwork

    @property
    def accepts_standardized_images(self) -> bool:
        """Whether `network` declares that it accepts standardised images."""
        return self.network.accepts_standardized_images

    def __call__(self, observation: Tree) -> jax.Array:
        """Maps observations [B, ...] to outputs [B, A, K]."""
        if self.is_initializing():
            batch_size = len(jax.tree.leaves(observation)[0])
            outputs, _ = self.predict_future(observation, jnp.zeros((batch_size, 1), jnp.int32))
            return outputs
        return self.network.compute_outputs(_flatten_latent(self._encode(observation)))

    def project_observation(self, observation: Tree) -> jax.Array:
        """Maps observations [B, ...] to the projections of their latent states, [B, P]."""
        return self.network.project_features(_flatten_latent(self._encode(observation)))

    @nn.compact
    def predict_future(self, observation: Tree, actions: Array) -> tuple[jax.Array, jax.Array]:
        """Encodes observations once, for both the Q-network and the transition model.

        Args:
            observation: Observations, [B, ...].
            actions: The action taken at each observation, and the T - 1 that follow it, [B, T].

        Returns:
            Outputs [B, A, K], and the predicted projection after each action, [B, T, P].
        """
        precision = self.network.precision
        latent = self._encode(observation)
        outputs = self.network.compute_outputs(_flatten_latent(latent))

        model = TransitionModel(self.network.num_actions, precision, name="transition_model")
        latents = []
        for action in actions.T:
            latent = model(latent, action)
            latents.append(_flatten_latent(latent))
        projection = self.network.project_features(jnp.stack(latents, 1).reshape(actions.size, -1))
        prediction = Dense(projection.shape[-1], precision=precision, name="predictor")(projection)
        return outputs, prediction.reshape(*actions.shape, -1)

    def _encode(self, observation: Tree) -> jax.Array:
        torso = self.network.torso
        encode = torso.compute_feature_map if isinstance(torso, ImageTorso) else torso
        return rescale_latent(encode(observation))


def rescale_latent(latent: jax.Array) -> jax.Array:
    """Maps the minimum of each latent state in [B, ...] to 0, and its maximum to 1."""
    axes = tuple(range(1, latent.ndim))
    # The gradient of `min` divides by the number of elements that equal it. Were XLA to compute
    # `latent` twice, with different rounding, none might.
    latent = jax.lax.optimization_barrier(latent)
    minimum = latent.min(axes, keepdims=True)
    return (latent - minimum) / (latent.max(axes, keepdims=True) - minimum + RANGE_EPSILON)


def _flatten_latent(latent: jax.Array) -> jax.Array:
    return latent.reshape(len(latent), -1)
