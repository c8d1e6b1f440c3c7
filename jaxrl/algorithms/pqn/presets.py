"""Presets of PQN. docs/on-policy.md lists their sources and departures."""

from dataclasses import replace

from jaxrl.algorithms.pqn.config import PQNConfig
from jaxrl.algorithms.shared_presets import (
    ROLLOUT_FAST,
    ROLLOUT_GRID,
    ROLLOUT_PAPER,
    ROLLOUT_VECTOR,
)
from jaxrl.envs.atari import AtariProtocol

_PQN = PQNConfig(
    layer_norm=True,
    learning_rate=1e-3,
    optimizer_epsilon=1e-8,
    rollout_length=16,
    epochs=2,
    gae_lambda=0.65,
    epsilon=1.0,
    final_epsilon=0.001,
    epsilon_steps=100_000,
)

PRESETS = {
    "pqn": {
        "fast": replace(
            _PQN,
            **ROLLOUT_FAST,
            rollout_length=32,
            minibatches=16,
            gae_lambda=0.9,
            max_action_repeat=100,
            learning_rate=5e-4,
            learning_rate_end_factor=0.3,  # at the initial rate, one update can undo a good policy
            learning_rate_steps=500_000,
            # Without replay, brief exploration lets it memorise one trajectory of a deterministic
            # game, from which the greedy policy cannot recover once it deviates.
            epsilon=0.2,
            final_epsilon=0.005,
            epsilon_steps=400_000,
        ),
        "vector": replace(
            _PQN,
            **ROLLOUT_VECTOR,
            epochs=4,
            gae_lambda=0.95,
            final_epsilon=0.01,
            max_action_repeat=100,
        ),
        "grid": replace(
            _PQN,
            **ROLLOUT_GRID,
            num_envs=64,
            minibatches=8,
            final_epsilon=0.01,
            epsilon_steps=500_000,
        ),
        "paper": replace(
            replace(_PQN, **ROLLOUT_PAPER),
            atari=AtariProtocol(life_loss_ends_return=True, fire_reset=True),
            steps=50_000_000,
            eval_epsilon=0.0,
            num_envs=128,
            rollout_length=32,
            minibatches=32,
            optimizer="radam",
            learning_rate=2.5e-4,
            epsilon_steps=5_000_000,
        ),
    },
}
