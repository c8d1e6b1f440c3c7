"""PQN (Gallici et al. 2025): Q(lambda) on rollouts, with no replay and no target network."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from jaxrl.agents.base import Policy
from jaxrl.agents.epsilon_greedy import EpsilonGreedyAgent
from jaxrl.agents.forward import TrainingNetwork, apply_network
from jaxrl.agents.minibatches import Minibatch
from jaxrl.agents.on_policy import OnPolicyAgent, OnPolicyState
from jaxrl.agents.value_based import ValueBasedAgent
from jaxrl.ops.exploration import ActionRepeatState
from jaxrl.ops.losses import gather_action_outputs
from jaxrl.ops.normalization import preprocess_observation
from jaxrl.ops.returns import lambda_return
from jaxrl.ops.reward_scaling import MAX_REWARD, divide_by_scale
from jaxrl.types import EnvSpec, Metrics, Scalar, TimeStep, Trajectory, Tree, UpdateInfo


class PQN(EpsilonGreedyAgent, ValueBasedAgent, OnPolicyAgent, kw_only=True):
    """Parallelised Q-learning.

    The remaining fields are those of `EpsilonGreedyAgent`, `ValueBasedAgent`, `OnPolicyAgent` and
    `GradientAgent`.

    Attributes:
        network: Maps observations [B, ...] to Q-values [B, A] or [B, A, 1]. It needs layer
            normalisation to be stable without a target network.
        lambda_: The lambda of Peng's Q(lambda).
    """

    lambda_: Scalar = 0.65
    max_reward: Scalar | None = MAX_REWARD

    def init(self, key: jax.Array, spec: EnvSpec) -> OnPolicyState:
        """Return the state of `OnPolicyAgent.init`, with a reward scale."""
        state = super().init(key, spec)
        return state._replace(policy=state.policy._replace(reward_scale=self.init_reward_scale()))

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
            key: The PRNG key of the random actions.
            timestep: The current timestep of N environments.
            memory: From `init_memory` or the previous call. With None, no action is repeated.
            explore: Epsilon.
            training: Whether random actions are repeated.

        Returns:
            Actions [N], the next memory, and the extra `max_q` [N], which `update` bootstraps from.
        """
        network = partial(apply_network, self.network, policy.params)
        q = _compute_q_values(network, policy.statistics, timestep.observation).squeeze(-1)
        action, memory, extras = self.select_action(key, q, timestep, memory, explore, training)
        return action, memory, self.unscale_values(policy, extras)

    def update(
        self, state: OnPolicyState, key: jax.Array, batch: Trajectory
    ) -> tuple[OnPolicyState, UpdateInfo]:
        """Regress the Q-values of a rollout's actions onto their lambda-returns.

        Args:
            state: From `init` or the previous call.
            key: The PRNG key of the minibatches and of dropout.
            batch: A rollout [T + 1, N] with the extras of `act`.

        Returns:
            The next state, and metrics that are averaged over the gradient steps.
        """
        policy, reward = self.scale_rewards(state.policy, batch.reward)
        state = state._replace(policy=policy)
        # `act` reports values in the environment's units, so they outlast a change of scale.
        max_q = divide_by_scale(batch.extras["max_q"], self.get_reward_divisor(policy))
        returns = lambda_return(
            reward, batch.discount, batch.first, max_q, self.gamma, self.lambda_
        )

        def compute_loss(
            network: TrainingNetwork, minibatch: Minibatch
        ) -> tuple[jax.Array, Metrics]:
            outputs = _compute_q_values(network, policy.statistics, minibatch.timesteps.observation)
            q = gather_action_outputs(outputs, minibatch.timesteps.action).squeeze(-1)
            loss = 0.5 * jnp.sum(minibatch.weight * (q - minibatch.targets) ** 2)
            return loss, {"mean_q": jnp.sum(minibatch.weight * q)}

        state, info = self._train_on_minibatches(state, key, batch, returns, compute_loss)
        return state, info._replace(metrics=self.unscale_values(policy, info.metrics))


def _compute_q_values(
    network: Callable[[Tree], jax.Array], statistics: Tree, observation: Tree
) -> jax.Array:
    """Return Q-values [B, A, 1]."""
    return jnp.atleast_3d(network(preprocess_observation(statistics, observation)))
