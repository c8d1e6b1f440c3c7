"""The settings of SAC, TD3 and DDPG."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Interval

from jaxrl.config.base import ReplayConfig
from jaxrl.config.fields import NonNegativeNumber, Number, PositiveCount, PositiveNumber


@dataclass(frozen=True, kw_only=True)
class ContinuousConfig(ReplayConfig):
    """The settings of any actor with critics that learn from replay."""

    num_critics: Annotated[int, Interval(ge=1, le=32)] = 2
    """Number of critics; targets take their minimum."""


@dataclass(frozen=True, kw_only=True)
class SACConfig(ContinuousConfig):
    """The settings of SAC."""

    temperature: PositiveNumber = 1.0
    """Weight of the entropy term (alpha), or its initial value with --learn-temperature."""
    learn_temperature: bool = True
    """Adjust the temperature to keep the policy's entropy at --target-entropy."""
    target_entropy: Number = -1.0
    """Target entropy for each action dimension."""
    policy_delay: PositiveCount = 1
    """Updates of the critics for each update of the actor and the temperature."""
    critic_dropout: Annotated[float, Interval(ge=0, le=0.99)] = 0.0
    """Dropout rate in the critics' hidden layers (DroQ; Hiraoka et al. 2022)."""
    critic_reduction: Literal["min", "mean"] = "min"
    """Whether the actor maximises the minimum or the mean of the critics' values."""


@dataclass(frozen=True, kw_only=True)
class TD3Config(ContinuousConfig):
    """The settings of TD3 and DDPG. Noise is measured in half the range of an action."""

    policy_delay: PositiveCount = 2
    """Updates of the critics for each update of the actor."""
    exploration_noise: Annotated[float, Interval(ge=0, le=0.99)] = 0.1
    """Standard deviation of the Gaussian noise on actions, which are scaled to [-1, 1]."""
    target_noise: NonNegativeNumber = 0.2
    """Standard deviation of the smoothing noise on the actions in targets."""
    target_noise_clip: NonNegativeNumber = 0.5
    """Clip the smoothing noise to this magnitude."""
