"""Reading scores that were measured elsewhere, such as published ones, from CSV files."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxrl.analysis.grouping import group_by
from jaxrl.analysis.number_format import NumberFormat, infer_number_format
from jaxrl.analysis.scoring import EVALUATION_STEP_TOLERANCE
from jaxrl.errors import UserError
from jaxrl.storage.tables import read_records

_REQUIRED_COLUMNS = ("method", "env", "steps", "score")
# These clauses of a protocol state a sample size, which may vary along one curve.
_SAMPLE_SIZE_CLAUSE = re.compile(r"n ?= ?\d+|\d+ seeds?|seeds not stated", re.IGNORECASE)


class ScoreRecord(NamedTuple):
    """One CSV row. Its fields are the columns, and a column that the file lacks is empty.

    Attributes:
        location: The line and the file, for error messages.
    """

    method: str
    env: str
    seed: str
    steps: int
    score: float
    protocol: str
    source: str
    location: str


@dataclass(frozen=True, eq=False)
class ExternalCurve:
    """The scores of one method on one environment, under one protocol.

    Attributes:
        method: The method's name.
        env: The environment, as the file spells it.
        clauses: The parts of the protocol, apart from its sample size.
        has_seeds: Whether the scores are those of single seeds, and not already a mean.
        steps: The step counts [point_count] that every seed reaches, in ascending order.
        scores: The scores [seed_count, point_count].
        records: The CSV rows.
    """

    method: str
    env: str
    clauses: tuple[str, ...]
    has_seeds: bool
    steps: np.ndarray
    scores: np.ndarray
    records: list[ScoreRecord]

    def find_nearest_index(self, steps: int) -> int:
        """Return the index of the point whose step count has the ratio to `steps` nearest 1."""
        return int(np.abs(np.log1p(self.steps) - np.log1p(steps)).argmin())


def read_external_curves(paths: Iterable[Path]) -> list[ExternalCurve]:
    """Read CSV files with the columns method, env, steps and score.

    Args:
        paths: The files. They may also have the columns seed, protocol and source.

    Returns:
        A curve for each method, environment and protocol.

    Raises:
        UserError: A file is unreadable or empty, a cell is invalid, or two rows conflict.
    """
    records = [record for path in paths for record in _read_score_records(path)]
    records = [
        record._replace(method=group[0].method)
        for group in group_by(records, lambda record: _fold_spelling(record.method))
        for record in group
    ]
    return list(map(_make_curve, group_by(records, _get_curve_key)))


def _get_curve_key(record: ScoreRecord) -> Hashable:
    clauses = frozenset(map(_fold_spelling, _get_clauses(record)))
    return record.method, _fold_spelling(record.env), clauses


def _fold_spelling(text: str) -> str:
    """Return a key that ignores letter case, character width, spacing and a final period."""
    text = unicodedata.normalize("NFKC", text).casefold()
    return re.sub(r"[\s_\0]|\.$", "", text)


def _read_score_records(path: Path) -> Iterator[ScoreRecord]:
    try:
        rows = read_records(path, _REQUIRED_COLUMNS)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if not rows:
        raise UserError(f"{path} has no scores. Give rows of {', '.join(_REQUIRED_COLUMNS)}.")
    number_format = infer_number_format(
        row[column] for row in rows.values() for column in ("steps", "score")
    )
    for line_number, row in rows.items():
        yield _parse_record(row, number_format, location=f"line {line_number} of {path}")


def _parse_record(row: dict[str, str], number_format: NumberFormat, location: str) -> ScoreRecord:
    def get_text(column: str) -> str:
        text = unicodedata.normalize("NFC", " ".join(row.get(column, "").split()))
        if not text and column in _REQUIRED_COLUMNS:
            raise UserError(f"On {location}, {column} is empty. Fill it in, or delete the row.")
        return text

    def get_number[T](column: str, parse_cell: Callable[[str], T]) -> T:
        text = get_text(column)
        try:
            return parse_cell(text)
        except ValueError as error:
            raise UserError(f"On {location}, {column} {text!r:.80} {error}.") from error

    return ScoreRecord(
        method=get_text("method"),
        env=get_text("env"),
        seed=get_text("seed"),
        steps=get_number("steps", number_format.parse_count),
        score=get_number("score", number_format.parse_number),
        protocol=get_text("protocol"),
        source=get_text("source"),
        location=location,
    )


def _get_clauses(record: ScoreRecord) -> tuple[str, ...]:
    clauses = map(str.strip, record.protocol.split(";"))
    return tuple(text for text in clauses if text and not _SAMPLE_SIZE_CLAUSE.fullmatch(text))


def _make_curve(records: list[ScoreRecord]) -> ExternalCurve:
    first = records[0]
    for record in records:
        if bool(record.seed) != bool(first.seed):
            raise UserError(
                f"Only one of {first.location} and {record.location} has a seed. Give "
                f"{first.method} on {first.env} either as the scores of seeds or as their mean."
            )
    seeds = [_index_scores(group) for group in group_by(records, lambda record: record.seed)]
    start = max(map(min, seeds)) * (1 - EVALUATION_STEP_TOLERANCE)
    end = min(map(max, seeds)) * (1 + EVALUATION_STEP_TOLERANCE)
    steps = np.unique([record.steps for record in records if start <= record.steps <= end])
    if not len(steps):
        raise UserError(
            f"The seeds of {first.method} on {first.env}, from {first.location}, have no step "
            "count in common. Give each seed's score at the same steps."
        )
    scores = [np.interp(steps, list(seed), list(seed.values())) for seed in seeds]
    return ExternalCurve(
        method=first.method,
        env=first.env,
        clauses=_get_clauses(first),
        has_seeds=bool(first.seed),
        steps=steps,
        scores=np.array(scores),
        records=records,
    )


def _index_scores(records: list[ScoreRecord]) -> dict[int, float]:
    """Return one seed's scores by step count, in ascending order. A repeated row counts once."""
    records_by_steps: dict[int, ScoreRecord] = {}
    for record in sorted(records, key=lambda record: record.steps):
        previous = records_by_steps.setdefault(record.steps, record)
        if previous.score != record.score:
            raise UserError(
                f"{record.method} has two scores on {record.env} at {record.steps:,} steps: on "
                f"{previous.location} and {record.location}. Distinguish them by a seed or "
                "protocol column."
            )
    return {steps: record.score for steps, record in records_by_steps.items()}
