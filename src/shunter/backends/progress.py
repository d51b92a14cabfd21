"""The lines in which a job reports its progress, and the rates that they add up to."""

from collections.abc import Sequence
from math import isfinite
from typing import NamedTuple

from shunter.model.events import RunProgressed

CHECKPOINT = "checkpoint"
"""The line that says that a job has saved its state."""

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
