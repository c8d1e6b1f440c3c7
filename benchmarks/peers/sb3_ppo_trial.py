"""One trial of a sweep: Stable-Baselines3's PPO on one core, with a jaxrl run's hyperparameters.

Prints the seconds that training took, without start-up. It evaluates and saves nothing.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import torch
from sb3_support import ResettingEnvPoolVecEnv
from stable_baselines3 import PPO
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize


def build_model(config: dict[str, Any], seed: int) -> PPO:
    """Translates the `config` of a jaxrl run's `config.json`."""
    env = VecNormalize(
        ResettingEnvPoolVecEnv(config["env"], config["num_envs"], num_threads=1, seed=seed),
        norm_obs=config["normalize_observations"],
        norm_reward=config["normalize_rewards"],
        gamma=config["gamma"],
    )
    learning_rate = LinearSchedule(
        config["learning_rate"],
        end=config["learning_rate"] * config["learning_rate_end_factor"],
        end_fraction=config["learning_rate_steps"] / config["steps"],
    )
    return PPO(
        "MlpPolicy",
        env,
        learning_rate=learning_rate,
        n_steps=config["rollout_length"],
        batch_size=config["rollout_length"] * config["num_envs"] // config["minibatches"],
        n_epochs=config["epochs"],
        gamma=config["gamma"],
        gae_lambda=config["gae_lambda"],
        clip_range=config["clip"],
        normalize_advantage=config["normalize_advantages"],
        ent_coef=config["entropy_weight"] * config["entropy_end_factor"],  # it has no schedule
        vf_coef=config["value_weight"],
        max_grad_norm=config["max_grad_norm"],
        policy_kwargs={
            "net_arch": [config["hidden_size"]] * 2,
            "optimizer_kwargs": {"fused": True, "eps": config["optimizer_epsilon"]},
        },
        seed=seed,
        device="cpu",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config_path", type=Path, help="a jaxrl run's config.json")
    parser.add_argument("seed", type=int)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    config = json.loads(arguments.config_path.read_text())["config"]
    model = build_model(config, arguments.seed)
    start_time = time.perf_counter()
    model.learn(config["steps"])
    print(time.perf_counter() - start_time)


if __name__ == "__main__":
    main()
