"""Presets of BBF. docs/dqn.md lists their source and departures."""

from dataclasses import replace

from jaxrl.algorithms.dqn.config import DQNConfig
from jaxrl.envs.atari import AtariProtocol

_PAPER = DQNConfig(
    atari=AtariProtocol(life_loss_ends_return=True),
    steps=100_000,
    eval_every=20_000,
    eval_episodes=100,
    num_envs=1,
    torso="impala",
    impala_width=4,
    impala_spectral_norm=False,
    pooled_size=11,  # the size of the last feature map, so nothing is pooled
    hidden_size=1_024,  # for each of two streams
    noisy=False,
    learning_rate=1e-4,
    max_grad_norm=0.0,
    weight_decay=0.1,
    steps_per_update=0.5,
    target_period=1,
    target_tau=0.009975,  # two updates of 0.005 in each agent step
    replay_capacity=200_000,
    warmup_steps=2_000,
    beta=0.5,
    final_beta=0.5,
    epsilon=1.0,
    epsilon_delay=2_000,
    epsilon_steps=2_001,
    max_shift=4,
    intensity_scale=0.05,
    spr_weight=5.0,
    spr_steps=5,
    reset_period=20_000,
    initial_n_step=10,
    n_step=3,
    initial_gamma=0.97,
    gamma=0.997,
    anneal_steps=5_000,
)

_FAST = replace(
    _PAPER,
    atari=AtariProtocol(life_loss_ends_return=True, frame_size=42),
    eval_every=50_000,
    eval_episodes=10,
    num_envs=4,
    torso="compact",
    hidden_size=128,
    layer_norm=True,
    normalize_observations=True,
    learning_rate=5e-4,
    max_grad_norm=10.0,
    steps_per_update=2.0,
    target_tau=0.01,
    replay_capacity=120_000,
    final_epsilon=0.01,
    epsilon_steps=10_000,
    max_action_repeat=100,
    max_shift=2,
    spr_steps=3,
    # With fewer updates, the network needs more agent steps to recover from a reset.
    reset_period=50_000,
    anneal_steps=12_500,
)

_VECTOR = replace(
    _FAST,
    log_every=1_000,
    eval_epsilon=0.0,
    num_envs=8,
    torso="vector",
    num_atoms=101,
    huber_delta=100.0,
    learning_rate=1e-3,
    learning_rate_end_factor=0.1,
    learning_rate_steps=100_000,
    steps_per_update=4.0,
    target_tau=0.02,
    warmup_steps=1_000,
    epsilon_delay=0,
    max_action_repeat=1,
    max_shift=0,
    intensity_scale=0.0,
    spr_weight=1.0,
    gamma=0.99,
)

PRESETS = {"bbf": {"fast": _FAST, "vector": _VECTOR, "paper": _PAPER}}
