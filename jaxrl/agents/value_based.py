"""What the agents that learn Q-values share: the scale of rewards and values."""

import jax

from jaxrl.agents.base import GradientAgent, Policy
from jaxrl.ops import reward_scaling
from jaxrl.types import Array, Metrics, Scalar

# The metrics and extras that are measured in the unit of rewards.
_VALUE_METRICS = ("max_q", "mean_q", "temperature")


class ValueBasedAgent(GradientAgent, kw_only=True):
    """The base class of agents whose networks learn the returns of scaled rewards.

    Attributes:
        max_reward: If set, losses receive rewards divided by a running scale that keeps their
            magnitude below this, and not tiny. The scale is 1 for as long as they are in range.
            `max_q` and `mean_q` are reported in the environment's units.
    """

    max_reward: Scalar | None = None

    def init_reward_scale(self) -> jax.Array | None:
        """Return the `reward_scale` of a new `Policy`."""
        # Also without `max_reward`, so that a policy fits runs with and without reward clipping.
        return None if self.behavior_version == 1 else reward_scaling.init_reward_scale()

    def scale_rewards(self, policy: Policy, reward: Array) -> tuple[Policy, Array]:
        """Update the policy's reward scale with rewards of any shape, and divide them by it."""
        if self.max_reward is None or policy.reward_scale is None:
            return policy, reward
        scale = reward_scaling.update_reward_scale(policy.reward_scale, reward, self.max_reward)
        scaled_reward = reward_scaling.divide_by_scale(reward, reward_scaling.get_divisor(scale))
        return policy._replace(reward_scale=scale), scaled_reward

    def get_reward_divisor(self, policy: Policy) -> Scalar:
        """Return the unit of the networks' values, in the environment's rewards."""
        if self.max_reward is None or policy.reward_scale is None:
            return 1.0
        return reward_scaling.get_divisor(policy.reward_scale)

    def unscale_values(self, policy: Policy, metrics: Metrics) -> Metrics:
        """Convert `max_q`, `mean_q` and `temperature` in `metrics` to the environment's units."""
        divisor = self.get_reward_divisor(policy)
        names = [name for name in _VALUE_METRICS if name in metrics]
        return metrics | {name: metrics[name] * divisor for name in names}
