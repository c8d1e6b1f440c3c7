"""CSV tables, which still read correctly after a spreadsheet has saved them."""

import array
import csv
import io
import math
import operator
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import charset_normalizer
import numpy as np

from jaxrl.storage.files import CorruptFileError, write_atomically

RECENT_EPISODES = 20

_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252", "latin_1"]  # by priority
_DELIMITERS = "\t;|,"  # by priority: a comma in the header may be part of a user's column name
_GROUPED_DIGITS = re.compile(r"\d{1,3}([.,]\d{3})+")
# What a crash leaves after the last newline: the start of a row, or zeroed disk blocks.
_PARTIAL_ROW = re.compile(rb"[-+.,\de\0]+")


class Table:
    """An append-only CSV file of numbers.

    The file may have any common encoding, delimiter, decimal mark, column order and row order.
    Columns that the user has added are preserved.

    Attributes:
        path: The CSV file.
        columns: The lower-case column names. The first column counts agent steps.
    """

    def __init__(self, path: Path, columns: tuple[str, ...]) -> None:
        self.path = path
        self.columns = columns
        self._set_extra_columns([])

    def read(self) -> list[dict[str, float]]:
        """Return a dict for each row. Prefer `read_columns`, which needs far less memory."""
        columns = [values.tolist() for values in self.read_columns().values()]
        return [dict(zip(self.columns, row, strict=True)) for row in zip(*columns, strict=True)]

    def read_columns(self, *names: str) -> dict[str, np.ndarray]:
        """Read the table in ascending order of steps.

        Args:
            *names: The columns to return; all by default. Each takes 8 bytes a row.

        Returns:
            A float64 array [row_count] for each column; empty arrays if there is no file.

        Raises:
            CorruptFileError: A column is missing, or a cell is not a number.
        """
        names = names or self.columns
        # The first and last columns determine the order of the rows.
        sort_names = (self.columns[0], self.columns[-1])
        stored_names = [name for name in self.columns if name in names or name in sort_names]
        select_numbers = operator.itemgetter(*map(self.columns.index, stored_names))
        values = array.array("d")
        for numbers, _ in _Reader(self.path, self.columns):
            if numbers:
                values.extend(select_numbers(numbers))
        rows = np.frombuffer(values).reshape(-1, len(stored_names))
        steps = rows[:, 0]
        if np.any(steps[1:] < steps[:-1]):
            # Episodes that end at the same step were logged in order of the last column, `env`.
            rows = rows[np.lexsort((rows[:, -1], steps))]
        return {name: rows[:, stored_names.index(name)] for name in names}

    def rewind(self, steps: float) -> None:
        """Drop the rows after a step, and create the file if it does not exist.

        The file is rewritten as comma-separated UTF-8, with the user's own columns last.

        Args:
            steps: The largest step count to keep.

        Raises:
            CorruptFileError: As in `read_columns`. The file is then unchanged.
        """
        reader = _Reader(self.path, self.columns)
        self._set_extra_columns(reader.extra_columns)
        content = io.BytesIO()
        content.write(self._header)
        for numbers, extra_cells in reader:
            if not numbers:
                content.write(_format_cells([""] * len(self.columns) + extra_cells))
            elif numbers[0] <= steps:
                content.write(self._format_row(numbers, extra_cells))
        write_atomically(self.path, content.getvalue())

    def append(self, rows: Sequence[Sequence[float]]) -> None:
        """Append rows, each with one number for each of `columns`."""
        if not rows:
            return
        with self.path.open("a+b") as file:
            if self._is_appendable(file):
                file.write(b"".join(map(self._format_row, rows)))
                return
        # The file is new, or another program has saved it in a layout of its own.
        self.rewind(math.inf)
        self.append(rows)

    def _is_appendable(self, file: BinaryIO) -> bool:
        """Return whether the file starts with the expected header and ends with a newline."""
        file.seek(0)
        if file.read(len(self._header)) != self._header:
            return False
        file.seek(-1, io.SEEK_END)
        return file.read(1) == b"\n"

    def _set_extra_columns(self, names: list[str]) -> None:
        self._header = _format_cells([*self.columns, *names])
        self._number_format = b",".join([b"%.15g"] * len(self.columns))
        self._row_format = self._number_format + b"," * len(names) + b"\n"

    def _format_row(self, numbers: Sequence[float], extra_cells: Sequence[str] = ()) -> bytes:
        if any(extra_cells):
            return self._number_format % tuple(numbers) + _format_cells(["", *extra_cells])
        return self._row_format % tuple(numbers)


class _Reader:
    """Parses a table one row at a time, so that no Python object is kept for each row.

    Attributes:
        extra_columns: The names of the user's own columns. A title above the header is listed
            after them, so that rewriting the file preserves it.
    """

    def __init__(self, path: Path, columns: tuple[str, ...]) -> None:
        self._path = path
        self._columns = columns
        content = _read_text(path).encode() if path.exists() else b""
        if not content.strip():
            content = _format_cells(columns)
        self._has_partial_row = bool(_PARTIAL_ROW.fullmatch(content, content.rfind(b"\n") + 1))
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")
        try:
            delimiter = self._sniff_delimiter(text)
            self._rows = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
            header, titles = self._read_header()
        except csv.Error as error:
            raise CorruptFileError(
                f"{path} has no header that names each of {', '.join(columns)} once. "
                "Add or restore those columns."
            ) from error
        self._names = list(map(_normalize_name, header))
        self._indices = [self._names.index(column) for column in columns]
        self._extra_indices = [index for index in range(len(header)) if index not in self._indices]
        self._title_count = len(titles)
        self.extra_columns = [header[index] for index in self._extra_indices] + titles

    def __iter__(self) -> Iterator[tuple[list[float], list[str]]]:
        """Yield each row's numbers and extra cells. A row of only extra cells has no numbers."""
        select_cells = operator.itemgetter(*self._indices)
        extra_cells: list[str] = []
        try:
            for cells in self._iterate_cells():
                if self._extra_indices:
                    extra_cells = [cells[index] for index in self._extra_indices]
                    extra_cells += [""] * self._title_count
                yield _parse_numbers(select_cells(cells)), extra_cells
        except (ValueError, csv.Error) as error:
            line_number = self._rows.line_num
            is_interrupted_write = self._has_partial_row and next(self._rows, None) is None
            if not is_interrupted_write:
                raise CorruptFileError(
                    f"Cannot read line {line_number} of {self._path}: {error!s:.200}. Each of "
                    f"{', '.join(self._columns)} must be a number without thousands separators."
                ) from error

    def read_records(self) -> dict[int, dict[str, str]]:
        """Return each row's cells as text, by line number and lower-case column name."""
        records = {}
        try:
            for cells in self._iterate_cells():
                if any(map(str.strip, cells)):
                    records[self._rows.line_num] = dict(zip(self._names, cells, strict=False))
        except (ValueError, csv.Error) as error:
            raise CorruptFileError(
                f"Cannot read line {self._rows.line_num} of {self._path}: {error!s:.200}. "
                "Quote each cell that contains the delimiter."
            ) from error
        return records

    def _iterate_cells(self) -> Iterator[list[str]]:
        """Yield the non-empty rows, each with at least one cell for each column of the header."""
        width = len(self._names)
        for cells in filter(any, self._rows):
            if len(cells) != width:
                if any(cells[width:]):
                    raise ValueError(f"it has {len(cells)} cells, and the header has {width}")
                cells += [""] * (width - len(cells))
            yield cells

    def _sniff_delimiter(self, text: io.TextIOWrapper) -> str:
        sniffer = csv.Sniffer()
        sniffer.preferred = list(_DELIMITERS)
        headers = (line for line in text if all(name in line.lower() for name in self._columns))
        header = next(headers, "").strip()
        text.seek(0)
        return sniffer.sniff(header, _DELIMITERS).delimiter

    def _read_header(self) -> tuple[list[str], list[str]]:
        """Return the header's cells, and the non-empty cells above it."""
        titles: list[str] = []
        for cells in self._rows:
            names = list(map(_normalize_name, cells))
            if all(names.count(column) == 1 for column in self._columns):
                return cells, titles
            titles += filter(None, cells)
        raise csv.Error("no header")


def read_records(path: Path, columns: tuple[str, ...]) -> dict[int, dict[str, str]]:
    """Read a CSV file whose cells may be text, in any layout that a `Table` accepts.

    Args:
        path: The CSV file.
        columns: The lower-case names of the columns that it must have.

    Returns:
        For the line number of each non-empty row, all of its cells by lower-case column name.

    Raises:
        CorruptFileError: A column is missing, or a row has more cells than the header.
    """
    return _Reader(path, columns).read_records()


def get_episodes_table(run_dir: Path) -> Table:
    """Return the table with a row for each training episode of a run."""
    return Table(run_dir / "episodes.csv", ("steps", "seconds", "return", "length", "env"))


def get_evaluations_table(run_dir: Path) -> Table:
    """Return the table with a row for each evaluation of a run."""
    return Table(run_dir / "evaluations.csv", ("steps", "seconds", "mean_return", "episodes"))


def compute_running_mean(returns: np.ndarray) -> np.ndarray:
    """Average each return with its predecessors, over at most `RECENT_EPISODES` episodes.

    Args:
        returns: Episode returns [episode_count], oldest first.

    Returns:
        The means [episode_count].
    """
    if not len(returns):
        return np.zeros(0)
    means = np.convolve(returns, np.ones(RECENT_EPISODES))[: len(returns)]
    # Dividing in place saves two temporary arrays, which matters at millions of episodes.
    means[:RECENT_EPISODES] /= np.arange(1, min(len(returns), RECENT_EPISODES) + 1)
    means[RECENT_EPISODES:] /= RECENT_EPISODES
    return means


def _read_text(path: Path) -> str:
    # The library ranks encodings by how natural the text looks, which misleads for numbers.
    matches = charset_normalizer.from_path(path, threshold=math.inf, cp_isolation=_ENCODINGS)
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None:
        raise CorruptFileError(f"{path} is not a text file. Restore it, or save it as CSV.")
    return str(match)


def _normalize_name(cell: str) -> str:
    return cell.strip().lower()


def _parse_numbers(cells: Sequence[str]) -> list[float]:
    """Parse a row whose first cell counts steps, with either decimal mark."""
    text = "".join(cells)
    if not text:
        return []
    if not cells[0].isdecimal() and _GROUPED_DIGITS.fullmatch(cells[0].strip()):
        raise ValueError(f"the step count {cells[0]!r} is ambiguous")
    if "," in text and "." in text:
        raise ValueError(f"{list(cells)} has both commas and points")
    if "," in text or "\N{MINUS SIGN}" in text:
        cells = [cell.replace(",", ".").replace("\N{MINUS SIGN}", "-") for cell in cells]
    return list(map(float, cells))


def _format_cells(cells: Sequence[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(cells)
    return line.getvalue().encode()
