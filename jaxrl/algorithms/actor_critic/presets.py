"""Presets of A2C, PPO, IMPALA and GA3C. docs/on-policy.md lists their sources and departures."""

from dataclasses import fields, replace
from typing import Any

from jaxrl.algorithms.actor_critic.config import (
    ActorCriticConfig,
    GA3CConfig,
    IMPALAConfig,
    PPOConfig,
)
from jaxrl.algorithms.shared_presets import (
    ROLLOUT_FAST,
    ROLLOUT_GRID,
    ROLLOUT_PAPER,
    ROLLOUT_VECTOR,
)

_LONG_VECTOR: dict[str, Any] = ROLLOUT_VECTOR | {
    "steps": 1_000_000,
    "eval_every": 250_000,
    "learning_rate_steps": 1_000_000,
}
_CONTINUOUS: dict[str, Any] = _LONG_VECTOR | {"entropy_weight": 0.0}
_PPO = PPOConfig(
    eval_epsilon=1.0,
    clip=0.2,
    normalize_advantages=True,
    normalize_rewards=True,
    learning_rate=1e-3,
    optimizer_epsilon=1e-5,
    max_grad_norm=0.5,
    rollout_length=32,
)
_A2C = replace(_PPO, clip=0.0, num_envs=16, rollout_length=8, epochs=1, minibatches=1)

# In the `vector` presets, a large entropy bonus keeps the policy random until the critic has seen
# delayed rewards. Without it, the policy commits to whichever reward comes first.
_A2C_PRESETS = {
    "fast": replace(
        _A2C,
        **ROLLOUT_FAST,
        normalize_advantages=False,  # in so small a batch, standardised advantages are mostly noise
        gae_lambda=0.9,
        learning_rate=6e-4,
        max_grad_norm=2.0,
    ),
    "vector": replace(
        _A2C,
        **_LONG_VECTOR,
        rollout_length=128,
        learning_rate=3e-3,
        gamma=0.995,
        gae_lambda=1.0,
        entropy_weight=1.0,
        entropy_end_factor=0.001,
        entropy_steps=100_000,
    ),
    "continuous": replace(_A2C, **_CONTINUOUS, rollout_length=16),
    "grid": replace(_A2C, **ROLLOUT_GRID, num_envs=32, learning_rate=2e-3, entropy_weight=0.05),
}
_A2C_PAPER = replace(
    _A2C,
    **ROLLOUT_PAPER,
    normalize_advantages=False,
    normalize_rewards=False,
    rollout_length=5,
    gae_lambda=1.0,
    optimizer="rmsprop-uncentered",
    learning_rate=7e-4,
    learning_rate_end_factor=0.0,
    learning_rate_steps=10_000_000,
)

_PPO_PRESETS = {
    "fast": replace(_PPO, **ROLLOUT_FAST, epochs=3, minibatches=8),
    "vector": replace(
        _PPO,
        **ROLLOUT_VECTOR,
        num_envs=16,
        rollout_length=64,
        minibatches=8,
        learning_rate=3e-3,
        gamma=0.998,
        gae_lambda=0.97,
        entropy_weight=0.5,
        entropy_end_factor=0.002,
        entropy_steps=20_000,
    ),
    "continuous": replace(
        _PPO,
        **_CONTINUOUS,
        num_envs=16,
        rollout_length=128,
        epochs=10,
        minibatches=8,
        learning_rate=5e-4,
    ),
    "grid": replace(
        _PPO,
        **ROLLOUT_GRID,
        num_envs=64,
        epochs=2,
        minibatches=8,
        learning_rate=2e-3,
        entropy_weight=0.05,
        gae_lambda=0.9,
    ),
    "paper": replace(
        _PPO,
        **ROLLOUT_PAPER,
        normalize_rewards=False,
        num_envs=8,
        rollout_length=128,
        clip=0.1,
        value_weight=0.25,  # the sources halve the squared error, then weigh it by 0.5
        learning_rate=2.5e-4,
        learning_rate_end_factor=0.0,
        learning_rate_steps=10_000_000,
    ),
}


def _convert_to_impala(a2c: PPOConfig) -> IMPALAConfig:
    return IMPALAConfig(**{x.name: getattr(a2c, x.name) for x in fields(ActorCriticConfig)})


_IMPALA_BATCH_STEPS = 32 * 20
_IMPALA_PAPER = replace(
    _convert_to_impala(_A2C_PAPER),
    steps=50_000_000,
    num_envs=32,
    rollout_length=20,
    learning_rate=6e-4,
    learning_rate_end_factor=0.0,
    learning_rate_steps=50_000_000,
    value_weight=0.25,
    # The sources sum the loss over the batch, and jaxrl takes its mean.
    optimizer_epsilon=0.01 / _IMPALA_BATCH_STEPS**2,
    max_grad_norm=40 / _IMPALA_BATCH_STEPS,
)

PRESETS: dict[str, dict[str, Any]] = {
    "a2c": {**_A2C_PRESETS, "paper": _A2C_PAPER},
    "ppo": _PPO_PRESETS,
    "impala": {
        **{name: _convert_to_impala(a2c) for name, a2c in _A2C_PRESETS.items()},
        "paper": _IMPALA_PAPER,
    },
    "ga3c": {
        name: replace(GA3CConfig(**vars(a2c)), actors=2) for name, a2c in _A2C_PRESETS.items()
    },
}
