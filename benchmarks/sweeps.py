"""Sweeps over seeds as whole commands: beside one run, a process for each core, and a peer."""

import os
import statistics
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness import JAXRL_COMMAND, Harness, Settings, format_flags, read_run
from results import Result

CACHE_STATES = ("empty", "warm")
SMOKE_SEED_COUNT = 2
SMOKE_STEPS = 1_200


class Sweep(NamedTuple):
    """Runs of an algorithm's default preset, for `steps` agent steps with each seed."""

    algorithm: str
    env: str
    steps: int
    seed_count: int

    def get_settings(self) -> Settings:
        """Returns the flags that all of its runs share."""
        return {"env": self.env, "steps": self.steps, "quiet": True}


class CommandTiming(NamedTuple):
    """A command's wall-clock seconds, and the run directories that it wrote."""

    seconds: float
    run_directories: Sequence[Path]

    def read_run_rate(self) -> float:
        """Returns the median run's own agent steps a second, without start-up."""
        return statistics.median(read_run(path).get_rate() for path in self.run_directories)


def measure_sweeps(harness: Harness) -> Iterator[Result]:
    """Measures each sweep. Its trials evaluate, save and plot as any run does."""
    parts = {
        "ppo": (_compare_with_sb3, Sweep("ppo", "Acrobot-v1", 200_000, 32)),
        "rainbow": (_compare_with_processes, Sweep("rainbow", "Acrobot-v1", 10_000, 8)),
        "sac": (_compare_with_processes, Sweep("sac", "Pendulum-v1", 12_000, 8)),
        "compiled-ppo": (_compare_with_one_run, Sweep("ppo", "gymnax:CartPole-v1", 100_000, 32)),
        "compiled-dqn": (_compare_with_one_run, Sweep("dqn", "gymnax:CartPole-v1", 30_000, 32)),
    }
    for compare, sweep in harness.select_parts(parts):
        if harness.smoke:
            sweep = sweep._replace(steps=SMOKE_STEPS, seed_count=SMOKE_SEED_COUNT)
        yield from compare(harness, sweep)


def time_run(harness: Harness, algorithm: str, settings: Settings) -> CommandTiming:
    """Times `jaxrl train`."""
    run_directory = harness.make_directory("single")
    flags = format_flags({**settings, "run_dir": run_directory})
    seconds = harness.time_command([*JAXRL_COMMAND, "train", algorithm, *flags])
    return CommandTiming(seconds, [run_directory])


def time_sweep(
    harness: Harness, algorithm: str, settings: Settings, seed_count: int
) -> CommandTiming:
    """Times `jaxrl sweep` over seeds from 0 to `seed_count - 1`."""
    output_directory = harness.make_directory("sweep")
    flags = format_flags({**settings, "out": output_directory})
    command = [*JAXRL_COMMAND, "sweep", algorithm, *flags, "--seed", *range(seed_count)]
    seconds = harness.time_command(command)
    return CommandTiming(seconds, [path.parent for path in output_directory.rglob("summary.json")])


def _compare_with_one_run(
    harness: Harness, sweep: Sweep
) -> Generator[Result, None, dict[str, CommandTiming]]:
    """Each side runs with an empty compilation cache, and again with that cache."""
    run_harness = harness.with_empty_cache()
    sweep_harness = harness.with_empty_cache()
    settings = sweep.get_settings()
    timings = {}
    for cache in CACHE_STATES:
        labels = {**sweep._asdict(), "cache": cache}
        run_seconds = time_run(run_harness, sweep.algorithm, settings).seconds
        yield Result(labels, {"one run s": run_seconds})
        timing = time_sweep(sweep_harness, sweep.algorithm, settings, sweep.seed_count)
        ratio = round(timing.seconds / run_seconds, 2)
        yield Result(labels, {"sweep s": timing.seconds, "sweep / one run": ratio})
        timings[cache] = timing
    return timings


def _compare_with_sb3(harness: Harness, sweep: Sweep) -> Iterator[Result]:
    """Times one wave of Stable-Baselines3 processes, one for each core, and scales it to all seeds.

    The estimate counts start-up once, as if each process went on to train further seeds.
    """
    timings = yield from _compare_with_one_run(harness, sweep)
    config_path = timings["warm"].run_directories[0] / "config.json"
    process_count = min(len(os.sched_getaffinity(0)), sweep.seed_count)
    run_trial = partial(harness.run_peer, "sb3_ppo_trial", config_path)
    start_time = time.perf_counter()
    with ThreadPoolExecutor(process_count) as executor:
        training_seconds = list(map(float, executor.map(run_trial, range(process_count))))
    wave_seconds = time.perf_counter() - start_time
    remaining_waves = sweep.seed_count / process_count - 1
    scaled_seconds = wave_seconds + remaining_waves * statistics.fmean(training_seconds)
    for cache, timing in timings.items():
        metrics = {
            f"SB3 s, one wave of {process_count}": round(wave_seconds, 1),
            "SB3 s, scaled": round(scaled_seconds),
            "SB3 / sweep": round(scaled_seconds / timing.seconds, 2),
        }
        yield Result({**sweep._asdict(), "cache": cache}, metrics)


def _compare_with_processes(harness: Harness, sweep: Sweep) -> Iterator[Result]:
    """Compares vectorized trials with `--group-size 1`. Both start with an empty cache."""
    labels = sweep._asdict()
    settings = sweep.get_settings()
    grouped_settings = {**settings, "group_size": sweep.seed_count}
    grouped = time_sweep(harness, sweep.algorithm, grouped_settings, sweep.seed_count)
    yield Result(labels, {"vectorized s": grouped.seconds})
    separate = time_sweep(harness, sweep.algorithm, {**settings, "group_size": 1}, sweep.seed_count)
    metrics = {
        "--group-size 1 s": separate.seconds,
        "speedup": round(separate.seconds / grouped.seconds, 2),
    }
    yield Result(labels, metrics)
