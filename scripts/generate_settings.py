"""Write jaxrl/api/settings.py, which types the settings of `train` from the built-in configs."""

from pathlib import Path
from typing import Literal, get_args, get_origin

from jaxrl.algorithms.registry import ALGORITHMS, get_config_type
from jaxrl.config.fields import EnvKwargs, Kwargs, Setting, get_settings
from jaxrl.config.validation import split_annotation

PATH = Path(__file__).parents[1] / "jaxrl" / "api" / "settings.py"
HEADER = '''"""The typed keywords of `train`. scripts/generate_settings.py writes this file."""

import os
from typing import Literal

from typing_extensions import TypedDict

from jaxrl.config.fields import EnvKwargs, Kwargs


class Settings(TypedDict, total=False, closed=True):
    """The settings of all built-in algorithms. `jaxrl train ALGORITHM --help` describes each."""

'''
NAMED_PARAMETERS = ("env", "wrappers", "agent")
PATH_SETTINGS = ("run_dir", "init_from", "dataset", "positions")


def format_type(name: str, setting: Setting) -> str:
    """Return a setting's type as source code, without its constraints."""
    base_type, _ = split_annotation(setting.annotation)
    if get_origin(base_type) is Literal:
        text = "Literal[" + ", ".join(f'"{choice}"' for choice in get_args(base_type)) + "]"
    elif name in PATH_SETTINGS:
        text = "str | os.PathLike[str]"
    else:
        text = {Kwargs: "Kwargs", EnvKwargs: "EnvKwargs"}.get(base_type) or base_type.__name__
    is_optional = type(None) in get_args(setting.annotation) or name == "preset"
    return f"{text} | None" if is_optional else text


def generate_source() -> str:
    """Return the content of the file."""
    settings = {}
    for algorithm in ALGORITHMS:
        settings |= get_settings(get_config_type(algorithm))
    names = sorted(settings.keys() - set(NAMED_PARAMETERS))
    return HEADER + "".join(f"    {name}: {format_type(name, settings[name])}\n" for name in names)


if __name__ == "__main__":
    PATH.write_text(generate_source())
