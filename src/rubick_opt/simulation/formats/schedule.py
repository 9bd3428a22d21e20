"""When the jobs of a plain trace arrive, how long they run and when they are due. Nothing ambiguous is guessed."""

from collections.abc import Mapping, Sequence
from functools import partial

from rubick_opt.problem.errors import InstanceError
from rubick_opt.simulation.formats.columns import Column
from rubick_opt.simulation.formats.rows import LARGEST, Row
from rubick_opt.simulation.formats.times import Moment, is_date, length_seconds, moment_of, trailing_year

_NO_DATE = "no date"
_SPREADSHEET_DAYS = (36_526, 54_789)  # the years 2000 to 2049
_EPOCH_SECONDS = (1e9, 1e11)  # since 1970, what a date can be
_NEARLY_A_YEAR_SECONDS = 360 * 86_400  # what a night becomes if days are read as years

_Times = list[tuple[float, float | None]]


def duration_seconds(rows: Sequence[Row], column: Column) -> list[float]:
    seconds = [_length(row, "duration", column) for row in rows]
    if column.unit_seconds is None and 0 < max(seconds) < 1:
        raise rows[0].error("duration", "all are under a second: put the unit in the heading, as in duration_days")
    return seconds


def submits_and_deadlines(rows: Sequence[Row], columns: Mapping[str, Column], day_first: bool | None) -> _Times:
    """For each row, the seconds from the first submission to its own, and from its own to its deadline."""
    doubtful = [
        (row, field) for row in rows for field in ("submit", "due", "deadline") if trailing_year(row.get(field))
    ]
    if day_first is not None or not doubtful:
        return _times(rows, columns, bool(day_first))
    readings, errors = [], []
    for order in (True, False):
        try:
            readings.append(_times(rows, columns, order))
        except InstanceError as error:
            errors.append(str(error))
    if not readings:
        raise InstanceError("; or, with months first, ".join(dict.fromkeys(errors)))
    row, field = doubtful[0]
    text, fix = row.get(field), "give --day-first or --month-first"
    if readings[0] != readings[-1]:
        raise row.error(field, f"{text!r} may begin with the day or the month: {fix}")
    if len(trailing_year(text)) == 2 and max(submit for submit, _ in readings[0]) > _NEARLY_A_YEAR_SECONDS:
        raise row.error(field, f"{text!r} may begin with the year: write it with four digits, or {fix}")
    return readings[0]


def _times(rows: Sequence[Row], columns: Mapping[str, Column], day_first: bool) -> _Times:
    def moment(row: Row, field: str, like: Moment | None = None) -> Moment:
        if is_date(text := row.text(field)):
            try:
                found = moment_of(text, day_first)
            except InstanceError as error:
                raise row.error(field, str(error)) from None
        else:  # 9:30 is a time of day
            column = columns[field]
            found = Moment(_length(row, field, column._replace(clock_seconds=column.clock_seconds or 3600)), _NO_DATE)
        if like and found.clock != like.clock:
            first = f"line {rows[0].line}'s submit time is {like.clock}"
            raise row.error(field, f"{text!r} is {found.clock}, but {first}: write all alike")
        return found

    first = moment(rows[0], "submit")
    submits = [moment(row, "submit", first).seconds for row in rows]
    if first.clock == _NO_DATE and columns["submit"].unit_seconds is None:
        _check_are_seconds(rows[0], submits)
    is_moment = "deadline" in columns and _deadlines_are_moments(rows, columns["deadline"], submits, first.clock)
    times: _Times = []
    start = min(submits)
    for row, submit in zip(rows, submits):
        field = "due" if row.get("due") else "deadline"
        if not row.get(field):
            deadline = None
        elif field == "due" or is_moment or is_date(row.get(field)):
            if (deadline := moment(row, field, first).seconds - submit) < 0:
                raise row.error(field, f"{row.get(field)!r} is before the job's submission")
        else:
            deadline = _length(row, field, columns[field])
        times.append((submit - start, deadline))
    return times


def _check_are_seconds(row: Row, submits: Sequence[float]) -> None:
    low, high = _SPREADSHEET_DAYS
    if min(submits) > _EPOCH_SECONDS[1]:
        raise row.error("submit", "these are too large for seconds: put the unit in the heading, as in submit_ms")
    if (
        low <= min(submits)
        and max(submits) <= high
        and (any(each % 1 for each in submits) or max(submits) - min(submits) < 366)
    ):
        raise row.error("submit", "these may be a spreadsheet's dates: head the column submit_days or submit_seconds")


def _deadlines_are_moments(rows: Sequence[Row], column: Column, submits: Sequence[float], clock: str) -> bool:
    """Whether numbers under a bare `deadline` are on the clock of the submit times, and not lengths of time."""
    if column.unit_seconds or clock != _NO_DATE:
        return False
    given = [(row, submit) for row, submit in zip(rows, submits) if row.get("deadline") and submit]
    if not given or any(_length(row, "deadline", column) < submit for row, submit in given):
        return False
    if min(submits) < _EPOCH_SECONDS[0]:
        raise given[0][0].error(
            "deadline",
            "head the column deadline_seconds if it counts from the job's submission, or due if it is a moment",
        )
    return True


def _length(row: Row, field: str, column: Column) -> float:
    text, number = row.text(field), partial(row.sheet.number, column=column.position)
    try:
        seconds = length_seconds(text, number, column.unit_seconds or 1.0, column.clock_seconds)
    except InstanceError as error:
        raise row.error(field, str(error)) from None
    if not 0 <= seconds <= LARGEST:
        raise row.error(field, f"expected from 0 to {LARGEST:g} seconds, got {text!r}")
    return seconds
