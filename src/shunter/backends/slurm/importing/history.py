"""Asking sacct for a site's history."""

import re
from collections.abc import Callable, Iterator
from math import inf

from shunter.backends.slurm.programs import Programs, SlurmError
from shunter.formats.slurm.sacct.fields import EXPORT_FIELDS
from shunter.formats.slurm.sacct.names import hashed_name

_WINDOW_S = 7 * 86400
_SHORTEST_WINDOW_S = 600
_TOO_MUCH = re.compile(r"too wide|exceeds size limit|timed out|did not answer", re.IGNORECASE)
# Constraints may hold `|`, so they are last, and far from the other free text.
_FIELDS = (*EXPORT_FIELDS[:8], "JobName", *EXPORT_FIELDS[8:-1], "Constraints")
_OPTIONS = "--allusers", "--allocations", "--duplicates", "--noconvert"


class SacctWindows:
    """A period's accounting records, asked for a window at a time.

    A job shows in every window that it spans, and is kept from the one in which it ended.
    """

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
                records = list(Programs(may_write=False).records([*_OPTIONS, *bounds], _FIELDS))
            except SlurmError as error:
                window_s = (end_s - start_s) // 2
                if _TOO_MUCH.search(str(error)) and window_s >= _SHORTEST_WINDOW_S:
                    continue
                raise
            yield "".join(self._ended_within(records, start_s, end_s)).encode()
            self.windows += 1
            start_s = end_s
            if progress:
                progress("sacct", (end_s - self.since_s) / (self.until_s - self.since_s))

    def _ended_within(
        self, records: list[dict[str, str]], start_s: int, end_s: int
    ) -> Iterator[str]:
        is_last = end_s == self.until_s
        for record in records:
            ended_s = int(record["End"]) if record["End"].isdecimal() else inf
            if ended_s >= start_s and (ended_s < end_s or is_last):
                self.users.add(record["User"])
                self.records += 1
                record["JobName"] = hashed_name(record["JobName"])
                yield "|".join(record.values()) + "\n"
