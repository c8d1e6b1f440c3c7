"""A2C (Mnih et al. 2016) and PPO (Schulman et al. 2017): one agent, with a choice of objective."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.agents.base import Policy, static_field
from jaxrl.agents.forward import TrainingNetwork, apply_network, depends_on_mode
from jaxrl.agents.minibatches import Minibatch, compute_mean_weights
from jaxrl.agents.on_policy import OnPolicyAgent, OnPolicyState
from jaxrl.agents.variables import merge_variables
from jaxrl.ops import normalization
from jaxrl.ops.distributions import Distribution, categorical
from jaxrl.ops.returns import lambda_return
from jaxrl.ops.schedules import Schedule, evaluate_schedule
from jaxrl.types import (
    Array,
    EnvSpec,
    Metrics,
    Scalar,
    TimeStep,
    Trajectory,
    Tree,
    UpdateInfo,
    split_mask,
)

# An element-wise function to maximise, with the signature of `clipped_surrogate`.
type Objective = Callable[[jax.Array, jax.Array, Scalar], jax.Array]

# A lower bound on the advantages' scale, as a fraction of the returns. On a solved task advantages
# are only noise, and scaling that noise to unit variance would destabilise the policy.
NEGLIGIBLE_ADVANTAGE = 0.03


def policy_gradient(log_ratio: Array, advantage: Array, clip: Scalar) -> jax.Array:
    """Compute A2C's objective, whose gradient is that of `log pi(a | s) * advantage`.

    Args:
        log_ratio: [B], log pi(a | s) minus the behaviour policy's log-probability.
        advantage: [B].
        clip: Unused.

    Returns:
        The objective [B], to be maximised.
    """
    return jnp.multiply(log_ratio, advantage)


def clipped_surrogate(log_ratio: Array, advantage: Array, clip: Scalar) -> jax.Array:
    """Compute PPO's clipped surrogate objective.

    Args:
        log_ratio: [B], log pi(a | s) minus the behaviour policy's log-probability.
        advantage: [B].
        clip: Epsilon: a probability ratio gains nothing outside [1 - clip, 1 + clip].

    Returns:
        The objective [B], to be maximised.
    """
    ratio = jnp.exp(log_ratio)
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


class ActorCriticMemory(NamedTuple):
    """What `ActorCritic.act` carries from one timestep to the next.

    Attributes:
        network: The recurrent state [N, memory_size], or None for a feed-forward network.
        returns: [N], each episode's discounted reward so far, which sets the scale of normalised
            rewards. None in the evaluation form.
    """

    network: jax.Array | None
    returns: jax.Array | None


class ActionEvaluation(NamedTuple):
    """The current policy's outputs on recorded timesteps. All arrays have the same shape.

    Attributes:
        log_ratio: The action's log-probability minus that under the behaviour policy.
        entropy: The entropy of the action distribution.
        value: The state value in evaluation mode, as `act` computes it.
        training_value: The state value in training mode, which the value loss fits.
    """

    log_ratio: jax.Array
    entropy: jax.Array
    value: jax.Array
    training_value: jax.Array


class Targets(NamedTuple):
    """What the loss treats as constant. Both arrays have the same shape.

    Attributes:
        returns: The value function's regression targets.
        advantage: The actions' advantages.
    """

    returns: jax.Array
    advantage: jax.Array


class ActorCritic(OnPolicyAgent, kw_only=True):
    """An advantage actor-critic with generalised advantage estimation (Schulman et al. 2016).

    The loss evaluates the policy as `act` did: in evaluation mode, with the running statistics of
    the rollout. So the probability ratio measures only the change of the weights. The value loss
    uses training mode, which applies dropout and updates the statistics for the next rollout.

    The remaining fields are those of `OnPolicyAgent` and `GradientAgent`.

    Attributes:
        network: Maps observations [B, ...] to distribution parameters [B, ...] and values [B]. A
            network with a `memory_size` is recurrent: B is then S sequences one after another, it
            also takes `first` [B] and a state [S, memory_size], and it also returns the next state.
        distribution: Builds the action distribution from those parameters and the legal-action
            mask, which may be None.
        objective: `policy_gradient` for A2C, or `clipped_surrogate` for PPO.
        normalize_advantages: Whether to standardise each rollout's advantages.
        normalize_rewards: Whether to scale rewards by running statistics of the discounted return.
        clip: The last argument of `objective`.
        value_weight: The weight of the value function's mean squared error.
        entropy_weight: The weight of the entropy bonus.
    """

    distribution: Callable[..., Distribution] = static_field(categorical)
    objective: Objective = static_field(policy_gradient)
    normalize_advantages: bool = static_field(False)
    normalize_rewards: bool = static_field(False)
    clip: Scalar = 0.2
    value_weight: Scalar = 0.5
    entropy_weight: Schedule = 0.01
    max_grad_norm: Scalar = 0.5

    def init(self, key: jax.Array, spec: EnvSpec) -> OnPolicyState:
        """Return the state of `OnPolicyAgent.init`, with return statistics if they are needed."""
        state = super().init(key, spec)
        if not self.normalize_rewards:
            return state
        statistics = self._init_statistics(jnp.zeros(1))
        return state._replace(policy=state.policy._replace(return_statistics=statistics))

    def init_memory(self, num_envs: int, training: bool = True) -> ActorCriticMemory:
        """Return the memory of `num_envs` environments. Evaluation has only the recurrent state."""
        return ActorCriticMemory(
            network=jnp.zeros((num_envs, self.memory_size)) if self.memory_size else None,
            returns=jnp.zeros(num_envs) if training else None,
        )

    def get_exploration(self, steps: Scalar) -> Scalar:
        """Return 1: training samples every action."""
        return 1.0

    def get_schedule_values(self, steps: Scalar) -> Metrics:
        """Return `entropy_weight` after `steps` agent steps, for logging."""
        return {"entropy_weight": evaluate_schedule(self.entropy_weight, steps)}

    def act(
        self,
        policy: Policy,
        key: jax.Array,
        timestep: TimeStep,
        memory: ActorCriticMemory | None = None,
        explore: Scalar = 0.0,
        training: bool = True,
    ) -> tuple[jax.Array, ActorCriticMemory, Metrics]:
        """Sample actions from the policy, or in evaluation, take its mode.

        Args:
            policy: The `policy` of the agent's state.
            key: The PRNG key of the samples.
            timestep: The current timestep of N environments.
            memory: From `init_memory` or the previous call. None stands for the initial memory.
            explore: In evaluation, the probability of sampling instead of taking the mode.
            training: Whether to sample every action.

        Returns:
            Actions [N, ...], the next memory, and the extras that `update` needs: `log_prob` [N]
            and `value` [N]; `returns` [N] with `normalize_rewards`; and for a recurrent network,
            `memory` [N, memory_size], its state before this timestep.
        """
        if memory is None:
            memory = self.init_memory(len(timestep.first), training)
        inputs = self._make_inputs(policy, timestep.observation, timestep.first, memory.network)
        network = partial(apply_network, self.network, policy.params)
        outputs, value, recurrent_state = self._call_network(network, inputs)
        distribution = self._build_distribution(outputs, timestep.observation)
        if training:
            action = distribution.sample(key)
        else:
            sample_key, explore_key = jax.random.split(key)
            is_sampled = jax.random.uniform(explore_key, value.shape) < explore
            sample = distribution.sample(sample_key)
            action = jax.vmap(jnp.where)(is_sampled, sample, distribution.mode())

        extras = {"log_prob": distribution.log_prob(action), "value": value}
        if memory.network is not None:
            extras["memory"] = memory.network
        returns = None
        if memory.returns is not None:
            previous_returns = jnp.where(timestep.first, 0.0, memory.returns)
            returns = jnp.add(timestep.reward, self.gamma * previous_returns)
            if self.normalize_rewards:
                extras["returns"] = returns
        return action, ActorCriticMemory(recurrent_state, returns), extras

    def update(
        self, state: OnPolicyState, key: jax.Array, batch: Trajectory
    ) -> tuple[OnPolicyState, UpdateInfo]:
        """Estimate a rollout's advantages once, then minimise the loss over its minibatches.

        Args:
            state: From `init` or the previous call.
            key: The PRNG key of the minibatches and of dropout.
            batch: A rollout [T + 1, N] with the extras of `act`.

        Returns:
            The next state, and metrics that are averaged over the gradient steps.
        """
        state, reward = self._scale_rewards(state, batch)
        value = batch.extras["value"]
        returns = lambda_return(
            reward, batch.discount, batch.first, value, self.gamma, self.lambda_
        )
        targets = Targets(returns, advantage=returns - value[:-1])
        targets = self._scale_advantages(targets, compute_mean_weights(~batch.first[1:]))
        length = len(returns)
        steps = state.steps.value

        def compute_loss(
            network: TrainingNetwork, minibatch: Minibatch
        ) -> tuple[jax.Array, Metrics]:
            evaluation = self._evaluate_actions(state.policy, network, minibatch.timesteps, length)
            return self._combine_losses(evaluation, minibatch.targets, minibatch.weight, steps)

        return self._train_on_minibatches(state, key, batch, targets, compute_loss)

    def _combine_losses(
        self, evaluation: ActionEvaluation, targets: Targets, weight: jax.Array, steps: Scalar
    ) -> tuple[jax.Array, Metrics]:
        """-objective + value_weight (V - returns)^2 - entropy_weight H, averaged by `weight`."""
        # An invalid timestep's ratio is arbitrary, and could overflow.
        log_ratio = jnp.where(weight > 0, evaluation.log_ratio, 0.0)
        terms = {
            "policy_loss": -self.objective(log_ratio, targets.advantage, self.clip),
            "value_loss": (evaluation.training_value - targets.returns) ** 2,
            "entropy": evaluation.entropy,
            "kl": jnp.expm1(log_ratio) - log_ratio,  # only logged
        }
        means = {name: jnp.sum(weight * term) for name, term in terms.items()}
        entropy_bonus = evaluate_schedule(self.entropy_weight, steps) * means["entropy"]
        loss = means["policy_loss"] + self.value_weight * means["value_loss"] - entropy_bonus
        return loss, means

    def _evaluate_actions(
        self, policy: Policy, network: TrainingNetwork, timesteps: Trajectory, sequence_length: int
    ) -> ActionEvaluation:
        """Evaluate `timesteps` [B] with the weights of `network` and the statistics of `policy`.

        A recurrent network reads them as consecutive sequences.
        """
        initial_state = timesteps.extras["memory"][::sequence_length] if self.memory_size else None
        inputs = self._make_inputs(policy, timesteps.observation, timesteps.first, initial_state)
        params = merge_variables(trainable=network.variables, frozen=policy.params)
        outputs, value, _ = self._call_network(partial(apply_network, self.network, params), inputs)
        training_value = value
        if depends_on_mode(self.network, params, *inputs):
            _, training_value, _ = self._call_network(network, inputs)
        distribution = self._build_distribution(outputs, timesteps.observation)
        log_ratio = distribution.log_prob(timesteps.action) - timesteps.extras["log_prob"]
        return ActionEvaluation(log_ratio, distribution.entropy(), value, training_value)

    def _make_inputs(
        self, policy: Policy, observation: Tree, first: Array, recurrent_state: jax.Array | None
    ) -> tuple[Tree, ...]:
        """Return the network's positional arguments."""
        inputs = normalization.preprocess_observation(policy.statistics, observation)
        return (inputs, first, recurrent_state) if self.memory_size else (inputs,)

    def _call_network(
        self, network: Callable[..., Tree], inputs: tuple[Tree, ...]
    ) -> tuple[Tree, jax.Array, jax.Array | None]:
        """Return the distribution's parameters, the values [B] and the next recurrent state."""
        if self.memory_size:
            return network(*inputs)
        outputs, value = network(*inputs)
        return outputs, value, None

    def _build_distribution(self, outputs: Tree, observation: Tree) -> Distribution:
        _, action_mask = split_mask(observation)
        return self.distribution(outputs, action_mask)

    def _scale_rewards(
        self, state: OnPolicyState, batch: Trajectory
    ) -> tuple[OnPolicyState, Array]:
        """Add the rollout to the return statistics, and normalise its rewards [T + 1, N]."""
        if not self.normalize_rewards:
            return state, batch.reward
        returns = batch.extras["returns"][1:].ravel()
        statistics = normalization.update_statistics(state.policy.return_statistics, returns)
        state = state._replace(policy=state.policy._replace(return_statistics=statistics))
        return state, normalization.normalize_rewards(statistics, batch.reward)

    def _scale_advantages(self, targets: Targets, weight: jax.Array) -> Targets:
        """Standardise the advantages by their weighted moments."""
        if not self.normalize_advantages:
            return targets
        centered = targets.advantage - jnp.sum(weight * targets.advantage)
        squares = centered**2 + (NEGLIGIBLE_ADVANTAGE * targets.returns) ** 2
        scale = jax.lax.rsqrt(jnp.sum(weight * squares) + 1e-16)
        return targets._replace(advantage=centered * scale)
