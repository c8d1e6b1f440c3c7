"""Keeping every row of evaluations.csv at the `eval_epsilon` that config.json records.

Reports label the rows with that value, and `best` compares them with each other.
"""

from dataclasses import replace

from jaxrl.config.base import Config
from jaxrl.runner.run import Run
from jaxrl.storage.run_record import RunRecord
from jaxrl.storage.tables import get_evaluations_table


def keep_stored_epsilon(stored_record: RunRecord, config: Config) -> Config:
    """Return a resume's config with the run's `eval_epsilon`, unless the command gives one."""
    if "eval_epsilon" in (config.overrides or ()):
        return config
    return replace(config, eval_epsilon=stored_record.config["eval_epsilon"])


def archive_evaluations(run: Run, stored_epsilon: float) -> None:
    """Move a resumed run's evaluations, made at `stored_epsilon`, to a file of their own."""
    table = get_evaluations_table(run.run_dir)
    evaluated_steps = table.read_columns()["steps"]
    if not evaluated_steps.size:
        return
    name = f"evaluations-until-{evaluated_steps[-1]:.0f}-epsilon-{stored_epsilon:g}.csv"
    table.path.rename(run.run_dir / name)
    table.rewind(0)
    run.log_message(f"--eval-epsilon has changed, so the earlier evaluations are now in {name}.")
