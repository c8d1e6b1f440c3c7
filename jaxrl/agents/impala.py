"""IMPALA (Espeholt et al. 2018): an actor-critic that corrects for policy lag with V-trace."""

import jax
import jax.numpy as jnp

from jaxrl.agents.actor_critic import ActionEvaluation, ActorCritic, Targets
from jaxrl.agents.base import Policy
from jaxrl.agents.forward import TrainingNetwork
from jaxrl.agents.minibatches import compute_mean_weights, flatten_leading_axes
from jaxrl.agents.on_policy import OnPolicyState
from jaxrl.ops.returns import vtrace
from jaxrl.ops.sharding import shard_batch
from jaxrl.ops.trees import index_tree
from jaxrl.types import Metrics, Scalar, Trajectory, UpdateInfo


class IMPALA(ActorCritic, kw_only=True):
    """An `ActorCritic` whose targets are recomputed by V-trace at every gradient step.

    Each of the `epochs` is one gradient step on the whole rollout, so `minibatches` is unused.

    Attributes:
        lambda_: A factor on the trace coefficients, as in TD(lambda).
        max_rho: Upper bound on the importance ratio of the TD errors (rho-bar).
        max_c: Upper bound on the importance ratio in the trace coefficients (c-bar).
        max_policy_rho: Upper bound on the importance ratio of the policy gradient.
    """

    lambda_: Scalar = 1.0
    max_rho: Scalar = 1.0
    max_c: Scalar = 1.0
    max_policy_rho: Scalar = 1.0

    def update(
        self, state: OnPolicyState, key: jax.Array, batch: Trajectory
    ) -> tuple[OnPolicyState, UpdateInfo]:
        """Minimise the actor-critic loss on V-trace targets.

        Args:
            state: From `init` or the previous call.
            key: The PRNG key of dropout.
            batch: A rollout [T + 1, N] with the extras of `act`, possibly from an older policy.

        Returns:
            The next state, and metrics that are averaged over the gradient steps.
        """
        state, reward = self._scale_rewards(state, batch)
        is_valid = self._compute_valid_mask(state.policy, batch)
        weight = compute_mean_weights(is_valid)
        steps = state.steps.value

        def compute_loss(
            network: TrainingNetwork, _: jax.Array | None
        ) -> tuple[jax.Array, Metrics]:
            evaluation = self._evaluate_rollout(state.policy, network, batch)
            constant = jax.lax.stop_gradient(evaluation)
            ratio = jnp.where(is_valid, jnp.exp(constant.log_ratio[:-1]), 1.0)
            returns, advantage = vtrace(
                reward,
                batch.discount,
                batch.first,
                constant.value,
                ratio,
                self.gamma,
                self.lambda_,
                self.max_rho,
                self.max_c,
            )
            advantage *= jnp.minimum(ratio, self.max_policy_rho)
            targets = self._scale_advantages(Targets(returns, advantage), weight)
            # The last timestep only provides the bootstrap value.
            return self._combine_losses(index_tree(evaluation, slice(-1)), targets, weight, steps)

        return self._train(state, key, batch, compute_loss)

    def _evaluate_rollout(
        self, policy: Policy, network: TrainingNetwork, batch: Trajectory
    ) -> ActionEvaluation:
        """Evaluate all timesteps [T + 1, N] in one network call, which takes them by sequence."""
        length, num_envs = batch.first.shape
        sequences = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), batch)
        timesteps = shard_batch(flatten_leading_axes(sequences))
        evaluation = self._evaluate_actions(policy, network, timesteps, length)
        return jax.tree.map(lambda leaf: leaf.reshape(num_envs, length).T, evaluation)
