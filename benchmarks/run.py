"""Run benchmark suites on JAX's default device, and write JSON and a table for each.

python benchmarks/run.py                 # kernels, speed, and one seed of Pong
python benchmarks/run.py pong games      # suites by name
python benchmarks/run.py sweep:ppo       # one part of a suite, with its own results file
python benchmarks/run.py release         # this tree beside the last release
python benchmarks/run.py accelerator     # all GPU goals, within 10 minutes
python benchmarks/run.py speed --smoke   # any suite at toy size, to test it
python benchmarks/run.py dqn-peers --peer-python .venv-peers/bin/python
"""

import argparse
import multiprocessing
import pkgutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

from harness import REPOSITORY_ROOT, BenchmarkError, Harness
from results import Result, ResultWriter
from timing import ROUNDS

type Suite = Callable[[Harness], Iterator[Result]]

# Each suite is imported in a process of its own, so that this one never initializes a JAX backend
# and holds no accelerator memory.
SUITES = {
    "release": "release:compare_with_baseline",
    "accelerator": "accelerator:measure_accelerator",
    "speed": "speed:measure_presets",
    "start": "workflow:measure_startup",
    "sweep": "sweeps:measure_sweeps",
    "time-to-target": "time_to_target:compare_times_to_target",
    "overlap": "overlap:measure_overlap",
    "memory": "workflow:measure_memory",
    "interfaces": "interfaces:measure_interfaces",
    "large-tables": "large_tables:measure_peak_memory",
    "kernels": "kernels:compare_kernels",
    "replay": "replay:measure_full_replay",
    "buffers": "buffers:measure_buffers",
    "dqn-peers": "speed:compare_dqn_peers",
    "actor-critic-peers": "speed:compare_actor_critic_peers",
    "impala-peers": "speed:compare_impala_peers",
    "compiled-peers": "compiled:compare_with_rejax",
    "pong": "learning:measure_pong",
    "games": "learning:measure_games",
    "data-efficient": "learning:measure_data_efficient",
    "pong-on-policy": "learning:measure_pong_on_policy",
    "cartpole": "learning:measure_cartpole",
    "scores": "learning:measure_scores",
    "reliability": "reliability:measure_reliability",
    "ray-scores": "learning:measure_ray_scores",
    "scaling": "ray_actors:measure_scaling",
    "capacity": "ray_actors:measure_learner_capacity",
    "connect-four": "alphazero:measure_connect_four",
    "search": "alphazero:compare_search",
}
SUITES_WITH_PARTS = {
    "accelerator",
    "sweep",
    "time-to-target",
    "overlap",
    "reliability",
    "dqn-peers",
    "actor-critic-peers",
    "compiled-peers",
}
DEFAULT_SUITES = ["kernels", "speed", "pong"]
DEFAULT_BASELINE = "97991c7"  # release 0.1.0
DEFAULT_CUTOFF = 2.5
SEED_COUNT = 3


def main() -> None:
    arguments = parse_arguments()
    arguments.out.mkdir(parents=True, exist_ok=True)
    # Spawned processes inherit this, and so measure this tree whether or not it is installed.
    sys.path.insert(0, str(REPOSITORY_ROOT))
    spawn_context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        ProcessPoolExecutor(1, spawn_context, max_tasks_per_child=1) as executor,
    ):
        runs_directory = (arguments.runs or Path(temporary_directory)).resolve()
        runs_directory.mkdir(parents=True, exist_ok=True)
        machine = executor.submit(_describe_machine).result()
        harness = Harness(
            runs_directory=runs_directory,
            output_directory=arguments.out,
            seeds=range(SEED_COUNT if arguments.suites and not arguments.smoke else 1),
            has_accelerator=machine["platform"] != "cpu",
            smoke=arguments.smoke,
            peer_python=arguments.peer_python or sys.executable,
            positions=arguments.positions,
            baseline=arguments.baseline,
            rounds=1 if arguments.smoke else arguments.rounds,
            precision=arguments.precision,
            peer_recipes=arguments.peer_recipes,
            cutoff=arguments.cutoff,
        )
        errors = []
        for selection in arguments.suites or DEFAULT_SUITES:
            suite_name, _, part = selection.partition(":")
            try:
                suite_harness = replace(harness, part=part)
                executor.submit(run_suite, suite_name, suite_harness, machine).result()
            except BenchmarkError as error:
                errors.append(f"{selection}: {error}")
    if errors:
        sys.exit("\n".join(errors))


def parse_arguments() -> argparse.Namespace:
    """Parses the command line, and exits if a selected suite lacks an option that it needs."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE[:PART]", help=f"any of: {', '.join(SUITES)}"
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("runs/benchmarks"),
        help="directory for results and plots (default: %(default)s)",
    )
    parser.add_argument(
        "--runs",
        type=Path,
        help="directory in which to keep runs and resume them (default: a temporary one)",
    )
    parser.add_argument(
        "--peer-python",
        help="interpreter with peers/requirements.txt installed (default: this one)",
    )
    parser.add_argument(
        "--rounds",
        type=int,
        default=ROUNDS,
        help="repetitions of each measurement in a comparison of rates (default: %(default)s)",
    )
    parser.add_argument(
        "--precision",
        choices=["auto", "float32", "bfloat16"],
        default="auto",
        help="jaxrl's precision in same-work comparisons (default: %(default)s)",
    )
    parser.add_argument(
        "--peer-recipes",
        nargs="*",
        metavar="LIBRARY-ALGORITHM",
        help="for time-to-target: such as sbx-dqn, or no value to run jaxrl alone "
        "(default: one for each library)",
    )
    parser.add_argument(
        "--cutoff",
        type=float,
        default=DEFAULT_CUTOFF,
        help="for time-to-target: the multiple of jaxrl's time at which a peer is stopped "
        "(default: %(default)s)",
    )
    parser.add_argument("--positions", help="file of solved positions, for connect-four")
    parser.add_argument(
        "--baseline",
        default=DEFAULT_BASELINE,
        help="git revision, or directory that holds its tree, for release (default: %(default)s)",
    )
    parser.add_argument(
        "--smoke", action="store_true", help="run at toy size; the results are meaningless"
    )
    arguments = parser.parse_args()
    for selection in arguments.suites:
        suite_name, _, part = selection.partition(":")
        if suite_name not in SUITES:
            parser.error(f"unknown suite {suite_name!r}; choose from {', '.join(SUITES)}")
        if part and suite_name not in SUITES_WITH_PARTS:
            parser.error(f"{suite_name} has no parts; omit :{part}")
        if suite_name.endswith("-peers") and not arguments.peer_python:
            parser.error(f"{suite_name} needs --peer-python")
        if suite_name == "connect-four" and not arguments.positions:
            parser.error("connect-four needs --positions")
    return arguments


def run_suite(suite_name: str, harness: Harness, machine: Mapping[str, str]) -> None:
    """Runs one suite, records each result as it arrives, and prints the tables at the end."""
    suite: Suite = pkgutil.resolve_name(SUITES[suite_name])
    writer = ResultWriter(harness.get_output_path(suite_name, ".json"), machine)
    try:
        for result in suite(harness):
            writer.add(result)
            print(f"{suite_name}: {result.labels} {result.metrics}", file=sys.stderr)
    finally:
        print(writer.format_markdown(), flush=True)


def _describe_machine() -> dict[str, str]:
    from machine import describe_machine  # imports JAX

    return describe_machine()


if __name__ == "__main__":
    main()
