"""Durations, in seconds. They share one grammar, and differ in what a bare number means.

Each parser raises ValueError with the cause.
"""

import re
from math import ceil

from shunter.formats.text.notation import SHORT_CLOCKS, AmbiguousError
from shunter.formats.text.values import AMOUNT, in_range
from shunter.model.errors import quoted
from shunter.model.limits import MAX_SECONDS

_SECONDS_IN = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_TERM = re.compile(rf"{AMOUNT}\s*([a-z]++)\s*")
_TERMS = re.compile(rf"(?:{_TERM.pattern})+")
_CLOCK = re.compile(r"(?:(\d+)(?:-| days?,? ))?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_SLURM_DAYS = re.compile(r"([0-9]+)-([0-9]+)(?::([0-9]+))?(?::([0-9]+))?")
_SLURM_CLOCK = re.compile(r"(?:([0-9]+):(?=.*:))?([0-9]+)(?::([0-9]+(?:\.[0-9]+)?))?")
_NO_LIMIT = ("unlimited", "infinite", "-1")
_NOT_KNOWN = ("", "invalid", "partition_limit", "not_set", "n/a")


def parse_duration(text: str) -> float:
    """From `30s`, `5m`, `1h30m`, `2d` or `[D-]HH:MM:SS`. A bare number is seconds."""
    try:
        seconds = float(text)
    except ValueError:
        seconds = _spelled(text.strip())
    return in_range(seconds, MAX_SECONDS, text)


def parse_duration_with_unit(text: str) -> float:
    """For places where some would mean seconds by a bare number, and others minutes."""
    if (seconds := parse_duration(text)) and re.fullmatch(r"[\d\s.e+_]+", text, re.IGNORECASE):
        raise ValueError(f"{quoted(text)} needs a unit, as in 90s, 30m or 1.5h")
    return seconds


def parse_slurm_duration(text: str) -> float | None:
    """As Slurm has it, `30` is minutes and `1:30` minutes and seconds. None is no limit."""
    text = text.strip()
    if match := _SLURM_DAYS.fullmatch(text) or _SLURM_CLOCK.fullmatch(text):
        return in_range(_from_clock(match), MAX_SECONDS, text)
    return None if text.lower() in _NO_LIMIT else parse_duration_with_unit(text)


def parse_listed_duration(text: str) -> float | None:
    """As squeue and sacct print it. They also have words for one that they do not know."""
    return None if text.strip().lower() in _NOT_KNOWN else parse_slurm_duration(text)


def parse_recorded_wait(text: str) -> float | None:
    """Logs mark an unknown wait as negative, and a clock that was set back gives one too."""
    return None if text.startswith("-") else parse_duration(text)


def brief(seconds: float) -> str:
    """Two or three figures, to fit a column."""
    if seconds < 99.5:
        return f"{seconds:.0f}s"
    if seconds < 99.5 * 60:
        return f"{seconds / 60:.0f}m"
    return f"{seconds / 3600:.1f}h" if seconds < 48 * 3600 else f"{seconds / 86400:.1f}d"


def in_full(seconds: float) -> str:
    """As a flag takes it: `1d2h30m`."""
    terms, rest = [], ceil(seconds)
    for unit in "dhms":
        count, rest = divmod(rest, _SECONDS_IN[unit])
        terms += [f"{count}{unit}"] * bool(count)
    return "".join(terms) or "0s"


def _from_clock(match: re.Match[str]) -> float:
    days, hours, minutes, seconds = map(float, ("0", *match.groups("0"))[-4:])
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _spelled(text: str) -> float:
    lower = text.lower()
    if clock := _CLOCK.fullmatch(lower):
        return _from_clock(clock)
    if _TERMS.fullmatch(lower):
        terms = _TERM.findall(lower)
        if all(unit in _SECONDS_IN for _, unit in terms):
            return sum(float(amount) * _SECONDS_IN[unit] for amount, unit in terms)
    if re.fullmatch(r"\d+:[0-5]\d", text):
        cause = f"{quoted(text)} could be hours or minutes; write HH:MM:SS"
        raise AmbiguousError(cause, SHORT_CLOCKS)
    if re.match(r"-\d", text):
        raise ValueError(f"{quoted(text)} is negative")
    raise ValueError(f"{quoted(text)} is not a duration; write 30s, 5m, 4h, 2d or [D-]HH:MM:SS")
