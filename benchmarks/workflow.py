"""Whole commands, as a user waits for them: start-up, and memory over a long run."""

import contextlib
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import psutil
from harness import JAXRL_COMMAND, BenchmarkError, Harness, format_flags, read_run
from results import Result

# The default run, which is stopped at its first step.
PRINT_FIRST_STEP_TIME = """
import sys, time, jaxrl

class FirstStepCallback(jaxrl.Callback):
    def on_step(self, run, log):
        print(time.time())
        run.request_stop()

settings = {"eval_episodes": 0, "quiet": True, "run_dir": sys.argv[1]}
jaxrl.train("rainbow", "Pong", callbacks=[FirstStepCallback()], **settings)
"""

MEMORY_STEPS = 1_000_000
MEMORY_INTERVAL_COUNT = 5


def measure_startup(harness: Harness) -> Iterator[Result]:
    """Measures the seconds from the start of Rainbow on Pong to its first step, imports included.

    The first start has an empty compilation cache. The second start is the median of `rounds`
    starts with that cache.
    """
    commands = {
        "script": harness.get_script_command("rainbow"),
        "command": [*JAXRL_COMMAND, "train", "rainbow"],
    }
    for interface, command in commands.items():
        metrics = _time_starts(harness, partial(_time_command_start, command=command))
        metrics["--help s"] = harness.time_command([*command, "--help"])
        yield Result({"interface": interface}, metrics)
    metrics = _time_starts(harness, _time_library_start)
    yield Result({"interface": "library"}, {**metrics, "--help s": None})


def _time_starts(harness: Harness, time_start: Callable[[Harness], float]) -> dict[str, float]:
    harness = harness.with_empty_cache()
    first_seconds = time_start(harness)
    second_seconds = statistics.median(time_start(harness) for _ in range(harness.rounds))
    return {"first start s": round(first_seconds, 2), "second start s": round(second_seconds, 2)}


def _time_command_start(harness: Harness, command: Sequence[object]) -> float:
    """Reads the run's own timer. It omits what precedes `main`, which is less than `--help`."""
    run_directory = harness.make_directory("start")
    settings = {"env": "Pong", "steps": 1, "eval_episodes": 0, "quiet": True}
    harness.run_command([*command, *format_flags({**settings, "run_dir": run_directory})])
    return read_run(run_directory).seconds


def _time_library_start(harness: Harness) -> float:
    """Counts from the launch of the interpreter."""
    command = [sys.executable, "-P", "-c", PRINT_FIRST_STEP_TIME, harness.make_directory("start")]
    launch_time = time.time()
    first_step_time = float(harness.run_command(command).split()[0])
    return first_step_time - launch_time


def measure_memory(harness: Harness) -> Iterator[Result]:
    """Measures the default Rainbow's peak resident memory in each fifth of a million steps."""
    steps = 5_000 if harness.smoke else MEMORY_STEPS
    interval_steps = steps // MEMORY_INTERVAL_COUNT
    run_directory = harness.make_directory("memory")
    settings = {"env": "Pong", "steps": steps, "checkpoint_seconds": 15}
    process = harness.start_training("rainbow", settings, run_directory)
    peak_gigabytes = [0.0] * MEMORY_INTERVAL_COUNT
    while process.poll() is None:
        # The summary is absent during start-up, and afterwards has the last checkpoint's step.
        with contextlib.suppress(BenchmarkError):
            index = min(read_run(run_directory).steps // interval_steps, MEMORY_INTERVAL_COUNT - 1)
            gigabytes = round(psutil.Process(process.pid).memory_info().rss / 1e9, 2)
            if gigabytes > peak_gigabytes[index]:
                peak_gigabytes[index] = gigabytes
                yield Result({"up to step": (index + 1) * interval_steps}, {"GB": gigabytes})
        time.sleep(1)
    if process.returncode != 0:
        raise BenchmarkError(
            f"The run {run_directory.name} exited with status {process.returncode}."
        )
