"""Running a command, and turning its errors into exit statuses."""

import argparse
import io
import json
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jaxrl
from jaxrl.algorithms.registry import get_preset, load_recipe
from jaxrl.cli.flags import Parser, add_config_flags, add_flag
from jaxrl.cli.parser import parse_command
from jaxrl.cli.sweep import run_sweep
from jaxrl.config.fields import get_settings
from jaxrl.config.validation import validate_settings
from jaxrl.errors import Interrupted, NonFiniteError, UserError, WorkerError
from jaxrl.runner.allocator import configure_garbage_collector


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the `jaxrl` command on `arguments`, by default the process's.

    Returns:
        The exit status: 2 for a user's mistake, 1 for a fault, and 128 + n after signal n.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit its encoding
    commands: dict[str, Callable[..., object]] = {
        "train": partial(_train, start_time=time.monotonic()),
        "sweep": run_sweep,
        "report": _report,
        "evaluate": _evaluate,
        "export": _export,
        "collect": _collect,
        "play": _play,
    }

    def run_command() -> None:
        options = parse_command(sys.argv[1:] if arguments is None else arguments)
        commands[options.pop("command")](**options)

    return _get_exit_status(run_command)


def run_application(
    function: Callable[..., None],
    algorithm: str,
    defaults: Mapping[str, Any],
    options_type: type | None = None,
    description: str | None = None,
) -> int:
    """Run an application's script, whose flags are an algorithm's.

    Args:
        function: Called with the settings as keywords, after an `options_type` if there is one.
        algorithm: The algorithm's name.
        defaults: Settings that replace those of the preset, which they name under `preset`.
        options_type: A dataclass whose fields are the application's own flags.
        description: The start of `--help`.

    Returns:
        The exit status, as `main` does.
    """

    def run_script() -> None:
        parser = Parser(
            description=description, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        own_settings = get_settings(options_type) if options_type else {}
        group = parser.add_argument_group("application")
        for name, setting in own_settings.items():
            add_flag(group, name, setting, getattr(options_type, name))
        preset = get_preset(algorithm, defaults["preset"])
        add_config_flags(parser, preset, defaults)

        flags = parser.parse_options(sys.argv[1:])
        own_flags = {name: flags.pop(name) for name in own_settings if name in flags}
        settings = dict(defaults) | validate_settings(type(preset), flags)
        if options_type:
            function(options_type(**validate_settings(options_type, own_flags)), **settings)
        else:
            function(**settings)

    return _get_exit_status(run_script)


def _get_exit_status(command: Callable[[], None]) -> int:
    configure_garbage_collector()
    try:
        command()
    except (UserError, NonFiniteError, WorkerError) as error:
        print(f"jaxrl: {error}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except Interrupted as interruption:
        return 128 + interruption.signal_number
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


def _train(**options: Any) -> None:
    jaxrl.train(**options)


def _report(paths: list[str], **options: Any) -> None:
    rename = dict(options.pop("rename", []))
    result = jaxrl.report(*paths, rename=rename, **options)
    print(*result["notes"], f"{result['runs']:,} runs are in {result['page']}", sep="\n")


def _evaluate(**options: Any) -> None:
    prints_json = options.pop("json")
    result = jaxrl.evaluate_run(**options)
    if prints_json:
        print(json.dumps(result))
        return
    returns = result["returns"]
    print(
        f"Mean return {result['mean_return']:.2f} over {len(returns)} episodes (from "
        f"{min(returns):g} to {max(returns):g}), with the policy of step {result['step']:,}."
    )
    for name, mean in result["final_info"].items():
        print(f"Mean final {name}: {mean:g}")
    for name, value in result.items():
        if name not in ("mean_return", "returns", "lengths", "step", "final_info"):
            print(f"{name.replace('_', ' ')}: {value:g}")


def _export(**options: Any) -> None:
    exported = jaxrl.export_policy(**options)
    inputs, _ = exported.in_tree.unflatten([aval.str_short() for aval in exported.in_avals])
    outputs = exported.out_tree.unflatten([aval.str_short() for aval in exported.out_avals])
    signature = f"takes {', '.join(map(str, inputs))} and returns {outputs}.".replace("'", "")
    print(options["out"], signature)


def _collect(**options: Any) -> None:
    result = jaxrl.collect_dataset(**options)
    print(
        f"{result['steps']:,} steps in {result['episodes']:,} episodes. "
        f"Mean return: {result['mean_return']:g}."
    )


def _play(second: bool, simulations: int, **options: Any) -> None:
    config, agent, policy = jaxrl.load_run(**options)
    load_recipe(config.algorithm).play_game(config, agent, policy, second, simulations)
