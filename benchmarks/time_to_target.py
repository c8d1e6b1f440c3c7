"""Whole-command time to a target return, beside Stable-Baselines3 and SBX.

Each library has its own recommended settings, and all stop when the mean return of the last 20
training episodes reaches the target. A time runs from launch to exit, with an empty compilation
cache. jaxrl's includes its checkpoint, evaluation and plot, which the peers omit.

A run is stopped once it cannot affect the comparison, and its time is then a lower bound.
"""

import json
import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from curves import find_time_to_score
from harness import BenchmarkError, DeadlineError, Harness, format_flags, read_run
from results import Result

# Any policy reaches it as soon as there are 20 episodes.
SMOKE_TARGET_RETURN = -10_000


class Task(NamedTuple):
    """An environment, its target return, and each library's algorithm for it.

    Attributes:
        env: The environment's id in all libraries.
        target_return: The return at which training stops.
        algorithm: jaxrl's algorithm, which runs with its default preset.
        peer_recipes: The default recipes of `peers/zoo_recipes.py`, likely the quickest first.
        seed_count: An odd number of seeds.
        repeats_with_cache: Whether jaxrl's median seed runs again with a warm cache.
    """

    env: str
    target_return: float
    algorithm: str
    peer_recipes: Sequence[str]
    seed_count: int = 5
    repeats_with_cache: bool = True


# The targets of the first three are Gymnasium's reward thresholds.
TASKS = {
    "CartPole": Task("CartPole-v1", 475, "ppo", ["sb3-ppo", "sbx-ppo"]),
    "Acrobot": Task("Acrobot-v1", -100, "ppo", ["sbx-ppo", "sb3-ppo"]),
    "LunarLander": Task("LunarLander-v3", 200, "ppo", ["sbx-ppo", "sb3-ppo"]),
    "Pendulum": Task("Pendulum-v1", -200, "sac", ["sbx-sac", "sb3-ppo"]),
    "HalfCheetah": Task(
        "HalfCheetah-v4",
        5_000,
        "sac",
        ["sbx-sac", "sb3-sac"],
        seed_count=3,
        repeats_with_cache=False,
    ),
}


class Timing(NamedTuple):
    """One seed's run. Timings sort by `seconds`, and at equal seconds a lower bound is last.

    Attributes:
        seconds: The time to the target; infinite if training ended below it.
        is_lower_bound: Whether the run was stopped after `seconds`.
        seed: The run's seed.
        steps: Agent steps at the end, or None if the run was stopped.
    """

    seconds: float
    is_lower_bound: bool
    seed: int
    steps: int | None = None

    def format_seconds(self, unit_seconds: float = 1.0) -> str:
        """Returns `seconds / unit_seconds`, marked if it is a lower bound."""
        if math.isinf(self.seconds):
            return "not reached"
        prefix = ">" if self.is_lower_bound else ""
        return f"{prefix}{self.seconds / unit_seconds:.2f}"


class Outcome(NamedTuple):
    """The end of a run that was not stopped."""

    steps: int
    is_target_reached: bool


type Trainer = Callable[[Harness, int], Outcome]


def compare_times_to_target(harness: Harness) -> Iterator[Result]:
    """Compares jaxrl's median time on each task with that of the quickest peer."""
    for task in harness.select_parts(TASKS):
        if harness.smoke:
            task = task._replace(target_return=SMOKE_TARGET_RETURN, seed_count=1)
        yield from _compare_task(harness, task)


def _compare_task(harness: Harness, task: Task) -> Iterator[Result]:
    cache_directories = [harness.make_directory("cache") for _ in range(task.seed_count)]
    train_jaxrl = partial(_train_jaxrl, task, cache_directories)
    name = f"jaxrl-{task.algorithm}"
    median = yield from _measure_median(harness, task, name, train_jaxrl, timeout=math.inf)
    if math.isinf(median.seconds):
        raise BenchmarkError(f"Most of jaxrl's runs on {task.env} ended below the target.")
    summary_labels = {"env": task.env, "target": task.target_return}
    summary: dict[str, object] = {"jaxrl s": median.format_seconds()}
    if task.repeats_with_cache:
        # A seed determines a run, so the same seed is the median with a warm cache.
        warm_timing = _time_run(harness, train_jaxrl, median.seed, timeout=math.inf)
        summary["jaxrl s, warm cache"] = warm_timing.format_seconds()
    yield Result(summary_labels, summary)

    timeout = math.inf if harness.smoke else harness.cutoff * median.seconds
    peer_medians = []
    for recipe in task.peer_recipes if harness.peer_recipes is None else harness.peer_recipes:
        train_peer = partial(_train_peer, task, recipe)
        peer_median = yield from _measure_median(harness, task, recipe, train_peer, timeout)
        peer_medians.append(peer_median)
        quickest = min(peer_medians)
        metrics = {
            "quickest peer s": quickest.format_seconds(),
            "ratio": quickest.format_seconds(unit_seconds=median.seconds),
        }
        yield Result(summary_labels, metrics)
        if not harness.smoke:
            timeout = min(timeout, quickest.seconds)


def _measure_median(
    harness: Harness, task: Task, name: str, train: Trainer, timeout: float
) -> Generator[Result, None, Timing]:
    """Runs seeds in turn, each for at most `timeout` seconds, and returns the median timing."""
    labels = {"env": task.env, "recipe": name}
    median_index = task.seed_count // 2
    timings = []
    for seed in range(task.seed_count):
        timings.append(_time_run(harness, train, seed, timeout))
        metrics = {
            "seconds": [timing.format_seconds() for timing in timings],
            "steps": [timing.steps for timing in timings],
        }
        yield Result(labels, metrics)
        if len(timings) > median_index:
            # The median is at most this, so a longer run cannot change it.
            timeout = min(timeout, sorted(timings)[median_index].seconds)
        failures = [
            timing for timing in timings if timing.is_lower_bound or math.isinf(timing.seconds)
        ]
        if len(failures) > median_index:
            # The other seeds are a minority, whatever their times.
            median = min(failures)
            break
    else:
        median = sorted(timings)[median_index]
    yield Result(labels, {"median s": median.format_seconds()})
    return median


def _time_run(harness: Harness, train: Trainer, seed: int, timeout: float) -> Timing:
    start_time = time.perf_counter()
    try:
        outcome = train(harness.with_timeout(timeout), seed)
    except DeadlineError:
        return Timing(timeout, is_lower_bound=True, seed=seed)
    seconds = time.perf_counter() - start_time if outcome.is_target_reached else math.inf
    return Timing(seconds, is_lower_bound=False, seed=seed, steps=outcome.steps)


def _train_jaxrl(
    task: Task, cache_directories: Sequence[Path], harness: Harness, seed: int
) -> Outcome:
    harness = replace(harness, cache_directory=cache_directories[seed])
    run_directory = harness.make_directory("target")
    settings = {
        "env": task.env,
        "seed": seed,
        "stop_at_return": task.target_return,
        "quiet": True,
        "run_dir": run_directory,
    }
    harness.run_command([*harness.get_script_command(task.algorithm), *format_flags(settings)])
    run = read_run(run_directory)
    time_to_score = find_time_to_score(run_directory, task.target_return)
    return Outcome(run.steps, is_target_reached=time_to_score["steps"] is not None)


def _train_peer(task: Task, recipe: str, harness: Harness, seed: int) -> Outcome:
    flags = format_flags({"seed": seed, "target_return": task.target_return})
    record = json.loads(harness.run_peer("zoo_to_target", recipe, task.env, *flags))
    return Outcome(record["steps"], is_target_reached=record["reached"])
