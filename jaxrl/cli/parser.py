"""The subcommands of `jaxrl`, and their arguments."""

import argparse
from collections.abc import Sequence
from importlib import metadata
from typing import Any

from jaxrl.algorithms.registry import ALGORITHMS, get_config_type
from jaxrl.cli.flags import Parser, add_sweep_flags, add_trust_flag, get_argument_options
from jaxrl.cli.train import parse_train_command
from jaxrl.config.fields import EnvKwargs, Setting, get_settings
from jaxrl.config.validation import validate_value

DEFAULT_PLAY_SIMULATIONS = 800


def parse_command(arguments: Sequence[str]) -> dict[str, Any]:
    """Return the name of the subcommand as `command`, and the options that were given."""
    arguments = list(arguments)
    parser = Parser(prog="jaxrl", description="Deep reinforcement learning on JAX.")
    parser.add_argument("--version", action=_PrintVersion, nargs=0, help="print jaxrl's version")
    commands = parser.add_subparsers(dest="command", required=True)
    command = arguments[0] if arguments else None

    if command == "train":
        return parse_train_command(arguments[1:]) | {"command": command}
    commands.add_parser("train", help="train an agent, or resume a run")
    sweep_settings = _find_sweep_settings(arguments[1:]) if command == "sweep" else {}
    _add_sweep_command(commands, sweep_settings)
    _add_report_command(commands)
    _add_stored_run_commands(commands)

    options = parser.parse_options(arguments)
    for name in options.keys() & sweep_settings.keys():  # trials are named by the typed values
        annotation = sweep_settings[name].annotation
        options[name] = [validate_value(name, value, annotation) for value in options[name]]
    return options


def _find_sweep_settings(arguments: list[str]) -> dict[str, Setting]:
    """Return the settings of all built-in algorithms, and of any recipe that the sweep names."""
    from jaxrl.cli.sweep import read_sweep_source

    sources = []
    for argument in arguments:
        if argument.startswith("-"):
            break
        sources.append(argument)
    named = read_sweep_source(sources).get("algorithm", []) if sources else []
    recipes = [x for x in ([named] if isinstance(named, str) else named) if ":" in str(x)]
    settings = {}
    for algorithm in [*ALGORITHMS, *recipes]:
        settings |= get_settings(get_config_type(algorithm))
    return {name: x for name, x in settings.items() if name not in ("quiet", "ray_address")}


def _add_sweep_command(commands: Any, settings: dict[str, Setting]) -> None:
    sweep = commands.add_parser(
        "sweep",
        help="train each combination of some settings",
        description="Any flag of `jaxrl train` takes several values here, as in `--env Pong "
        "Breakout --seed 0 1 2 --double true false`. --env also takes Atari-57, Atari-100k, "
        "Atari-5, MinAtar and MuJoCo. The same command again resumes.",
    )
    add = sweep.add_argument
    add("sources", nargs="+", metavar="ALGORITHM", help="one or more, or a TOML file of settings")
    add("--out", metavar="DIR", help="the directory for each trial's run directory")
    add("--jobs", metavar="INT", help="number of processes [as cores and memory allow]")
    add("--group-size", metavar="INT", help="most trials in one vectorized program [the fastest]")
    add("--ray", action="store_true", help="run trials on a local Ray instance")
    add("--ray-address", metavar="HOST:PORT", help="run trials on that Ray cluster")
    add("--index", metavar="INT", help="run only the trial with this index [$SLURM_ARRAY_TASK_ID]")
    add("--list", action="store_true", dest="list_only", help="list the trials, and train none")
    add("--quiet", action="store_true", help="print no progress")
    add_sweep_flags(sweep, settings)


def _add_report_command(commands: Any) -> None:
    add = commands.add_parser(
        "report", help="compare runs in a page, plots and tables"
    ).add_argument
    paths_help = "runs, directories that hold them, and CSV files of external scores to show too"
    add("paths", nargs="+", metavar="PATH", help=paths_help)
    add(
        "--out", required=True, metavar="DIR", help="the directory for the page, figures and tables"
    )
    scores = ["training", "evaluation"]
    score_help = "the episodes that score a run [evaluation with Ape-X, AlphaZero or offline runs]"
    add("--score", choices=scores, type=str.lower, help=score_help)
    rename_help = "show the method OLD as NEW; may be repeated"
    add("--rename", nargs=2, action="append", metavar=("OLD", "NEW"), help=rename_help)
    add("--seed", type=int, help="seeds the bootstrap [0]")


def _add_stored_run_commands(commands: Any) -> None:
    seed_help = "seeds the episodes [the run's]"
    epsilon_help = "exploration, as --eval-epsilon [the run's]"

    add = _add_run_parser(commands, "evaluate", "play episodes with a run's policy").add_argument
    add("--episodes", metavar="INT", help="number of episodes [10]")
    add("--env-kwargs", help="its keyword arguments [the run's]", **get_argument_options(EnvKwargs))
    add("--seed", metavar="INT", help=seed_help)
    add("--epsilon", metavar="FLOAT", help=epsilon_help)
    add("--positions", metavar="FILE", help="alphazero: solved positions to measure the policy on")
    add("--simulations", metavar="INT", help="alphazero: simulations for each move [the run's]")
    add("--device", metavar="{auto,cpu,gpu,tpu}", help="the kind of device to act on [auto]")
    add("--video", metavar="FILE", help="record one more episode as .mp4, .webm or .gif")
    add("--json", action="store_true", default=False, help="print the result as JSON")

    add = _add_run_parser(commands, "export", "write a run's policy for jax.export").add_argument
    add("--out", required=True, metavar="FILE", help="the file to write")

    add = _add_run_parser(commands, "collect", "record a run's policy as a dataset").add_argument
    add("--steps", required=True, metavar="INT", help="agent steps to record")
    add("--out", required=True, metavar="DATASET", help="a new directory for the Minari dataset")
    add("--epsilon", metavar="FLOAT", help=epsilon_help)
    add("--seed", metavar="INT", help=seed_help)

    add = _add_run_parser(commands, "play", "play a game against an alphazero run").add_argument
    add("--second", action="store_true", default=False, help="let the agent move first")
    add(
        "--simulations",
        metavar="INT",
        default=DEFAULT_PLAY_SIMULATIONS,
        help="simulations for each move [%(default)s]",
    )


def _add_run_parser(commands: Any, name: str, description: str) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=description)
    parser.add_argument("run_dir", metavar="RUN", help="the run directory")
    parser.add_argument("--checkpoint", help="latest, best or a step [latest]")
    if name != "play":
        parser.add_argument("--env", help="another environment with the same spaces [the run's]")
        parser.add_argument(
            "--wrappers", nargs="*", metavar="STR", help="each as module:Wrapper [the run's]"
        )
    add_trust_flag(parser)
    return parser


class _PrintVersion(argparse.Action):
    """Unlike argparse's own action, it looks the version up only when it is asked for."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        print(f"jaxrl {metadata.version('jaxrl')}")
        parser.exit()
