"""R2D2: recurrent Q-learning from sequence replay."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.agents.base import Policy, static_field
from jaxrl.agents.epsilon_greedy import EpsilonGreedyAgent
from jaxrl.agents.forward import TrainingNetwork, apply_network, init_network
from jaxrl.agents.off_policy import OffPolicyAgent, OffPolicyState
from jaxrl.agents.variables import Network
from jaxrl.errors import UserError
from jaxrl.ops.exploration import ActionRepeatState, select_best_action
from jaxrl.ops.normalization import preprocess_observation
from jaxrl.ops.returns import n_step_return
from jaxrl.ops.sharding import shard_batch
from jaxrl.ops.trees import index_tree
from jaxrl.ops.value_rescaling import invert_value_rescaling, rescale_value
from jaxrl.types import (
    MEMORY,
    Array,
    EnvSpec,
    Metrics,
    Scalar,
    Sequences,
    TimeStep,
    Transition,
    Tree,
    UpdateInfo,
)


class R2D2Memory(NamedTuple):
    """What `R2D2.act` carries between steps. It is zeros at the start of an episode.

    Attributes:
        network: The network's recurrent state, [N, M].
        previous_action: The action at the previous timestep, [N].
        action_repeat: The state of exploration, or None in evaluation and in replay.
    """

    network: jax.Array
    previous_action: jax.Array
    action_repeat: ActionRepeatState | None = None


class _Inputs(NamedTuple):
    """The network's inputs at each timestep of B sequences, [B, T, ...]."""

    observation: Tree
    first: Array
    previous_action: Array


class R2D2(EpsilonGreedyAgent, OffPolicyAgent):
    """Recurrent replay distributed DQN (Kapturowski et al. 2019), for a `SequenceReplay`.

    The remaining fields are those of `EpsilonGreedyAgent`, `OffPolicyAgent` and their bases.

    Attributes:
        network: A module with the `memory_size` and the `__call__` of `RecurrentQNetwork`.
        burn_in: The timesteps at the start of each sequence that only update its stored memory.
            It is normally the buffer's `burn_in`.
        n_step: Maximum number of rewards summed in a target.
        value_rescaling: Whether the network's outputs are values after `rescale_value`.
        max_priority_weight: The weight eta of the maximum absolute TD error in a sequence's
            priority. The mean has the weight 1 - eta.
    """

    network: Network = struct.field(pytree_node=False)
    burn_in: int = static_field(0)
    n_step: int = static_field(5)
    value_rescaling: bool = static_field(True)
    max_priority_weight: Scalar = 0.9

    def init(self, key: jax.Array, spec: EnvSpec) -> OffPolicyState:
        """Initialise the online network, the target network and the optimiser.

        Args:
            key: The PRNG key of the initial weights.
            spec: The environment's observation and action specification.

        Returns:
            The state before any update.

        Raises:
            UserError: If the network's outputs do not fit `spec` and its `memory_size`.
        """
        observation, statistics = self.make_dummy_input(spec)
        memory = self.init_memory(1)
        inputs = (observation, jnp.ones(1, bool), memory.network, memory.previous_action)
        params = init_network(self.network, key, *inputs)
        outputs = jax.eval_shape(partial(apply_network, self.network), params, *inputs)
        shapes = jax.tree.map(jnp.shape, outputs)
        expected_shapes = ((1, spec.num_actions), memory.network.shape)
        if shapes != expected_shapes:
            raise UserError(
                f"network maps one timestep to the shapes {shapes}. It must return Q-values and "
                f"the next memory, with the shapes {expected_shapes}."
            )
        policy = Policy(params, statistics, reward_scale=self.init_reward_scale())
        return self.init_state(policy, self.init_optimizer(params))

    def init_memory(self, num_envs: int, training: bool = True) -> R2D2Memory:  # ty: ignore[incompatible-method-override]
        """Return the memory of `num_envs` environments at the start of their episodes."""
        memory_size = getattr(self.network, "memory_size", None)
        if memory_size is None:
            raise UserError(
                f"R2D2's network, {type(self.network).__name__}, has no memory_size. Give it that "
                "attribute and the arguments of jaxrl.RecurrentQNetwork."
            )
        return R2D2Memory(
            network=jnp.zeros((num_envs, memory_size)),
            previous_action=jnp.zeros(num_envs, jnp.int32),
            action_repeat=super().init_memory(num_envs, training),
        )

    def act(
        self,
        policy: Policy,
        key: jax.Array,
        timestep: TimeStep,
        memory: R2D2Memory,
        explore: Scalar = 0.0,
        training: bool = True,
    ) -> tuple[jax.Array, R2D2Memory, dict[str, Tree]]:
        """Advance the recurrent state, and select epsilon-greedy legal actions.

        Args:
            policy: The `policy` of the agent's state.
            key: The PRNG key of the random actions.
            timestep: The current timestep of N environments.
            memory: From `init_memory` or the previous call.
            explore: Epsilon.
            training: Whether random actions are repeated.

        Returns:
            Actions [N], the next memory, and the extras `max_q` [N], the highest legal Q-value, and
            `memory`, the memory before this timestep.
        """
        observation = preprocess_observation(policy.statistics, timestep.observation)
        previous_action = jnp.where(timestep.first, 0, memory.previous_action)
        q, recurrent_state = apply_network(
            self.network,
            policy.params,
            observation,
            timestep.first,
            memory.network,
            previous_action,
        )
        action, action_repeat, extras = self.select_action(
            key, self._decode_values(q), timestep, memory.action_repeat, explore, training
        )
        next_memory = R2D2Memory(recurrent_state, action, action_repeat)
        extras = self.unscale_values(policy, extras)
        return action, next_memory, {**extras, MEMORY: memory._replace(action_repeat=None)}

    def update(
        self, state: OffPolicyState, key: jax.Array, batch: Sequences
    ) -> tuple[OffPolicyState, UpdateInfo]:
        """Take one gradient step on n-step double Q-learning, then update the target if due.

        Args:
            state: From `init` or the previous call.
            key: The PRNG key of dropout.
            batch: B sequences of `burn_in` and at least two further timesteps, with their memory.

        Returns:
            The next state, and the metrics and new priorities [B].
        """
        batch = shard_batch(batch)
        inputs = _make_inputs(batch)
        burn_in_inputs = index_tree(inputs, jnp.s_[:, : self.burn_in])
        inputs = index_tree(inputs, jnp.s_[:, self.burn_in :])
        has_effect = batch.is_valid[:, self.burn_in : -1] & batch.is_valid[:, self.burn_in + 1 :]
        transitions, bootstrap_index = self._make_transitions(batch)
        state, transitions = self.scale_transitions(state, transitions)

        observation = _merge_time_axis(inputs.observation)
        policy = self.update_statistics(state.policy, observation)
        unroll = partial(_unroll_network, statistics=policy.statistics)

        def compute_burned_in_memory(params: Tree) -> jax.Array:
            if not self.burn_in:
                return batch.memory.network
            network = partial(apply_network, self.network, params)
            _, memory = unroll(network, burn_in_inputs, batch.memory.network)
            return memory

        online_memory = compute_burned_in_memory(policy.params)
        target_network = partial(apply_network, self.network, state.target_params)
        target_q, _ = unroll(target_network, inputs, compute_burned_in_memory(state.target_params))

        def compute_loss(network: TrainingNetwork) -> tuple[jax.Array, tuple[jax.Array, Metrics]]:
            q, _ = unroll(network, inputs, online_memory)
            best_action = select_best_action(_merge_time_axis(q), observation).reshape(len(q), -1)
            value = self._decode_values(_gather_actions(target_q, best_action))
            bootstrap_value = jnp.take_along_axis(value, bootstrap_index, axis=1)
            target = self._encode_values(
                transitions.reward + transitions.discount * bootstrap_value
            )
            action_q = _gather_actions(q[:, :-1], transitions.action)
            td_error = jnp.where(has_effect, target - action_q, 0.0)
            loss = jnp.mean(batch.weight * jnp.sum(0.5 * td_error**2, axis=1))
            mean_q = _compute_masked_mean(self._decode_values(action_q), has_effect).mean()
            return loss, (jnp.abs(td_error), self.unscale_values(policy, {"mean_q": mean_q}))

        steps = self.count_agent_steps(state)
        step = self.train_network(
            self.network, key, compute_loss, policy.params, state.optimizer, steps
        )
        state = state._replace(policy=policy._replace(params=step.params), optimizer=step.optimizer)
        error, metrics = step.auxiliary
        eta = self.max_priority_weight
        priority = eta * error.max(axis=1) + (1 - eta) * _compute_masked_mean(error, has_effect)
        return self.update_target(state), UpdateInfo(step.metrics | metrics, priority)

    def get_networks(self) -> list[Network]:
        return [self.network]

    def _make_transitions(self, batch: Sequences) -> tuple[Transition, jax.Array]:
        """Sum up to `n_step` rewards after each action, and fewer where its sequence ends first.

        Returns:
            Transitions [B, T - 1] without observations, for the T timesteps after the burn-in, and
            the index of the timestep that each bootstraps from.
        """
        length = batch.is_valid.shape[1] - self.burn_in
        time = jnp.arange(length - 1)
        window = time[:, None] + 1 + jnp.arange(self.n_step)
        index = jnp.s_[:, self.burn_in + jnp.minimum(window, length - 1)]
        is_outside = ~batch.is_valid[index] | (window >= length)
        reward, discount, step_count = n_step_return(
            batch.reward[index], batch.discount[index], is_outside, self.gamma
        )
        transitions = Transition(
            observation=None,
            action=batch.action[:, self.burn_in : -1],
            reward=reward,
            discount=discount,
            next_observation=None,
            weight=batch.weight,
        )
        return transitions, time + step_count

    def _encode_values(self, value: Array) -> Array:
        return rescale_value(value) if self.value_rescaling else value

    def _decode_values(self, outputs: jax.Array) -> jax.Array:
        return invert_value_rescaling(outputs) if self.value_rescaling else outputs


def _make_inputs(batch: Sequences) -> _Inputs:
    if batch.memory is None:
        raise UserError("R2D2 needs batches with a stored memory. Use a jaxrl.SequenceReplay.")
    previous_action = jnp.hstack([batch.memory.previous_action[:, None], batch.action[:, :-1]])
    return _Inputs(batch.observation, batch.first, jnp.where(batch.first, 0, previous_action))


def _unroll_network(
    network: Callable[..., Tree], inputs: _Inputs, memory: jax.Array, statistics: Tree
) -> tuple[jax.Array, jax.Array]:
    """Return the outputs [B, T, A] of a bound network, and its final memory [B, M]."""
    flat = _merge_time_axis(inputs)
    observation = preprocess_observation(statistics, flat.observation)
    q, memory = network(observation, flat.first, memory, flat.previous_action)
    return q.reshape(*inputs.first.shape, -1), memory


def _merge_time_axis(tree: Tree) -> Tree:
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), tree)


def _gather_actions(q: jax.Array, action: Array) -> jax.Array:
    return jnp.take_along_axis(q, action[..., None], axis=-1)[..., 0]


def _compute_masked_mean(x: jax.Array, mask: Array) -> jax.Array:
    """Return the mean [B] of `x` [B, T] where `mask` is true, or 0 if it is nowhere."""
    return jnp.sum(x, axis=1, where=mask) / jnp.maximum(mask.sum(axis=1), 1)
