"""Building the parts that several algorithms have from their settings."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import flax.linen as nn
import jax
import optax

from jaxrl.buffers.replay import Replay
from jaxrl.config.base import Config, EnvConfig
from jaxrl.config.fields import parse_schedule_points
from jaxrl.config.groups import EpsilonSettings, ReplaySettings
from jaxrl.errors import UserError
from jaxrl.networks import torsos
from jaxrl.networks.kernels import Precision, detect_precision
from jaxrl.networks.layers import DQN_GAIN
from jaxrl.ops.schedules import Linear, Piecewise, Schedule, StepDecay
from jaxrl.types import EnvSpec, is_image, split_mask

DEFAULT_HARD_TARGET_PERIOD = 1_000
MIN_GRID_SIDE = 5

_OPTIMIZERS = {
    "adam": optax.adam,
    "radam": optax.radam,
    "rmsprop": partial(optax.rmsprop, decay=0.95, centered=True),
    "rmsprop-uncentered": partial(optax.rmsprop, decay=0.99),
}
_CONV_LAYERS = {
    "nature": torsos.NATURE,
    "data-efficient": torsos.DATA_EFFICIENT,
    "grid": torsos.GRID,
}


def make_run_key(config: Config, step: int) -> jax.Array:
    """Return the random key of whatever a run starts at `step`: a resume or an evaluation."""
    return jax.random.fold_in(jax.random.key(config.seed), step % 2**32)


def resolve_precision(config: Config) -> Precision:
    """Return `config.precision`, with `auto` decided for the default device."""
    return detect_precision() if config.precision == "auto" else config.precision


def build_torso(
    config: EnvConfig, spec: EnvSpec, layer_norm: bool = False, gain: float = DQN_GAIN
) -> nn.Module:
    """Return the module that `--torso` names, from observations [B, ...] to features [B, F].

    Args:
        config: The run's config.
        spec: The environment's spec. A torso that does not suit its observations is refused.
        layer_norm: Whether a plain stack of convolutions normalises each layer.
        gain: The scale of that stack's initial weights.
    """
    precision = resolve_precision(config)
    if config.torso == "vector":
        return torsos.FlatTorso(spec.frame_stack, precision)
    observation, _ = split_mask(spec.frame)
    shape = getattr(observation, "shape", ())
    is_grid = len(shape) == 3 and min(shape[:2]) >= MIN_GRID_SIDE
    if not (is_image(shape) or (is_grid and config.torso == "grid")):
        kind = "grid" if is_grid else "vector"
        raise UserError(
            f"--torso {config.torso} reads images, and the observations of {config.env} are not. "
            f"Use --preset {kind}, or keep this preset with --torso {kind}."
        )
    if config.torso == "compact":
        return torsos.CompactTorso(spec.frame_stack, precision=precision)
    if config.torso == "impala":
        return torsos.ImpalaTorso(
            config.impala_width, config.impala_spectral_norm, precision, config.pooled_size
        )
    return torsos.ConvTorso(_CONV_LAYERS[config.torso], precision, layer_norm, gain)


def reject_mixed_actions(config: EnvConfig, spec: EnvSpec) -> None:
    """Raise `UserError` if the actions have both discrete and continuous parts."""
    if spec.mixed:
        raise UserError(
            f"{config.env} has a Dict or Tuple action space with discrete and continuous parts, "
            f"which {config.algorithm} does not support. Use ppo or a2c."
        )


def get_q_network_kwargs(
    config: EnvConfig, spec: EnvSpec, torso_layer_norm: bool = False, gain: float = DQN_GAIN
) -> dict[str, Any]:
    """Return the arguments that every `QNetwork` takes. Only Discrete actions are accepted."""
    reject_mixed_actions(config, spec)
    if spec.continuous or spec.action_parts:
        space = "Box" if spec.continuous else "MultiDiscrete"
        alternatives = "sac, td3 or ppo" if spec.continuous else "ppo"
        raise UserError(
            f"Q-learning needs Discrete actions, and {config.env} has the action space {space}. "
            f"Use {alternatives}."
        )
    precision = resolve_precision(config)
    if config.torso == "vector":
        torso = torsos.VectorTorso(
            config.hidden_size, spec.frame_stack, precision, torso_layer_norm
        )
    else:
        torso = build_torso(config, spec, torso_layer_norm, gain)
    return {
        "torso": torso,
        "num_actions": spec.num_actions,
        "hidden_size": config.hidden_size,
        "layer_norm": config.layer_norm,
        "precision": precision,
    }


def get_optimizer_kwargs(config: Config) -> dict[str, Any]:
    """Return the arguments that every built-in agent takes: its discount and its optimiser."""
    if config.learning_rate_decay < 1 and not config.learning_rate_schedule:
        period = float(config.learning_rate_steps)
        learning_rate = StepDecay(config.learning_rate, config.learning_rate_decay, period)
    else:
        learning_rate = build_schedule(
            config.learning_rate,
            config.learning_rate_end_factor,
            config.learning_rate_steps,
            config.learning_rate_schedule,
        )
    return {
        "gamma": config.gamma,
        "optimizer": _get_optimizer(config.optimizer, config.optimizer_epsilon),
        "learning_rate": learning_rate,
        "max_grad_norm": config.max_grad_norm,
        "weight_decay": config.weight_decay,
    }


def get_target_kwargs(settings: ReplaySettings) -> dict[str, Any]:
    """Return an off-policy agent's arguments for its target network."""
    return {"target_period": float(settings.target_period), "target_tau": settings.target_tau}


def get_epsilon_kwargs(settings: EpsilonSettings) -> dict[str, Any]:
    """Return an agent's arguments for epsilon-greedy exploration."""
    epsilon: Schedule = Linear(
        settings.epsilon, settings.final_epsilon, float(settings.epsilon_steps)
    )
    if start := float(settings.epsilon_delay):
        steps = (start, start + settings.epsilon_steps)
        epsilon = Piecewise(steps, (settings.epsilon, settings.final_epsilon))
    return {"epsilon": epsilon, "max_action_repeat": settings.max_action_repeat}


def build_schedule(start: float, end_factor: float, horizon: int, points: str | None) -> Schedule:
    """Return a schedule through `points`, or else a line from `start` to `start * end_factor`."""
    if points:
        steps, values = zip(*parse_schedule_points(points), strict=True)
        return Piecewise(steps, values)
    return Linear(start, start * end_factor, float(horizon))


def build_replay(
    settings: ReplaySettings, spec: EnvSpec, capacity: int, num_streams: int
) -> Replay:
    """Return the replay that `settings` describe."""
    sampling_kwargs = get_sampling_kwargs(settings, spec)
    return Replay(capacity, num_streams, n_step=settings.n_step, **sampling_kwargs)


def get_sampling_kwargs(settings: ReplaySettings, spec: EnvSpec) -> dict[str, Any]:
    """Return the arguments that every replay buffer takes: its batch size and prioritisation."""
    return {
        "batch_size": settings.batch_size,
        "frame_stack": spec.frame_stack,
        "prioritized": settings.prioritized,
        "alpha": settings.alpha,
        "beta": Linear(settings.beta, settings.final_beta, float(settings.beta_steps)),
    }


def adapt_target_period[C: ReplaySettings](preset: C, overrides: Mapping[str, Any]) -> C:
    """Give a preset the period that suits the user's switch between hard and soft targets."""
    is_soft = overrides.get("target_tau", preset.target_tau) < 1
    if is_soft == (preset.target_tau < 1):
        return preset
    return replace(preset, target_period=1 if is_soft else DEFAULT_HARD_TARGET_PERIOD)


@cache  # agents are equal, and share their compiled code, only if their functions are the same
def _get_optimizer(name: str, epsilon: float) -> Callable[..., optax.GradientTransformation]:
    return partial(_OPTIMIZERS[name], eps=epsilon)
