"""TD3 (Fujimoto et al. 2018), and with three settings changed, DDPG (Lillicrap et al. 2016)."""

import jax
import jax.numpy as jnp

from jaxrl.agents.base import Policy, static_field
from jaxrl.agents.continuous import ContinuousAgent, NextAction
from jaxrl.agents.forward import TrainingNetwork, apply_network
from jaxrl.agents.off_policy import OffPolicyState
from jaxrl.ops.control_flow import apply_if
from jaxrl.ops.schedules import Schedule, evaluate_schedule
from jaxrl.types import Metrics, Scalar, Transition, Tree, UpdateInfo


class TD3(ContinuousAgent, kw_only=True):
    """Deterministic policy gradient with clipped double Q-learning and target policy smoothing.

    DDPG has one critic, `policy_delay=1` and `target_noise=0`. The remaining fields are those of
    `OffPolicyAgent` and `GradientAgent`.

    Attributes:
        actor: Maps observations [B, ...] to outputs [B, A], whose tanh is the action.
        critics: Maps observations [B, ...] and actions [B, A] to the Q-values [C, B] of C critics.
        exploration_noise: The standard deviation of the noise on training actions.
        policy_delay: Critic updates per actor update.
        target_noise: The standard deviation of the noise on the target's actions.
        target_noise_clip: Upper bound on the magnitude of that noise.
    """

    exploration_noise: Schedule = 0.1
    policy_delay: int = static_field(2)
    target_noise: Scalar = 0.2
    target_noise_clip: Scalar = 0.5

    def get_exploration(self, steps: Scalar) -> jax.Array:
        """Return the standard deviation of the exploration noise after `steps` agent steps."""
        return evaluate_schedule(self.exploration_noise, steps)

    def get_schedule_values(self, steps: Scalar) -> Metrics:
        """Return `exploration_noise` after `steps` agent steps, for logging."""
        return {"exploration_noise": self.get_exploration(steps)}

    def update(
        self, state: OffPolicyState, key: jax.Array, batch: Transition
    ) -> tuple[OffPolicyState, UpdateInfo]:
        """Update the critics, then the actor and the target networks if they are due.

        Args:
            state: From `init` or the previous call.
            key: The PRNG key of the target's action noise and of dropout.
            batch: B transitions with their importance weights.

        Returns:
            The next state, and the metrics and new priorities [B].
        """
        target_key, dropout_key = jax.random.split(key)
        critics_key, actor_key, value_key = jax.random.split(dropout_key, 3)
        state, batch = self._prepare_update(state, batch)
        next_action = self._select_next_action(
            state.policy, state.target_params, target_key, batch.next_observation
        )
        state, info = self._train_critics(state, critics_key, batch, next_action)
        critic_params = state.policy.params["critics"]

        def compute_actor_loss(actor: TrainingNetwork) -> tuple[jax.Array, None]:
            """-E[Q_1(s, pi(s))], by the first critic alone."""
            action = jnp.tanh(actor(batch.observation))
            q = self._apply_fixed_critics(critic_params, value_key, batch.observation, action)
            return -q[0].mean(), None

        def train_actor(state: OffPolicyState) -> OffPolicyState:
            state, _ = self._train_component(state, "actor", actor_key, compute_actor_loss)
            return state

        state = apply_if(state.updates % self.policy_delay == 0, train_actor, state)
        metrics = self.unscale_values(state.policy, info.metrics)
        return self.update_target(state), info._replace(metrics=metrics)

    def _select_next_action(
        self, policy: Policy, target_params: Tree, key: jax.Array, next_inputs: Tree
    ) -> NextAction:
        """a' = pi_target(s') + clipped noise."""
        action = self._compute_action(target_params["actor"], None, next_inputs)
        noise = self.target_noise * jax.random.normal(key, action.shape)
        noise = jnp.clip(noise, -self.target_noise_clip, self.target_noise_clip)
        return NextAction(jnp.clip(action + noise, -1, 1))

    def _compute_action(self, params: Tree, key: jax.Array | None, inputs: Tree) -> jax.Array:
        return jnp.tanh(apply_network(self.actor, params, inputs))
