"""Results of a suite, and the JSON and Markdown files that record them."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple


class Result(NamedTuple):
    """One row of a results table, or an update to one.

    Attributes:
        labels: The columns that identify what was measured.
        metrics: The measured columns. A later result with equal `labels` adds to or replaces
            them, so a suite can report a measurement before it is complete.
    """

    labels: Mapping[str, object]
    metrics: Mapping[str, object]


class ResultWriter:
    """Rewrites `SUITE.json` and `SUITE.md` after each result, so that a timeout loses none."""

    def __init__(self, json_path: Path, machine: Mapping[str, str]) -> None:
        self._json_path = json_path
        self._machine = machine
        self._rows: dict[tuple[tuple[str, object], ...], dict[str, object]] = {}

    def add(self, result: Result) -> None:
        """Merges `result` into the row with its labels, and writes both files."""
        row = self._rows.setdefault(tuple(result.labels.items()), dict(result.labels))
        row.update(result.metrics)
        record = {"machine": self._machine, "rows": list(self._rows.values())}
        self._json_path.write_text(json.dumps(record, indent=2) + "\n")
        self._json_path.with_suffix(".md").write_text(self.format_markdown())

    def format_markdown(self) -> str:
        """Returns the machine's description and the tables, one for each set of columns."""
        sections = [f"## {self._json_path.stem}", ", ".join(self._machine.values())]
        rows_by_columns = defaultdict(list)
        for row in self._rows.values():
            rows_by_columns[tuple(row)].append(row)
        for columns, rows in rows_by_columns.items():
            lines = [columns, ["---"] * len(columns), *(row.values() for row in rows)]
            sections.append("\n".join(map(_format_table_row, lines)))
        return "\n\n".join(sections) + "\n"


def _format_table_row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"
