"""The lines in which a job reports its progress and its traffic, and what they add up to."""

import os
from collections.abc import Sequence
from contextlib import suppress
from math import isfinite
from typing import NamedTuple

from shunter.model.events import RunProgressed
from shunter.model.traffic import Cadence, Phase, Traffic

CHECKPOINT = "checkpoint"
"""The line that says that a job has saved its state."""
STOPPING = "stopping"
"""Alone or after that word: it leaves unfinished, whatever an earlier program of its has said."""

MOST_BYTES_A_LOOK = 16_384

_SHORTEST_WINDOW_S = 1.0
_LONGEST_WINDOW_S = 60.0
_WINDOW_A_SECOND_MEASURED = 0.5
"""Early rates come quickly, to correct a guess. Later ones are steadier and cost fewer plans."""

_SMALLEST, _LARGEST = 1e-9, 1e12
"""Of a rate or scale. Estimates multiply and divide these, and must stay finite."""


class ProgressMark(NamedTuple):
    """Where a job stood at one moment."""

    done: float
    time_s: float | None = None
    samples: float | None = None
    noise_scale: float | None = None


def parse_mark(line: str) -> ProgressMark:
    """Raises ValueError. Unknown names are passed over, so that a newer client still works."""
    word, done, *pairs = line.split()
    if word != "progress" or not 0 <= float(done) <= 1:
        raise ValueError(line)
    texts = dict(pair.split("=") for pair in pairs)
    numbers = {name: float(texts[name]) for name in ProgressMark._fields[1:] if name in texts}
    return ProgressMark(float(done), **{name: it for name, it in numbers.items() if isfinite(it)})


def is_stopping(line: str) -> bool:
    return line.split() in ([STOPPING], [CHECKPOINT, STOPPING])


def says_finished(reports: str | None) -> bool | None:
    """By the last progress in a run's report file. None if there is none."""
    if reports:
        with suppress(OSError), open(reports, "rb") as file:  # noqa: PTH123
            file.seek(max(file.seek(0, os.SEEK_END) - MOST_BYTES_A_LOOK, 0))
            lines = file.read(MOST_BYTES_A_LOOK).decode(errors="replace").split("\n")[:-1]
            for line in reversed(lines):
                with suppress(ValueError):
                    return not is_stopping(line) and parse_mark(line).done == 1
    return None


class Meter:
    """Measures a run's rate between its marks. Starting at the first leaves out start-up."""

    def __init__(self, run_id: int, job_samples: float | None) -> None:
        """`job_samples` is the whole job's declared work, for marks that count no samples."""
        self.done: float | None = None
        self._run_id = run_id
        self._job_samples = job_samples
        self._since: ProgressMark | None = None
        self._measured_s = 0.0

    def restart(self) -> None:
        """The run's speed has changed, so no window may reach back before now."""
        self._since, self._measured_s = None, 0.0

    def read(self, marks: Sequence[ProgressMark]) -> RunProgressed | None:
        """At most one event, however many marks there are."""
        if marks:
            self.done = marks[-1].done
        timed = [mark for mark in marks if mark.time_s is not None]
        if not timed:
            return None
        first, last = self._since or timed[0], timed[-1]
        assert first.time_s is not None and last.time_s is not None
        span_s, gain = last.time_s - first.time_s, last.done - first.done
        window_s = min(self._measured_s * _WINDOW_A_SECOND_MEASURED, _LONGEST_WINDOW_S)
        if span_s >= 0 and gain >= 0 and (not gain or span_s < max(window_s, _SHORTEST_WINDOW_S)):
            self._since = first
            return None
        # A job that went back, say to a checkpoint, is measured afresh from there.
        self._since = last
        if span_s <= 0 or not (done_per_s := _usable(gain / span_s)):
            return None
        self._measured_s += span_s
        if first.samples is not None and last.samples is not None:
            samples = last.samples - first.samples
        else:
            samples = gain * (self._job_samples or 0.0)
        extras = _usable(samples / span_s), _usable(last.noise_scale or 0.0)
        return RunProgressed(self._run_id, last.done, done_per_s, *extras)


def _usable(number: float) -> float | None:
    return number if _SMALLEST <= number <= _LARGEST else None


TRAFFIC = "traffic"

_SHORTEST_MS, _LONGEST_MS = 1.0, 3_600_000.0
_MOST_PHASES = 16
_NEWS_IF_LONGER = 0.01
"""A job that needs more than its period keeps missing turns, so even a little more is news."""
_NEWS_IF_SHORTER = 0.015
"""That pays for a new cadence within some thirty iterations."""
_NEWS_OTHERWISE = 0.05


def parse_traffic_report(line: str) -> Traffic:
    """Raises ValueError."""
    word, iteration, *spans = line.split()
    iteration_ms = float(iteration)
    if word != TRAFFIC or not _SHORTEST_MS <= iteration_ms <= _LONGEST_MS:
        raise ValueError(line)
    if not 0 < len(spans) <= _MOST_PHASES:
        raise ValueError(line)
    phases, quiet_from_ms = [], 0.0
    for span in spans:
        start_ms, end_ms = map(float, span.split("-"))
        if not quiet_from_ms <= start_ms < end_ms <= iteration_ms:
            raise ValueError(line)
        phases.append(Phase(start_ms, end_ms - start_ms))
        quiet_from_ms = end_ms
    return Traffic(iteration_ms, tuple(phases))


def cadence_line(cadence: Cadence) -> str:
    return f"{float(cadence.period_ms)!r} {float(cadence.shift_ms)!r}"


def is_news(traffic: Traffic, told: Traffic | None) -> bool:
    """A new cadence costs a job up to a period, so noise must not cause one."""
    change = traffic.iteration_ms / told.iteration_ms - 1 if told else 0.0
    if told is None or not -_NEWS_IF_SHORTER <= change <= _NEWS_IF_LONGER:
        return True
    moves_ms = (
        abs(now - then) for now, then in zip(_outline(traffic), _outline(told), strict=True)
    )
    return max(moves_ms) > told.iteration_ms * _NEWS_OTHERWISE


def _outline(traffic: Traffic) -> tuple[float, ...]:
    """Figures that stay put when a short gap splits a phase in one report and not in the next."""
    first, last = traffic.phases[0], traffic.phases[-1]
    up_ms = sum(phase.length_ms for phase in traffic.phases)
    return traffic.iteration_ms, first.start_ms, last.start_ms + last.length_ms, up_ms
