"""This source tree beside an earlier one: speed, identical returns, and `--help` latency."""

import compileall
import io
import itertools
import statistics
import subprocess
import tarfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from curves import read_episodes
from harness import REPOSITORY_ROOT, BenchmarkError, Harness, Settings
from results import Result
from timing import compare_rates

from jaxrl.algorithms.registry import get_preset_settings
from jaxrl.storage.run_record import read_run_record

# On two cores, three rounds of both trees take about 4 minutes.
PONG_CPU_STEPS = 25_000
PONG_ACCELERATOR_STEPS = 50_000
PONG_SMOKE_SETTINGS = {"steps": 1_024, "warmup_steps": 512}

HELP_ROUNDS = 5

# Presets have changed in these, so the working tree takes the values of the baseline's run.
RETUNED_SETTINGS = """batch_size entropy_end_factor entropy_steps entropy_weight gae_lambda gamma
    learning_rate minibatches policy_delay rollout_length steps_per_update"""

# Each run learns for several episodes, so a difference in an update changes later returns.
SEEDED_RUNS: list[tuple[str, Settings]] = [
    ("rainbow", {"env": "CartPole-v1", "steps": 4_000}),
    ("ppo", {"env": "CartPole-v1", "steps": 10_000}),
    ("sac", {"env": "Pendulum-v1", "steps": 1_700, "warmup_steps": 500}),
    ("ppo", {"env": "gymnax:CartPole-v1", "steps": 20_000}),
]


def compare_with_baseline(harness: Harness) -> Iterator[Result]:
    """Runs the same commands in this tree and in `harness.baseline`, alternating the two."""
    current = harness.with_empty_cache()
    baseline = replace(
        harness,
        source_directory=_get_baseline_directory(harness),
        cache_directory=harness.make_directory("cache"),
    )
    for tree in (current, baseline):
        # An export has no bytecode, and with PYTHONDONTWRITEBYTECODE it would never get any.
        compileall.compile_dir(tree.source_directory / "jaxrl", quiet=1)
    yield from _compare_pong_rates(current, baseline)
    yield from _compare_returns(current, baseline)
    yield from _compare_help_latency(current, baseline)


def _get_baseline_directory(harness: Harness) -> Path:
    """Returns `harness.baseline` if it is a directory, and otherwise exports that revision."""
    directory = Path(harness.baseline).resolve()
    if not directory.is_dir():
        directory = harness.make_directory("baseline")
        _export_revision(harness.baseline, directory)
    # Without this file, the baseline's scripts would import the installed package.
    if not (directory / "jaxrl" / "__init__.py").exists():
        raise BenchmarkError(
            f"--baseline {harness.baseline} has no jaxrl/__init__.py. "
            "Name the root of a jaxrl source tree."
        )
    return directory


def _export_revision(revision: str, directory: Path) -> None:
    command = ["git", "archive", "--end-of-options", revision]
    result = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True)
    if result.returncode != 0:
        raise BenchmarkError(
            f"--baseline {revision} is neither a directory nor a revision that git can export: "
            f"{result.stderr.decode().strip()}"
        )
    with tarfile.open(fileobj=io.BytesIO(result.stdout)) as archive:
        archive.extractall(directory, filter="data")


def _compare_pong_rates(current: Harness, baseline: Harness) -> Iterator[Result]:
    measurements = {
        "current steps/s": partial(_measure_pong_rate, current),
        "baseline steps/s": partial(_measure_pong_rate, baseline),
    }
    labels = {"command": "rainbow.py --env Pong", "baseline": current.baseline}
    return compare_rates(labels, measurements, current.rounds)


def _measure_pong_rate(harness: Harness) -> float:
    steps = PONG_ACCELERATOR_STEPS if harness.has_accelerator else PONG_CPU_STEPS
    settings = {"env": "Pong", "steps": steps, "eval_episodes": 0, "quiet": True}
    if harness.smoke:
        settings |= PONG_SMOKE_SETTINGS
    return harness.train("rainbow", settings).get_rate()


def _compare_returns(current: Harness, baseline: Harness) -> Iterator[Result]:
    for algorithm, settings in SEEDED_RUNS:
        baseline_directory = _train_seeded(baseline, algorithm, settings)
        retuned_values = _read_retuned_values(baseline_directory, algorithm)
        current_directory = _train_seeded(current, algorithm, {**settings, **retuned_values})
        baseline_returns = _read_returns(baseline_directory)
        current_returns = _read_returns(current_directory)
        metrics = {
            "current episodes": len(current_returns),
            "baseline episodes": len(baseline_returns),
            "same returns": current_returns == baseline_returns,
            "first different episode": _find_first_difference(current_returns, baseline_returns),
        }
        yield Result({"agent": algorithm, "env": settings["env"]}, metrics)


def _train_seeded(harness: Harness, algorithm: str, settings: Settings) -> Path:
    # A seed determines a run only on a CPU.
    fixed_settings = {"seed": 0, "device": "cpu", "eval_episodes": 0, "quiet": True}
    return harness.train(algorithm, {**settings, **fixed_settings}).directory


def _read_retuned_values(run_directory: Path, algorithm: str) -> Settings:
    stored = read_run_record(run_directory).settings
    preset = get_preset_settings(algorithm, stored["preset"])
    names = stored.keys() & RETUNED_SETTINGS.split()
    return {name: stored[name] for name in names if stored[name] != preset[name]}


def _read_returns(run_directory: Path) -> list[float]:
    returns = read_episodes(run_directory)["return"].tolist()
    if not returns:
        raise BenchmarkError(f"The run {run_directory.name} finished no episode to compare.")
    return returns


def _find_first_difference(left: list[float], right: list[float]) -> int | None:
    for index, (left_value, right_value) in enumerate(itertools.zip_longest(left, right)):
        if left_value != right_value:
            return index
    return None


def _compare_help_latency(current: Harness, baseline: Harness) -> Iterator[Result]:
    current_seconds = []
    baseline_seconds = []
    for _ in range(HELP_ROUNDS):
        current_seconds.append(_time_help(current))
        baseline_seconds.append(_time_help(baseline))
    metrics = {
        "current median s": statistics.median(current_seconds),
        "baseline median s": statistics.median(baseline_seconds),
    }
    yield Result({"command": "rainbow.py --help"}, metrics)


def _time_help(harness: Harness) -> float:
    return harness.time_command([*harness.get_script_command("rainbow"), "--help"])
