"""`jaxrl sweep`."""

import os
import sys
from pathlib import Path
from typing import Any

import jaxrl
from jaxrl.algorithms.registry import ALGORITHMS
from jaxrl.errors import Interrupted, UserError, WorkerError


def read_sweep_source(sources: list[str]) -> dict[str, Any]:
    """Return the keywords of `sweep` for the positional arguments: algorithms, or a TOML file."""
    first, *others = sources
    path = Path(first)
    is_algorithm = first.lower() in ALGORITHMS or (":" in first and not path.is_file())
    if is_algorithm or not (path.suffix or path.is_file()):
        return {"algorithm": sources}
    from jaxrl.config.settings_file import read_settings_file  # slow to import, for --help

    return read_settings_file(path) | ({"algorithm": others} if others else {})


def run_sweep(sources: list[str], **flags: Any) -> None:
    """Train or list a sweep. Flags override a TOML file."""
    options = read_sweep_source(sources) | flags
    if missing := sorted({"algorithm", "out"} - options.keys()):
        raise UserError(f"A sweep needs its {missing[0]}, as in `jaxrl sweep ppo --out DIR`.")
    list_only = options.get("list_only", False)
    if not list_only and (task_index := os.environ.get("SLURM_ARRAY_TASK_ID")):
        options.setdefault("index", task_index)
    try:
        trials = jaxrl.sweep(**options)
    except Interrupted:
        print("The sweep has stopped. To resume, repeat the command.", file=sys.stderr)
        raise
    if list_only:
        for index, trial in enumerate(trials):
            status = trial["error"] or ("finished" if trial["finished"] else "pending")
            print(index, trial["name"], status, sep="\t")
    elif errors := [f"{trial['name']}: {trial['error']}" for trial in trials if trial["error"]]:
        raise WorkerError("\n".join([f"{len(errors)} of {len(trials)} trials failed.", *errors]))
