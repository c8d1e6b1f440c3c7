"""Finding run directories."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from jaxrl.errors import UserError
from jaxrl.storage.run_directory import read_planned_trials

# Two of these identify a run directory, so a run that has lost the third is still found.
_RUN_FILES = {"config.json", "summary.json", "episodes.csv"}


def find_run_directories(roots: Iterable[Path]) -> list[Path]:
    """Search directories recursively, following symbolic links.

    Args:
        roots: Run directories, or directories that contain them.

    Returns:
        The absolute path of each run, once. Trials that a sweep planned but never started and
        directories that cannot be listed are included, so that the report can name them.

    Raises:
        UserError: A root is not a directory.
    """
    directories: dict[Path, Path] = {}
    for root in roots:
        if not os.path.isdir(root):
            raise UserError(
                f"{root} is not a directory or a file. Give runs, directories that hold them, or "
                "CSV files of scores."
            )
        for directory in _search_directory(root.absolute()):
            directories.setdefault(directory.resolve(), directory)
    return list(directories.values())


def _search_directory(root: Path) -> Iterator[Path]:
    visited: set[Path] = set()
    errors: list[OSError] = []
    for parent, children, file_names in os.walk(root, onerror=errors.append, followlinks=True):
        directory = Path(parent)
        target = directory.resolve()
        # A link to an ancestor of the root would add runs that the user did not select.
        if target in visited or target in root.resolve().parents:
            children.clear()
            continue
        visited.add(target)
        children.sort()
        if len(_RUN_FILES.intersection(file_names)) >= 2:
            children.clear()
            yield directory
        elif "sweep.json" in file_names:
            yield from (directory / name for name in read_planned_trials(directory))
    yield from (Path(error.filename) for error in errors)
