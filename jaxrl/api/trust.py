"""Importing the modules that a run directory names only with its user's consent.

Training signs each reference to code with a secret key of the user's. A signature covers the file
that the module resolves to, so it cannot vouch for another module of the same name.
"""

import contextlib
import hmac
import importlib.util
import json
import os
import secrets
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import platformdirs

from jaxrl.config.serialization import decode_value
from jaxrl.config.validation import validate_value
from jaxrl.envs.names import get_env_module
from jaxrl.envs.references import get_wrapper_module
from jaxrl.errors import UserError, add_working_directory_to_path
from jaxrl.storage.run_record import RunRecord


class _CodeReference(NamedTuple):
    setting: str
    value: str
    module: str
    arguments: object  # whatever the run passes to that code


def sign_code_references(record: RunRecord) -> list[str]:
    """Return the signatures that mark the code in `record` as named by this user's command."""
    references = _find_code_references(record)
    with contextlib.suppress(OSError):  # without a writable home, the run needs --trust-code
        if references:
            _create_signing_key()
        return [_compute_signature(reference) for reference in references]
    return []


def check_code_is_trusted(run_dir: Path, record: RunRecord, replaced: Collection[str] = ()) -> None:
    """Raise `UserError` if loading a run would import code that this user did not name.

    Args:
        run_dir: The run's directory.
        record: Its record.
        replaced: The settings, such as `agent` and `env`, for which the caller has its own value.
    """
    for reference in _find_code_references(record):
        if reference.setting not in replaced and not _is_signed(reference, record):
            raise UserError(
                f"{run_dir} names the {reference.setting} {reference.value}, and loading it would "
                f"run the code in the module {reference.module}. If you trust that code, pass "
                "--trust-code (in Python, trust_code=True)."
            )


def _find_code_references(record: RunRecord) -> list[_CodeReference]:
    settings = record.config
    references = []
    agent = str(settings.get("agent", ""))
    for setting, value, arguments in (
        ("algorithm", record.algorithm, None),
        ("agent", agent, settings.get("agent_kwargs")),
    ):
        if ":" in value:
            references.append(_CodeReference(setting, value, value.rpartition(":")[0], arguments))
    env = str(settings.get("env", ""))
    module = get_env_module(env) if env else None
    if module:
        arguments = [settings.get("env_kwargs"), settings.get("eval_env_kwargs")]
        references.append(_CodeReference("env", env, module, arguments))
    wrappers = validate_value("wrappers", decode_value(settings.get("wrappers")), list[str] | None)
    for wrapper in wrappers or ():
        if module := get_wrapper_module(wrapper):
            references.append(_CodeReference("wrappers", wrapper, module, None))
    return references


def _is_signed(reference: _CodeReference, record: RunRecord) -> bool:
    return _get_key_path().exists() and _compute_signature(reference) in record.code_signatures


def _compute_signature(reference: _CodeReference) -> str:
    message = json.dumps([*reference, _locate_module(reference.module)], sort_keys=True)
    return hmac.new(_get_key_path().read_bytes(), message.encode(), "sha256").hexdigest()


def _locate_module(module: str) -> list[str]:
    """Return the paths that a module's top-level package resolves to, without importing it."""
    add_working_directory_to_path()
    package = module.partition(".")[0]
    if package == "__main__":
        paths = [getattr(sys.modules["__main__"], "__file__", "")]
    else:
        try:
            spec = importlib.util.find_spec(package)
        except ValueError:  # an empty name, or a module that was created at run time
            spec = None
        paths = [] if spec is None else spec.submodule_search_locations or [spec.origin or ""]
    return [os.path.realpath(path) for path in paths]


def _get_key_path() -> Path:
    return platformdirs.user_config_path("jaxrl") / "signing-key"


def _create_signing_key() -> None:
    path = _get_key_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as file:  # which only its owner can read
        file.write(secrets.token_bytes(32))
        file.flush()
        # A link never replaces a file, so the trials of a sweep all get the first key.
        with contextlib.suppress(FileExistsError):
            os.link(file.name, path)
