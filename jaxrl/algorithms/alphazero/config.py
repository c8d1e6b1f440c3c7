"""The settings of AlphaZero."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Interval

from jaxrl.config.base import ActorConfig
from jaxrl.config.fields import Count, Fraction, NonNegativeNumber, Role, Size, declare_field
from jaxrl.config.groups import RolloutLength

_Width = Annotated[int, Interval(ge=1, le=1_024)]
LargeCount = Annotated[int, Interval(ge=1, le=100_000)]


@dataclass(frozen=True, kw_only=True)
class AlphaZeroConfig(ActorConfig):
    """The settings of AlphaZero. An agent step is one move, by either side."""

    channels: _Width = 32
    """Channels of each convolution."""
    blocks: Annotated[int, Interval(ge=0, le=100)] = 4
    """Residual blocks, of two convolutions each."""
    search: Literal["gumbel", "puct"] = "gumbel"
    """Tree search: Gumbel sequential halving (Danihelka et al. 2022), or AlphaZero's PUCT."""
    simulations: LargeCount = 16
    """Simulations of the tree search for each move."""
    considered_actions: _Width = 16
    """Gumbel: the maximum number of moves that a search tries at its root."""
    puct_exploration: NonNegativeNumber = 1.25
    """PUCT: weight of the network's policy against the values found (c_init)."""
    dirichlet_fraction: Fraction = 0.25
    """PUCT: weight of Dirichlet noise in the root's policy, in self-play."""
    dirichlet_alpha: Annotated[float, Interval(ge=1e-3, le=1e3)] = 1.0
    """PUCT: concentration of the Dirichlet noise."""
    temperature_moves: Count = 10
    """PUCT: self-play samples this many first moves by visit count, then takes the most visited."""
    epsilon: Fraction = 0.1
    """Probability of a random move in self-play. Value targets do not reach back past one."""
    rollout_length: RolloutLength = 64
    """Timesteps of each game in an iteration."""
    window: LargeCount = 16
    """Learn from this many of the latest iterations."""
    gradient_steps: LargeCount = 192
    """Gradient steps in each iteration."""
    batch_size: Size = 256
    """Positions in each gradient step."""
    td_lambda: Fraction = 0.8
    """Lambda of the value targets over later searches' values; 1 gives the game's result."""
    value_weight: NonNegativeNumber = 2.0
    """Weight of the mean squared value error in the loss."""
    augment: bool = True
    """Transform each position by a random symmetry of the game."""
    arena_games: Annotated[int, Interval(ge=2, le=16_384)] = 64
    """Games that decide between the candidate network and the best. As many others rate it."""
    opening_moves: Annotated[int, Interval(ge=0, le=1_000)] = 4
    """Arena games start with up to this many random moves, and at least half as many."""
    gate: bool = True
    """Use the candidate for self-play only once it reaches --gate-threshold in the arena."""
    gate_threshold: Fraction = 0.5
    """Win rate that the candidate needs. A draw counts as half a win."""
    positions: str | None = declare_field(None, Role.INPUT_PATH)
    """Measure each candidate on this file of solved Connect Four positions."""
