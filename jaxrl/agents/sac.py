"""Soft actor-critic (Haarnoja et al. 2018, "Soft Actor-Critic Algorithms and Applications")."""

from typing import Literal

import jax
import jax.numpy as jnp

from jaxrl.agents.base import Policy, static_field
from jaxrl.agents.continuous import ContinuousAgent, NextAction, store_component
from jaxrl.agents.forward import TrainingNetwork, apply_network
from jaxrl.agents.off_policy import OffPolicyState
from jaxrl.ops.control_flow import apply_if
from jaxrl.ops.distributions import gaussian, squash_sample
from jaxrl.ops.reward_scaling import get_conversion_factor
from jaxrl.types import Array, Metrics, Scalar, Transition, Tree, UpdateInfo

MIN_LOG_STD = -20.0
MAX_LOG_STD = 2.0


class SAC(ContinuousAgent, kw_only=True):
    """Maximum-entropy actor-critic with a tanh-squashed Gaussian policy.

    The remaining fields are those of `OffPolicyAgent` and `GradientAgent`.

    Attributes:
        actor: Maps observations [B, ...] to a Gaussian's means and log standard deviations,
            concatenated as [B, 2 A].
        critics: Maps observations [B, ...] and actions [B, A] to the Q-values [C, B] of C critics.
        temperature: The weight of entropy, alpha, in the unit of the environment's rewards. With
            `learn_temperature`, its initial value, in the unit of scaled rewards.
        learn_temperature: Whether alpha is tuned to reach `target_entropy`.
        target_entropy: The entropy to maintain, per action dimension.
        policy_delay: Critic updates per update of the actor and the temperature. Above 1,
            `actor_loss` is not reported, and `entropy` is the mean over the next observations.
        critic_reduction: Whether the actor maximises the critics' minimum or, as in DroQ, their
            mean. Targets always take the minimum.
    """

    temperature: Scalar = 1.0
    learn_temperature: bool = static_field(True)
    target_entropy: Scalar = -1.0
    policy_delay: int = static_field(1)
    critic_reduction: Literal["min", "mean"] = static_field("min")

    def get_exploration(self, steps: Scalar) -> Scalar:
        """Return 0: the policy is stochastic, so it needs no added noise."""
        return 0.0

    def update(
        self, state: OffPolicyState, key: jax.Array, batch: Transition
    ) -> tuple[OffPolicyState, UpdateInfo]:
        """Update the critics, the actor, the temperature and the target networks, in that order.

        Args:
            state: From `init` or the previous call.
            key: The PRNG key of the sampled actions and of dropout.
            batch: B transitions with their importance weights.

        Returns:
            The next state, and the metrics and new priorities [B].
        """
        target_key, actor_key = jax.random.split(key)
        state, batch = self._prepare_update(state, batch)
        next_action = self._select_next_action(
            state.policy, state.target_params, target_key, batch.next_observation
        )
        state, info = self._train_critics(state, target_key, batch, next_action)

        def train_actor(state: OffPolicyState) -> OffPolicyState:
            state, _ = self._train_actor(state, actor_key, batch)
            return state

        if self.policy_delay == 1:
            state, actor_metrics = self._train_actor(state, actor_key, batch)
        else:
            # Metrics are averaged over all updates, so they cannot come from the actor's.
            actor_metrics = {"entropy": -jnp.mean(next_action.log_prob)}
            state = apply_if(state.updates % self.policy_delay == 0, train_actor, state)

        temperature = jnp.float32(next_action.temperature)
        metrics = {**info.metrics, **actor_metrics, "temperature": temperature}
        metrics = self.unscale_values(state.policy, metrics)
        return self.update_target(state), info._replace(metrics=metrics)

    def _train_actor(
        self, state: OffPolicyState, key: jax.Array, batch: Transition
    ) -> tuple[OffPolicyState, Metrics]:
        """Take one gradient step on the actor, and one on the temperature."""
        dropout_key, value_key = jax.random.split(key)
        params = state.policy.params
        temperature = self._get_temperature(state.policy)
        reduce_critics = {"min": jnp.min, "mean": jnp.mean}[self.critic_reduction]

        def compute_actor_loss(actor: TrainingNetwork) -> tuple[jax.Array, jax.Array]:
            """J_pi = E[alpha log pi(a | s) - min_i Q_i(s, a)], with a ~ pi(s) reparameterised."""
            action, log_prob = _sample_squashed_gaussian(actor(batch.observation), key)
            q = self._apply_fixed_critics(params["critics"], value_key, batch.observation, action)
            return jnp.mean(temperature * log_prob - reduce_critics(q, axis=0)), -log_prob.mean()

        state, actor_step = self._train_component(state, "actor", dropout_key, compute_actor_loss)
        entropy = actor_step.auxiliary

        def compute_temperature_loss(log_temperature: jax.Array) -> tuple[jax.Array, None]:
            """J_alpha = log(alpha) (entropy - target); the paper has alpha in place of its log."""
            action_size = batch.action.shape[-1]
            return log_temperature * (entropy - self.target_entropy * action_size), None

        if self.learn_temperature:
            step = self.take_gradient_step(
                compute_temperature_loss,
                params["log_temperature"],
                state.optimizer["log_temperature"],
                self.count_agent_steps(state),
            )
            state = store_component(state, "log_temperature", step.params, step.optimizer)
        return state, {"actor_loss": actor_step.metrics["loss"], "entropy": entropy}

    def scale_rewards(self, policy: Policy, reward: Array) -> tuple[Policy, Array]:
        """Scale rewards, and convert a learned temperature if their scale changes."""
        previous_scale = policy.reward_scale
        policy, reward = super().scale_rewards(policy, reward)
        if not self.learn_temperature or previous_scale is None or policy.reward_scale is None:
            return policy, reward
        factor = get_conversion_factor(previous_scale, policy.reward_scale)
        log_temperature = policy.params["log_temperature"] + jnp.log(factor)
        return policy._replace(params={**policy.params, "log_temperature": log_temperature}), reward

    def _select_next_action(
        self, policy: Policy, target_params: Tree, key: jax.Array, next_inputs: Tree
    ) -> NextAction:
        """a' ~ pi(s')."""
        action, log_prob = self._sample_action(policy.params["actor"], key, next_inputs)
        return NextAction(action, log_prob, self._get_temperature(policy))

    def _sample_action(
        self, params: Tree, key: jax.Array | None, inputs: Tree
    ) -> tuple[jax.Array, jax.Array]:
        return _sample_squashed_gaussian(apply_network(self.actor, params, inputs), key)

    def _compute_action(self, params: Tree, key: jax.Array | None, inputs: Tree) -> jax.Array:
        action, _ = self._sample_action(params, key, inputs)
        return action

    def _get_temperature(self, policy: Policy) -> Scalar:
        """Return alpha in the unit of scaled rewards."""
        if self.learn_temperature:
            return jnp.exp(policy.params["log_temperature"])
        return self.temperature / self.get_reward_divisor(policy)

    def _init_params(self, key: jax.Array, inputs: Tree, action: jax.Array) -> dict[str, Tree]:
        params = super()._init_params(key, inputs, action)
        if self.learn_temperature:
            params["log_temperature"] = jnp.log(jnp.float32(self.temperature))
        return params


def _sample_squashed_gaussian(
    outputs: jax.Array, key: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    """Return actions [B, A] and their log-probabilities [B]; without a key, the mode's."""
    distribution = gaussian(outputs)
    log_std = jnp.clip(distribution.log_std, MIN_LOG_STD, MAX_LOG_STD)
    distribution = distribution._replace(log_std=log_std)
    sample = distribution.mode() if key is None else distribution.sample(key)
    return squash_sample(distribution, sample)
