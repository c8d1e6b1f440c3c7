"""Parsing a table's numbers, whichever decimal mark and digit grouping its author used."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

_GROUPED_NUMBER = re.compile(
    r"[-+]?[1-9]\d{0,2}(?P<separator>[.,])\d{3}(?:(?P=separator)\d{3})*(?:(?!(?P=separator))[.,]\d+)?"
)
_OTHER_MARK = {".": ",", ",": "."}
_BLANK_SEPARATORS = re.compile(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(?!\d))")


class NumberFormat(NamedTuple):
    """How one table writes its numbers.

    Attributes:
        decimal_marks: The marks that some cell of the table unambiguously uses before a fraction.
    """

    decimal_marks: frozenset[str]

    def parse_number(self, text: str) -> float:
        """Return a cell's value.

        Raises:
            ValueError: The cell is not a finite number, or has two readings.
        """
        text = _normalize_number(text)
        decimal_mark = _find_decimal_mark(text) or self._resolve_decimal_mark(text)
        try:
            number = float(text.replace(_OTHER_MARK[decimal_mark], "").replace(decimal_mark, "."))
        except ValueError:
            number = math.nan
        has_misplaced_separator = (
            "," in text and "." in text and not _GROUPED_NUMBER.fullmatch(text)
        )
        if has_misplaced_separator or not math.isfinite(number):
            raise ValueError("is not a finite number")
        return number

    def parse_count(self, text: str) -> int:
        """Return the value of a cell that has no fraction, so that 250.000 may be 250000.

        Raises:
            ValueError: The cell is not a non-negative integer.
        """
        if not self.decimal_marks:
            text = re.sub(r"[.,]", "", text)
        number = self.parse_number(text)
        if not (0 <= number < 2**63 and number.is_integer()):
            raise ValueError("is not a non-negative integer")
        return int(number)

    def _resolve_decimal_mark(self, text: str) -> str:
        if len(self.decimal_marks) == 1:
            return min(self.decimal_marks)
        if "," in text or (self.decimal_marks and "." in text):
            raise ValueError("is ambiguous. Write it without a thousands separator, as in 1234.5")
        return "."


def infer_number_format(cells: Iterable[str]) -> NumberFormat:
    """Return the format of a table, given all of its numeric cells."""
    marks = (_find_decimal_mark(_normalize_number(cell)) for cell in cells)
    return NumberFormat(frozenset(filter(None, marks)))


def _normalize_number(text: str) -> str:
    return _BLANK_SEPARATORS.sub("", text).replace("\N{MINUS SIGN}", "-")


def _find_decimal_mark(text: str) -> str | None:
    """Return the decimal mark that a number implies: none for 1234 and 1,234."""
    marks = re.findall(r"[.,]", text)
    if grouped := _GROUPED_NUMBER.fullmatch(text):
        return _OTHER_MARK[grouped["separator"]] if len(marks) > 1 else None
    return marks[-1] if marks else None
