"""A period's accounting records, asked for a window at a time."""

import re
from collections.abc import Callable, Iterator
from math import inf

from shunter.backends.slurm.programs import SlurmError
from shunter.formats.slurm.gather.asking import ask
from shunter.formats.slurm.sacct.fields import EXPORT_FIELDS, FREE_TEXT

_WINDOW_S = 7 * 86400
_SHORTEST_WINDOW_S = 600
_TOO_MUCH = re.compile(r"too wide|exceeds size limit|timed out|did not answer", re.IGNORECASE)
# A job's name can hold anything, even what looks like a record, so none is asked for.
_FIELDS = (*(name for name in EXPORT_FIELDS if name.lower() not in FREE_TEXT), "Constraints")
_END, _USER = _FIELDS.index("End"), _FIELDS.index("User")
_OPTIONS = (
    *("--allusers", "--allocations", "--duplicates", "--parsable2", "--noconvert", "--noheader"),
    f"--format={','.join(_FIELDS)}",
)


class History:
    """A job shows in every window that it spans, and is kept from the one in which it ended."""

    def __init__(self, since_s: int, until_s: int) -> None:
        self.since_s, self.until_s = since_s, until_s
        self.records = self.windows = 0
        self.users: set[str] = set()

    def chunks(self, progress: Callable[[str, float], None] | None) -> Iterator[bytes]:
        yield ("|".join(_FIELDS) + "\n").encode()
        start_s, window_s = self.since_s, _WINDOW_S
        while start_s < self.until_s:
            end_s = min(start_s + window_s, self.until_s)
            # A second more on each side, whichever way slurmdbd treats the bounds.
            bounds = f"--starttime=uts{start_s - 1}", f"--endtime=uts{end_s + 1}"
            try:
                text = ask("sacct", *_OPTIONS, *bounds)
            except SlurmError as error:
                window_s = (end_s - start_s) // 2
                if _TOO_MUCH.search(str(error)) and window_s >= _SHORTEST_WINDOW_S:
                    continue
                raise
            yield "".join(self._ended_within(text, start_s, end_s)).encode()
            self.windows += 1
            start_s = end_s
            if progress:
                progress("sacct", (end_s - self.since_s) / (self.until_s - self.since_s))

    def _ended_within(self, text: str, start_s: int, end_s: int) -> Iterator[str]:
        is_last = end_s == self.until_s
        for line in filter(None, text.split("\n")):
            cells = line.split("|")
            # A line that is no record stays, so that the reader names it.
            if len(cells) >= len(_FIELDS):
                ended_s = int(cells[_END]) if cells[_END].isdecimal() else inf
                if ended_s < start_s or (ended_s >= end_s and not is_last):
                    continue
                self.users.add(cells[_USER])
            self.records += 1
            yield line + "\n"
