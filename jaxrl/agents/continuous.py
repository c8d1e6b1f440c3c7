"""What SAC and TD3 share: an actor, an ensemble of critics, and exploration noise."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.agents.base import GradientStep, NetworkLossFunction, Policy
from jaxrl.agents.forward import TrainingNetwork, apply_network, init_network
from jaxrl.agents.off_policy import OffPolicyAgent, OffPolicyState
from jaxrl.agents.variables import Network, get_mutable_collections
from jaxrl.errors import UserError
from jaxrl.ops.normalization import preprocess_observation
from jaxrl.ops.reward_scaling import MAX_REWARD
from jaxrl.ops.schedules import Schedule
from jaxrl.ops.sharding import shard_batch
from jaxrl.types import EnvSpec, Metrics, Scalar, TimeStep, Transition, Tree, UpdateInfo

# Unlike any likely number of critics, so that a transposed output is detected.
_PROBE_BATCH_SIZE = 13


class NextAction(NamedTuple):
    """The actions that the critics' targets bootstrap from.

    Attributes:
        action: [B, A], for the next observations.
        log_prob: [B], their log-probabilities, or 0 for a deterministic actor.
        temperature: The weight alpha of their entropy in the targets.
    """

    action: jax.Array
    log_prob: jax.Array | float = 0.0
    temperature: Scalar = 0.0


class ContinuousAgent(OffPolicyAgent, ABC):
    """The base class of off-policy actor-critics, whose actions lie in [-1, 1].

    `policy.params` and the optimiser state are dictionaries with the entries `actor` and `critics`,
    so that each component takes gradient steps of its own.

    Attributes:
        actor: Maps observations [B, ...] to outputs that the subclass interprets.
        critics: Maps observations [B, ...] and actions [B, A] to the Q-values [C, B] of C critics.
    """

    actor: Network = struct.field(pytree_node=False)
    critics: Network = struct.field(pytree_node=False)
    _: KW_ONLY
    learning_rate: Schedule = 3e-4
    steps_per_update: Scalar = 1.0
    target_period: Scalar = 1.0
    target_tau: Scalar = 0.005
    max_reward: Scalar | None = MAX_REWARD

    def init(self, key: jax.Array, spec: EnvSpec) -> OffPolicyState:
        """Initialise the online networks, the target networks and the optimisers.

        Args:
            key: The PRNG key of the initial weights.
            spec: The environment's observation and action specification.

        Returns:
            The state before any update.

        Raises:
            UserError: If the output of `critics` is not [C, B].
        """
        inputs, statistics = self.make_dummy_input(spec)
        params = self._init_params(key, inputs, jnp.zeros((1, spec.num_actions)))
        self._check_critics(params["critics"], spec)
        optimizer = {name: self.init_optimizer(variables) for name, variables in params.items()}
        policy = Policy(params, statistics, reward_scale=self.init_reward_scale())
        return self.init_state(policy, optimizer)

    def act(
        self,
        policy: Policy,
        key: jax.Array,
        timestep: TimeStep,
        memory: None = None,
        explore: Scalar = 0.0,
        training: bool = True,
    ) -> tuple[jax.Array, None, Metrics]:
        """Select the actor's actions, with Gaussian exploration noise.

        Args:
            policy: The `policy` of the agent's state.
            key: The PRNG key of the actor's samples and of the noise.
            timestep: The current timestep of N environments.
            memory: Unused.
            explore: The noise's standard deviation. From 1 upwards, actions are uniformly random.
            training: Whether a stochastic actor samples its actions or takes their mode.

        Returns:
            Actions [N, A] in [-1, 1], no memory, and no extras.
        """
        action_key, noise_key, uniform_key = jax.random.split(key, 3)
        inputs = preprocess_observation(policy.statistics, timestep.observation)
        optional_key = action_key if training else None
        action = self._compute_action(policy.params["actor"], optional_key, inputs)
        noise = explore * jax.random.normal(noise_key, action.shape)
        noisy_action = jnp.clip(action + noise, -1, 1)
        uniform_action = jax.random.uniform(uniform_key, action.shape, minval=-1.0)
        return jnp.where(explore < 1, noisy_action, uniform_action), memory, {}

    def compute_priorities(self, policy: Policy, key: jax.Array, batch: Transition) -> jax.Array:
        """Compute initial priorities on an actor process, which has no target networks.

        Args:
            policy: Serves as both the online and the target networks.
            key: The PRNG key of the next actions.
            batch: B transitions.

        Returns:
            Priorities [B].
        """
        policy, reward = self.scale_rewards(policy, batch.reward)
        batch = _preprocess_transitions(policy, batch._replace(reward=reward))
        next_action = self._select_next_action(policy, policy.params, key, batch.next_observation)
        params = policy.params["critics"]
        next_q = apply_network(self.critics, params, batch.next_observation, next_action.action)
        q = apply_network(self.critics, params, batch.observation, batch.action)
        return _compute_td_priority(q, _compute_target(batch, next_q, next_action))

    def compute_q_values(
        self,
        critics: TrainingNetwork,
        state: OffPolicyState,
        key: jax.Array,
        batch: Transition,
        next_action: jax.Array,
    ) -> tuple[jax.Array, jax.Array]:
        """Evaluate both sides of the Bellman equation, inside the critics' loss.

        Args:
            critics: The critics that are being trained.
            state: The agent's state, with the target networks.
            key: The PRNG key of the target critics' dropout.
            batch: B transitions, whose observations are the networks' inputs.
            next_action: [B, A], the actions for the next observations.

        Returns:
            Q(s, a) and Q(s', a'), each [C, B]. The loss treats the second as constant.
        """
        target_params = state.target_params["critics"]
        next_q = self._apply_fixed_critics(target_params, key, batch.next_observation, next_action)
        return critics(batch.observation, batch.action), next_q

    @abstractmethod
    def _compute_action(self, params: Tree, key: jax.Array | None, inputs: Tree) -> jax.Array:
        """Return actions [B, A], given the actor's variables. `key` is None in evaluation."""

    @abstractmethod
    def _select_next_action(
        self, policy: Policy, target_params: Tree, key: jax.Array, next_inputs: Tree
    ) -> NextAction:
        """Return the actions to bootstrap from, given the network inputs [B, ...] of s'."""

    def get_networks(self) -> list[Network]:
        return [self.actor, self.critics]

    def _init_params(self, key: jax.Array, inputs: Tree, action: jax.Array) -> dict[str, Tree]:
        actor_key, critics_key = jax.random.split(key)
        return {
            "actor": init_network(self.actor, actor_key, inputs),
            "critics": init_network(self.critics, critics_key, inputs, action),
        }

    def _check_critics(self, params: Tree, spec: EnvSpec) -> None:
        """Reject outputs such as [B] or [B, 1], which would broadcast to a wrong loss."""

        def apply_critics() -> jax.Array:
            inputs, _ = self.make_dummy_input(spec, _PROBE_BATCH_SIZE)
            action = jnp.zeros((_PROBE_BATCH_SIZE, spec.num_actions))
            return apply_network(self.critics, params, inputs, action)

        shape = jax.eval_shape(apply_critics).shape
        if shape[1:] != (_PROBE_BATCH_SIZE,):
            raise UserError(
                f"critics maps a batch of {_PROBE_BATCH_SIZE} to the shape {shape}. It must return "
                f"[critics, batch], such as (1, {_PROBE_BATCH_SIZE}) for one critic."
            )

    def _prepare_update(
        self, state: OffPolicyState, batch: Transition
    ) -> tuple[OffPolicyState, Transition]:
        """Add `batch` to the statistics, scale its rewards, and preprocess its observations."""
        state, batch = self.scale_transitions(state, shard_batch(batch))
        policy = self.update_statistics(state.policy, batch.observation)
        return state._replace(policy=policy), _preprocess_transitions(policy, batch)

    def _train_critics(
        self, state: OffPolicyState, key: jax.Array, batch: Transition, next_action: NextAction
    ) -> tuple[OffPolicyState, UpdateInfo]:
        """Take one gradient step on J_Q = E[(Q(s, a) - y)^2 / 2], summed over the critics."""
        online_key, target_key = jax.random.split(key)

        def compute_loss(critics: TrainingNetwork) -> tuple[jax.Array, Tree]:
            q, next_q = self.compute_q_values(critics, state, target_key, batch, next_action.action)
            target = _compute_target(batch, jax.lax.stop_gradient(next_q), next_action)
            return 0.5 * jnp.mean(batch.weight * (q - target) ** 2, axis=1).sum(), (q, target)

        state, step = self._train_component(state, "critics", online_key, compute_loss)
        q, target = step.auxiliary
        metrics = {**step.metrics, "mean_q": q.mean()}
        return state, UpdateInfo(metrics, _compute_td_priority(q, target))

    def _apply_fixed_critics(
        self, params: Tree, key: jax.Array, inputs: Tree, action: jax.Array
    ) -> jax.Array:
        """Return Q-values [C, B] for a target or for the actor's loss.

        Dropout stays active, as in DroQ. Critics with running statistics are in evaluation mode
        instead, because a batch's own statistics would hide a change that all its actions share.
        """
        if get_mutable_collections(params):
            return apply_network(self.critics, params, inputs, action)
        return TrainingNetwork(self.critics, params, key)(inputs, action)

    def _train_component(
        self, state: OffPolicyState, name: str, key: jax.Array, compute_loss: NetworkLossFunction
    ) -> tuple[OffPolicyState, GradientStep]:
        """Take one gradient step on the network `actor` or `critics`."""
        step = self.train_network(
            getattr(self, name),
            key,
            compute_loss,
            state.policy.params[name],
            state.optimizer[name],
            self.count_agent_steps(state),
        )
        return store_component(state, name, step.params, step.optimizer), step


def store_component(
    state: OffPolicyState, name: str, params: Tree, optimizer: Tree
) -> OffPolicyState:
    """Return `state` with new variables and a new optimiser state for the component `name`."""
    policy = state.policy._replace(params={**state.policy.params, name: params})
    return state._replace(policy=policy, optimizer={**state.optimizer, name: optimizer})


def _compute_target(batch: Transition, next_q: jax.Array, next_action: NextAction) -> jax.Array:
    """y = r + gamma (min_i Q_i(s', a') - alpha log pi(a' | s'))."""
    soft_value = next_q.min(axis=0) - next_action.temperature * next_action.log_prob
    return jnp.add(batch.reward, batch.discount * soft_value)


def _compute_td_priority(q: jax.Array, target: jax.Array) -> jax.Array:
    """Return the mean absolute TD error [B] of C critics, given `q` [C, B] and `target` [B]."""
    return jnp.abs(q - target).mean(axis=0)


def _preprocess_transitions(policy: Policy, batch: Transition) -> Transition:
    return batch._replace(
        observation=preprocess_observation(policy.statistics, batch.observation),
        next_observation=preprocess_observation(policy.statistics, batch.next_observation),
    )
