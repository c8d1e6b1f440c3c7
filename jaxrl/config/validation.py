"""The one validation path, for flags, keywords, TOML files and config.json."""

import contextlib
import dataclasses
import operator
import os
from collections.abc import Mapping
from functools import cache, reduce
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from annotated_types import Interval

from jaxrl.config.fields import (
    MAX_NUMBER,
    EnvKwargs,
    Kwargs,
    format_flag,
    get_fields,
    get_settings,
    get_values,
)
from jaxrl.config.serialization import decode_value, encode_value
from jaxrl.envs.atari import AtariProtocol
from jaxrl.errors import UserError, format_suggestion

_TYPE_DESCRIPTIONS: dict[Any, str] = {
    int: "an integer",
    float: "a number",
    bool: "true or false",
    str: "text",
    Kwargs: "a JSON object",
    EnvKwargs: "a JSON object, or a list of them",
}


def validate_value(name: str, value: object, annotation: Any) -> Any:
    """Convert one setting to its annotated type, and check its constraints.

    Args:
        name: The setting's name, for error messages.
        value: Its value, or the text of its flag. `1e6` and `1_000_000` are integers.
        annotation: Its type, with any constraints in `Annotated`.

    Returns:
        The value as a run stores it and reads it back.
    """
    from pydantic import ValidationError  # slow to import, and not needed for --help

    if name == "env":
        return _validate_env(value)
    if name == "wrappers":
        return _validate_wrappers(value)
    base_type, constraints = split_annotation(annotation)
    try:
        converted = _get_adapter(annotation).validate_python(_normalize_input(value, base_type))
        for check in filter(callable, constraints if converted is not None else ()):
            check(converted)
    except ValueError as error:
        is_type_error = isinstance(error, ValidationError)
        requirement = _describe_type(base_type, constraints) if is_type_error else error
        raise UserError(f"{format_flag(name)} must be {requirement}, not {value!r}.") from None
    return decode_value(encode_value(converted, format_flag(name)))


def validate_settings(config_type: type, settings: Mapping[str, object]) -> dict[str, Any]:
    """Validate a user's settings against the fields of a config class."""
    known = get_settings(config_type)
    if unknown := [name for name in settings if name not in known]:
        raise UserError(f"Unknown setting {unknown[0]!r}.{format_suggestion(unknown[0], known)}")
    return {
        name: validate_value(name, value, known[name].annotation)
        for name, value in settings.items()
    }


def validate_config[C](config: C) -> C:
    """Validate every field of a config, and return it with each value in its annotated type."""
    fields = get_fields(type(config))
    values = {
        name: validate_value(name, value, fields[name].annotation)
        for name, value in get_values(config).items()
    }
    return replace_values(config, values)


def replace_values(config: Any, values: Mapping[str, object]) -> Any:
    """Return `config` with other values, which may include those of its Atari protocol."""
    fields = get_fields(type(config))
    protocol_values = {k: v for k, v in values.items() if fields[k].owner is AtariProtocol}
    own_values = {k: v for k, v in values.items() if k not in protocol_values}
    if protocol_values:
        if config.atari is None:
            flag = format_flag(min(protocol_values))
            raise UserError(f"{flag} is for Atari games, and --env {config.env} is not one.")
        own_values["atari"] = dataclasses.replace(config.atari, **protocol_values)
    return dataclasses.replace(config, **own_values)


def split_annotation(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """Return an annotation's type without `| None`, and its constraints."""
    if get_origin(annotation) in (Union, UnionType):
        members = tuple(member for member in get_args(annotation) if member is not NoneType)
        annotation = reduce(operator.or_, members)
    if get_origin(annotation) is Annotated:
        return annotation.__origin__, annotation.__metadata__
    return annotation, ()


def _validate_env(env: object) -> str:
    """An object becomes text that still carries it, which pydantic would not preserve."""
    if isinstance(env, str):
        return env
    from jaxrl.envs.names import get_env_reference  # slow to import, and not needed for --help

    return get_env_reference(env)


def _validate_wrappers(wrappers: object) -> list[str] | None:
    """Takes one wrapper or several. Commas in text separate wrappers too."""
    from jaxrl.envs.references import get_wrapper_reference, is_object_text

    if wrappers is None:
        return None
    references = []
    for wrapper in wrappers if isinstance(wrappers, list | tuple) else [wrappers]:
        if isinstance(wrapper, str) and not is_object_text(wrapper):
            references += map(get_wrapper_reference, wrapper.replace(",", " ").split())
        else:
            references.append(get_wrapper_reference(wrapper))
    return references or None


@cache
def _get_adapter(annotation: Any) -> Any:
    from pydantic import TypeAdapter

    is_float = split_annotation(annotation)[0] is float
    return TypeAdapter(annotation, config={"allow_inf_nan": False} if is_float else None)


def _normalize_input(value: object, base_type: Any) -> object:
    """Handle the spellings that pydantic does not: paths, `1e6` as an integer, and letter case."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, str) and base_type is int and "e" in value.lower():
        with contextlib.suppress(ValueError):
            return float(value)
    if isinstance(value, str) and get_origin(base_type) is Literal:
        choices = {str(choice).lower(): choice for choice in get_args(base_type)}
        return choices.get(value.lower(), value)
    return value


def _format_interval(interval: Interval) -> str:
    """Return the mathematical notation, such as `(0, 100]`."""
    low = "(-inf" if interval.gt is None else f"({interval.gt}"
    high = "inf)" if interval.lt is None else f"{interval.lt})"
    if interval.ge is not None:
        low = f"[{interval.ge}"
    if interval.le is not None:
        high = f"{interval.le}]"
    return f"{low}, {high}"


def _describe_type(base_type: Any, constraints: tuple[Any, ...]) -> str:
    if get_origin(base_type) is Literal:
        return f"one of {', '.join(map(str, get_args(base_type)))}"
    description = _TYPE_DESCRIPTIONS.get(base_type, f"of type {base_type}")
    for constraint in constraints:
        match constraint:
            case Interval(ge=None) | Interval(le=None):
                description += f" in {_format_interval(constraint)}"
            case Interval(ge=low, le=high) if high != MAX_NUMBER:
                description += f" from {low:,} to {high:,}"
            case Interval(ge=low) if low != -MAX_NUMBER:
                description += f" from {low:,} to 1e18"
            case _ if not callable(constraint) and not isinstance(constraint, Interval):
                description += f" that satisfies {constraint}"
    return description
