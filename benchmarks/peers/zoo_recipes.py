"""The recommended settings of Stable-Baselines3 and SBX for the tasks of `time_to_target.py`.

Sources:
- rl-baselines3-zoo 2.9.2, `hyperparams/ALGORITHM.yml`: every entry of `ZOO_RECIPES`.
- SBX's README at commit 10ae21d: it has no tuned files, and directs users to the zoo's. Its own
  recommendations are `SBX_OVERRIDES`.
"""

from typing import Any, NamedTuple

from stable_baselines3.common.utils import LinearSchedule


class Recipe(NamedTuple):
    """One entry of the zoo.

    Attributes:
        steps: `n_timesteps`, which also sets the length of each schedule.
        settings: Keywords of the algorithm's constructor.
        num_envs: `n_envs`.
        normalize: Whether `VecNormalize` scales observations and rewards.
    """

    steps: int
    settings: dict[str, Any]
    num_envs: int = 1
    normalize: bool = False


def _make_decay(initial_value: float) -> LinearSchedule:
    """The zoo's `lin_VALUE`."""
    return LinearSchedule(initial_value, end=0.0, end_fraction=1.0)


_DQN_RECIPE = Recipe(
    steps=100_000,
    settings={
        "learning_rate": 6.3e-4,
        "batch_size": 128,
        "buffer_size": 50_000,
        "learning_starts": 0,
        "target_update_interval": 250,
        "train_freq": 4,
        "gradient_steps": -1,
        "exploration_fraction": 0.12,
        "exploration_final_eps": 0.1,
        "policy_kwargs": {"net_arch": [256, 256]},
    },
)

# By environment and algorithm. Values that equal the constructor's default are omitted.
ZOO_RECIPES = {
    ("CartPole-v1", "ppo"): Recipe(
        steps=100_000,
        num_envs=8,
        settings={
            "n_steps": 32,
            "batch_size": 256,
            "gae_lambda": 0.8,
            "gamma": 0.98,
            "n_epochs": 20,
            "learning_rate": _make_decay(1e-3),
            "clip_range": _make_decay(0.2),
        },
    ),
    ("CartPole-v1", "a2c"): Recipe(steps=500_000, num_envs=8, settings={}),
    ("CartPole-v1", "dqn"): Recipe(
        steps=50_000,
        settings={
            "learning_rate": 2.3e-3,
            "batch_size": 64,
            "buffer_size": 100_000,
            "learning_starts": 1_000,
            "target_update_interval": 10,
            "train_freq": 256,
            "gradient_steps": 128,
            "exploration_fraction": 0.16,
            "exploration_final_eps": 0.04,
            "policy_kwargs": {"net_arch": [256, 256]},
        },
    ),
    ("Acrobot-v1", "ppo"): Recipe(
        steps=1_000_000,
        num_envs=16,
        normalize=True,
        settings={"n_steps": 256, "gae_lambda": 0.94, "n_epochs": 4},
    ),
    ("Acrobot-v1", "a2c"): Recipe(steps=500_000, num_envs=16, normalize=True, settings={}),
    ("Acrobot-v1", "dqn"): _DQN_RECIPE,
    ("LunarLander-v3", "ppo"): Recipe(
        steps=1_000_000,
        num_envs=16,
        settings={
            "n_steps": 1_024,
            "gae_lambda": 0.98,
            "gamma": 0.999,
            "n_epochs": 4,
            "ent_coef": 0.01,
        },
    ),
    ("LunarLander-v3", "a2c"): Recipe(
        steps=200_000,
        num_envs=8,
        settings={"gamma": 0.995, "learning_rate": _make_decay(8.3e-4), "ent_coef": 1e-5},
    ),
    ("LunarLander-v3", "dqn"): _DQN_RECIPE,
    ("Pendulum-v1", "ppo"): Recipe(
        steps=100_000,
        num_envs=4,
        settings={
            "n_steps": 1_024,
            "gamma": 0.9,
            "learning_rate": 1e-3,
            "use_sde": True,
            "sde_sample_freq": 4,
        },
    ),
    ("Pendulum-v1", "sac"): Recipe(steps=20_000, settings={"learning_rate": 1e-3}),
    ("Pendulum-v1", "tqc"): Recipe(steps=20_000, settings={"learning_rate": 1e-3}),
    ("Pendulum-v1", "crossq"): Recipe(
        steps=20_000, settings={"policy_delay": 2, "policy_kwargs": {"net_arch": [256, 256]}}
    ),
    ("HalfCheetah-v4", "sac"): Recipe(steps=1_000_000, settings={"learning_starts": 10_000}),
    ("HalfCheetah-v4", "tqc"): Recipe(steps=1_000_000, settings={"learning_starts": 10_000}),
}

# By algorithm. The README's command for SAC compiles four updates together, and its note on DroQ
# recommends this learning rate for the critics.
_SBX_OFF_POLICY_SETTINGS = {"train_freq": 4, "gradient_steps": 4, "qf_learning_rate": 1e-3}
SBX_OVERRIDES = {"sac": _SBX_OFF_POLICY_SETTINGS, "tqc": _SBX_OFF_POLICY_SETTINGS}
