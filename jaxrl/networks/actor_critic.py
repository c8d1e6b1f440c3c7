"""The networks of actor-critic agents."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks.kernels import Precision
from jaxrl.networks.layers import MLP, RELU_GAIN, Activation, Dense
from jaxrl.networks.recurrent import LSTM
from jaxrl.networks.torsos import TorsoNetwork
from jaxrl.types import Array, Tree

INITIAL_LOG_STD = -0.5


class ActorCriticNetwork(TorsoNetwork):
    """A policy and a state-value function on one torso, for A2C, PPO and IMPALA.

    Attributes:
        torso: Maps observations to features, [B, F].
        num_actions: A, the number of logits or the dimension of a continuous action.
        continuous: Whether the policy is a Gaussian, whose standard deviation is a parameter.
        hidden_sizes: The width of each hidden layer.
        shared: Whether the policy and the value function share the hidden layers.
        activation: The activation function of the hidden layers.
        layer_norm: Whether to apply layer normalisation before each activation.
        memory_size: Twice the features of an LSTM, or 0 for a feed-forward network.
        precision: The precision of the matrix multiplications.
        num_logits: For mixed actions, how many of a continuous policy's A outputs are logits.
    """

    num_actions: int
    continuous: bool = False
    hidden_sizes: tuple[int, ...] = (64, 64)
    shared: bool = False
    activation: Activation = nn.tanh
    layer_norm: bool = False
    memory_size: int = 0
    precision: Precision = "float32"
    num_logits: int = 0

    @nn.compact
    def __call__(
        self, observation: Tree, first: Array | None = None, memory: Array | None = None
    ) -> tuple[jax.Array, ...]:
        """Evaluates the policy and the value function.

        Args:
            observation: Observations, [B, ...]. For a recurrent network they are whole sequences,
                one after another.
            first: For a recurrent network, whether each timestep starts an episode, [B].
            memory: For a recurrent network, the initial memory, [sequences, memory_size].

        Returns:
            Any logits, then any Gaussian's means and log standard deviations, [B, ...]; values [B];
            and, only from a recurrent network, the memory after each sequence.
        """
        mlp = partial(
            MLP,
            self.hidden_sizes,
            activation=self.activation,
            layer_norm=self.layer_norm,
            precision=self.precision,
            gain=RELU_GAIN,
        )
        features = self.torso(observation)
        if self.shared:
            features = mlp()(features)
        next_memory = None
        if self.memory_size:
            assert first is not None, "A recurrent network needs `first`."
            assert memory is not None, "A recurrent network needs `memory`."
            lstm = LSTM(self.memory_size // 2, self.precision)
            lstm_output, next_memory = lstm(features, first, memory)
            features = jnp.hstack([features, lstm_output])
        policy_features = features if self.shared else mlp()(features)
        value_features = features if self.shared else mlp()(features)

        dense = partial(Dense, precision=self.precision)
        # A small gain makes the initial policy nearly uniform.
        outputs = dense(self.num_actions, gain=0.01, name="policy")(policy_features)
        if self.continuous:
            log_std_init = nn.initializers.constant(INITIAL_LOG_STD)
            log_std = self.param("log_std", log_std_init, (self.num_actions - self.num_logits,))
            outputs = jnp.hstack([outputs, jnp.broadcast_to(log_std, (len(outputs), log_std.size))])
        value = dense(1, gain=1.0, name="value")(value_features)[:, 0]
        return (outputs, value) if next_memory is None else (outputs, value, next_memory)


class Actor(TorsoNetwork):
    """The policy of SAC and TD3, from observations [B, ...] to unbounded outputs [B, num_outputs].

    Attributes:
        torso: Maps observations to features, [B, F].
        num_outputs: The action dimension for TD3, and twice that for SAC.
        hidden_sizes: The width of each hidden layer.
        precision: The precision of the matrix multiplications.
    """

    num_outputs: int
    hidden_sizes: tuple[int, ...] = (256, 256)
    precision: Precision = "float32"

    @nn.compact
    def __call__(self, observation: Tree) -> jax.Array:
        hidden = MLP(self.hidden_sizes, precision=self.precision)(self.torso(observation))
        return Dense(self.num_outputs, precision=self.precision, gain=0.1)(hidden)


class Critics(TorsoNetwork):
    """An ensemble of Q-functions, from observations [B, ...] and actions [B, A] to [count, B].

    Attributes:
        torso: Maps observations to features, [B, F]. It is the only part that the critics share.
        count: Number of critics.
        hidden_sizes: The width of each hidden layer.
        layer_norm: Whether to apply layer normalisation before each activation.
        precision: The precision of the matrix multiplications.
        dropout_rate: The rate of dropout in the hidden layers, in training.
    """

    count: int = 2
    hidden_sizes: tuple[int, ...] = (256, 256)
    layer_norm: bool = False
    precision: Precision = "float32"
    dropout_rate: float = 0.0

    @nn.compact
    def __call__(self, observation: Tree, action: Array) -> jax.Array:
        inputs = jnp.hstack([self.torso(observation), action])
        values = []
        # A loop instead of `vmap`, because batched matrix multiplication is slower on a CPU.
        for _ in range(self.count):
            mlp = MLP(
                self.hidden_sizes,
                layer_norm=self.layer_norm,
                precision=self.precision,
                dropout_rate=self.dropout_rate,
            )
            values.append(Dense(1, precision=self.precision)(mlp(inputs)))
        return jnp.stack([value[:, 0] for value in values])
