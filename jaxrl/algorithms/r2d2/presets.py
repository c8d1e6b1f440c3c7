"""Presets of R2D2. docs/r2d2.md lists their sources and departures."""

from dataclasses import replace

from jaxrl.algorithms.r2d2.config import R2D2Config
from jaxrl.envs.atari import AtariProtocol

_PAPER_STEPS_PER_UPDATE = 6_400  # 64 sequences of 80 transitions, each replayed 0.8 times

_PAPER = R2D2Config(
    atari=AtariProtocol(clip_rewards=False),
    steps=2_500_000_000,
    log_every=1_000_000,
    eval_every=25_000_000,
    eval_episodes=10,
    num_envs=256,
    actors=256,
    rollout_length=400,
    prefetch=1,
    gamma=0.997,
    n_step=5,
    scale_rewards=False,
    learning_rate=1e-4,
    optimizer_epsilon=1e-3,
    max_grad_norm=40.0,
    steps_per_update=float(_PAPER_STEPS_PER_UPDATE),
    target_period=2_500 * _PAPER_STEPS_PER_UPDATE,
    replay_capacity=4_000_000,
    warmup_steps=50_000,
    random_warmup=False,
    alpha=0.9,
    beta=0.6,
    final_beta=0.6,
    epsilon=0.4,
    final_epsilon=0.4,
    exploration_spread=7.0,
)

_FAST = R2D2Config(
    atari=AtariProtocol(life_loss_ends_return=True, frame_size=42),
    torso="compact",
    hidden_size=128,
    embedding_size=128,
    lstm_size=64,
    skip_connection=True,
    layer_norm=True,
    normalize_observations=True,
    batch_size=16,
    sequence_length=10,
    burn_in=2,
    n_step=5,
    learning_rate=1e-3,
    optimizer_epsilon=1e-3,
    max_grad_norm=40.0,
    steps_per_update=32.0,
    target_period=1_600,
    replay_capacity=262_144,
    warmup_steps=5_000,
    alpha=0.6,
    beta=0.6,
    final_beta=0.6,
    epsilon=1.0,
    final_epsilon=0.01,
    epsilon_steps=50_000,
    max_action_repeat=100,
)

_VECTOR = replace(
    _FAST,
    steps=100_000,
    log_every=2_000,
    eval_every=20_000,
    eval_episodes=10,
    eval_epsilon=0.0,
    num_envs=8,
    torso="vector",
    hidden_size=64,
    embedding_size=0,
    sequence_length=20,
    burn_in=5,
    learning_rate_end_factor=0.1,
    learning_rate_steps=100_000,
    target_period=640,
    replay_capacity=100_000,
    warmup_steps=1_000,
    epsilon_steps=10_000,
    max_action_repeat=1,
)

_GRID = replace(
    _FAST,
    log_every=10_000,
    eval_episodes=10,
    eval_epsilon=0.0,
    torso="grid",
    normalize_observations=False,
    learning_rate_end_factor=0.1,
    max_action_repeat=1,
)

PRESETS = {"r2d2": {"fast": _FAST, "vector": _VECTOR, "grid": _GRID, "paper": _PAPER}}
