"""Decides which of a run's counters measures the whole job, and how fast it moves.

When in doubt it says nothing, as the job's history is then a better guide than a wrong bar.
"""

from collections import deque
from math import inf
from typing import NamedTuple

from shunter.formats.jobs.recognition import Recognition
from shunter.formats.logs.beginning import Beginning, Reached
from shunter.formats.logs.counters import Counter, Counters
from shunter.formats.logs.counts import (
    EPOCH_LABEL,
    Count,
    Facts,
    Role,
    counts_in,
    facts_in,
    speaks_of_repeats,
)
from shunter.formats.logs.lines import Lines
from shunter.formats.logs.pattern import ProgressPattern
from shunter.model.logs import NOTE_MARK, CounterId, LogOutline

MOST_DONE = 0.99
"""A log cannot say that a job has finished."""

_SHORTEST_SPAN_S = 0.5
_MARKS_KEPT = 64
_WINDOW = 0.75
"""Rates cover this last part of a counter's life, and so leave out its warm-up."""
_OVERRUN, _LEAST_OVERRUN_S = 0.1, 10.0
"""A job that outlives its counter by so much was measured by the wrong one."""
_STALLED, _LEAST_STALL_S = 3.0, 120.0
"""So was one whose counter stands still for so many times as long as it has run."""
_SLOWEST = 1 / (10 * 366 * 86400)
_AGREEMENT = 0.1
_OWN, _TRAINER = 4, 5
_OTHERS_KEPT = 16


class Expected(NamedTuple):
    """What is known of a job before its log is read."""

    found: Recognition = Recognition("")
    pattern: str = ""
    outline: LogOutline | None = None
    counts_from_zero: bool = False
    """Whether its last run has shown an epoch 0."""
    partial: CounterId | None = None
    """A counter that one of its runs has shown to be only a part of the job."""
    reached: Reached = Reached()


class Reading(NamedTuple):
    """How far a job is."""

    done: float
    done_per_s: float
    time_s: float
    """When it was that far."""
    counter: CounterId
    began_at: float | None
    """How far it was when it was first seen to have moved, if the log itself says that."""
    counts_from_zero: bool


class _Position(NamedTuple):
    """The job is `(at + ahead) / of` done. Only `at` moves with time."""

    counter: Counter
    at: float
    of: float
    time_s: float
    ahead: float = 0.0
    passes: int = 1


class LogReader:
    """Reads the log of one run."""

    def __init__(self, expected: Expected) -> None:
        self.parameters = 0
        self._beginning = Beginning(expected.reached)
        self._is_repeated = expected.found.is_repeated
        self._found, self._outline = expected.found, expected.outline
        self._partial, self._is_trainer = expected.partial, expected.found.uses_trainer
        self._epochs, self._steps = expected.found.epochs, expected.found.steps
        self._pattern = ProgressPattern(expected.pattern) if expected.pattern else None
        self._counters = Counters(expected.counts_from_zero)
        self._trainers: Counter | None = None
        """The bar that the Trainer's own lines have vouched for."""
        self._measured: Counter | None = None
        self._marks: deque[tuple[float, float]] = deque()
        self._began_at = 0.0
        self._last: Reading | None = None

    @property
    def reached(self) -> Reached:
        return self._beginning.reached

    def is_from_zero(self) -> bool:
        """Ask after each look."""
        return self._beginning.is_from_zero()

    def skip(self) -> None:
        """Part of the log goes unread."""
        self._counters.has_gap = True
        self._beginning.skip()

    def read(self, lines: Lines, time_s: float) -> None:
        """`time_s` is when the last of them was written."""
        for at, line in enumerate(lines.texts):
            if lines.has_gap and 2 * at >= len(lines.texts):
                self.skip()
            if line.startswith(NOTE_MARK):
                continue
            self._beginning.note_line(line)
            if not self._is_repeated and speaks_of_repeats(line, self._is_repeated is False):
                self._is_repeated = True
            if facts := facts_in(line):
                self._note_facts(facts, time_s)
            elif not self._pattern:
                for count in counts_in(line):
                    total = count.total or (self._steps if count.role is Role.STEPS else 0)
                    if count.role is Role.EPOCH:
                        self._beginning.note_epoch(count.value)
                    elif count.role is Role.PLAIN:
                        self._beginning.note_bar(count, is_trainers=self._is_trainer)
                    if total or count.role is Role.EPOCH:
                        self._counters.note(count._replace(total=total), time_s)
            if self._pattern and (own := self._pattern.read(line)):
                self._counters.note(Count(Role.STEPS, _OWN, own[0], round(own[1])), time_s)

    def reading(self, now_s: float) -> Reading | None:
        """Ask after each look at the log, as these are the moments between which it measures."""
        if not (position := self._position()):
            return None
        counter, at, of, time_s, ahead, _ = position
        outline, marks = self._outline, self._marks
        of /= outline.share if outline and outline.main == counter.last.id else 1.0
        if counter is not self._measured or (marks and at < marks[-1][0]):
            self._measured, self._began_at = counter, 0.0
            marks.clear()
        # A run that resumes shows 0, and then jumps.
        if at > (marks[-1][0] if marks else 0):
            self._began_at = self._began_at or (at + ahead) / of
            self._mark(at, time_s)
        done, last = (at + ahead) / of, self._last
        if marks and marks[-1][1] - marks[0][1] >= _SHORTEST_SPAN_S:
            rate = (marks[-1][0] - marks[0][0]) / (marks[-1][1] - marks[0][1]) / of
        elif last and abs(done - last.done) < _AGREEMENT:
            # Another counter has taken over, and agrees.
            rate = last.done_per_s
        else:
            return None
        overrun_s = now_s - time_s - (1 - done) / rate
        if at + ahead >= position.of and overrun_s > max(_OVERRUN / rate, _LEAST_OVERRUN_S):
            return None
        if (
            now_s - time_s > max(_STALLED * (time_s - counter.first_s), _LEAST_STALL_S)
            or rate < _SLOWEST
        ):
            return None
        # Passes are counted from the run's start, wherever the job resumed.
        began_at, from_zero = (
            self._began_at if position.passes == 1 else None,
            self._counters.counts_from_zero,
        )
        self._last = Reading(
            min(done, MOST_DONE), rate, time_s, counter.last.id, began_at, from_zero
        )
        return self._last

    def outline(self, end_s: float) -> LogOutline | None:
        """Of a run that did the whole job. The counter that lasted longest is its measure."""
        counters, epoch = self._counters, self._counters.epoch
        ends_s = {each: each.end_s for each in counters.all.values()}
        epochs = round(epoch.last.value) + counters.counts_from_zero if epoch else 0
        lasted_s = {each: each.moving_s for each in ends_s}
        if epoch and epoch in ends_s and not counters.spans_epochs:
            epoch_s = (epoch.last_s - epoch.first_s) / max(epochs - 1, 1)
            # A last epoch that marks its own end may have done so after the last look.
            is_open = not counters.marks_ends or end_s - epoch.last_s > epoch_s / 2
            is_open |= counters.inner_fraction > 0
            epochs += counters.marks_ends and is_open
            ends_s[epoch] += epoch_s * is_open
            lasted_s[epoch] += epoch_s
            if counters.inner and counters.inner in ends_s:
                ends_s[epoch] = max(ends_s.pop(counters.inner), epoch.last_s)
                lasted_s[epoch] = max(lasted_s[epoch], lasted_s[counters.inner])
        elif epoch:
            ends_s.pop(epoch, None)
        main = max(ends_s, key=lasted_s.__getitem__, default=None)
        if not (main and main.first_s < min(ends_s[main], end_s)):
            return None
        share = min((ends_s[main] - main.first_s) / (end_s - main.first_s), 1.0)
        others = [each.last.id for each in ends_s if each is not main][:_OTHERS_KEPT]
        passes, earlier = main.passes + 1, self._outline
        if earlier and earlier.main == main.last.id:
            # A run that stopped early must not make the next look further along than it is.
            passes, epochs = max(passes, earlier.passes), max(epochs, earlier.epochs)
        return LogOutline(main.last.id, passes, share, main.is_first, tuple(others), epochs)

    def _mark(self, at: float, time_s: float) -> None:
        marks = self._marks
        if len(marks) > 2 and time_s - marks[-2][1] < (time_s - marks[0][1]) / _MARKS_KEPT:
            marks.pop()
        marks.append((at, time_s))
        assert self._measured
        while len(marks) > 2 and marks[1][1] < time_s - _WINDOW * (time_s - self._measured.first_s):
            marks.popleft()

    def _note_facts(self, facts: Facts, time_s: float) -> None:
        self.parameters = max(self.parameters, facts.parameters)
        self._epochs, self._steps = facts.epochs or self._epochs, facts.steps or self._steps
        if not facts.trainer_epoch or self._pattern:
            return
        self._is_trainer = True
        self._beginning.note_epoch(facts.trainer_epoch, is_trainers=True)
        bars = self._counters.all.values()
        open_bars = (
            it for it in bars if it.role is Role.PLAIN and it.fraction < 1 and not it.restarts
        )
        if not (self._trainers and self._trainers.fraction < 1):
            self._trainers = next(open_bars, self._trainers)
        if self._epochs and not self._trainers:
            self._counters.note(
                Count(Role.STEPS, _TRAINER, facts.trainer_epoch, self._epochs), time_s
            )

    def _position(self) -> _Position | None:
        counters, outline = self._counters, self._outline
        if self._is_repeated and not (outline or self._pattern):
            return None
        if counters.epoch and counters.inner and counters.spans_epochs:
            return self._along(counters.inner, 1)
        if by_epoch := self._by_epoch():
            return by_epoch
        if outline and (main := counters.all.get(outline.main)) and main.role is not Role.EPOCH:
            return self._along(main, outline.passes)
        found = (self._along(each, self._passes_of(each)) for each in counters.all.values())
        usable = [each for each in found if each]
        return next((each for each in usable if each.at < each.of), usable[-1] if usable else None)

    def _along(self, counter: Counter, passes: int) -> _Position | None:
        if counter.restarts >= passes:
            return None
        return _Position(
            counter, counter.passes + counter.fraction, passes, counter.last_s, passes=passes
        )

    def _by_epoch(self) -> _Position | None:
        counters, outline = self._counters, self._outline
        if not (epoch := counters.epoch) or (outline and epoch.last.id in outline.others):
            return None
        if counters.inner and counters.inner.last.total == self._steps:
            return self._along(counters.inner, 1)
        printed, from_zero = epoch.last.total, counters.counts_from_zero
        known = max(self._epochs, outline.epochs if outline else 0)
        # Lightning and many tutorials print the number of the last epoch, and not their count.
        total: float = printed + (from_zero and printed != known) if printed else known
        if self._found.batches and counters.inner:
            total = min(total or inf, self._found.batches / counters.inner.last.total)
        passes = outline.passes if outline and outline.main == epoch.last.id else 1
        before = epoch.last.value - (not from_zero)
        if before >= total or epoch.restarts >= passes:
            return None
        at = epoch.passes * total + before + counters.inner_fraction
        time_s = max(epoch.last_s, counters.inner.last_s if counters.inner else -inf)
        return _Position(epoch, at, passes * total, time_s, float(counters.marks_ends), passes)

    def _passes_of(self, counter: Counter) -> int:
        """How often a counter that no earlier run has shown should run to its end. 0 if unknown."""
        counters, expected, outline = self._counters, self._found, self._outline
        role, count = counter.role, counter.last
        if outline and count.id in outline.others:
            return 0
        if (
            counter is self._trainers
            or count.label in (_OWN, _TRAINER)
            or count.total == self._steps
        ):
            return int(role is not Role.EPOCH)
        if counters.epoch and (
            counter is counters.inner or counter.first_s > counters.epoch.first_s
        ):
            return 0
        if outline and outline.main[0] == EPOCH_LABEL:
            is_inner = role in (Role.STEPS, Role.TRAINING) or (
                role is Role.PLAIN and counter.is_first
            )
            return outline.epochs * outline.passes * is_inner
        may_be_of_an_epoch = self._epochs > 1 or expected.has_epochs
        if role is Role.STEPS and (count.elapsed_s is not None or not may_be_of_an_epoch):
            return 1
        if role in (Role.EPOCH, Role.OTHER) or (role is Role.PLAIN and not self._may_lead(counter)):
            return 0
        if counter.restarts or count.id == self._partial or role is not Role.PLAIN:
            is_whole = role is Role.TRAINING and expected.has_epochs is False
            return 1 if is_whole else self._epochs * (not expected.uses_trainer)
        if outline and not (outline.is_first and outline.passes == 1):
            return 0
        is_outlived = counter.fraction == 1 and counter is not next(reversed(counters.all.values()))
        return int(not is_outlived)

    def _may_lead(self, bar: Counter) -> bool:
        """The Trainer may evaluate first. Its own bar then promises to last far longer."""
        if bar.is_first or not (self._found.uses_trainer and bar.fraction):
            return bar.is_first
        earlier = [each for each in self._counters.all.values() if each.first_s <= bar.first_s]
        earlier.remove(bar)
        if any(each.role is Role.PLAIN and each.fraction < 1 for each in earlier):
            return False
        longest_s = max((each.last_s - each.first_s for each in earlier), default=0.0)
        return (bar.last_s - bar.first_s) / bar.fraction > 3 * longest_s + _LEAST_OVERRUN_S
