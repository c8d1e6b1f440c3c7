"""Sentences that tell a reader what a report compares, and what it omits."""

import itertools
from collections.abc import Iterator

from jaxrl.analysis.comparison import Comparison
from jaxrl.analysis.external_scores import ExternalCurve
from jaxrl.analysis.grouping import group_by
from jaxrl.analysis.methods import describe_unlabeled_settings
from jaxrl.analysis.runs import Run
from jaxrl.storage.tables import RECENT_EPISODES

_SCORE_DEFINITIONS = {
    "training": f"the mean of its last {RECENT_EPISODES} training episodes",
    "evaluation": "the mean of its evaluation",
}


def describe_scores(comparison: Comparison) -> list[str]:
    """State how each task is scored, and at which step count."""
    groups = group_by(
        comparison.runs, lambda run: (run.score_source, run.score_steps, run.step_unit)
    )
    sentences = []
    for runs in groups:
        first = runs[0]
        task_names = sorted({comparison.task_names[run.task] for run in runs})
        scope = f" on {', '.join(task_names)}" if len(groups) > 1 else ""
        sentences.append(
            f"A run's score{scope} is {_SCORE_DEFINITIONS[first.score_source]} at "
            f"{first.score_steps:,} {first.step_unit}."
        )
    return sentences


def list_warnings(comparisons: list[Comparison]) -> list[str]:
    """List the runs that are not comparable or not scored at their end, and the missing ones."""
    notes = describe_unlabeled_settings([run for item in comparisons for run in item.runs])
    if len([comparison for comparison in comparisons if comparison.atari_protocol]) > 1:
        notes.append(
            "These runs have different Atari protocols or step counts, which are not pooled."
        )
    for comparison in comparisons:
        notes += _describe_task_variants(comparison)
        notes += _describe_step_counts(comparison)
        notes += _describe_missing_seeds(comparison)
        notes += _describe_unaggregated_tasks(comparison)
    return notes + list(_describe_external_protocols(comparisons))


def describe_unmatched_curves(
    curves: list[ExternalCurve], comparisons: list[Comparison]
) -> list[str]:
    """Name the environments that have external scores and no run."""
    matched = {baseline.curve for comparison in comparisons for baseline in comparison.baselines}
    envs = sorted({curve.env for curve in curves if curve not in matched})
    if not envs:
        return []
    return [f"External scores are left out where no run has the environment: {', '.join(envs)}."]


def _describe_external_protocols(comparisons: list[Comparison]) -> Iterator[str]:
    baselines = (baseline for comparison in comparisons for baseline in comparison.baselines)
    if labels := sorted({baseline.label for baseline in baselines if baseline.differences}):
        yield (
            "These external scores differ from the runs' protocol as their brackets state, and are "
            f"in no aggregate: {', '.join(labels)}."
        )


def _describe_task_variants(comparison: Comparison) -> Iterator[str]:
    for tasks in group_by(comparison.task_names, lambda task: task.env):
        if len(tasks) > 1:
            names = "; ".join(comparison.task_names[task] for task in tasks)
            yield f"These are different tasks, whose scores are not pooled or compared: {names}."


def _describe_step_counts(comparison: Comparison) -> Iterator[str]:
    for runs in group_by(comparison.runs, lambda run: (run.task, run.step_unit)):
        shortest = min(runs, key=lambda run: run.step_budget)
        prefix = (
            f"{comparison.task_names[shortest.task]} is compared at "
            f"{shortest.score_steps:,} {shortest.step_unit}"
        )
        max_budget = max(run.step_budget for run in runs)
        if shortest.score_steps < max_budget:
            yield (
                f"{prefix}, the last step at which every run has a score. The shortest run, "
                f"{shortest.directory.name}, has {shortest.step_budget:,}, and the longest has "
                f"{max_budget:,}."
            )
        if stopped_count := len(list(filter(_keeps_final_score, runs))):
            yield (
                f"{prefix}. --stop-at-return ended {stopped_count} of its runs earlier, and they "
                "keep their final scores."
            )


def _keeps_final_score(run: Run) -> bool:
    return run.stored.summary.steps < run.score_steps


def _describe_missing_seeds(comparison: Comparison) -> Iterator[str]:
    all_seeds = {run.seed for run in comparison.runs}
    for method, task in itertools.product(comparison.methods, comparison.task_names):
        missing_seeds = sorted(all_seeds - {run.seed for run in comparison.get_runs(method, task)})
        if missing_seeds:
            noun = "seed" if len(missing_seeds) == 1 else "seeds"
            seeds = ", ".join(map(str, missing_seeds))
            yield f"{method} on {comparison.task_names[task]} is missing {noun} {seeds}."


def _describe_unaggregated_tasks(comparison: Comparison) -> Iterator[str]:
    for task, name in comparison.task_names.items():
        if task in comparison.aggregated_tasks:
            continue
        if not comparison.has_every_method(task):
            cause = "a method has no run of it"
        elif task.is_atari:
            cause = "it has no human score"
        else:
            cause = "its runs all have the same score"
        yield f"Aggregates leave out {name}: {cause}."
