"""The settings of CrossQ."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Interval

from jaxrl.algorithms.continuous.config import SACConfig
from jaxrl.config.fields import Count, Size

DecayRate = Annotated[float, Interval(ge=0, le=0.9999)]


@dataclass(frozen=True, kw_only=True)
class CrossQConfig(SACConfig):
    """The settings of CrossQ."""

    critic_hidden_size: Size | None = None
    """Units in each hidden layer of the critics. Default: --hidden-size."""
    adam_beta1: DecayRate = 0.5
    """Decay rate of the first moment in adam and radam."""
    renorm_momentum: DecayRate = 0.99
    """Decay rate of batch renormalisation's running statistics."""
    renorm_warmup_updates: Annotated[Count, Interval(le=2**31 - 1)] = 100_000
    """A network's updates with plain batch normalisation, before renormalisation starts."""
