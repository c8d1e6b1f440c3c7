"""The settings of R2D2."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Interval

from jaxrl.config.base import ReplayConfig
from jaxrl.config.fields import Fraction, Size
from jaxrl.config.groups import EpsilonSettings
from jaxrl.errors import UserError

SizeOrZero = Annotated[int, Interval(ge=0, le=16_384)]


@dataclass(frozen=True, kw_only=True)
class R2D2Config(EpsilonSettings, ReplayConfig):
    """The settings of R2D2."""

    batch_size: Size = 64
    """Sequences in each update."""
    sequence_length: Size = 80
    """Transitions of each sequence that the loss is computed on."""
    sequence_period: Size | None = None
    """Timesteps between the starts of two sequences. Default: half of --sequence-length."""
    burn_in: SizeOrZero = 40
    """Timesteps before each sequence that only update its stored recurrent state."""
    lstm_size: Size = 512
    """Units of the LSTM."""
    embedding_size: SizeOrZero = 0
    """Units of a hidden layer between the torso and the LSTM; 0 omits it."""
    skip_connection: bool = False
    """Pass the LSTM's input features to the layers after it as well."""
    dueling: bool = True
    """Use separate value and advantage streams, each with a hidden layer (Wang et al. 2016)."""
    value_rescaling: bool = True
    """Learn values on a square-root scale (Pohlen et al. 2018)."""
    scale_rewards: bool = True
    """Divide tiny or huge rewards by a running scale, as the DQN family does."""
    max_priority_weight: Fraction = 0.9
    """Weight of the maximum TD error in a sequence's priority (eta); the mean has the rest."""

    def get_sequence_period(self) -> int:
        """Return `sequence_period`, or its default."""
        return self.sequence_period or max(self.sequence_length // 2, 1)

    def check_consistency(self) -> None:
        super().check_consistency()
        if self.get_sequence_period() > self.sequence_length:
            raise UserError(
                f"--sequence-period {self.sequence_period} would leave transitions between "
                f"sequences. Use at most --sequence-length, which is {self.sequence_length}."
            )
