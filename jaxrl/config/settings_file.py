"""Reading the settings of a run or a sweep from a TOML file."""

import tomllib
from pathlib import Path
from typing import Any

import charset_normalizer

from jaxrl.config.fields import normalize_flag
from jaxrl.errors import UserError

MAX_FILE_BYTES = 2**20
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # those that text editors write


def read_settings_file(path: Path) -> dict[str, Any]:
    """Return the keyword arguments of `train` or `sweep` that a TOML file holds.

    Args:
        path: The file. Its keys are flags, and its paths are relative to the working directory.

    Raises:
        UserError: If the file cannot be read, or is not a flat table of settings.
    """
    settings = {}
    for key, value in _read_toml(path).items():
        flag = normalize_flag("--" + key.lower().strip("-"))
        name = flag.removeprefix("--").replace("-", "_")
        if name.startswith("no_") and isinstance(value, bool):
            name = name.removeprefix("no_")
            value = not value
        if name in settings:
            raise UserError(f"{path} gives {key} twice, in two spellings.")
        if isinstance(value, dict) and not name.endswith("kwargs"):
            raise UserError(f"{path} has a table [{key}]. Put all settings at the top level.")
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str) and not item.isprintable():
                raise UserError(f"In {path}, a backslash in {key} made {item!r}. Write / in paths.")
        settings[name] = value
    return settings


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_FILE_BYTES:,} bytes")
        decoded = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS).best()
        if decoded is None:
            raise ValueError("it is not text in UTF-8, UTF-16 or Windows-1252")
        return tomllib.loads(str(decoded))
    except tomllib.TOMLDecodeError as error:
        line = error.doc.split("\n")[error.lineno - 1]  # its repr shows invisible characters
        hint = " Text needs straight quotes." if error.msg == "Invalid value" else ""
        raise UserError(f"Cannot read {path}: {error}: {line[:80]!r}.{hint}") from error
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {path}: {cause}.") from error
