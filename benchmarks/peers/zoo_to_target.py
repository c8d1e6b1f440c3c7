"""Trains Stable-Baselines3 or SBX on its recommended settings, until it reaches a target return.

Prints the agent steps, and whether the target was reached, as JSON. It evaluates and saves nothing.
"""

import argparse
import importlib
import json
import statistics
from collections import deque
from typing import Any

import torch
from sb3_support import ResettingEnvPoolVecEnv
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, VecNormalize
from zoo_recipes import SBX_OVERRIDES, ZOO_RECIPES, Recipe

LIBRARY_MODULES = {"sb3": "stable_baselines3", "sbx": "sbx"}
RECENT_EPISODES = 20


class StopAtReturn(BaseCallback):
    """Stops once the mean return of the last `RECENT_EPISODES` training episodes is the target."""

    def __init__(self, target_return: float) -> None:
        super().__init__()
        self.is_target_reached = False
        self._target_return = target_return
        self._returns: deque[float] = deque(maxlen=RECENT_EPISODES)

    def _on_step(self) -> bool:
        returns = [
            float(info["episode"]["r"]) for info in self.locals["infos"] if "episode" in info
        ]
        self._returns.extend(returns)
        if returns and len(self._returns) == RECENT_EPISODES:
            self.is_target_reached = statistics.fmean(self._returns) >= self._target_return
        return not self.is_target_reached


def make_env(env_id: str, recipe: Recipe, seed: int) -> VecEnv:
    """Returns Gymnasium's environments, as in the zoo, or EnvPool's where those are faster."""
    # EnvPool costs about 60 microseconds a call, so it needs a batch of slow steps to gain.
    has_slow_batch = env_id in ("Acrobot-v1", "LunarLander-v3") and recipe.num_envs > 1
    if has_slow_batch or env_id == "HalfCheetah-v4":
        pool_seed = seed * recipe.num_envs  # environment i gets `pool_seed + i`
        env = VecMonitor(ResettingEnvPoolVecEnv(env_id, recipe.num_envs, seed=pool_seed))
    else:
        env = make_vec_env(env_id, recipe.num_envs, seed)
    return VecNormalize(env) if recipe.normalize else env


def build_model(library: str, algorithm: str, env: VecEnv, recipe: Recipe, seed: int) -> Any:
    """Adds to `recipe` only SBX's recommendations, and options that make PyTorch faster."""
    settings = dict(recipe.settings)
    if library == "sbx":
        settings |= SBX_OVERRIDES.get(algorithm, {})
    elif algorithm != "a2c":  # RMSprop has no fused form
        epsilon = 1e-5 if algorithm == "ppo" else 1e-8  # each algorithm's default
        optimizer = {"optimizer_kwargs": {"fused": True, "eps": epsilon}}
        settings["policy_kwargs"] = settings.get("policy_kwargs", {}) | optimizer
    if algorithm in ("a2c", "ppo"):
        torch.set_num_threads(1)  # layers of 64 units are too small to share between threads
    module = importlib.import_module(LIBRARY_MODULES[library])
    model_class = getattr(module, "CrossQ" if algorithm == "crossq" else algorithm.upper())
    return model_class("MlpPolicy", env, seed=seed, **settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", help="LIBRARY-ALGORITHM, such as sb3-ppo or sbx-sac")
    parser.add_argument("env")
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--target-return", type=float, required=True)
    arguments = parser.parse_args()
    library, _, algorithm = arguments.recipe.partition("-")
    recipe = ZOO_RECIPES.get((arguments.env, algorithm))
    if recipe is None or library not in LIBRARY_MODULES:
        parser.error(f"zoo_recipes.py has no recipe {arguments.recipe} for {arguments.env}")

    env = make_env(arguments.env, recipe, arguments.seed)
    model: BaseAlgorithm = build_model(library, algorithm, env, recipe, arguments.seed)
    callback = StopAtReturn(arguments.target_return)
    model.learn(recipe.steps, callback)
    print(json.dumps({"steps": model.num_timesteps, "reached": callback.is_target_reached}))


if __name__ == "__main__":
    main()
