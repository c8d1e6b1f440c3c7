"""The network of R2D2."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks.layers import Dense
from jaxrl.networks.q_network import QNetwork
from jaxrl.networks.recurrent import LSTM
from jaxrl.types import Array, Tree


class RecurrentQNetwork(QNetwork):
    """A `QNetwork` with an LSTM after its torso, which also reads the previous action.

    Attributes:
        lstm_size: The number of LSTM units.
        embedding_size: If positive, the width of a hidden layer between the torso and the LSTM.
        skip_connection: Whether the layers after the LSTM also read its input features.
    """

    lstm_size: int = 512
    embedding_size: int = 0
    skip_connection: bool = False

    @property
    def memory_size(self) -> int:
        """M, the size of the LSTM's cell state and output together."""
        return 2 * self.lstm_size

    @nn.compact
    def __call__(  # ty: ignore[incompatible-method-override]
        self, observation: Tree, first: Array, memory: Array, previous_action: Array
    ) -> tuple[jax.Array, jax.Array]:
        """Unrolls the network over B sequences of T timesteps.

        Args:
            observation: Observations [B * T, ...], one sequence after another.
            first: Whether each timestep starts an episode, which resets the memory, [B * T].
            memory: The memory before each sequence, [B, M].
            previous_action: The action before each timestep, [B * T].

        Returns:
            Q-values [B * T, A], and the memory after each sequence.
        """
        features = self.torso(observation)
        if self.embedding_size:
            features = Dense(self.embedding_size, precision=self.precision)(features)
            features = nn.relu(nn.LayerNorm()(features) if self.layer_norm else features)
        inputs = jnp.hstack([features, jax.nn.one_hot(previous_action, self.num_actions)])
        outputs, memory = LSTM(self.lstm_size, self.precision)(inputs, first, memory)
        if self.skip_connection:
            outputs = jnp.hstack([features, outputs])
        return self.streams(outputs)[..., 0], memory
