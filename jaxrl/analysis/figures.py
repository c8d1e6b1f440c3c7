"""A comparison's figures."""

import io
import math
import textwrap
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib import patheffects, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text

from jaxrl.analysis.comparison import CURVE_POINTS, Comparison, CurveAxis
from jaxrl.analysis.fonts import DEFAULT_FONT, register_font, select_fonts
from jaxrl.analysis.statistics import Estimate
from jaxrl.analysis.tasks import Task

_STYLE = {
    "text.parse_math": False,  # a name may contain dollar signs
    "text.usetex": False,
    "pdf.fonttype": 42,  # many venues refuse Type 3 fonts
    "svg.hashsalt": "jaxrl",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_COLOR_COUNT = 10
_LINE_STYLES = ("-", "--", ":", "-.")
_MARKERS = "osD^vPX<>"
_MAX_MARKER_COUNT = 12
# External scores that reach this many times further than the runs need a logarithmic axis.
_MAX_LINEAR_STEP_RATIO = 4
_PNG_DOTS_PER_INCH = 200
_MAX_LABEL_WIDTH = 52
_PROBABILITY_LIMITS = (-0.02, 1.02)

# Keyword arguments of `Line2D`.
type _LineStyle = dict[str, Any]


class RenderedFigure(NamedTuple):
    """A figure in the formats of a report.

    Attributes:
        name: The stem of its file name.
        heading: Its heading on the page.
        svg: The image that the page embeds.
        pdf: The content of its PDF file.
        png: The content of its PNG file.
    """

    name: str
    heading: str
    svg: bytes
    pdf: bytes
    png: bytes


class _Interval(NamedTuple):
    label: str
    method_index: int
    estimate: Estimate


class _Band(NamedTuple):
    label: str
    positions: np.ndarray
    estimate: Estimate


def render_figures(comparison: Comparison) -> list[RenderedFigure]:
    """Render each figure for which a comparison has data, in the order of the page."""
    names = [*_list_labels(comparison), *comparison.task_names.values()]
    fonts = dict.fromkeys([DEFAULT_FONT, *select_fonts("".join(map(_clean_label, names)))])
    with matplotlib.style.context(_STYLE | {"font.family": list(map(register_font, fonts))}):
        return [
            _render_figure(name, heading, figure)
            for name, heading, figure in _plot_figures(comparison)
        ]


def _render_figure(name: str, heading: str, figure: Figure) -> RenderedFigure:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    figure.set_layout_engine("none")  # reuse the layout, which takes most of the time
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=_PNG_DOTS_PER_INCH)
    _outline_fallback_text(figure)
    pdf = io.BytesIO()
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return RenderedFigure(name, heading, svg.getvalue(), pdf=pdf.getvalue(), png=png.getvalue())


def _outline_fallback_text(figure: Figure) -> None:
    """Draw text that needs a fallback font as paths: Type 42 cannot hold CFF or variable fonts."""
    for text in figure.findobj(Text):
        content = text.get_text()
        if not content.isascii() and select_fonts(content).keys() != {DEFAULT_FONT}:
            text.set_path_effects([patheffects.Normal()])


def _plot_figures(comparison: Comparison) -> Iterator[tuple[str, str, Figure]]:
    if comparison.aggregated_tasks:
        yield "aggregates", "Aggregates", _plot_aggregates(comparison)
        yield "profiles", "Performance profiles", _plot_profiles(comparison)
    if comparison.improvements:
        yield "improvement", "Probability of improvement", _plot_improvements(comparison)
    yield "curves-steps", "Learning curves against steps", _plot_curves(comparison, "steps")
    yield (
        "curves-time",
        "Learning curves against wall-clock time",
        _plot_curves(comparison, "seconds"),
    )


def _plot_aggregates(comparison: Comparison) -> Figure:
    figure = Figure((10, 1 + 0.45 * len(comparison.ranked_methods)), layout="constrained")
    panels = figure.subplots(1, len(comparison.aggregates), sharey=True)
    for axes, (name, estimates) in zip(panels, comparison.aggregates.items(), strict=True):
        intervals = [
            _Interval(_wrap_label(method), index, estimates[method])
            for index, method in enumerate(comparison.ranked_methods)
        ]
        _draw_intervals(axes, intervals)
        axes.set_title(name)
        axes.locator_params(axis="x", nbins=4)
    figure.supxlabel(comparison.score_unit, size="medium")
    return figure


def _plot_improvements(comparison: Comparison) -> Figure:
    intervals = [
        _Interval(
            label=f"{_wrap_label(method)}\nover {_wrap_label(baseline)}",
            method_index=comparison.ranked_methods.index(method),
            estimate=estimate,
        )
        for (method, baseline), estimate in comparison.improvements.items()
    ]
    figure = Figure((8, 0.9 + 0.55 * len(intervals)), layout="constrained")
    axes = figure.add_subplot()
    _draw_intervals(axes, intervals)
    axes.axvline(0.5, color="grey", linestyle=":")
    axes.set(xlim=_PROBABILITY_LIMITS, xlabel="probability of improvement")
    return figure


def _plot_profiles(comparison: Comparison) -> Figure:
    styles = _get_line_styles(comparison, comparison.ranked_methods)
    figure, (axes,) = _make_panels(styles, panel_count=1)
    thresholds, profiles = comparison.estimate_profiles()
    bands = [_Band(method, thresholds, profile) for method, profile in profiles.items()]
    _draw_bands(axes, bands, styles)
    axes.set(
        xlabel=comparison.score_unit, ylabel="fraction of runs above it", ylim=_PROBABILITY_LIMITS
    )
    return figure


def _plot_curves(comparison: Comparison, axis: CurveAxis) -> Figure:
    # External scores have no wall-clock times.
    labels = _list_labels(comparison) if axis == "steps" else comparison.methods
    styles = _get_line_styles(comparison, labels)
    figure, panels = _make_panels(styles, panel_count=len(comparison.task_names))
    for axes, (task, name) in zip(panels, comparison.task_names.items(), strict=True):
        axes.set(title=_wrap_label(name), ylabel="score")
        axes.locator_params(nbins=5)
        bands = [
            _Band(method, *comparison.estimate_curve(method, task, axis))
            for method in comparison.methods
            if comparison.get_runs(method, task)
        ]
        if axis == "steps":
            external_bands = list(_make_external_bands(comparison, task))
            _draw_bands(axes, bands + external_bands, styles)
            _scale_step_axis(axes, bands, external_bands)
            step_units = {run.step_unit for run in comparison.runs if run.task == task}
            axes.set_xlabel(" or ".join(sorted(step_units)))
        else:
            _draw_bands(
                axes, [band._replace(positions=band.positions / 60) for band in bands], styles
            )
            axes.set_xlabel("minutes")
    return figure


def _make_external_bands(comparison: Comparison, task: Task) -> Iterator[_Band]:
    for baseline in comparison.get_baselines(task):
        curve = baseline.curve
        indices = np.unique(np.linspace(0, len(curve.steps) - 1, CURVE_POINTS).round().astype(int))
        estimate = comparison.estimate_mean(curve.scores[:, indices])
        yield _Band(baseline.label, curve.steps[indices], estimate)


def _scale_step_axis(axes: Axes, bands: list[_Band], external_bands: list[_Band]) -> None:
    max_run_steps = max(band.positions[-1] for band in bands)
    max_external_steps = max((band.positions[-1] for band in external_bands), default=0)
    if max_external_steps > _MAX_LINEAR_STEP_RATIO * max_run_steps:
        axes.set_xscale("log")
        # A run's curve has evenly spaced points, so it has no detail before its second.
        first_steps = [band.positions[1] for band in bands]
        first_steps += [band.positions[0] for band in external_bands if band.positions[0] > 0]
        axes.set_xlim(min(first_steps) / 1.3, max_external_steps * 1.3)
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))


def _make_panels(styles: dict[str, _LineStyle], panel_count: int) -> tuple[Figure, list[Axes]]:
    """Return a figure with a grid of axes, above a legend of the line styles."""
    column_count = min(panel_count, 4 if panel_count > 6 else 3)
    row_count = math.ceil(panel_count / column_count)
    panel_height = 3.2 if column_count < 3 else 2.5
    # A legend skips labels that start with an underscore, hence the space.
    labels = [f" {_wrap_label(label)}" for label in styles]
    lines_per_label = max(len(label.splitlines()) for label in labels)
    legend_height = 0.2 * math.ceil(len(labels) / 2) * lines_per_label
    size = (max(3.2 * column_count, 8), panel_height * row_count + legend_height)

    figure = Figure(size, layout="constrained")
    handles = [Line2D([], [], **style) for style in styles.values()]
    figure.legend(handles, labels, loc="outside lower center", ncols=2, frameon=False)
    panels = [
        figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)
    ]
    return figure, panels


def _draw_bands(axes: Axes, bands: list[_Band], styles: dict[str, _LineStyle]) -> None:
    for band in bands:
        style = styles[band.label].copy()
        if band.positions[0] == band.positions[-1]:
            style.setdefault("marker", "o")
        marker_period = math.ceil(len(band.positions) / _MAX_MARKER_COUNT)
        axes.plot(band.positions, band.estimate.value, markevery=marker_period, **style)
    # The means set the limits, since the wide interval of two seeds would flatten them.
    axes.margins(y=0.2)
    axes.set_ylim(axes.get_ylim())
    for band in bands:
        axes.fill_between(
            band.positions,
            band.estimate.low,
            band.estimate.high,
            color=styles[band.label]["color"],
            alpha=0.2,
            linewidth=0,
        )


def _draw_intervals(axes: Axes, intervals: list[_Interval]) -> None:
    for position, interval in enumerate(intervals):
        estimate = interval.estimate
        color = f"C{interval.method_index}"
        axes.hlines(position, estimate.low, estimate.high, color=color, linewidth=10, alpha=0.6)
        axes.plot(estimate.value, position, "|", color="black", markersize=13)
    axes.set_yticks(range(len(intervals)), [interval.label for interval in intervals])
    axes.set_ylim(len(intervals) - 0.5, -0.5)


def _list_labels(comparison: Comparison) -> list[str]:
    """Return the label of each method and baseline, in the order that assigns their colors."""
    baseline_labels = sorted(baseline.label for baseline in comparison.baselines)
    return list(dict.fromkeys(comparison.ranked_methods + baseline_labels))


def _get_line_styles(comparison: Comparison, labels: list[str]) -> dict[str, _LineStyle]:
    """Return a style for each label. Those of external scores are thin, and behind the runs'."""
    styles: dict[str, _LineStyle] = {}
    for index, label in enumerate(_list_labels(comparison)):
        if label in comparison.methods:
            line_style = _LINE_STYLES[index // _COLOR_COUNT % len(_LINE_STYLES)]
            style = {"linestyle": line_style, "zorder": Line2D.zorder + 0.1}
        else:
            marker = _MARKERS[index % len(_MARKERS)]
            style = {"linestyle": ":", "linewidth": 1, "marker": marker, "markersize": 4}
        styles[label] = {"color": f"C{index}", **style}
    return {label: styles[label] for label in labels}


def _wrap_label(label: str) -> str:
    return textwrap.fill(_clean_label(label), _MAX_LABEL_WIDTH)


def _clean_label(label: str) -> str:
    """Replace control characters and surrogates, which have no glyph and are invalid in SVG."""
    return "".join(
        " " if unicodedata.category(character) in ("Cc", "Cs") else character for character in label
    )
