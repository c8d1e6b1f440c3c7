"""The DQN family. Rainbow and BBF are this agent with a particular choice of parts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.agents.base import Policy, static_field
from jaxrl.agents.epsilon_greedy import EpsilonGreedyAgent
from jaxrl.agents.forward import TrainingNetwork, apply_network, init_network
from jaxrl.agents.off_policy import OffPolicyAgent, OffPolicyState
from jaxrl.agents.resets import ShrinkAndPerturb
from jaxrl.agents.variables import Network
from jaxrl.errors import UserError
from jaxrl.ops.augmentation import Augmentation
from jaxrl.ops.control_flow import apply_if, compute_if
from jaxrl.ops.exploration import ActionRepeatState
from jaxrl.ops.heads import Head, ScalarHead
from jaxrl.ops.losses import SPR, Loss, LossOutput, QFunction, q_learning
from jaxrl.ops.normalization import preprocess_observation
from jaxrl.ops.sharding import shard_batch
from jaxrl.ops.trees import index_tree
from jaxrl.types import EnvSpec, Metrics, Scalar, TimeStep, Transition, Tree, UpdateInfo


class DQN(EpsilonGreedyAgent, OffPolicyAgent):
    """Q-learning from replay (Mnih et al. 2015).

    The remaining fields are those of `EpsilonGreedyAgent`, `OffPolicyAgent` and their bases.

    Attributes:
        network: A linen or NNX module from observations [B, ...] to outputs [B, A, head.size], or
            to [B, A] for a scalar head. In training it receives a `noise` PRNG key. Only the online
            network of an update runs in training mode, with dropout and batch statistics.
        head: Interprets an action's outputs: as a value, a categorical distribution or quantiles.
        loss: The loss and priority of each transition, such as `q_learning` or `double_q_learning`.
        augmentations: Applied in order to the normalised inputs of both networks in an update, such
            as `RandomShift` and `RandomIntensity`. Acting does not use them.
        spr: If set, its term is added to `loss`. `network` must then be an `SPRNetwork`.
        resets: If set, it periodically resets both networks, and the optimiser starts again.
    """

    network: Network = struct.field(pytree_node=False)
    head: Head = static_field(ScalarHead())
    loss: Loss = static_field(q_learning)
    augmentations: tuple[Augmentation, ...] = struct.field(default=(), kw_only=True)
    spr: SPR | None = struct.field(default=None, kw_only=True)
    resets: ShrinkAndPerturb | None = struct.field(default=None, kw_only=True)

    def init(self, key: jax.Array, spec: EnvSpec) -> OffPolicyState:
        """Initialise the online network, the target network and the optimiser.

        Args:
            key: The PRNG key of the initial weights.
            spec: The environment's observation and action specification.

        Returns:
            The state before any update.

        Raises:
            UserError: If the network's outputs do not fit `spec` and `head`, or it lacks the
                methods that `spr` calls.
        """
        if self.spr is not None:
            self.spr.check_network(self.network)
        inputs, statistics = self.make_dummy_input(spec)
        params = init_network(self.network, key, inputs)
        policy = Policy(params, statistics, reward_scale=self.init_reward_scale())
        shape = jax.eval_shape(self._apply_network, Policy(params, None), None, inputs).shape
        expected_shape = (1, spec.num_actions, self.head.size)
        if shape != expected_shape:
            raise UserError(
                f"network maps a batch of one observation to the shape {shape}. It must return "
                f"[batch, actions, head.size], which is {expected_shape}."
            )
        return self.init_state(policy, self.init_optimizer(policy.params))

    def act(
        self,
        policy: Policy,
        key: jax.Array,
        timestep: TimeStep,
        memory: ActionRepeatState | None = None,
        explore: Scalar = 0.0,
        training: bool = True,
    ) -> tuple[jax.Array, ActionRepeatState | None, Metrics]:
        """Select epsilon-greedy legal actions.

        Args:
            policy: The `policy` of the agent's state.
            key: The PRNG key of the random actions and of noisy layers.
            timestep: The current timestep of N environments.
            memory: From `init_memory` or the previous call. With None, no action is repeated.
            explore: Epsilon. At 1 the network is not evaluated, and `max_q` is 0.
            training: Whether noisy layers draw noise and random actions are repeated.

        Returns:
            Actions [N], the next memory, and the extra `max_q` [N], the highest legal Q-value.
        """
        noise_key, action_key = jax.random.split(key)

        def compute_q_values() -> jax.Array:
            optional_key = noise_key if training else None
            outputs = self._apply_network(policy, optional_key, timestep.observation)
            return self.head.q_values(outputs)

        q = compute_if(explore < 1, compute_q_values)
        action, memory, extras = self.select_action(
            action_key, q, timestep, memory, explore, training
        )
        return action, memory, self.unscale_values(policy, extras)

    def update(
        self, state: OffPolicyState, key: jax.Array, batch: Transition
    ) -> tuple[OffPolicyState, UpdateInfo]:
        """Take one gradient step, after a reset and before a target update if those are due.

        Args:
            state: From `init` or the previous call.
            key: The PRNG key of noisy layers, dropout, augmentations and resets.
            batch: B transitions with their importance weights.

        Returns:
            The next state, and the metrics and new priorities [B].
        """
        online_key, target_key = jax.random.split(key)
        state, batch = self.scale_transitions(state, shard_batch(batch))
        state = self._reset_if_due(state, key, batch.observation)
        policy = self.update_statistics(state.policy, batch.observation)
        noise = self._draw_noise(policy, online_key, batch.observation)

        def compute_loss(network: TrainingNetwork) -> tuple[jax.Array, LossOutput]:
            online_network = partial(network, rngs={"noise": online_key}, collections=noise)
            target_network = partial(
                apply_network, self.network, state.target_params, rngs={"noise": target_key}
            )
            online = self._build_q_function(online_network, policy.statistics, online_key)
            target = self._build_q_function(target_network, policy.statistics, target_key)
            loss = self.loss if self.spr is None else partial(self.spr, self.loss)
            output = loss(self.head, online, target, batch)
            return jnp.mean(batch.weight * output.loss), output

        steps = self.count_agent_steps(state)
        step = self.train_network(
            self.network, key, compute_loss, policy.params, state.optimizer, steps
        )
        state = state._replace(policy=policy._replace(params=step.params), optimizer=step.optimizer)
        output: LossOutput = step.auxiliary
        metrics = step.metrics | self.unscale_values(policy, output.metrics)
        return self.update_target(state), UpdateInfo(metrics, output.priority)

    def compute_priorities(self, policy: Policy, key: jax.Array, batch: Transition) -> jax.Array:
        """Compute initial priorities on an actor, which has no target network.

        Args:
            policy: Serves as both the online and the target network, without noise.
            key: Unused.
            batch: B transitions.

        Returns:
            Priorities [B].
        """
        policy, reward = self.scale_rewards(policy, batch.reward)
        batch = batch._replace(reward=reward)
        network = partial(self._apply_network, policy, None)
        return self.loss(self.head, network, network, batch).priority

    def get_networks(self) -> list[Network]:
        return [self.network]

    def _apply_network(
        self, policy: Policy, noise_key: jax.Array | None, observation: Tree, **options: Any
    ) -> jax.Array:
        """Compute outputs in evaluation mode, without augmentations. No key means no noise."""
        rngs = {} if noise_key is None else {"noise": noise_key}
        network = partial(apply_network, self.network, policy.params, rngs=rngs)
        return self._build_q_function(network, policy.statistics)(observation, **options)

    def _build_q_function(
        self, network: Callable[..., Any], statistics: Tree, key: jax.Array | None = None
    ) -> QFunction:
        """Return a bound `network` as a function of observations. No key means no augmentation."""

        def compute_outputs(observation: Tree, **options: Any) -> Any:
            inputs = preprocess_observation(statistics, observation)
            if key is not None:
                # After normalisation, so that the mean image is aligned with the frames.
                for index, augment in enumerate(self.augmentations):
                    inputs = augment(jax.random.fold_in(key, index), inputs)
            outputs = network(inputs, **options)
            return outputs if options else jnp.atleast_3d(outputs)

        return compute_outputs

    def _reset_if_due(
        self, state: OffPolicyState, key: jax.Array, observation: Tree
    ) -> OffPolicyState:
        """Apply `resets`. `observation` [B, ...] gives the shapes of the network's inputs."""
        resets = self.resets
        if resets is None:
            return state

        # The key is carried and advanced, or XLA would draw new weights also when no reset is due.
        def reset_state(carry: tuple[OffPolicyState, jax.Array]) -> Tree:
            state, key = carry
            _, next_key, reset_key = jax.random.split(key, 3)  # `update` samples with the first two
            inputs = preprocess_observation(state.policy.statistics, observation)
            initial_params = init_network(self.network, reset_key, index_tree(inputs, slice(1)))
            params = resets.reset_variables(state.policy.params, initial_params)
            state = state._replace(
                policy=state.policy._replace(params=params),
                target_params=resets.reset_variables(state.target_params, initial_params),
                optimizer=self.init_optimizer(params),
            )
            return state, next_key

        is_due = resets.is_due(state.updates, self.steps_per_update)
        state, _ = apply_if(is_due, reset_state, (state, key))
        return state

    def _draw_noise(self, policy: Policy, key: jax.Array, observation: Tree) -> Tree:
        """Return the `noise` collection. Passes that share it build the noisy weights only once."""
        _, noise = self._apply_network(policy, key, observation, mutable="noise")
        return noise
