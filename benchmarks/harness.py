"""Runs training and peers as subprocesses. Training uses the scripts that users run."""

import json
import math
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

BENCHMARKS_DIRECTORY = Path(__file__).resolve().parent
REPOSITORY_ROOT = BENCHMARKS_DIRECTORY.parent

# Unlike the `jaxrl` entry point, this also works where the package is not installed.
JAXRL_COMMAND = (sys.executable, "-P", "-m", "jaxrl")

# Seconds that a process may take to save and exit after SIGTERM.
SHUTDOWN_TIMEOUT = 15

# Flags of a training command, by their keyword names.
type Settings = Mapping[str, object]


class BenchmarkError(RuntimeError):
    """A measurement failed or timed out."""


class DeadlineError(BenchmarkError):
    """A command was stopped at the harness's deadline, or could not start before it."""


class Run(NamedTuple):
    """A training run that has exited. The fields after `directory` are from `summary.json`."""

    directory: Path
    steps: int
    seconds: float
    steps_per_second: float | None
    mean_return: float | None

    def get_rate(self) -> float:
        """Returns agent steps a second after warm-up and compilation."""
        if self.steps_per_second is None:
            raise BenchmarkError(
                f"The run {self.directory.name} ended at step {self.steps:,}, "
                "before any step was timed."
            )
        return self.steps_per_second


@dataclass(frozen=True, kw_only=True)
class Harness:
    """What every suite receives: the command line's options, and methods that run commands.

    Attributes:
        runs_directory: Holds run directories and compilation caches.
        output_directory: Receives results and plots.
        seeds: The seeds of suites that repeat a run.
        has_accelerator: Whether JAX's default device is a GPU or TPU.
        smoke: Whether to run at toy size, which tests a suite and measures nothing.
        peer_python: The interpreter that runs the scripts in `peers/`.
        positions: A file of solved Connect Four positions.
        baseline: A git revision, or a directory that holds its tree.
        rounds: How many times a comparison repeats each measurement.
        precision: jaxrl's `--precision` in same-work comparisons.
        peer_recipes: The recipes that `time-to-target` runs, or None for each task's defaults.
        cutoff: The multiple of jaxrl's time to a target at which a peer is stopped.
        part: The part of the suite to run. An empty string selects all parts.
        source_directory: The source tree that subprocesses import `jaxrl` from.
        cache_directory: JAX's compilation cache. With None, each command gets an empty one, so
            its start-up is that of a first run.
        deadline: The `time.monotonic()` at which a running command gets SIGTERM.
    """

    runs_directory: Path
    output_directory: Path
    seeds: range
    has_accelerator: bool
    smoke: bool
    peer_python: str
    positions: str | None
    baseline: str
    rounds: int
    precision: str
    peer_recipes: Sequence[str] | None
    cutoff: float
    part: str = ""
    source_directory: Path = REPOSITORY_ROOT
    cache_directory: Path | None = None
    deadline: float = math.inf

    def select_parts[Part](self, parts: Mapping[str, Part]) -> list[Part]:
        """Returns the value of `parts` that `part` names, or all values if it is empty."""
        if not self.part:
            return list(parts.values())
        if self.part not in parts:
            raise BenchmarkError(f"Unknown part {self.part!r}. Choose from {', '.join(parts)}.")
        return [parts[self.part]]

    def with_empty_cache(self) -> Self:
        """Returns a harness whose commands share one new compilation cache."""
        return replace(self, cache_directory=self.make_directory("cache"))

    def with_timeout(self, seconds: float) -> Self:
        """Returns a harness whose deadline is at most `seconds` from now."""
        return replace(self, deadline=min(self.deadline, time.monotonic() + seconds))

    def get_output_path(self, name: str, suffix: str) -> Path:
        """Returns the path of a results file. Each part, and a smoke test, has its own."""
        words = [name, self.part, "smoke" if self.smoke else ""]
        return self.output_directory / ("-".join(filter(None, words)) + suffix)

    def make_directory(self, prefix: str) -> Path:
        """Creates an empty directory with a unique name in `runs_directory`."""
        return Path(tempfile.mkdtemp(prefix=f"{prefix}-", dir=self.runs_directory))

    def get_script_command(self, algorithm: str) -> list[object]:
        """Returns the command that runs `experiments/ALGORITHM.py`."""
        return [sys.executable, self.source_directory / "experiments" / f"{algorithm}.py"]

    def start_training(
        self, algorithm: str, settings: Settings, run_directory: Path
    ) -> subprocess.Popen[str]:
        """Starts `algorithm`'s script, and returns without waiting for it."""
        flags = format_flags({**settings, "run_dir": run_directory})
        command = [*self.get_script_command(algorithm), *flags]
        return self._start_process(command, self._make_environment())

    def train(self, algorithm: str, settings: Settings, name: str | None = None) -> Run:
        """Trains until the run ends or `deadline` passes.

        Args:
            algorithm: The name of a script in `experiments/`.
            settings: The script's flags.
            name: The run's directory in `runs_directory`, from which a repeated benchmark
                resumes. With None, the run always starts in a new directory.

        Raises:
            BenchmarkError: The script failed, or timed out before it had started training.
        """
        run_directory = self.runs_directory / name if name else self.make_directory(algorithm)
        process = self.start_training(algorithm, settings, run_directory)
        self._wait_for_exit(process)
        # Training catches SIGTERM, saves, and exits with 128 + SIGTERM.
        if process.returncode not in (0, 128 + signal.SIGTERM):
            raise BenchmarkError(
                f"The run {run_directory.name} exited with status {process.returncode}."
            )
        return read_run(run_directory)

    def time_command(self, command: Sequence[object]) -> float:
        """Returns the wall-clock seconds that `command` takes. Its stdout is discarded."""
        start_time = time.perf_counter()
        self.run_command(command)
        return round(time.perf_counter() - start_time, 2)

    def run_command(self, command: Sequence[object]) -> str:
        """Runs a command that imports jaxrl, and returns its stdout."""
        return self._read_output(command, self._make_environment())

    def run_peer(self, script: str, *arguments: object) -> str:
        """Runs `peers/SCRIPT.py`, and returns the last line of its stdout."""
        script_path = BENCHMARKS_DIRECTORY / "peers" / f"{script}.py"
        # A peer may use another Python version, which cannot read jaxrl's compilation cache.
        environment = dict(os.environ)
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        output = self._read_output([self.peer_python, script_path, *arguments], environment)
        return output.splitlines()[-1]

    def measure_peer_rate(self, script: str, *arguments: object) -> float:
        """Runs `peers/SCRIPT.py`, and returns the steps a second that it prints last."""
        return float(self.run_peer(script, *arguments))

    def _read_output(self, command: Sequence[object], environment: Mapping[str, str]) -> str:
        process = self._start_process(command, environment, stdout=subprocess.PIPE)
        output = self._wait_for_exit(process)
        if process.returncode == 0:
            return output
        command_line = shlex.join(map(str, command))
        if time.monotonic() >= self.deadline:
            raise DeadlineError(f"`{command_line}` timed out.")
        raise BenchmarkError(f"`{command_line}` exited with status {process.returncode}.")

    def _start_process(
        self, command: Sequence[object], environment: Mapping[str, str], stdout: int | None = None
    ) -> subprocess.Popen[str]:
        if time.monotonic() >= self.deadline:
            raise DeadlineError("The deadline passed before this measurement could start.")
        return subprocess.Popen(list(map(str, command)), env=environment, stdout=stdout, text=True)

    def _make_environment(self) -> dict[str, str]:
        """Returns the environment variables of a jaxrl command."""
        # The inherited PYTHONPATH may hold dependencies, but must not supply `jaxrl`.
        import_paths = [str(self.source_directory), str(BENCHMARKS_DIRECTORY)]
        if inherited_paths := os.environ.get("PYTHONPATH"):
            import_paths.append(inherited_paths)
        return os.environ | {
            "PYTHONPATH": os.pathsep.join(import_paths),
            "JAX_COMPILATION_CACHE_DIR": str(self.cache_directory or self.make_directory("cache")),
        }

    def _wait_for_exit(self, process: subprocess.Popen[str]) -> str:
        """Returns the captured stdout. At `deadline`, sends SIGTERM, and later SIGKILL."""
        timeout = self.deadline - time.monotonic() if math.isfinite(self.deadline) else None
        try:
            output, _ = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            process.terminate()
            try:
                output, _ = process.communicate(timeout=SHUTDOWN_TIMEOUT)
            except subprocess.TimeoutExpired:
                process.kill()
                output, _ = process.communicate()
        return output


def format_flags(settings: Settings) -> list[str]:
    """Converts `{"num_envs": 8, "quiet": True}` to `["--num-envs=8", "--quiet"]`."""
    flags = []
    for name, value in settings.items():
        flag = "--" + name.replace("_", "-")
        flags.append(flag if value is True else f"{flag}={value}")
    return flags


def read_run(run_directory: Path) -> Run:
    """Reads a run's `summary.json`."""
    summary_path = run_directory / "summary.json"
    if not summary_path.exists():
        raise BenchmarkError(f"The run {run_directory.name} was stopped before its first step.")
    summary = json.loads(summary_path.read_text())
    return Run(
        directory=run_directory,
        steps=summary["steps"],
        seconds=summary["seconds"],
        steps_per_second=summary["steps_per_second"],
        mean_return=summary["mean_return"],
    )
