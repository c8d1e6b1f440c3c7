"""Presets of SAC, DroQ, TD3, DDPG and Ape-X DDPG. docs/continuous.md describes them."""

from dataclasses import replace
from typing import Any

from jaxrl.algorithms.continuous.config import ContinuousConfig, SACConfig, TD3Config
from jaxrl.algorithms.shared_presets import APEX

_VECTOR: dict[str, Any] = {
    "steps": 100_000,
    "log_every": 1_000,
    "eval_every": 20_000,
    "eval_episodes": 10,
    "eval_epsilon": 0.0,
    "num_envs": 4,
    "torso": "vector",
    "hidden_size": 256,
    "normalize_observations": True,
    "learning_rate": 1e-3,
    "optimizer_epsilon": 1e-8,
    "max_grad_norm": 0.0,
    "batch_size": 256,
    "steps_per_update": 1.0,
    "target_period": 1,
    "target_tau": 0.02,
    "warmup_steps": 5_000,
    "n_step": 1,
    "prioritized": False,
    "beta_steps": 1_000_000,
}


def _add_image_preset[C: ContinuousConfig](vector: C) -> dict[str, C]:
    images = replace(
        vector,
        steps=500_000,
        eval_every=100_000,
        num_envs=8,
        torso="compact",
        layer_norm=True,
        learning_rate=3e-4,
        batch_size=64,
        steps_per_update=4.0,
        n_step=3,
        replay_capacity=100_000,
    )
    return {"vector": vector, "fast": images}


_SAC = SACConfig(**_VECTOR, temperature=0.3, target_entropy=-0.5)
# A quarter of the arithmetic for each agent step gains more in a minute than it loses in a step.
_SAC_VECTOR = replace(_SAC, steps=200_000, batch_size=128, steps_per_update=2.0, policy_delay=2)
_DROQ = replace(
    _SAC,
    steps_per_update=0.05,
    policy_delay=20,
    critic_dropout=0.01,
    layer_norm=True,
    critic_reduction="mean",
    learning_rate=3e-4,
    target_tau=0.095,  # once for each agent step, which equals 0.005 at each of its 20 updates
    temperature=1.0,
    target_entropy=-1.0,
)
_TD3 = TD3Config(**_VECTOR)
_DDPG = replace(
    _TD3,
    num_critics=1,
    policy_delay=1,
    target_noise=0.0,
    prioritized=True,
    n_step=3,
    max_grad_norm=40.0,
)
_APEX_DDPG = replace(_DDPG, **APEX, rollout_length=8, exploration_noise=0.3, exploration_spread=2.0)

PRESETS: dict[str, dict[str, Any]] = {
    "sac": _add_image_preset(_SAC) | {"vector": _SAC_VECTOR, "droq": _DROQ},
    "td3": _add_image_preset(_TD3),
    "ddpg": _add_image_preset(_DDPG),
    "apex_ddpg": _add_image_preset(_APEX_DDPG),
}
