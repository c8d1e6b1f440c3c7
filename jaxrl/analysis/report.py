"""The `report` command: from run directories to a page, figures and tables."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

from jaxrl.analysis.comparison import make_comparisons
from jaxrl.analysis.curves import ScoreSource
from jaxrl.analysis.external_scores import read_external_curves
from jaxrl.analysis.figures import render_figures
from jaxrl.analysis.methods import name_methods
from jaxrl.analysis.notes import describe_unmatched_curves, list_warnings
from jaxrl.analysis.output import PAGE_NAME, write_report
from jaxrl.analysis.page import format_page
from jaxrl.analysis.renaming import rename_methods
from jaxrl.analysis.runs import load_runs
from jaxrl.analysis.scoring import score_at_common_steps
from jaxrl.analysis.tables import format_table_files
from jaxrl.errors import UserError


class ReportResult(TypedDict):
    """What `report` returns.

    Attributes:
        page: The path of index.html.
        runs: The number of runs in the report.
        notes: Sentences on what is missing, left out or not comparable.
    """

    page: str
    runs: int
    notes: list[str]


def report(
    *paths: str | os.PathLike[str],
    out: str | os.PathLike[str],
    score: ScoreSource | None = None,
    rename: Mapping[str, str] | None = None,
    seed: int = 0,
) -> ReportResult:
    """Compare finished runs in an HTML page, with its figures and tables as files beside it.

    Args:
        *paths: Run directories, directories that contain them at any depth, and CSV files of
            external scores to show beside them. Such a file has the columns method, env, steps
            and score, and optionally seed, protocol and source.
        out: The output directory. An earlier report in it is replaced.
        score: Whether to score training episodes or evaluations. The default is training, except
            in environments with an offline, self-play or Ape-X run, whose training episodes do not
            measure its policy.
        rename: New names for methods, by the names that the report would otherwise show.
        seed: Seeds the bootstrap.

    Returns:
        The page's path, the number of runs, and the notes that the page shows.

    Raises:
        UserError: No run can be reported, a CSV file or `rename` is invalid, or `out` holds a file
            that jaxrl did not write under a name that the report needs.
    """
    if score not in (None, "training", "evaluation"):
        raise UserError(f"--score must be training or evaluation, not {score!r}.")
    if seed < 0:
        raise UserError(f"--seed must be at least 0, not {seed}.")

    inputs = [Path(path).expanduser() for path in paths]
    score_files = list(filter(os.path.isfile, inputs))
    curves = read_external_curves(score_files)
    runs, exclusion_notes = load_runs((path for path in inputs if path not in score_files), score)
    runs, duplicate_notes = name_methods(runs)
    runs, curves = rename_methods(runs, curves, rename or {})
    comparisons = make_comparisons(score_at_common_steps(runs), seed, curves)
    notes = [
        *exclusion_notes,
        *duplicate_notes,
        *list_warnings(comparisons),
        *describe_unmatched_curves(curves, comparisons),
    ]

    sections = {comparison: render_figures(comparison) for comparison in comparisons}
    attachments = {
        name: _encode_text(text) for name, text in format_table_files(comparisons).items()
    }
    for number, figures in enumerate(sections.values(), start=1):
        suffix = f"-{number}" if len(sections) > 1 else ""
        for figure in figures:
            attachments[f"{figure.name}{suffix}.pdf"] = figure.pdf
            attachments[f"{figure.name}{suffix}.png"] = figure.png
    output_directory = Path(out).expanduser()
    write_report(output_directory, _encode_text(format_page(sections, notes, seed)), attachments)
    return ReportResult(page=str(output_directory / PAGE_NAME), runs=len(runs), notes=notes)


def _encode_text(text: str) -> bytes:
    return text.encode("utf-8", errors="replace")  # a directory's name may not be valid Unicode
