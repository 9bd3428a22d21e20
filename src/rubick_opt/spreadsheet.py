"""A table as people save it from a spreadsheet: any separator, a title above it, gaps, and numbers in their locale."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rubick_opt.problem.errors import InstanceError

MOST_ROWS = 20_000
_MOST_BYTES = 20_000_000
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50  # rows
_BLANKS = {"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "n/a", "#n/a", "na", "nan", "null"}
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# By decimal mark. The other mark may group thousands, or lakhs.
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?((\d+(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d+)?"
        rf"|[1-9]\d{{0,2}}(\{group}\d\d)*(\{group}\d{{3}})+(\{mark}\d*)?)"
    )
    for mark, group in (".,", ",.")
}
# As a row's first cell. `#1` numbers a run.
_NOT_DATA = re.compile(r"#(?! ?\d+$).*|(grand )?total:?|sum:?|average:?", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Sheet:
    header: Sequence[str]
    rows: Sequence[tuple[int, Sequence[str]]]  # each with its line; a cell that says nothing is empty
    separator: str
    skipped: Sequence[int] = ()  # the lines of comments and totals
    numeric: Collection[int] = ()  # the columns that are read as numbers

    def number(self, text: str, column: int, whole: bool = False) -> float:
        """1,234 and 1.234 are read as the other numbers of their column show, or else the other numeric columns."""
        digits = _bare(text)
        readings = {mark: _read(digits, mark) for mark in ".," if _NUMBERS[mark].fullmatch(digits)}
        if not readings:
            raise InstanceError(f"expected a number, got {text!r}")
        if len(values := {value for value in readings.values() if not whole or value.is_integer()}) <= 1:
            return next(iter(values or readings.values()))
        marks = self._marks[column] or set().union(*self._marks)
        if not marks and self.separator == "," and ("." in digits or whole):
            marks = {"."}
        if len(marks) != 1:
            low, high = sorted(values)
            raise InstanceError(f"{text!r} may mean {low:g} or {high:g}: write it as {digits}0 or as {high:g}")
        return readings[next(iter(marks))]

    @cached_property
    def _marks(self) -> list[set[str]]:
        """The decimal marks that each column's numbers prove."""
        marks: list[set[str]] = [set() for _ in self.header]
        for _, cells in self.rows:
            for column in self.numeric:
                cell = cells[column]
                if ("." in cell or "," in cell) and not _AMBIGUOUS.fullmatch(digits := _bare(cell)):
                    marks[column].update(mark for mark in ".," if _NUMBERS[mark].fullmatch(digits))
        return marks


def _bare(text: str) -> str:
    return re.sub(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}_](?=\d{3}(?!\d))", "", text)


def _read(digits: str, mark: str) -> float:
    return float(digits.replace("," if mark == "." else ".", "").replace(mark, "."))


def read_sheet(path: Path, is_column: Callable[[str], bool]) -> Sheet:
    """The header is the row, and the separator the one, under which most cells name a column."""
    try:
        with path.open("rb") as stream:
            content = stream.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise InstanceError(f"larger than the limit of {_MOST_BYTES:,} bytes")
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise InstanceError(str(error.strerror)) from None
    except UnicodeDecodeError:
        raise InstanceError("not UTF-8 text: save it as 'CSV UTF-8'") from None
    named, separator, header_line, header = max(
        (
            (sum(map(is_column, cells)), separator, line, cells)
            for separator in _SEPARATORS
            for _, (line, cells) in zip(range(_HEADER_WITHIN), _rows(text, separator))
        ),
        key=lambda candidate: candidate[0],
        default=(0, "", 0, []),
    )
    if named < 2:
        raise InstanceError("found no header row that names columns such as model, gpu, gpus and seconds, in UTF-8")
    rows, skipped = [], []
    for line, cells in _rows(text, separator):
        if line <= header_line or cells == header:
            continue
        if _NOT_DATA.fullmatch(next(filter(None, cells))):
            skipped.append(line)
        else:
            if any(cells[len(header) :]):
                raise InstanceError(f"line {line}: more cells than the header has; is a {separator!r} part of a value?")
            cells = ["" if cell.casefold() in _BLANKS else cell for cell in cells]
            rows.append((line, (cells + [""] * len(header))[: len(header)]))
            if len(rows) > MOST_ROWS:
                raise InstanceError(f"more rows than the limit of {MOST_ROWS:,}")
    return Sheet(header, rows, separator, skipped)


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = [re.sub(r'^="(.*)"$', r"\1", cell.strip()).removeprefix("'") for cell in row]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InstanceError(f"line {reader.line_num}: not valid CSV: {error}") from None


def as_text(cell: str) -> str:
    """A cell that a spreadsheet will not take for a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "'", "\t", "\r")) else cell
