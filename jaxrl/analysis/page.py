"""A report's HTML page, which needs no other file, script or network."""

import base64
from collections.abc import Iterator
from html import escape

from jaxrl.analysis.comparison import Comparison
from jaxrl.analysis.figures import RenderedFigure
from jaxrl.analysis.fonts import PAGE_FONT_FAMILY, format_font_faces
from jaxrl.analysis.notes import describe_scores
from jaxrl.analysis.statistics import RESAMPLE_COUNT
from jaxrl.analysis.tables import make_baseline_table, make_summary_table

GENERATOR_TAG = '<meta name="generator" content="jaxrl">'

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>jaxrl report</title>
<style>
body { font-size: 16px; line-height: 1.5; max-width: 64rem; margin: 2rem auto; padding: 0 1rem;
       color: #222; background: white; overflow-wrap: break-word }
img { max-width: 100% }
.table { overflow-x: auto }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .8rem; border-bottom: 1px solid #ddd; text-align: right }
td { white-space: nowrap }
th, td { unicode-bidi: plaintext }
th:first-child, td:first-child { text-align: left; white-space: normal }
.external :is(th, td):not(:nth-child(3), :nth-child(4)) { text-align: left; white-space: normal }
.external td:last-child { overflow-wrap: anywhere; width: 25% }
.notes { background: #fff6e0; padding: .6rem 2rem }
</style>"""


def format_page(
    sections: dict[Comparison, list[RenderedFigure]], notes: list[str], seed: int
) -> str:
    """Format a report as HTML.

    Args:
        sections: Each comparison, with its figures.
        notes: Sentences to show above the comparisons.
        seed: The bootstrap's seed, which the page states.

    Returns:
        The whole page, with its figures embedded.
    """
    run_count = sum(len(comparison.runs) for comparison in sections)
    lines = [
        GENERATOR_TAG,
        "<h1>jaxrl report</h1>",
        f"<p>{run_count:,} runs. Brackets and bands are 95% intervals from {RESAMPLE_COUNT:,} "
        f"stratified-bootstrap resamples of the seeds (seed {seed}), widened for the number of "
        "seeds. One seed gives no interval.</p>",
    ]
    if notes:
        lines += ['<ul class="notes">', *(f"<li>{escape(note)}</li>" for note in notes), "</ul>"]
    for comparison, figures in sections.items():
        lines += _format_section(comparison, figures)
    body = "\n".join(lines)
    font_family = f"body {{ font-family: {PAGE_FONT_FAMILY}, system-ui, sans-serif }}"
    return f"{_HEAD}\n<style>\n{format_font_faces(body)}{font_family}\n</style>\n{body}\n</html>\n"


def _format_section(comparison: Comparison, figures: list[RenderedFigure]) -> Iterator[str]:
    description = " ".join([*describe_scores(comparison), comparison.scale_description])
    yield f"<h2>{escape(comparison.title)}</h2><p>{escape(description)}</p>"
    yield from _format_table(make_summary_table(comparison), "summary")
    for figure in figures:
        source = f"data:image/svg+xml;base64,{base64.b64encode(figure.svg).decode()}"
        yield f'<h3>{figure.heading}</h3><img alt="{figure.heading}" src="{source}">'
    if comparison.baselines:
        yield "<h3>External scores</h3><p>Each is at its step count nearest to the runs'.</p>"
        yield from _format_table(make_baseline_table(comparison), "external")


def _format_table(table: list[list[str]], css_class: str) -> Iterator[str]:
    header, *rows = table
    yield f'<div class="table"><table class="{css_class}">'
    yield _format_table_row(header, "th")
    yield from (_format_table_row(row, "td") for row in rows)
    yield "</table></div>"


def _format_table_row(cells: list[str], tag: str) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"
