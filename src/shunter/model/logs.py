"""What a job's log has shown, in numbers only."""

from typing import NamedTuple

NOTE_MARK = "[shunter] "
"""Begins each line that Shunter itself adds to a log."""

CounterId = tuple[int, int]
"""A checksum of a counter's label, and its total, or 0 if it prints none."""


class LogOutline(NamedTuple):
    """Which counter measured a finished run of a script. The service stores it."""

    main: CounterId
    passes: int
    """How often it counted to its total."""
    share: float
    """Of the time from its first count to the run's end, the part that it covered."""
    is_first: bool
    others: tuple[CounterId, ...] = ()
    epochs: int = 0
