"""Keeping summary.json up to date with the newest checkpoint."""

import contextlib

from jaxrl.runner.run import Callback, Evaluation, Run
from jaxrl.storage.files import CorruptFileError
from jaxrl.storage.summary import EvaluationSummary, Summary, read_summary, write_summary
from jaxrl.storage.tables import get_evaluations_table


class SummaryCallback(Callback):
    """Writes the summary at the start, after each checkpoint and evaluation, and at the end."""

    def on_start(self, run: Run) -> None:
        write_summary(run.run_dir, summarize_run(run))

    on_checkpoint = on_start
    on_end = on_start

    def on_evaluation(self, run: Run, evaluation: Evaluation) -> None:
        summary = summarize_run(run)
        summary["last_evaluation"] = EvaluationSummary(
            step=evaluation.step,
            mean_return=evaluation.mean_return,
            final_info=dict(evaluation.final_info),
        )
        write_summary(run.run_dir, summary)


def summarize_run(run: Run) -> Summary:
    """Return the summary of a run at its current step."""
    progress = run.progress
    evaluations = get_evaluations_table(run.run_dir).read()
    return Summary(
        steps=progress.steps,
        updates=progress.updates,
        episodes=progress.episodes,
        seconds=round(progress.seconds, 2),
        steps_per_second=progress.steps_per_second,
        mean_return=progress.mean_return,
        best_evaluation=max((row["mean_return"] for row in evaluations), default=None),
        last_evaluation=_summarize_evaluation(run, evaluations[-1]) if evaluations else None,
        finished=run.is_finished,
    )


def _summarize_evaluation(run: Run, row: dict[str, float]) -> EvaluationSummary:
    """evaluations.csv has no `final_info`, so each summary takes that from the one before."""
    with contextlib.suppress(CorruptFileError):
        stored_summary = read_summary(run.run_dir)
        stored = stored_summary.get("last_evaluation") if stored_summary else None
        if isinstance(stored, dict) and stored.get("step") == row["steps"]:
            return stored
    return EvaluationSummary(step=int(row["steps"]), mean_return=row["mean_return"], final_info={})
