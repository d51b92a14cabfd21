"""The file that a run appends its reports to.

Unlike a pipe, a file never makes the job wait, and lets the reader skip a flood.
"""

import os
from pathlib import Path

from shunter.backends.launch import User
from shunter.backends.local.logs import open_for
from shunter.backends.progress import CHECKPOINT, ProgressMark, parse_mark
from shunter.backends.traffic_report import WORD, parse_traffic_report
from shunter.model.traffic import Traffic

_MOST_BYTES_A_LOOK = 16_384
_QUOTED_CHARACTERS = 80


class ReportFile:
    def __init__(self, path: Path, user: User | None = None) -> None:
        self.path = path.absolute()
        self.first_bad_line: str | None = None
        self.traffic: Traffic | None = None
        """The latest that `new_marks` has come across."""
        self.checkpoints = 0
        self.saved: float | None = None
        """The fraction that was done at the latest of those."""
        self._done: float | None = None
        # Held open, so it does not matter what the job leaves at this path.
        self._file = open_for(user, path, 0o600)
        self._read_bytes = 0

    def new_marks(self) -> list[ProgressMark]:
        try:
            lines, written_s = self._new_lines()
        except OSError:
            return []
        marks = []
        for line in filter(str.strip, lines):
            try:
                if line.split()[0] == WORD:
                    self.traffic = parse_traffic_report(line)
                elif line.split() == [CHECKPOINT]:
                    self.checkpoints, self.saved = self.checkpoints + 1, self._done
                else:
                    marks.append(parse_mark(line))
                    self._done = marks[-1].done
            except ValueError:
                self.first_bad_line = self.first_bad_line or line[:_QUOTED_CHARACTERS]
        if marks and marks[-1].time_s is None:
            marks[-1] = marks[-1]._replace(time_s=written_s)
        return marks

    def close(self) -> None:
        os.close(self._file)

    def _new_lines(self) -> tuple[list[str], float]:
        """The newest whole lines, and when the last of them was written."""
        status = os.fstat(self._file)
        if status.st_size < self._read_bytes:
            self._read_bytes = 0
        start = max(self._read_bytes, status.st_size - _MOST_BYTES_A_LOOK)
        data = os.pread(self._file, status.st_size - start, start)
        *lines, unfinished = data.split(b"\n")
        if lines:
            del lines[: start > self._read_bytes]  # Skipping has cut off its beginning.
            self._read_bytes = start + len(data) - len(unfinished)
        return [line.decode(errors="replace") for line in lines], status.st_mtime
