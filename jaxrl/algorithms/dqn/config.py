"""The settings of the DQN family."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Interval

from jaxrl.config.base import EnvConfig, ReplayConfig
from jaxrl.config.fields import Count, Fraction, NonNegativeNumber, PositiveNumber, SmallCount
from jaxrl.config.groups import EpsilonSettings, ReplaySettings
from jaxrl.errors import UserError


@dataclass(frozen=True, kw_only=True)
class QLearningConfig(ReplaySettings, EnvConfig):
    """The network, head and loss of the DQN family, online or offline."""

    double: bool = True
    """Use double Q-learning (van Hasselt et al. 2016)."""
    dueling: bool = True
    """Use separate value and advantage streams, each with a hidden layer (Wang et al. 2016)."""
    noisy: bool = True
    """Use noisy layers (Fortunato et al. 2018)."""
    categorical: bool = True
    """Learn a categorical distribution of returns (C51; Bellemare et al. 2017)."""
    quantiles: Literal["none", "fixed", "implicit"] = "none"
    """Learn quantiles of the return, fixed (QR-DQN) or implicit (IQN); overrides --categorical."""
    munchausen: bool = False
    """Use the Munchausen loss (Vieillard et al. 2020); overrides --double."""
    munchausen_online: bool = False
    """Take the Munchausen bonus from the online network's policy, not the target network's."""
    noise_scale: NonNegativeNumber = 0.5
    """Initial noise scale of noisy layers (sigma_0)."""
    num_atoms: Annotated[int, Interval(ge=2, le=1_001)] = 51
    """Atoms of C51's distribution."""
    num_quantiles: SmallCount | None = None
    """Number of quantiles. Default: 32 fixed ones, or 8 implicit ones."""
    value_limit: PositiveNumber | None = None
    """Magnitude of C51's outer atoms, evenly spaced. Default: 10 if clipped, else log-spaced."""
    huber_delta: PositiveNumber = 1.0
    """Error at which the Huber loss of a scalar head turns from quadratic to linear."""


@dataclass(frozen=True, kw_only=True)
class DataEfficiencySettings:
    """The parts that BBF adds to Q-learning (Schwarzer et al. 2023). Each is off by default."""

    max_shift: Annotated[int, Interval(ge=0, le=1_000)] = 0
    """Shift each replayed image by up to this many pixels along both axes; 0 disables shifts."""
    intensity_scale: Annotated[float, Interval(ge=0, le=0.5)] = 0.0
    """Multiply each replayed image by 1 + noise with this standard deviation; 0 disables that."""
    spr_weight: NonNegativeNumber = 0.0
    """Weight of the loss that predicts future latent states (SPR); 0 disables it."""
    spr_steps: Annotated[int, Interval(ge=1, le=32)] = 5
    """Future timesteps that SPR predicts."""
    reset_period: Count = 0
    """Agent steps between resets of the network, counted from the first update; 0 disables them."""
    reset_shrink_factor: Fraction = 0.5
    """Fraction of the torso's weights that a reset keeps. The other layers are replaced."""
    initial_n_step: SmallCount | None = None
    """Anneal the length of multi-step returns from this to --n-step, again after each reset."""
    initial_gamma: Fraction | None = None
    """Anneal the discount factor from this to --gamma, again after each reset."""
    anneal_steps: Count = 5_000
    """Horizon of the exponential schedules of n and gamma; 0 disables them."""


@dataclass(frozen=True, kw_only=True)
class DQNConfig(DataEfficiencySettings, QLearningConfig, EpsilonSettings, ReplayConfig):
    """The settings of Rainbow, DQN, Ape-X DQN and BBF."""

    def check_consistency(self) -> None:
        super().check_consistency()
        anneals_gamma = self.anneal_steps and self.initial_gamma is not None
        if anneals_gamma and 1 in (self.initial_gamma, self.gamma):
            raise UserError(
                f"1 - gamma is annealed exponentially, so --initial-gamma {self.initial_gamma:g} "
                f"and --gamma {self.gamma:g} must both be below 1. Or use --anneal-steps 0."
            )
        if 0 < self.reset_period <= self.steps_per_update:
            raise UserError(
                f"--reset-period {self.reset_period} would reset the network before every update. "
                f"It must exceed --steps-per-update, which is {self.steps_per_update:g}."
            )
