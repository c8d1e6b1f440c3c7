"""How many seeds of each default preset end at a task's threshold, by their last evaluation."""

import statistics
from collections.abc import Iterator

from curves import read_last_evaluation
from harness import Harness
from results import Result
from sweeps import SMOKE_SEED_COUNT, SMOKE_STEPS, time_sweep

SEED_COUNT = 16

# Gymnasium's reward thresholds, except Pendulum's, and the optimal returns of `deceptive_envs`.
DISCRETE_THRESHOLDS = {
    "CartPole-v1": 475,
    "Acrobot-v1": -100,
    "LunarLander-v3": 200,
    "deceptive_envs:Chain": 430,
    "deceptive_envs:Lock": 10,
    "deceptive_envs:Delay": 10,
}
CONTINUOUS_THRESHOLDS = {"Pendulum-v1": -200}

DISCRETE_ALGORITHMS = ("ppo", "a2c", "impala", "pqn", "rainbow", "dqn", "bbf", "r2d2")
CONTINUOUS_ALGORITHMS = ("ppo", "a2c", "impala", "sac", "td3", "ddpg", "crossq")


def measure_reliability(harness: Harness) -> Iterator[Result]:
    """Sweeps each algorithm over seeds on each task. A part is named like `ppo-CartPole`."""
    parts = {}
    for algorithms, thresholds in (
        (DISCRETE_ALGORITHMS, DISCRETE_THRESHOLDS),
        (CONTINUOUS_ALGORITHMS, CONTINUOUS_THRESHOLDS),
    ):
        for algorithm in algorithms:
            for env, threshold in thresholds.items():
                task_name = env.rpartition(":")[2].partition("-")[0]
                parts[f"{algorithm}-{task_name}"] = (algorithm, env, threshold)
    for algorithm, env, threshold in harness.select_parts(parts):
        yield _count_successful_seeds(harness, algorithm, env, threshold)


def _count_successful_seeds(harness: Harness, algorithm: str, env: str, threshold: float) -> Result:
    settings: dict[str, object] = {"env": env, "eval_every": 0, "quiet": True}
    if harness.smoke:
        settings["steps"] = SMOKE_STEPS
    seed_count = SMOKE_SEED_COUNT if harness.smoke else SEED_COUNT
    timing = time_sweep(harness, algorithm, settings, seed_count)
    returns = sorted(map(read_last_evaluation, timing.run_directories))
    metrics = {
        "seeds at the threshold": f"{sum(x >= threshold for x in returns)} of {seed_count}",
        "lowest": round(returns[0], 1),
        "median": round(statistics.median(returns), 1),
        "seconds": timing.seconds,
    }
    return Result({"agent": algorithm, "env": env, "threshold": threshold}, metrics)
