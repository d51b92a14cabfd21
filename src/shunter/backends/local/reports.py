"""The files through which a run and the scheduler talk: reports come out, and a cadence goes in.

Unlike a pipe, a file never makes the job wait, and lets the reader skip a flood.
"""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from pathlib import Path

from shunter.backends.launch import Launch
from shunter.backends.local.logs import LogFolder, open_for
from shunter.backends.progress import (
    CHECKPOINT,
    MOST_BYTES_A_LOOK,
    TRAFFIC,
    Meter,
    ProgressMark,
    cadence_line,
    is_news,
    is_stopping,
    parse_mark,
    parse_traffic_report,
)
from shunter.model.commands import Start
from shunter.model.events import Event, RunCheckpointed, TrafficObserved
from shunter.model.traffic import Cadence, Traffic

_LOOK_EVERY_S = 0.25
_LONGEST_FILE_BYTES = 1 << 20
_QUOTED_CHARACTERS = 80


class ReportFile:
    """The file that a run appends its reports to."""

    def __init__(self, path: Path, file: int) -> None:
        self.path = path.absolute()
        self.first_bad_line: str | None = None
        self.traffic: Traffic | None = None
        """The latest that `new_marks` has come across."""
        self.has_new_checkpoint = self.is_stopping = False
        self.saved: float | None = None
        """The fraction that was done at the latest checkpoint."""
        self._done: float | None = None
        # Held open, so it does not matter what the job leaves at this path.
        self._file = file
        self._read_bytes = 0

    def new_marks(self) -> list[ProgressMark]:
        try:
            lines, written_s = self._new_lines()
        except OSError:
            return []
        marks = []
        for line in filter(str.strip, lines):
            try:
                if line.split()[0] == TRAFFIC:
                    self.traffic = parse_traffic_report(line)
                elif line.split() == [CHECKPOINT] or is_stopping(line):
                    self.is_stopping = is_stopping(line)
                    if CHECKPOINT in line:
                        self.has_new_checkpoint, self.saved = True, self._done
                else:
                    marks.append(parse_mark(line))
                    self._done, self.is_stopping = marks[-1].done, False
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
        if status.st_size == self._read_bytes:
            return [], status.st_mtime
        if status.st_size < self._read_bytes:
            self._read_bytes = 0
        start = max(self._read_bytes, status.st_size - MOST_BYTES_A_LOOK)
        data = os.pread(self._file, status.st_size - start, start)
        *lines, unfinished = data.split(b"\n")
        if lines:
            del lines[: start > self._read_bytes]  # Skipping has cut off its beginning.
            self._read_bytes = start + len(data) - len(unfinished)
        if status.st_size > _LONGEST_FILE_BYTES:
            # It shares its disk with the store. The last lines are kept, for its supervisor.
            os.ftruncate(self._file, 0)
            self._read_bytes = os.write(self._file, b"".join(line + b"\n" for line in lines[-16:]))
        return [line.decode(errors="replace") for line in lines], status.st_mtime


@dataclass(slots=True)
class _Source:
    """A run whose reports are being read."""

    start: Start
    launch: Launch
    file: ReportFile
    meter: Meter
    traffic_told: Traffic | None = None

    def new_progress(self) -> list[Event]:
        progress = self.meter.read(self.file.new_marks())
        checkpoint = self.file.has_new_checkpoint and RunCheckpointed(self.start.run_id)
        self.file.has_new_checkpoint = False
        return [event for event in (progress, checkpoint) if event]

    def new_traffic(self) -> list[Event]:
        if (traffic := self.file.traffic) and is_news(traffic, self.traffic_told):
            self.traffic_told = traffic
            return [TrafficObserved(self.start.run_id, traffic)]
        return []


class ReportWatcher:
    """Looks at the report files of all runs now and then, and turns what is new into events."""

    def __init__(self, logs: LogFolder) -> None:
        self._logs = logs
        self._sources: dict[int, _Source] = {}
        self._due_s = 0.0

    def begin(self, start: Start, launch: Launch) -> Path | None:
        """The run's file. A sample has none, or its own end could pass for the job's."""
        if start.sample is not None:
            return None
        path = self._logs.of_reports(start)
        file = ReportFile(path, open_for(launch.user, path, 0o600))
        self._restart_partners(start)
        source = _Source(start, launch, file, Meter(start.run_id, launch.job.samples))
        # What an adopted run wrote earlier is no news.
        source.new_progress()
        self._sources[start.run_id] = source
        return file.path

    def end(self, start: Start, *, lost: bool) -> tuple[list[Event], float | None]:
        """The run's last events, and the fraction that it is taken to have saved."""
        if not (source := self._sources.pop(start.run_id, None)):
            return [], None
        events = source.new_progress()
        source.file.close()
        self._restart_partners(start)
        if line := source.file.first_bad_line:
            self._logs.note(start, source.launch, [f"ignored reports such as {line!a}"])
        done = source.file.saved if lost else source.meter.done
        return events, None if done == 1 and source.file.is_stopping else done

    def close(self) -> None:
        while self._sources:
            self._sources.popitem()[1].file.close()

    def next_look_in_s(self) -> float:
        return max(self._due_s - time.monotonic(), 0.0) if self._sources else inf

    def look_if_due(self) -> list[Event]:
        if self.next_look_in_s():
            return []
        self._due_s = time.monotonic() + _LOOK_EVERY_S
        sources = self._sources.values()
        return [event for each in sources for event in each.new_progress() + each.new_traffic()]

    def _restart_partners(self, start: Start) -> None:
        """A rate is either that of a run alone or that of a pair, never a blend."""
        for source in self._sources.values():
            if source.start.placement == start.placement:
                source.meter.read(source.file.new_marks())
                source.meter.restart()


def write_cadence(path: Path, cadence: Cadence | None) -> None:
    """No file means no cadence. A job that misses one is only slower, so errors are passed over."""
    with suppress(OSError):
        if cadence is None:
            path.unlink()
        else:
            # A rank must never read half a line.
            draft = path.with_suffix(".draft")
            draft.write_text(f"{cadence_line(cadence)}\n")
            draft.chmod(0o644)
            draft.replace(path)
