"""A report's tables, as CSV and LaTeX in which names are never interpreted."""

import csv
import io
import math
from collections.abc import Iterable, Sequence

from jaxrl.analysis.baselines import Baseline
from jaxrl.analysis.comparison import Comparison
from jaxrl.analysis.notes import describe_scores
from jaxrl.analysis.statistics import Estimate
from jaxrl.analysis.tasks import Task

type _Cell = str | float

_SCORES_HEADER = ("group", "method", "env", "seed", "score", "normalized_score", "run")
_AGGREGATES_HEADER = ("group", "method", "statistic", "value", "low", "high")
_IMPROVEMENT_HEADER = ("group", "method", "over", "probability", "low", "high")
_FORMULA_PREFIXES = ("=", "+", "-", "@")
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\n": " ",
        "\r": " ",
    }
)


def make_summary_table(comparison: Comparison) -> list[list[str]]:
    """Tabulate a comparison, with a column for each method.

    Returns:
        The header, a row of mean raw scores for each task, and a row for each aggregate.
    """
    methods = comparison.ranked_methods
    rows = [["", *methods]]
    for task, name in comparison.task_names.items():
        rows.append([name, *(_format_mean_score(comparison, method, task) for method in methods)])
    for name, estimates in comparison.aggregates.items():
        cells = (_format_estimate(estimates[method]) for method in methods)
        rows.append([f"{name} ({comparison.score_unit})", *cells])
    return rows


def make_baseline_table(comparison: Comparison) -> list[list[str]]:
    """Tabulate the external scores, each at the step count nearest to that of the runs.

    Returns:
        The header, and a row for each task and external method.
    """
    rows = [["Task", "Method", "Steps", "Score", "Protocol", "Source"]]
    for task, name in comparison.task_names.items():
        rows += [
            [
                name,
                baseline.label,
                f"{baseline.steps:,}",
                _format_estimate(comparison.estimate_mean(baseline.scores)),
                *_get_provenance_cells(baseline),
            ]
            for baseline in comparison.get_baselines(task)
        ]
    return rows


def _get_provenance_cells(baseline: Baseline) -> list[str]:
    records = [record for record in baseline.curve.records if record.steps == baseline.steps]
    protocols = sorted({record.protocol for record in records} - {""})
    sources = sorted({record.source for record in records} - {""})
    return [", ".join(texts) or "not stated" for texts in (protocols, sources)]


def format_table_files(comparisons: list[Comparison]) -> dict[str, str]:
    """Return the text of each CSV and LaTeX file of a report, by file name."""
    score_rows = (
        [
            comparison.title,
            run.method,
            comparison.task_names[run.task],
            run.seed,
            run.score,
            comparison.normalize_score(run),
            str(run.directory),
        ]
        for comparison in comparisons
        for run in comparison.runs
    )
    aggregate_rows = (
        [comparison.title, method, name, *_get_estimate_cells(estimate)]
        for comparison in comparisons
        for name, estimates in comparison.aggregates.items()
        for method, estimate in estimates.items()
    )
    improvement_rows = (
        [comparison.title, method, baseline, *_get_estimate_cells(estimate)]
        for comparison in comparisons
        for (method, baseline), estimate in comparison.improvements.items()
    )
    files = {
        "scores.csv": _format_csv(_SCORES_HEADER, score_rows),
        "aggregates.csv": _format_csv(_AGGREGATES_HEADER, aggregate_rows),
        "improvement.csv": _format_csv(_IMPROVEMENT_HEADER, improvement_rows),
        "table.tex": "\n".join(map(_format_latex_table, comparisons)),
    }
    if with_baselines := [comparison for comparison in comparisons if comparison.baselines]:
        files["external.tex"] = "\n".join(map(_format_latex_baselines, with_baselines))
    return files


def _format_latex_table(comparison: Comparison) -> str:
    header, *rows = map(_format_latex_row, make_summary_table(comparison))
    if comparison.aggregates:
        rows.insert(len(comparison.task_names), r"\midrule")
    return _format_tabular(comparison, "l" + "r" * len(comparison.ranked_methods), header, rows)


def _format_latex_baselines(comparison: Comparison) -> str:
    header, *rows = map(_format_latex_row, make_baseline_table(comparison))
    return _format_tabular(comparison, "llrrll", header, rows)


def _format_tabular(comparison: Comparison, alignment: str, header: str, rows: list[str]) -> str:
    comments = [comparison.title, *describe_scores(comparison)]
    lines = [
        *(f"% {' '.join(comment.split())}" for comment in comments),
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _format_latex_row(cells: list[str]) -> str:
    # The braces keep a leading [ or * from being parsed as an argument of the previous line break.
    return "{}" + " & ".join(cell.translate(_LATEX_ESCAPES) for cell in cells) + r" \\"


def _format_mean_score(comparison: Comparison, method: str, task: Task) -> str:
    scores = comparison.get_scores(method, task)
    return _format_estimate(comparison.estimate_mean(scores)) if len(scores) else "missing"


def _format_estimate(estimate: Estimate) -> str:
    if abs(estimate.value) >= 1000:
        number_format = ",.0f"
    elif abs(estimate.value) >= 10:
        number_format = ",.1f"
    else:
        number_format = ",.3f"
    value = format(estimate.value, number_format)
    if math.isnan(estimate.low):
        return value
    return f"{value} [{estimate.low:{number_format}}, {estimate.high:{number_format}}]"


def _get_estimate_cells(estimate: Estimate) -> list[float]:
    return [float(estimate.value), float(estimate.low), float(estimate.high)]


def _format_csv(header: Sequence[str], rows: Iterable[Sequence[_Cell]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header)
    writer.writerows(map(_format_csv_cell, row) for row in rows)
    return text.getvalue()


def _format_csv_cell(value: _Cell) -> str:
    if isinstance(value, str):
        # The apostrophe keeps a spreadsheet from evaluating a name as a formula.
        return f"'{value}" if value.lstrip().startswith(_FORMULA_PREFIXES) else value
    return "" if math.isnan(value) else f"{value:.10g}"
