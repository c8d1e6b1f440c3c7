"""Command-line flags, generated from the fields and docstrings of configs."""

import argparse
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, Literal, NoReturn, get_args, get_origin

import docstring_parser

from jaxrl.config.base import Config
from jaxrl.config.fields import (
    EnvKwargs,
    Kwargs,
    Role,
    Setting,
    format_flag,
    get_settings,
    get_values,
    normalize_flag,
)
from jaxrl.config.validation import split_annotation
from jaxrl.envs.atari import AtariProtocol
from jaxrl.errors import UserError, format_suggestion


class Parser(argparse.ArgumentParser):
    """Raises `UserError`, and leaves out the flags that are not given, so that a preset decides."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, allow_abbrev=False, argument_default=argparse.SUPPRESS)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")

    def parse_options(self, arguments: Sequence[str]) -> dict[str, Any]:
        """Return the given flags by name. Settings stay text, for the config's own validation."""
        options, unknown = self.parse_known_args([normalize_flag(x) for x in arguments])
        if unknown:
            flag, _, _ = unknown[0].partition("=")
            hint = format_suggestion(flag, set(_iterate_flags(self)) - {flag})
            raise UserError(f"Unknown argument {unknown[0]}.{hint or ' See --help.'}")
        return vars(options)


def add_config_flags(
    parser: Parser, preset: Config, defaults: Mapping[str, Any], requires_env: bool = True
) -> None:
    """Add a flag for each setting of a config. Its help shows `defaults`, or else the preset's.

    With `requires_env`, the config's `required_setting` must be a flag or one of `defaults`.
    """
    values = vars(AtariProtocol()) | get_values(preset) | dict(defaults)
    groups = {title: parser.add_argument_group(title) for title in ("learning", "running", "Atari")}
    settings = get_settings(type(preset))
    # What names the run comes first, then the algorithm's own settings, then the general ones.
    first_names = dict.fromkeys([preset.required_setting, "env", "preset", "seed"])
    names = [
        *first_names,
        *(name for name in _sort_by_class(type(preset)) if name not in first_names),
    ]
    for name in names:
        setting = settings[name]
        title = "running" if setting.role is Role.RUN_SETTING else "learning"
        group = groups["Atari" if setting.owner is AtariProtocol else title]
        is_required = name == preset.required_setting and name not in defaults and requires_env
        add_flag(group, name, setting, values[name], is_required)


def add_flag(
    group: Any, name: str, setting: Setting, default: object, required: bool = False
) -> None:
    """Add one setting's flag to a parser or an argument group."""
    description = get_descriptions(setting.owner).get(name, "")
    suffix = "" if default is None or default == "" else f" [{default}]"
    options = get_argument_options(setting.annotation)
    if split_annotation(setting.annotation)[0] == list[str]:
        options |= {"nargs": "+", "action": "extend"}
    group.add_argument(
        format_flag(name),
        help=f"{description}{suffix}".replace("%", "%%"),
        required=required,
        **options,
    )


def add_trust_flag(parser: argparse.ArgumentParser) -> None:
    """Add `--trust-code`, for a command that reads a run directory."""
    parser.add_argument(
        "--trust-code",
        action="store_true",
        help="import the modules that the run names, though you did not train it here",
    )


def add_sweep_flags(parser: Parser, settings: Mapping[str, Setting]) -> None:
    """Add a hidden flag for each setting, which takes any number of values."""
    for name, setting in settings.items():
        options: dict[str, Any] = {"help": argparse.SUPPRESS, "dest": name}
        if split_annotation(setting.annotation)[0] is bool:
            parser.add_argument(format_flag(name), nargs="*", action=_StoreValuesOrTrue, **options)
            parser.add_argument(
                format_flag(f"no_{name}"), action="store_const", const=[False], **options
            )
        else:
            options |= get_argument_options(setting.annotation)
            parser.add_argument(format_flag(name), nargs="+", action="extend", **options)


def get_argument_options(annotation: Any) -> dict[str, Any]:
    """Return the keywords of `add_argument` for a setting's type."""
    base_type, _ = split_annotation(annotation)
    if base_type is bool:
        return {"action": argparse.BooleanOptionalAction}
    if get_origin(base_type) is Literal:
        return {"metavar": "{" + ",".join(map(str, get_args(base_type))) + "}"}
    if base_type in (int, float, str):
        return {"metavar": base_type.__name__.upper()}
    if base_type == list[str]:
        return {"metavar": "STR"}
    example = """'{"port": 2000}'""" if base_type in (Kwargs, EnvKwargs) else "'[1, 2]'"

    def parse_json(text: str) -> Any:
        try:
            return json.loads(text)
        except ValueError:
            raise argparse.ArgumentTypeError(f"{text} is not JSON, such as {example}") from None

    return {"type": parse_json, "metavar": "JSON"}


@cache
def get_descriptions(dataclass_type: type) -> dict[str, str]:
    """Return the docstring of each field of a dataclass, inherited ones included."""
    return {
        field.arg_name: field.description or ""
        for base in reversed(dataclass_type.__mro__[:-1])
        for field in _parse_fields(base)
    }


@cache
def _parse_fields(dataclass_type: type) -> list[docstring_parser.DocstringParam]:
    return docstring_parser.parse_from_object(dataclass_type).params


def _sort_by_class(config_type: type) -> Iterable[str]:
    """Return the names of a config's settings, those of its most specific class first."""
    settings = get_settings(config_type)
    declared = [name for base in config_type.__mro__[:-1] for name in base.__annotations__]
    return [name for name in dict.fromkeys([*declared, *settings]) if name in settings]


def _iterate_flags(parser: argparse.ArgumentParser) -> Iterator[str]:
    for action in parser._actions:
        yield from action.option_strings
        if isinstance(action.choices, dict):  # subcommands
            for subparser in action.choices.values():
                yield from _iterate_flags(subparser)


class _StoreValuesOrTrue(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        setattr(namespace, self.dest, values or [True])
