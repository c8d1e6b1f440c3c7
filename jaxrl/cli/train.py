"""The arguments of `jaxrl train`, which depend on the algorithm."""

from pathlib import Path
from typing import Any

from jaxrl.algorithms.registry import (
    ALGORITHMS,
    get_config_type,
    get_preset,
    get_presets,
    load_recipe,
    normalize_algorithm_name,
)
from jaxrl.cli.flags import Parser, add_config_flags, add_trust_flag
from jaxrl.config.fields import normalize_flag
from jaxrl.config.validation import validate_settings

_USAGE = "%(prog)s [ALGORITHM] [--config FILE] [--run-dir DIR] [FLAGS]"


def parse_train_command(arguments: list[str]) -> dict[str, Any]:
    """Return the keywords of `train`. Flags override `--config`, which overrides a stored run."""
    given_algorithm = ""
    if arguments and not arguments[0].startswith("-"):
        given_algorithm, *arguments = arguments
    source_flags = _parse_source_flags(arguments)
    file_settings = _read_config_file(source_flags.get("config"))
    file_algorithm = str(file_settings.pop("algorithm", ""))
    given_algorithm = given_algorithm or file_algorithm
    run_dir = source_flags.get("run_dir") or file_settings.get("run_dir")
    if not given_algorithm and not run_dir:  # this prints the help, or raises an error
        _make_algorithm_parser().parse_options(["--help"] if "help" in source_flags else [])
    algorithm = given_algorithm or _read_algorithm(str(run_dir), "trust_code" in source_flags)
    algorithm = normalize_algorithm_name(algorithm)

    preset = next(iter(get_presets(algorithm)))
    requires_env = not run_dir and "help" not in source_flags
    parser = _make_settings_parser(algorithm, preset, file_settings, requires_env)
    flags = parser.parse_options([x for x in arguments if x not in ("-h", "--help")])
    settings = file_settings | {
        name: value for name, value in flags.items() if name not in ("config", "trust_code")
    }
    if "help" in source_flags:
        preset = _select_preset(algorithm, settings)
        _make_settings_parser(algorithm, preset, file_settings).parse_options(["--help"])
    validate_settings(get_config_type(algorithm), settings)  # a file's keys may be anything
    trust = {"trust_code": True} if "trust_code" in flags else {}
    return settings | trust | {"algorithm": given_algorithm}


def _parse_source_flags(arguments: list[str]) -> dict[str, Any]:
    """Return the flags that say where the algorithm and its settings come from."""
    parser = Parser(prog="jaxrl train", add_help=False)
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("--run-dir")
    _add_source_flags(parser)
    options, _ = parser.parse_known_args([normalize_flag(argument) for argument in arguments])
    return vars(options)


def _add_source_flags(parser: Parser) -> None:
    parser.add_argument(
        "--config", metavar="FILE", help="a TOML file of settings, which flags override"
    )
    add_trust_flag(parser)


def _make_algorithm_parser() -> Parser:
    parser = Parser(
        prog="jaxrl train",
        usage=_USAGE,
        description="An algorithm is one of these, or your own module:Recipe. "
        "`jaxrl train ALGORITHM --help` lists its flags.",
    )
    algorithms = parser.add_subparsers(dest="algorithm", required=True, metavar="ALGORITHM")
    for name in ALGORITHMS:
        algorithms.add_parser(name, help=f"presets: {', '.join(get_presets(name))}")
    parser.add_argument("--run-dir", metavar="DIR", help="resume this run with its own settings")
    _add_source_flags(parser)
    return parser


def _make_settings_parser(
    algorithm: str, preset: str, file_settings: dict[str, Any], requires_env: bool = False
) -> Parser:
    config = get_preset(algorithm, preset)
    parser = Parser(
        prog=f"jaxrl train {algorithm}",
        description="Periods and horizons count agent steps. Brackets show the values of the "
        f"{config.preset} preset; add --preset or --env to see another's. All presets: "
        f"{', '.join(get_presets(algorithm))}.",
    )
    _add_source_flags(parser)
    add_config_flags(parser, config, file_settings, requires_env)
    return parser


def _select_preset(algorithm: str, settings: dict[str, Any]) -> str:
    """Return the preset that these settings would train with. Only this may import JAX."""
    config_type = get_config_type(algorithm)
    if "preset" in settings:
        return str(settings["preset"])
    if config_type.required_setting in settings:
        return load_recipe(algorithm).select_preset(validate_settings(config_type, settings))
    run_dir = Path(str(settings.get("run_dir"))).expanduser()
    if "run_dir" in settings and (run_dir / "config.json").is_file():
        from jaxrl.storage.run_record import read_run_record

        return read_run_record(run_dir).config["preset"]
    return next(iter(get_presets(algorithm)))


def _read_config_file(path: str | None) -> dict[str, Any]:
    if path is None:
        return {}
    from jaxrl.config.settings_file import read_settings_file  # slow to import, for --help

    return read_settings_file(Path(path).expanduser())


def _read_algorithm(run_dir: str, trust_code: bool) -> str:
    """The flags are not parsed yet, so `train` checks the code that other settings name."""
    from jaxrl.api.resume import read_stored_command

    replaced_names = ("env", "wrappers", "agent")
    algorithm, _ = read_stored_command(Path(run_dir).expanduser(), "", replaced_names, trust_code)
    return algorithm
