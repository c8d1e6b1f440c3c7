"""Run directories that hold a config and logs, written without training."""

import json
from pathlib import Path

from jaxrl.algorithms.configure import make_config
from jaxrl.analysis.comparison import make_comparisons
from jaxrl.analysis.methods import name_methods
from jaxrl.analysis.notes import list_warnings
from jaxrl.analysis.runs import load_runs
from jaxrl.analysis.scoring import score_at_common_steps
from jaxrl.storage.run_record import make_run_record, write_run_record

EPISODE_LENGTH = 100


def write_run(
    directory,
    score=1.0,
    env="Pong",
    *,
    algorithm="rainbow",
    preset="fast",
    finished=True,
    returns=None,
    evaluations=None,
    final_steps=None,
    **settings,
):
    """Write a run whose episodes each take `EPISODE_LENGTH` steps.

    `returns` defaults to ten zeros and then twenty times `score`. `evaluations` maps steps to mean
    returns.
    """
    directory = Path(directory)
    directory.mkdir(parents=True)
    config = make_config(algorithm, env, preset, **settings)
    write_run_record(directory, make_run_record(config), details={})
    if returns is None:
        returns = [0] * 10 + [score] * 20
    summary = {
        "steps": final_steps or EPISODE_LENGTH * len(returns),
        "episodes": len(returns),
        "finished": finished,
    }
    (directory / "summary.json").write_text(json.dumps(summary))
    episode_rows = "".join(
        f"{EPISODE_LENGTH * number},{number / 2},{episode_return},{EPISODE_LENGTH},0\n"
        for number, episode_return in enumerate(returns, start=1)
    )
    (directory / "episodes.csv").write_text("steps,seconds,return,length,env\n" + episode_rows)
    evaluation_rows = "".join(
        f"{steps},{steps / 200},{mean_return},5\n"
        for steps, mean_return in (evaluations or {}).items()
    )
    (directory / "evaluations.csv").write_text(
        "steps,seconds,mean_return,episodes\n" + evaluation_rows
    )


def edit_config(directory, algorithm=None, **settings):
    """Change a stored config directly, to values that need no environment or recipe to exist."""
    path = Path(directory, "config.json")
    record = json.loads(path.read_text())
    record["algorithm"] = algorithm or record["algorithm"]
    record["config"] |= settings
    path.write_text(json.dumps(record))


def compare_runs(*directories, score=None):
    """Return the comparisons and notes of a report, without rendering it."""
    runs, exclusion_notes = load_runs(map(Path, directories), score)
    runs, method_notes = name_methods(runs)
    comparisons = make_comparisons(score_at_common_steps(runs), seed=0)
    return comparisons, [*exclusion_notes, *method_notes, *list_warnings(comparisons)]


def get_scores(comparison):
    """Return each run's raw score, by the name of its directory."""
    return {run.directory.name: run.score for run in comparison.runs}
