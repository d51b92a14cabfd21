"""Instants, run times and time limits as sacct spells them."""

from functools import lru_cache

from shunter.formats.text.durations import parse_slurm_duration
from shunter.formats.text.instants import InstantParser
from shunter.formats.text.notation import DAY_NUMBERS, Notation, with_remedy

_NO_INSTANT = frozenset(("", "Unknown", "None", "0", "4294967294", "4294967295"))


class Clock:
    """Reads all of a log's instants, which must share a form."""

    def __init__(self, notation: Notation = frozenset()) -> None:
        self._parse = InstantParser(notation).parse
        self._counts_seconds = DAY_NUMBERS not in notation
        self._last_text, self._last_s = "", 0.0

    def seconds(self, field: str, text: str) -> float | None:
        if text in _NO_INSTANT:
            return None
        if _is_plain(text) and self._last_text.isdecimal() and self._counts_seconds:
            return float(text)
        if text != self._last_text:  # Most jobs are eligible, and many start, when submitted.
            try:
                self._last_s = self._parse(text)
            except ValueError as error:
                raise ValueError(
                    f"{field}: {with_remedy(error)}; try SLURM_TIME_FORMAT=%s"
                ) from None
            self._last_text = text
        return self._last_s


def elapsed_seconds(text: str) -> float | None:
    return float(text) if _is_plain(text) else _duration("Elapsed", text)


@lru_cache(maxsize=4096)
def limit_seconds(text: str) -> float | None:
    """A bare number is TimelimitRaw, in minutes."""
    return _duration("Timelimit", text) or None


def _is_plain(text: str) -> bool:
    """Seconds that need no further check. Most cells of a large export are."""
    return len(text) <= 10 and text.isdecimal()


def _duration(field: str, text: str) -> float | None:
    try:
        return parse_slurm_duration(text) if text else None
    except ValueError as error:
        raise ValueError(f"{field}: {error}") from None
