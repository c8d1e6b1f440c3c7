"""The typed keywords of `train`. scripts/generate_settings.py writes this file."""

import os
from typing import Literal

from typing_extensions import TypedDict

from jaxrl.config.fields import EnvKwargs, Kwargs


class Settings(TypedDict, total=False, closed=True):
    """The settings of all built-in algorithms. `jaxrl train ALGORITHM --help` describes each."""

    actors: int
    adam_beta1: float
    agent_kwargs: Kwargs | None
    alpha: float
    anneal_steps: int
    arena_games: int
    augment: bool
    batch_size: int
    beta: float
    beta_steps: int
    blocks: int
    broadcast_every: int
    burn_in: int
    categorical: bool
    channels: int
    checkpoint_seconds: float
    clip: float
    clip_rewards: bool
    considered_actions: int
    cql_weight: float
    critic_dropout: float
    critic_hidden_size: int | None
    critic_reduction: Literal["min", "mean"]
    dataset: str | os.PathLike[str]
    decorrelation_steps: int
    device: Literal["auto", "cpu", "gpu", "tpu"]
    devices: int
    dirichlet_alpha: float
    dirichlet_fraction: float
    double: bool
    dueling: bool
    embedding_size: int
    entropy_end_factor: float
    entropy_schedule: str | None
    entropy_steps: int
    entropy_weight: float
    env_groups: int
    env_kwargs: EnvKwargs | None
    epochs: int
    epsilon: float
    epsilon_delay: int
    epsilon_steps: int
    eval_env_kwargs: EnvKwargs | None
    eval_episodes: int
    eval_epsilon: float
    eval_every: int
    exploration_noise: float
    exploration_spread: float
    final_beta: float
    final_epsilon: float
    fire_reset: bool
    frame_size: int
    frame_stack: int | None
    full_action_space: bool
    gae_lambda: float
    gamma: float
    gate: bool
    gate_threshold: float
    gradient_steps: int
    hidden_size: int
    huber_delta: float
    impala_spectral_norm: bool
    impala_width: int
    init_from: str | os.PathLike[str] | None
    initial_gamma: float | None
    initial_n_step: int | None
    intensity_scale: float
    layer_norm: bool
    learn_temperature: bool
    learning_rate: float
    learning_rate_decay: float
    learning_rate_end_factor: float
    learning_rate_schedule: str | None
    learning_rate_steps: int
    life_loss_ends_return: bool
    log_every: int
    lstm_size: int
    max_action_repeat: int
    max_c: float
    max_game_steps: int
    max_grad_norm: float
    max_policy_rho: float
    max_priority_weight: float
    max_rho: float
    max_shift: int
    minibatches: int
    munchausen: bool
    munchausen_online: bool
    n_step: int
    noise_scale: float
    noisy: bool
    noop_max: int
    normalize_advantages: bool
    normalize_observations: bool
    normalize_rewards: bool
    num_atoms: int
    num_critics: int
    num_envs: int
    num_quantiles: int | None
    observation_layout: Literal["auto", "image", "vector"]
    opening_moves: int
    optimizer: Literal["adam", "radam", "rmsprop", "rmsprop-uncentered"]
    optimizer_epsilon: float
    policy_delay: int
    pooled_size: int
    positions: str | os.PathLike[str] | None
    precision: Literal["auto", "float32", "bfloat16", "plain"]
    prefetch: int
    preset: str | None
    prioritized: bool
    puct_exploration: float
    quantiles: Literal["none", "fixed", "implicit"]
    queue_size: int
    quiet: bool
    random_warmup: bool
    ray_address: str | None
    recurrent: bool
    remote_envs: int
    renorm_momentum: float
    renorm_warmup_updates: int
    replay_capacity: int
    replay_device: Literal["auto", "host", "device"]
    reset_period: int
    reset_shrink_factor: float
    rollout_length: int
    rollouts_per_update: int | None
    run_dir: str | os.PathLike[str] | None
    scale_rewards: bool
    search: Literal["gumbel", "puct"]
    seed: int
    sequence_length: int
    sequence_period: int | None
    simulations: int
    simulator_timeout: float
    skip_connection: bool
    spr_steps: int
    spr_weight: float
    steps: int
    steps_per_update: float
    sticky_actions: float
    stop_at_return: float | None
    target_entropy: float
    target_noise: float
    target_noise_clip: float
    target_period: int
    target_tau: float
    td_lambda: float
    temperature: float
    temperature_moves: int
    time_limit: int | None
    torso: Literal["compact", "nature", "data-efficient", "impala", "grid", "vector"]
    value_limit: float | None
    value_rescaling: bool
    value_weight: float
    video_every: int
    wandb: bool
    warmup_steps: int
    weight_decay: float
    window: int
    workers: int
