"""Creating a run directory, and the lock that admits one writer to it."""

import contextlib
import itertools
import re
import shutil
import time
from collections.abc import Generator
from pathlib import Path

import filelock

from jaxrl.config.base import Config
from jaxrl.errors import UserError
from jaxrl.storage.checkpoints import CheckpointStore
from jaxrl.storage.files import read_json

LOCK_FILE = ".lock"
# Training replaces these, so a directory that has one without config.json is someone else's.
_OUTPUTS = (
    *("episodes.csv", "evaluations.csv", "arena.csv", "positions.csv", "summary.json"),
    *("curve.png", "checkpoints", "videos", "wandb.json"),
)


@contextlib.contextmanager
def lock_run_directory(config: Config) -> Generator[Path]:
    """Be the only writer of `config.run_dir`, or of a new directory in runs/.

    If the block raises before the run has started, or refuses a new run that has no checkpoint,
    whatever was created for the run is removed.
    """
    parent = Path(config.run_dir or "runs").expanduser()
    created_directories = [path for path in (parent, *parent.parents) if not path.exists()]
    try:
        parent.mkdir(parents=True, exist_ok=True)
        run_dir = parent
        if not config.run_dir:
            run_dir = _create_unique_directory(parent, config)
            created_directories.insert(0, run_dir)
        existing_names = {path.name for path in run_dir.iterdir()}
        lock = filelock.FileLock(run_dir / LOCK_FILE, blocking=False)
        lock.acquire()
    except filelock.Timeout:
        raise UserError(
            f"Another process is training in {run_dir}. Stop it, or use another --run-dir."
        ) from None
    except OSError as error:
        raise UserError(
            f"Cannot write in {parent}: {error.strerror}. Use another --run-dir."
        ) from error

    try:
        foreign_names = existing_names.intersection(_OUTPUTS)
        if foreign_names and "config.json" not in existing_names:
            raise UserError(
                f"{run_dir} holds {min(foreign_names)} but no config.json. Use another --run-dir."
            )
        yield run_dir
    except BaseException as error:
        if isinstance(error, UserError) or not (run_dir / "config.json").exists():
            _remove_created_entries(run_dir, existing_names, created_directories)
        raise
    finally:
        lock.release()


def read_planned_trials(directory: Path) -> list[str]:
    """Return the names of the runs that sweeps have planned in `directory`.

    There are none if it has no sweep.json, or another tool's.
    """
    with contextlib.suppress(UserError, KeyError, TypeError):
        return list(map(str, read_json(directory / "sweep.json")["cells"]))
    return []


def _create_unique_directory(parent: Path, config: Config) -> Path:
    label = re.sub(r"[^\w-]+", "-", f"{config.algorithm}-{config.env.strip('<>')}")
    stem = f"{label}-seed{config.seed}-{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in itertools.count(1):
        run_dir = parent / (stem if attempt == 1 else f"{stem}-{attempt}")
        with contextlib.suppress(FileExistsError):
            run_dir.mkdir()
            break
    return run_dir


def _remove_created_entries(
    run_dir: Path, existing_names: set[str], created_directories: list[Path]
) -> None:
    names = {LOCK_FILE}
    if "config.json" not in existing_names and not CheckpointStore(run_dir).list_policy_steps():
        names |= {"config.json", "tensorboard", *_OUTPUTS}
    with contextlib.suppress(OSError):  # a directory that is not empty stays
        for path in (run_dir / name for name in names - existing_names):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        for directory in created_directories:
            directory.rmdir()
