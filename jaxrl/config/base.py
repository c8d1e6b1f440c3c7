"""The base configs, which an algorithm extends with its own fields."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar

from annotated_types import Interval

from jaxrl.config.fields import (
    MAX_NUMBER,
    Count,
    Fraction,
    Kwargs,
    NonNegativeNumber,
    PositiveCount,
    Role,
    Size,
    SmallCount,
    declare_field,
    parse_schedule_points,
)
from jaxrl.config.groups import (
    ActorSettings,
    CollectionSettings,
    EnvSettings,
    OptimizerSettings,
    QueueSize,
    ReplaySettings,
    RolloutLength,
    RunSettings,
    TorsoSettings,
)
from jaxrl.errors import UserError

# Increase this when the same settings start to mean another preprocessing or network.
BEHAVIOR_VERSION = 2
DEFAULT_AGENT = "default"


@dataclass(frozen=True, kw_only=True)
class Config(OptimizerSettings, RunSettings):
    """The settings of every algorithm."""

    required_setting: ClassVar[str] = "env"

    algorithm: str = declare_field("", Role.DERIVED)
    # The names of the settings that the user gave; None for a run that began in format 1.
    overrides: tuple[str, ...] | None = field(
        default=(), compare=False, repr=False, metadata={"role": Role.DERIVED}
    )
    behavior_version: Annotated[int, Interval(ge=1, le=BEHAVIOR_VERSION)] = declare_field(
        BEHAVIOR_VERSION, Role.DERIVED
    )
    env: str = ""
    """Pong, ALE/Pong-v5, an EnvPool or Gymnasium id, gymnasium:Id, gymnax:Id, or module:Id."""
    preset: str = ""
    """Named set of defaults. Default: the one that suits the observation and action spaces."""
    seed: Annotated[int, Interval(ge=0, le=2**32 - 1)] = 0
    """Random seed. The same seed gives the same run on one CPU machine."""
    agent: str = DEFAULT_AGENT
    """Your own module:function, which builds the agent from the config and the EnvSpec."""
    agent_kwargs: Kwargs | None = None
    """JSON object of keyword arguments for the function in --agent."""
    init_from: str | None = None
    """Start from the latest policy of this run directory."""
    hidden_size: Size = 512
    """Units in each hidden layer."""
    gamma: Fraction = 0.99
    """Discount factor."""

    def check_consistency(self) -> None:
        """Raise `UserError` if settings that are each valid contradict one another."""
        if self.agent_kwargs and self.agent == DEFAULT_AGENT:
            raise UserError("--agent-kwargs needs a function in --agent to pass them to.")

    def get_zero_learning_rate_step(self) -> float | None:
        """Return the agent step at which the learning rate has annealed to 0, if it ever does."""
        if self.learning_rate_schedule:
            points = parse_schedule_points(self.learning_rate_schedule)
            positive_indices = [index for index, (_, rate) in enumerate(points) if rate > 0]
            if not positive_indices or positive_indices[-1] == len(points) - 1:
                return None
            step, _ = points[positive_indices[-1] + 1]
            return step
        has_decay = self.learning_rate_decay < 1
        factor = self.learning_rate_decay if has_decay else self.learning_rate_end_factor
        return self.learning_rate_steps if self.learning_rate and not factor else None


@dataclass(frozen=True, kw_only=True)
class EnvConfig(TorsoSettings, EnvSettings, Config):
    """The settings of an algorithm that is trained or evaluated in a single-player environment."""

    def check_consistency(self) -> None:
        super().check_consistency()
        if [] in (self.env_kwargs, self.eval_env_kwargs):
            raise UserError("A list in --env-kwargs or --eval-env-kwargs must not be empty.")
        if isinstance(self.env_kwargs, list) and self.eval_episodes and not self.eval_env_kwargs:
            raise UserError(
                "--env-kwargs has an entry for each training copy, so evaluation needs "
                "--eval-env-kwargs for a copy of its own, or --eval-episodes 0."
            )


@dataclass(frozen=True, kw_only=True)
class ActorConfig(ActorSettings, Config):
    """The settings of an algorithm that collects its own experience, here or on Ray."""

    def get_ray_worker_count(self) -> int:
        """Return the number of Ray processes that the run needs."""
        return self.actors

    def check_consistency(self) -> None:
        super().check_consistency()
        worker_count = self.get_ray_worker_count()
        if self.ray_address and not worker_count:
            raise UserError("--ray-address needs --actors or --remote-envs to say what runs there.")
        if worker_count > self.num_envs:
            flag = "--actors" if self.actors else "--remote-envs"
            raise UserError(
                f"{flag} {worker_count} needs --num-envs of at least that, not {self.num_envs}."
            )


@dataclass(frozen=True, kw_only=True)
class OnlineConfig(CollectionSettings, ActorConfig, EnvConfig):
    """The settings of an algorithm that collects its experience in a single-player environment."""

    def get_ray_worker_count(self) -> int:
        return self.actors or self.remote_envs

    def check_consistency(self) -> None:
        super().check_consistency()
        if self.actors and self.remote_envs:
            raise UserError(
                "Use --actors or --remote-envs, not both: actors own their environments."
            )
        if self.env_groups == 2 and self.num_envs % 2:
            raise UserError(f"--env-groups 2 needs an even --num-envs, not {self.num_envs}.")


@dataclass(frozen=True, kw_only=True)
class ReplayConfig(ReplaySettings, OnlineConfig):
    """The settings of an algorithm that learns from replay."""

    steps_per_update: Annotated[float, Interval(ge=0.001, le=MAX_NUMBER)] = 4.0
    """Agent steps for each update, whatever --num-envs is. May be below 1."""
    replay_capacity: PositiveCount = 1_000_000
    """Timesteps that replay holds, summed over all environments."""
    warmup_steps: Count = 20_000
    """Agent steps before the first update."""
    random_warmup: bool = True
    """Take uniformly random actions during the warm-up, not those of the initial policy."""
    rollout_length: RolloutLength = 32
    """With --actors: timesteps of each environment that an actor sends at once."""
    exploration_spread: NonNegativeNumber = 0.0
    """With --actors: they raise epsilon or the noise scale to powers from 1 to 1 + this."""
    prefetch: QueueSize = 4
    """With --actors: batches that are sampled together, ahead of their updates."""

    def check_consistency(self) -> None:
        super().check_consistency()
        if self.exploration_spread and not self.actors:
            raise UserError(
                f"--exploration-spread {self.exploration_spread:g} varies exploration between "
                "actors, so --actors must be at least 1."
            )

    def get_zero_learning_rate_step(self) -> float | None:
        step = super().get_zero_learning_rate_step()
        return None if step is None else step + self.warmup_steps


@dataclass(frozen=True, kw_only=True)
class RolloutConfig(OnlineConfig):
    """The settings of an algorithm that learns from its latest rollout."""

    rollout_length: RolloutLength = 128
    """Timesteps of each environment between updates."""
    epochs: SmallCount = 4
    """Passes over each rollout."""
    gae_lambda: Fraction = 0.95
    """Lambda of GAE or Q(lambda); 1 gives n-step returns."""
