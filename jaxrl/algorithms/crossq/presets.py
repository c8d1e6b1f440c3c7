"""Presets of CrossQ. docs/continuous.md lists their sources and departures."""

from dataclasses import replace

from jaxrl.algorithms.crossq.config import CrossQConfig

_PAPER = CrossQConfig(
    steps=5_000_000,
    log_every=1_000,
    eval_every=20_000,
    eval_episodes=10,
    eval_epsilon=0.0,
    num_envs=1,
    torso="vector",
    hidden_size=256,
    critic_hidden_size=2048,
    learning_rate=1e-3,
    optimizer_epsilon=1e-8,
    max_grad_norm=0.0,
    batch_size=256,
    steps_per_update=1.0,
    policy_delay=3,
    warmup_steps=5_000,
    n_step=1,
    prioritized=False,
    beta_steps=1_000_000,
)
_VECTOR = replace(
    _PAPER,
    steps=100_000,
    num_envs=4,
    critic_hidden_size=None,
    normalize_observations=True,
    warmup_steps=1_000,
    temperature=0.3,
)
_FAST = replace(
    _VECTOR,
    steps=500_000,
    eval_every=100_000,
    num_envs=8,
    torso="compact",
    learning_rate=3e-4,
    batch_size=64,
    steps_per_update=4.0,
    n_step=3,
    replay_capacity=100_000,
)

PRESETS = {"crossq": {"vector": _VECTOR, "fast": _FAST, "paper": _PAPER}}
