"""CrossQ (Bhatt et al. 2024): SAC with batch-normalised critics and no target network."""

import jax
import jax.numpy as jnp

from jaxrl.agents.base import Policy, static_field
from jaxrl.agents.forward import TrainingNetwork
from jaxrl.agents.off_policy import OffPolicyState
from jaxrl.agents.sac import SAC
from jaxrl.types import Transition


class CrossQ(SAC, kw_only=True):
    """SAC whose critics evaluate both sides of the Bellman equation in one batch.

    The fields are those of `SAC`, of which `target_period` and `target_tau` are unused. `critics`
    needs batch normalisation, as `RenormCritics` has, to be stable without a target network.
    """

    policy_delay: int = static_field(3)

    def replace_policy(self, state: OffPolicyState, policy: Policy) -> OffPolicyState:
        """Return `state` with `policy` in place of its own, and still no target network."""
        return state._replace(policy=policy)

    def compute_q_values(
        self,
        critics: TrainingNetwork,
        state: OffPolicyState,
        key: jax.Array,
        batch: Transition,
        next_action: jax.Array,
    ) -> tuple[jax.Array, jax.Array]:
        """Return Q(s, a) and Q(s', a'), each [C, B], from one forward pass over 2 B inputs.

        Replayed actions and the policy's next actions have different distributions. Statistics of
        their mixture normalise both alike.
        """
        observation, action = jax.tree.map(
            lambda *arrays: jnp.concatenate(arrays),
            (batch.observation, batch.action),
            (batch.next_observation, next_action),
        )
        q, next_q = jnp.split(critics(observation, action), 2, axis=1)
        return q, next_q
