"""What the agents that learn from rollouts share: the state record and the loop over epochs."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl.agents.base import GradientAgent, Policy, static_field
from jaxrl.agents.forward import TrainingNetwork, init_network
from jaxrl.agents.minibatches import (
    Minibatch,
    flatten_leading_axes,
    gather_minibatch,
    sample_minibatch_indices,
)
from jaxrl.agents.variables import Network
from jaxrl.ops import normalization
from jaxrl.ops.schedules import StepCounter
from jaxrl.ops.trees import index_tree
from jaxrl.types import EnvSpec, Metrics, Scalar, Trajectory, Tree, UpdateInfo


class OnPolicyState(NamedTuple):
    """The state of an agent that learns from rollouts.

    Attributes:
        policy: The network's variables and the normalisation statistics.
        optimizer: The optimiser state.
        steps: The number of agent steps in all rollouts so far.
    """

    policy: Policy
    optimizer: optax.OptState
    steps: StepCounter


class OnPolicyAgent(GradientAgent):
    """The base class of agents whose update takes one `Trajectory`.

    Attributes:
        network: The subclass defines its inputs and outputs.
        epochs: Passes over each rollout.
        minibatches: Gradient steps per epoch.
        lambda_: The lambda of the lambda-returns.
    """

    network: Network = struct.field(pytree_node=False)
    _: KW_ONLY
    epochs: int = static_field(1)
    minibatches: int = static_field(1)
    lambda_: Scalar = 0.95

    @property
    def memory_size(self) -> int:
        """The size of the network's recurrent state; 0 for a feed-forward network."""
        return getattr(self.network, "memory_size", 0)

    def init(self, key: jax.Array, spec: EnvSpec) -> OnPolicyState:
        """Initialise the network and the optimiser.

        Args:
            key: The PRNG key of the initial weights.
            spec: The environment's observation and action specification.

        Returns:
            The state before any update.
        """
        inputs, statistics = self.make_dummy_input(spec)
        if self.memory_size:
            first = jnp.ones(1, bool)
            memory = jnp.zeros((1, self.memory_size))
            params = init_network(self.network, key, inputs, first, memory)
        else:
            params = init_network(self.network, key, inputs)
        policy = Policy(params, statistics)
        return OnPolicyState(policy, self.init_optimizer(params), StepCounter.zero())

    def replace_policy(self, state: OnPolicyState, policy: Policy) -> OnPolicyState:
        """Return `state` with `policy` in place of its own."""
        return state._replace(policy=policy)

    def get_networks(self) -> list[Network]:
        return [self.network]

    def _compute_valid_mask(self, policy: Policy, batch: Trajectory) -> jax.Array:
        """Return which actions [T, N] to learn from.

        An episode's final timestep has no real action. A rollout that was collected with empty
        observation statistics serves only to initialise them.
        """
        return ~normalization.is_empty(policy.statistics) & ~batch.first[1:]

    def _train_on_minibatches(
        self,
        state: OnPolicyState,
        key: jax.Array,
        batch: Trajectory,
        targets: Tree,
        compute_loss: Callable[[TrainingNetwork, Minibatch], tuple[jax.Array, Metrics]],
    ) -> tuple[OnPolicyState, UpdateInfo]:
        """Run `epochs` epochs of shuffled minibatches, on `targets` [T, N] that stay fixed."""
        is_valid = self._compute_valid_mask(state.policy, batch)
        length, num_envs = is_valid.shape
        timesteps, targets, is_valid = flatten_leading_axes((batch, targets, is_valid))

        def compute_minibatch_loss(
            network: TrainingNetwork, indices: jax.Array | None
        ) -> tuple[jax.Array, Metrics]:
            return compute_loss(network, gather_minibatch(timesteps, targets, is_valid, indices))

        is_recurrent = self.memory_size > 0
        if self.minibatches == 1 and not is_recurrent:
            return self._train(state, key, batch, compute_minibatch_loss)
        indices = sample_minibatch_indices(
            key,
            length=length,
            num_envs=num_envs,
            epochs=self.epochs,
            minibatches=self.minibatches,
            whole_sequences=is_recurrent,
        )
        return self._train(state, key, batch, compute_minibatch_loss, indices)

    def _train(
        self,
        state: OnPolicyState,
        key: jax.Array,
        batch: Trajectory,
        compute_loss: Callable[[TrainingNetwork, jax.Array | None], tuple[jax.Array, Metrics]],
        minibatch_indices: jax.Array | None = None,
    ) -> tuple[OnPolicyState, UpdateInfo]:
        """Take a gradient step per minibatch, or per epoch if there are no indices."""
        steps = state.steps.value

        def train_minibatch(
            carry: tuple[Tree, optax.OptState], inputs: tuple[jax.Array, jax.Array | None]
        ) -> tuple[tuple[Tree, optax.OptState], Metrics]:
            params, optimizer = carry
            step_key, indices = inputs
            step = self.train_network(
                self.network,
                step_key,
                lambda network: compute_loss(network, indices),
                params,
                optimizer,
                steps,
            )
            return (step.params, step.optimizer), {**step.metrics, **step.auxiliary}

        step_count = self.epochs if minibatch_indices is None else len(minibatch_indices)
        step_keys = jax.random.split(key, step_count)
        (params, optimizer), metrics = jax.lax.scan(
            train_minibatch, (state.policy.params, state.optimizer), (step_keys, minibatch_indices)
        )

        # The loss must see observations as `act` did, so the statistics change only afterwards.
        observation = flatten_leading_axes(index_tree(batch.observation, slice(-1)))
        policy = self.update_statistics(state.policy._replace(params=params), observation)
        next_state = OnPolicyState(policy, optimizer, state.steps.add(jnp.sum(~batch.first[1:])))
        return next_state, UpdateInfo(jax.tree.map(jnp.mean, metrics))
