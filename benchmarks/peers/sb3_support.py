"""What the Stable-Baselines3 and SBX scripts share: an EnvPool adapter, and timing."""

import time
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv


class EnvPoolVecEnv(VecEnv):
    """EnvPool behind Stable-Baselines3's interface. It is faster than that library's own."""

    def __init__(self, task_id: str, num_envs: int, **options: Any) -> None:
        import envpool  # slow to import, and not every script uses it

        self.pool = envpool.make_gymnasium(task_id, num_envs=num_envs, **options)
        super().__init__(num_envs, self.pool.observation_space, self.pool.action_space)

    def reset(self) -> np.ndarray:
        observation, _ = self.pool.reset()
        return observation

    def step_async(self, actions: np.ndarray) -> None:
        self.pool.send(actions)

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observation, reward, terminated, truncated, _ = self.pool.recv()
        infos = [{} for _ in range(self.num_envs)]
        return observation, reward, terminated | truncated, infos

    def get_attr(self, *_: object) -> list[None]:
        return [None] * self.num_envs

    def env_is_wrapped(self, *_: object) -> list[bool]:
        return [False] * self.num_envs

    def _do_nothing(self, *_: object) -> None:
        """Implements the abstract methods that training never calls."""

    close = set_attr = env_method = _do_nothing


class ResettingEnvPoolVecEnv(EnvPoolVecEnv):
    """Resets in the step that ends an episode, which Stable-Baselines3's targets assume.

    EnvPool resets in the following step. That does not affect a rate, but would affect learning.
    """

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observation, reward, terminated, truncated, _ = self.pool.recv()
        done = terminated | truncated
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        if done.any():
            env_ids = np.flatnonzero(done).astype(np.int32)
            for env_id in env_ids:
                infos[env_id]["terminal_observation"] = observation[env_id].copy()
                infos[env_id]["TimeLimit.truncated"] = not terminated[env_id]
            reset_observation, reset_info = self.pool.reset(env_ids)
            observation[reset_info["env_id"]] = reset_observation
        return observation, reward, done, infos


def measure_rate(model: BaseAlgorithm, warmup_steps: int, timed_steps: int) -> float:
    """Returns agent steps a second, after a warm-up that includes the first updates."""
    model.learn(warmup_steps + 2 * model.n_envs)
    start_steps = model.num_timesteps
    start_time = time.perf_counter()
    model.learn(timed_steps, reset_num_timesteps=False)
    return (model.num_timesteps - start_steps) / (time.perf_counter() - start_time)
