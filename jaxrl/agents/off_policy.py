"""What the agents that learn from replay share: the state record and the target network."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl.agents.base import Policy
from jaxrl.agents.value_based import ValueBasedAgent
from jaxrl.agents.variables import interpolate_variables
from jaxrl.ops.control_flow import apply_if
from jaxrl.ops.reward_scaling import get_conversion_factor
from jaxrl.types import Scalar, Transition, Tree

# Updates in which the online network learns its values in a new reward scale.
RESCALING_UPDATES = 500


class OffPolicyState(NamedTuple):
    """The state of an agent that learns from replay.

    Attributes:
        policy: The online network's variables and the observation statistics.
        target_params: The target network's variables, shaped like `policy.params`. None if the
            agent has no target network.
        optimizer: The optimiser state.
        updates: The number of updates so far, an int32 scalar.
        steps_since_sync: Agent steps since the last target update, a float32 scalar. It is
            negative while target updates are suspended.
        target_reward_scale: The `policy.reward_scale` that the target network's values are in.
    """

    policy: Policy
    target_params: Tree
    optimizer: Tree
    updates: jax.Array
    steps_since_sync: jax.Array
    target_reward_scale: jax.Array | None = None


class OffPolicyAgent(ValueBasedAgent, kw_only=True):
    """The base class of agents with a target network.

    Attributes:
        steps_per_update: Agent steps per call of `update`. It must match the training loop, because
            `target_period` and the learning-rate schedule count agent steps.
        target_period: Agent steps between target updates.
        target_tau: The fraction by which a target update moves the target network towards the
            online network. 1 is a hard update, and less is Polyak averaging.
    """

    steps_per_update: Scalar = 4.0
    target_period: Scalar = 8000.0
    target_tau: Scalar = 1.0

    def replace_policy(self, state: OffPolicyState, policy: Policy) -> OffPolicyState:
        """Return `state` with `policy` as both its online and its target network."""
        # The target is a copy, because one buffer cannot be donated twice.
        target = jax.tree.map(jnp.copy, policy)
        return state._replace(
            policy=policy, target_params=target.params, target_reward_scale=target.reward_scale
        )

    def init_state(self, policy: Policy, optimizer: Tree) -> OffPolicyState:
        """Return the state before any update, given the initial policy and optimiser state."""
        state = OffPolicyState(
            policy=policy,
            target_params=None,
            optimizer=optimizer,
            updates=jnp.int32(0),
            steps_since_sync=jnp.float32(0),
        )
        return self.replace_policy(state, policy)

    def count_agent_steps(self, state: OffPolicyState) -> jax.Array:
        """Return the agent steps that the updates so far account for."""
        return jnp.float32(state.updates) * self.steps_per_update

    def scale_transitions(
        self, state: OffPolicyState, batch: Transition
    ) -> tuple[OffPolicyState, Transition]:
        """Update the reward scale with `batch`, and convert its targets to that scale.

        A change of scale keeps the learned values, with any network and head: the target network is
        frozen for `RESCALING_UPDATES`, while the discounts convert its values to the new scale.

        Args:
            state: The state before an update.
            batch: B transitions.

        Returns:
            The state with the new scale, and the batch with scaled rewards and discounts.
        """
        previous_scale = state.policy.reward_scale
        policy, reward = self.scale_rewards(state.policy, batch.reward)
        state = state._replace(policy=policy)
        batch = batch._replace(reward=reward)
        if self.max_reward is None or previous_scale is None or state.target_reward_scale is None:
            return state, batch

        scale = policy.reward_scale
        assert scale is not None
        # The first scale changes no value, because every reward before it was zero.
        is_first = previous_scale == 0
        target_scale = jnp.where(is_first, scale, state.target_reward_scale)
        has_changed = ~is_first & (scale != previous_scale)
        delay = RESCALING_UPDATES * self.steps_per_update
        steps_since_sync = jnp.where(has_changed, -delay, state.steps_since_sync)
        state = state._replace(target_reward_scale=target_scale, steps_since_sync=steps_since_sync)
        discount = batch.discount * get_conversion_factor(target_scale, scale)
        return state, batch._replace(discount=discount)

    def update_target(self, state: OffPolicyState) -> OffPolicyState:
        """Count one update, and move any target network if `target_period` has elapsed."""
        state = state._replace(updates=optax.safe_increment(state.updates))
        if state.target_params is None:
            return state

        steps_since_sync = state.steps_since_sync + self.steps_per_update
        is_due = steps_since_sync >= self.target_period
        is_same_scale = True
        scale = state.policy.reward_scale
        target_scale = state.target_reward_scale
        if self.max_reward is not None and scale is not None and target_scale is not None:
            is_same_scale = get_conversion_factor(target_scale, scale) == 1
            state = state._replace(target_reward_scale=jnp.where(is_due, scale, target_scale))

        def move_target(target_params: Tree) -> Tree:
            averaged = interpolate_variables(target_params, state.policy.params, self.target_tau)
            # Networks whose values are in different scales cannot be averaged.
            return optax.tree.where(is_same_scale, averaged, state.policy.params)

        remainder = steps_since_sync % self.target_period
        return state._replace(
            target_params=apply_if(is_due, move_target, state.target_params),
            steps_since_sync=jnp.where(is_due, remainder, steps_since_sync),
        )
