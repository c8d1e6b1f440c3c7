"""Groups of related settings, from which configs are composed.

Periods and horizons count agent steps.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Interval

from jaxrl.config.fields import (
    MAX_INT32,
    MAX_NUMBER,
    Count,
    EnvKwargs,
    Fraction,
    NonNegativeNumber,
    Number,
    PositiveCount,
    PositiveNumber,
    SchedulePoints,
    Size,
    SmallCount,
    declare_run_setting,
)
from jaxrl.envs.atari import AtariProtocol

DeviceKind = Literal["auto", "cpu", "gpu", "tpu"]
ProcessCount = Annotated[int, Interval(ge=0, le=4_096)]
QueueSize = Annotated[int, Interval(ge=1, le=64)]
RolloutLength = Annotated[int, Interval(ge=1, le=2**30)]


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """When to stop, what to log and where to run. None of these shapes learning."""

    steps: PositiveCount = declare_run_setting(1_000_000)
    """Stop after this many agent steps, summed over all environments."""
    run_dir: str | None = declare_run_setting(None)
    """The run directory; the same command with the same one resumes. Default: new, in runs/."""
    log_every: PositiveCount = declare_run_setting(5_000)
    """Agent steps between two logs of the metrics."""
    eval_every: Count = declare_run_setting(250_000)
    """Agent steps between evaluations; 0 evaluates only at the end."""
    eval_episodes: Count = declare_run_setting(5)
    """Episodes in each evaluation; 0 disables evaluation."""
    eval_epsilon: Fraction = declare_run_setting(0.001)
    """Exploration in evaluation: the probability of a random or sampled action, or noise scale."""
    video_every: Count = declare_run_setting(0)
    """Agent steps between videos of one episode, in the run's videos/; 0 records none."""
    wandb: bool = declare_run_setting(False)
    """Also log metrics to Weights & Biases, which reads its own WANDB_* variables."""
    checkpoint_seconds: NonNegativeNumber = declare_run_setting(60.0)
    """Seconds of training between checkpoints."""
    quiet: bool = declare_run_setting(False)
    """Print no progress."""
    device: DeviceKind = declare_run_setting("auto")
    """The kind of device to learn on; auto prefers an accelerator. An absent one is an error."""
    devices: Size = declare_run_setting(1)
    """Shard each batch over this many devices."""
    precision: Literal["auto", "float32", "bfloat16", "plain"] = declare_run_setting("auto")
    """Matrix multiplications' input type. auto: bfloat16 if native; plain: no custom kernels."""


@dataclass(frozen=True, kw_only=True)
class OptimizerSettings:
    """The optimiser and its learning-rate schedule."""

    optimizer: Literal["adam", "radam", "rmsprop", "rmsprop-uncentered"] = "adam"
    """The optimiser. rmsprop is centred, with decay 0.95; rmsprop-uncentered has decay 0.99."""
    learning_rate: NonNegativeNumber = 6.25e-5
    """Learning rate at the first update."""
    learning_rate_end_factor: NonNegativeNumber = 1.0
    """Anneal the learning rate linearly to this multiple of its first value."""
    learning_rate_decay: Fraction = 1.0
    """Multiply the learning rate by this every --learning-rate-steps; overrides the end factor."""
    learning_rate_steps: PositiveCount = 1_000_000
    """Horizon of the linear schedule, or period of the decay, counted from the first update."""
    learning_rate_schedule: SchedulePoints | None = None
    """Piecewise-linear STEP:VALUE points, as in 0:1e-3,2e6:1e-4; replaces --learning-rate*."""
    optimizer_epsilon: PositiveNumber = 1.5e-4
    """Constant added to the optimiser's denominator."""
    max_grad_norm: NonNegativeNumber = 10.0
    """Clip gradients to this global norm; 0 disables clipping."""
    weight_decay: NonNegativeNumber = 0.0
    """Decoupled weight decay: each step shrinks weights by this times the learning rate."""


@dataclass(frozen=True, kw_only=True)
class EnvSettings:
    """How an environment is built and hosted."""

    frame_stack: SmallCount | None = None
    """Consecutive observations that the agent sees at once. Default: 4 on Atari, otherwise 1."""
    observation_layout: Literal["auto", "image", "vector"] = "auto"
    """Read multi-dimensional observations as images or as features; auto decides by the space."""
    env_kwargs: EnvKwargs | None = None
    """JSON object of keyword arguments for the environment, or a list with one for each copy."""
    eval_env_kwargs: EnvKwargs | None = None
    """Replaces --env-kwargs in evaluation. A single object evaluates in one copy."""
    wrappers: list[str] | None = None
    """Gymnasium wrappers for each copy of the environment, as module:Wrapper, innermost first."""
    time_limit: Annotated[int, Interval(ge=1, le=MAX_INT32 - 1)] | None = None
    """Truncate episodes after this many steps; replaces the environment's own limit."""
    atari: AtariProtocol | None = None
    workers: ProcessCount = declare_run_setting(0)
    """Step the environments in this many processes; 0 steps them in the training process."""
    simulator_timeout: Annotated[float, Interval(ge=0.01, le=MAX_NUMBER)] = declare_run_setting(
        120.0
    )
    """Seconds that an environment step may take before its worker process is restarted."""


@dataclass(frozen=True, kw_only=True)
class TorsoSettings:
    """How a network reads observations."""

    torso: Literal["compact", "nature", "data-efficient", "impala", "grid", "vector"] = "nature"
    """The layers that turn observations into features."""
    pooled_size: Annotated[int, Interval(ge=1, le=32)] = 8
    """Side of the grid that the impala torso pools its last layer to."""
    impala_width: Annotated[int, Interval(ge=1, le=32)] = 2
    """Multiplier of the channels of the impala torso."""
    impala_spectral_norm: bool = True
    """Spectrally normalise the residual blocks of the impala torso."""
    layer_norm: bool = False
    """Apply layer normalisation to hidden layers."""
    normalize_observations: bool = False
    """Standardise observations by running statistics, which are saved with the policy."""


@dataclass(frozen=True, kw_only=True)
class ActorSettings:
    """How many environments there are, and how many Ray actors share them."""

    num_envs: Size = 32
    """Copies of the environment."""
    actors: ProcessCount = declare_run_setting(0)
    """Act in this many Ray processes, which divide --num-envs between them."""
    ray_address: str | None = declare_run_setting(None)
    """Join the Ray cluster at HOST:PORT, or auto. Default: start a local Ray instance."""


@dataclass(frozen=True, kw_only=True)
class CollectionSettings:
    """How experience is collected from a single-player environment."""

    decorrelation_steps: Count = 0
    """Before training, step each environment at random for up to this many uncounted steps."""
    stop_at_return: Number | None = declare_run_setting(None)
    """Stop once the mean return of the last 20 training episodes reaches this."""
    env_groups: Annotated[int, Interval(ge=0, le=2)] = declare_run_setting(0)
    """With 2, half of the environments step while the others act. 0 chooses by the device."""
    remote_envs: ProcessCount = declare_run_setting(0)
    """Step the environments in this many Ray processes, and act in the training process."""
    queue_size: QueueSize = declare_run_setting(2)
    """Rollouts that each asynchronous actor may have in progress or waiting for the learner."""
    broadcast_every: PositiveCount = declare_run_setting(1)
    """Updates between two broadcasts of the weights to asynchronous actors."""


@dataclass(frozen=True, kw_only=True)
class ReplaySettings:
    """Sampling from replay, and the target network."""

    batch_size: Size = 32
    """Transitions in each update."""
    target_period: PositiveCount = 8_000
    """Agent steps between updates of the target network."""
    target_tau: Annotated[float, Interval(ge=1e-9, le=1)] = 1.0
    """Step size of a target update: 1 is a hard copy, and less is Polyak averaging."""
    n_step: SmallCount = 3
    """Length of multi-step returns."""
    prioritized: bool = True
    """Use prioritised replay (Schaul et al. 2016)."""
    alpha: Fraction = 0.5
    """Exponent of the priorities."""
    beta: Fraction = 0.4
    """Initial exponent of the importance weights."""
    final_beta: Fraction = 1.0
    """Final exponent of the importance weights."""
    beta_steps: Count = 50_000_000
    """Horizon of the linear schedule from --beta to --final-beta."""
    replay_device: Literal["auto", "host", "device"] = declare_run_setting("auto")
    """The memory that holds replay; auto takes the accelerator's if replay fits there."""


@dataclass(frozen=True, kw_only=True)
class EpsilonSettings:
    """Epsilon-greedy exploration."""

    epsilon: Fraction = 0.0
    """Initial probability of a random action."""
    final_epsilon: Fraction = 0.0
    """Final probability of a random action."""
    epsilon_steps: Count = 62_500
    """Horizon of the linear schedule from --epsilon to --final-epsilon."""
    epsilon_delay: Count = 0
    """Agent steps before that schedule starts."""
    max_action_repeat: SmallCount = 1
    """Repeat a random action for up to this many steps (ez-greedy; Dabney et al. 2021)."""
