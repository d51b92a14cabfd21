"""Single values as people write them. Each parser raises ValueError with the cause."""

import math
import re
import unicodedata

from shunter.formats.limits import MAX_NUMBER
from shunter.formats.notation import SHORT_CLOCKS, AmbiguousError
from shunter.model.errors import quoted as quoted
from shunter.model.limits import MAX_NODES, MAX_SECONDS

_SECONDS_IN = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_MIB_IN = {"k": 2**-10, "m": 1, "g": 2**10, "t": 2**20}
_TRUTH = {
    **dict.fromkeys(("true", "yes", "y", "t", "1"), True),
    **dict.fromkeys(("false", "no", "n", "f", "0"), False),
}

_AMOUNT = r"(\d+(?:\.\d*)?|\.\d+)"
_TERM = re.compile(rf"{_AMOUNT}\s*([a-z]++)\s*")
_TERMS = re.compile(rf"(?:{_TERM.pattern})+")
_CLOCK = re.compile(r"(?:(\d+)(?:-| days?,? ))?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_MEMORY = re.compile(rf"{_AMOUNT}\s*([kmgt])i?b?")


def number_text(value: float | None) -> str:
    """Exact, without a needless `.0`. Empty for None and infinity."""
    return "" if value is None or value == math.inf else str(value).removesuffix(".0")


def plain_name(text: str) -> str:
    """The same whether accents are stored with their letters or apart, as on macOS."""
    return unicodedata.normalize("NFC", text.strip())


def parse_number(text: str) -> float:
    """A finite number, zero or more."""
    try:
        number = float(text)
    except ValueError:
        raise ValueError(f"{quoted(text)} is not a number") from None
    return _in_range(number, MAX_NUMBER, text)


def parse_count(text: str) -> int:
    """A whole number, zero or more. Spreadsheets may write one as `4.0`."""
    number = parse_number(text)
    if not number.is_integer():
        raise ValueError(f"{quoted(text)} is not a whole number")
    return int(number)


def parse_positive_count(text: str) -> int:
    if count := parse_count(text):
        return count
    raise ValueError("must be at least 1")


def parse_node_count(text: str) -> int:
    return int(_in_range(parse_positive_count(text), MAX_NODES, text))


def parse_cpu_milli(text: str) -> int:
    """Thousandths of a core, from a number of cores."""
    return round(parse_number(text) * 1000)


def parse_integer(text: str) -> int:
    """A whole number of either sign."""
    return -parse_count(text[1:]) if text.startswith(("-", "\u2212")) else parse_count(text)


def parse_truth(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise ValueError(f"{quoted(text)} is neither true nor false")
    return _TRUTH[text.lower()]


def parse_kinds(text: str) -> tuple[str, ...]:
    """`v100|a100`, without repeats."""
    return tuple(dict.fromkeys(filter(None, map(str.strip, text.split("|")))))


def parse_duration(text: str) -> float:
    """Seconds, from `90`, `30s`, `5m`, `4h`, `2d`, `1h30m` or `[D-]HH:MM:SS`."""
    try:
        seconds = float(text)
    except ValueError:
        seconds = _spelled_duration(text.strip())
    return _in_range(seconds, MAX_SECONDS, text)


def parse_recorded_wait(text: str) -> float | None:
    """Logs mark an unknown wait as negative, and a clock that was set back gives one too."""
    return None if text.startswith("-") else parse_duration(text)


def parse_milliseconds(text: str) -> float:
    """`30` or `30 ms`."""
    return parse_number(text.removesuffix("ms"))


def parse_memory_mib(text: str) -> int:
    """MiB, from a bare number of them or `512M`, `16GB`, `1.5TiB`. Units are powers of 1024."""
    if match := _MEMORY.fullmatch(text.strip().lower()):
        mib = float(match[1]) * _MIB_IN[match[2]]
    else:
        try:
            mib = float(text)
        except ValueError:
            raise ValueError(
                f"{quoted(text)} is not an amount of memory; write MiB, or 512M or 16G"
            ) from None
    return math.ceil(_in_range(mib, MAX_NUMBER, text))


def _spelled_duration(text: str) -> float:
    lower = text.lower()
    if clock := _CLOCK.fullmatch(lower):
        days, hours, minutes, seconds = map(float, clock.groups("0"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if _TERMS.fullmatch(lower):
        terms = _TERM.findall(lower)
        if all(unit in _SECONDS_IN for _, unit in terms):
            return sum(float(amount) * _SECONDS_IN[unit] for amount, unit in terms)
    if re.fullmatch(r"\d+:[0-5]\d", text):
        cause = f"{quoted(text)} could be hours or minutes; write HH:MM:SS"
        raise AmbiguousError(cause, SHORT_CLOCKS)
    if re.match(r"-\d", text):
        raise ValueError(f"{quoted(text)} is negative")
    raise ValueError(
        f"{quoted(text)} is not a duration; write seconds, 30s, 5m, 4h, 2d or [D-]HH:MM:SS"
    )


def _in_range(number: float, limit: float, text: str) -> float:
    if 0 <= number <= limit:
        return number
    if not math.isfinite(number):
        raise ValueError(f"{quoted(text)} is not a finite number")
    if number < 0:
        raise ValueError(f"{quoted(text)} is negative")
    raise ValueError(f"{quoted(text)} is above the limit of {limit:,.0f}")
