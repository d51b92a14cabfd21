"""Submission times, as seconds or as dates."""

import re
from collections.abc import Sequence
from datetime import datetime

from shunter.formats.text.durations import parse_duration
from shunter.formats.text.notation import (
    DATE_ORDERS,
    DAY_FIRST,
    DAY_NUMBERS,
    MONTH_FIRST,
    AmbiguousError,
    Notation,
)
from shunter.formats.text.values import parse_number
from shunter.model.errors import quoted
from shunter.model.limits import MAX_SECONDS

_EPOCH = datetime(1970, 1, 1)
_CLOCK = (
    r"(?:,?[ T]+(?P<hour>\d\d?)(?P<rest>:[\d:.,]*+)"
    r"(?:\s?(?P<half>[AP]M))?\s?(?P<zone>Z|UTC|GMT|[+-][\d:]+)?)?"
)
_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)", r"(?P<month>\d\d?)", r"(?P<year>\d{4}|\d\d)"
_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAMED = rf"(?P<month>{'|'.join(_MONTH_NAMES)})[a-z]{{0,6}}\.?"
_FORMS = (
    rf"(?P<year>\d{{4}})[-/.]{_MONTH}[-/.]{_DAY}",
    rf"{_DAY}\.{_MONTH}\.(?P<year>\d{{4}})",
    rf"{_DAY}[- ]{_NAMED}[- ]{_YEAR}",
    rf"{_NAMED} +{_DAY},? (?P<year>\d{{4}})",
)
_YEAR_LAST = {
    DAY_FIRST: rf"{_DAY}[-/.]{_MONTH}[-/.]{_YEAR}",
    MONTH_FIRST: rf"{_MONTH}[-/.]{_DAY}[-/.]{_YEAR}",
}
_DAYS_BEFORE_1970 = 25_569
"""As spreadsheets count them."""


class InstantParser:
    """The parser of one column's times. It refuses a mix of forms that share no clock."""

    def __init__(self, notation: Notation = frozenset()) -> None:
        self._dates = (*(_YEAR_LAST[word] for word in notation & _YEAR_LAST.keys()), *_FORMS)
        self._counts_days = DAY_NUMBERS in notation
        self._form: str | None = None

    def parse(self, text: str) -> float:
        if text.replace(".", "", 1).isdigit() or (moment := _date(text, self._dates)) is None:
            if self._counts_days:
                form, seconds = "a day number", _day_number(text)
            else:
                form, seconds = "a number of seconds", parse_duration(text)
        elif moment.tzinfo:
            form, seconds = "a date with a time zone", moment.timestamp()
        else:
            # Counted as UTC, so that the reader's own time zone and summer time change nothing.
            form, seconds = "a date without a time zone", (moment - _EPOCH).total_seconds()
        if form != self._form:
            if self._form:
                raise ValueError(f"{quoted(text)} is {form}, but the first row has {self._form}")
            self._form = form
        return seconds


def are_spreadsheet_days(times: Sequence[float]) -> bool:
    """Whether these are dates that lost their format, such as 45352.4166666667.

    Those count days since 1900, and their long fractions come to whole seconds.
    """
    return (
        len(times) > 1
        and all(40_000 < time < 55_000 and _nearly_whole(time * 86400) for time in times)
        and not all(_nearly_whole(time * 1000) for time in times)
    )


def _day_number(text: str) -> float:
    if not 0 <= (seconds := (parse_number(text) - _DAYS_BEFORE_1970) * 86400) <= MAX_SECONDS:
        raise ValueError(f"{quoted(text)} is not a spreadsheet's day number, such as 45352.5")
    return round(seconds, 3)


def _nearly_whole(number: float) -> bool:
    return abs(number - round(number)) < 0.001


def _date(text: str, forms: Sequence[str]) -> datetime | None:
    if text[4:5] == text[7:8] == "-":
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            pass  # It may only lack a leading zero.
    for form in forms:
        if match := re.fullmatch(form + _CLOCK, text, re.IGNORECASE):
            try:
                return datetime.fromisoformat(_as_iso(**match.groupdict("")))
            except ValueError:
                raise ValueError(f"{quoted(text)} is not a valid date and time") from None
    if re.fullmatch(_YEAR_LAST[DAY_FIRST] + _CLOCK, text, re.IGNORECASE):
        cause = f"{quoted(text)} may have the day or the month first; write YYYY-MM-DD HH:MM:SS"
        raise AmbiguousError(cause, DATE_ORDERS)
    if re.search(rf"\d[-/.]\d+[-/.]\d|\b{_NAMED}", text, re.IGNORECASE):
        raise ValueError(f"{quoted(text)} is not an ISO date; write YYYY-MM-DD HH:MM:SS")
    return None


def _as_iso(year: str, month: str, day: str, hour: str, rest: str, half: str, zone: str) -> str:
    if month.isalpha():
        month = str(_MONTH_NAMES.index(month.lower()) + 1)
    if half and int(hour) <= 12:
        hour = str(int(hour) % 12 + 12 * (half.upper() == "PM"))
    year = f"20{year}" if len(year) == 2 else year
    return f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{rest}{'Z' if zone.isalpha() else zone}"
