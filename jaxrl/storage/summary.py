"""A run's summary.json."""

from pathlib import Path
from typing import TypedDict, cast

from jaxrl.storage.files import CorruptFileError, read_json, write_json


class EvaluationSummary(TypedDict):
    """One evaluation in a run's summary.

    Attributes:
        step: The agent steps of the policy.
        mean_return: The mean of the episodes' raw returns.
        final_info: The mean of each number in the episodes' last `info`, such as `is_success`.
    """

    step: int
    mean_return: float
    final_info: dict[str, float]


class Summary(TypedDict):
    """A run as of its newest checkpoint.

    Attributes:
        steps: Agent steps, summed over all environments.
        updates: Updates of the agent.
        episodes: Finished training episodes.
        seconds: Wall-clock time, start-up included, summed over resumes.
        steps_per_second: The rate without warm-up, compilation, evaluation and saving.
        mean_return: The mean return of the last 20 training episodes.
        best_evaluation: The highest mean return of an evaluation.
        last_evaluation: The newest evaluation, or None if there is none.
        finished: Whether training and the final evaluation are complete.
    """

    steps: int
    updates: int
    episodes: int
    seconds: float
    steps_per_second: float | None
    mean_return: float | None
    best_evaluation: float | None
    last_evaluation: EvaluationSummary | None
    finished: bool


def read_summary(run_dir: Path) -> Summary | None:
    """Return a run's summary, or None if it has none. Raises `CorruptFileError` if invalid."""
    path = run_dir / "summary.json"
    if not path.exists():
        return None
    summary = read_json(path)
    if not (isinstance(summary, dict) and "finished" in summary):
        raise CorruptFileError(f"{path} is not a run's summary.")
    if not isinstance(summary.get("steps"), int):
        raise CorruptFileError(f"{path} has no integer `steps`.")
    return cast(Summary, summary)


def write_summary(run_dir: Path, summary: Summary) -> None:
    """Replace a run's summary."""
    write_json(run_dir / "summary.json", summary)
