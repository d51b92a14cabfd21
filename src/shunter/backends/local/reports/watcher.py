"""Looks at the report files of all runs now and then, and turns what is new into events."""

import time
from dataclasses import dataclass
from math import inf
from pathlib import Path

from shunter.backends.launch import Launch
from shunter.backends.local.logs import LogFolder
from shunter.backends.local.reports.report_file import ReportFile
from shunter.backends.progress import Meter
from shunter.backends.traffic_report import is_news
from shunter.model.commands import Start
from shunter.model.events import Event, RunCheckpointed, RunProgressed, TrafficObserved
from shunter.model.traffic import Traffic

_LOOK_EVERY_S = 0.25


@dataclass(slots=True)
class _Source:
    start: Start
    launch: Launch
    file: ReportFile
    meter: Meter
    traffic_told: Traffic | None = None
    checkpoints_told: int = 0

    def look(self) -> RunProgressed | None:
        return self.meter.read(self.file.new_marks())

    def new_checkpoint(self) -> RunCheckpointed | None:
        told, self.checkpoints_told = self.checkpoints_told, self.file.checkpoints
        return RunCheckpointed(self.start.run_id) if self.checkpoints_told > told else None

    def new_traffic(self) -> TrafficObserved | None:
        if (traffic := self.file.traffic) and is_news(traffic, self.traffic_told):
            self.traffic_told = traffic
            return TrafficObserved(self.start.run_id, traffic)
        return None


class ReportWatcher:
    def __init__(self, logs: LogFolder) -> None:
        self._logs = logs
        self._sources: dict[int, _Source] = {}
        self._due_s = 0.0

    def begin(self, start: Start, launch: Launch) -> Path | None:
        """The run's file. A sample has none, or its own end could pass for the job's."""
        if start.sample is not None:
            return None
        file = ReportFile(self._logs.of_reports(start), launch.user)
        self._restart_partners(start)
        source = _Source(start, launch, file, Meter(start.run_id, launch.job.samples))
        # What an adopted run wrote earlier is no news.
        source.look()
        source.new_checkpoint()
        self._sources[start.run_id] = source
        return file.path

    def end(self, start: Start, *, lost: bool) -> tuple[list[Event], float | None]:
        """The run's last events, and the fraction that it is taken to have saved."""
        if not (source := self._sources.pop(start.run_id, None)):
            return [], None
        events: list[Event] = [each for each in (source.look(), source.new_checkpoint()) if each]
        source.file.close()
        self._restart_partners(start)
        if line := source.file.first_bad_line:
            self._logs.note(start, source.launch, [f"ignored reports such as {line!a}"])
        return events, source.file.saved if lost else source.meter.done

    def close(self) -> None:
        while self._sources:
            self._sources.popitem()[1].file.close()

    def next_look_in_s(self) -> float:
        return max(self._due_s - time.monotonic(), 0.0) if self._sources else inf

    def look_if_due(self) -> list[Event]:
        if self.next_look_in_s():
            return []
        self._due_s = time.monotonic() + _LOOK_EVERY_S
        return [
            event
            for each in self._sources.values()
            for event in (each.look(), each.new_checkpoint(), each.new_traffic())
            if event
        ]

    def _restart_partners(self, start: Start) -> None:
        """A rate is either that of a run alone or that of a pair, never a blend."""
        for source in self._sources.values():
            if source.start.placement == start.placement:
                source.look()
                source.meter.restart()
