"""A training loop's side of interleaving."""

from __future__ import annotations

from time import monotonic, sleep, time

from shunter.client._reporter import append_line
from shunter.client._stopwatch import Stopwatch

TYPE_CHECKING = False
if TYPE_CHECKING:
    Moment = tuple[Stopwatch, object] | None

Span = tuple[float, float]
Iteration = tuple[float, list[Span]]
"""Its length and its Up phases, in seconds from its start."""

DRIFT_LIMIT = 0.05

_ITERATIONS_A_REPORT = 10
_SHORTEST_GAP_S = 1.0
_REMEMBERED = 20
"""Few, as a job speeds up while its connections and caches warm up."""
_LEAST_DELAYED = 0.2
"""Not the very fastest: a period that only one lucky iteration can keep would cost many turns."""
_OVERRUNS_BORNE = 3
"""In a row, before it says that it needs more than its period."""
_NO_PERIOD_S = float("inf")
_LEAST_SILENCE = 0.02
"""Of an iteration. Phases that lie closer are one."""
_MOST_PHASES = 8
_LONGEST_PERIOD_MS = 7_200_000


class Pacer:
    """Times a loop's iterations and Up phases, reports them, and keeps its cadence."""

    def __init__(self, cadence_path: str | None, reports_path: str | None) -> None:
        self.active = bool(cadence_path)
        self._cadence_path = cadence_path or ""
        self._reports_path = reports_path
        self._watch: Stopwatch | None = None
        self._moments: list[tuple[object, object]] = []
        """The start and end of each Up phase in the iteration under way."""
        self._recent: list[Iteration] = []
        self._unreported = 0
        self._due_s = 0.0
        self._last_turn_ms = 0.0
        self._period_s = _NO_PERIOD_S
        self._overruns = 0

    def iteration(self) -> None:
        if not self.active:
            return
        if self._watch and self._moments:
            self._end_iteration(self._watch)
        self._wait_for_turn()
        self._watch, self._moments = Stopwatch(), []

    def now(self) -> Moment:
        return (self._watch, self._watch.now()) if self._watch else None

    def sent(self, since: Moment) -> None:
        """An Up phase has just ended. Any thread may say so."""
        if watch := self._watch:
            start = since[1] if since and since[0] is watch else watch.start
            self._moments.append((start, watch.now()))

    def _end_iteration(self, watch: Stopwatch) -> None:
        length_s = watch.seconds_to(watch.now())
        own = [
            (watch.seconds_to(start), min(watch.seconds_to(end), length_s))
            for start, end in self._moments
        ]
        now_s = monotonic()
        self._recent.append((length_s, own))
        del self._recent[:-_REMEMBERED]
        self._unreported += 1
        self._overruns = self._overruns + 1 if length_s > self._period_s else 0
        if self._overruns == _OVERRUNS_BORNE:
            # Each missed turn costs a whole period, and faster iterations are a thing of the past.
            self._overruns = 0
            del self._recent[:-_OVERRUNS_BORNE]
            self._report(now_s, _OVERRUNS_BORNE // 2)
        elif self._unreported >= _ITERATIONS_A_REPORT and now_s >= self._due_s:
            self._report(now_s, int(len(self._recent) * _LEAST_DELAYED))

    def _report(self, now_s: float, place: int) -> None:
        """The recent iteration at this place, counting from the fastest."""
        self._unreported, self._due_s = 0, now_s + _SHORTEST_GAP_S
        if self._reports_path and (line := _line(*sorted(self._recent)[place])):
            append_line(self._reports_path, line)

    def _wait_for_turn(self) -> None:
        self._period_s = _NO_PERIOD_S
        try:
            with open(self._cadence_path) as file:  # noqa: PTH123
                period_ms, shift_ms = map(float, file.read().split())
        except (OSError, ValueError):
            return
        if not (0 < period_ms <= _LONGEST_PERIOD_MS and abs(shift_ms) <= _LONGEST_PERIOD_MS):
            return
        self._period_s = period_ms / 1000
        # Only the wall clock is the same on all nodes.
        now_ms = time() * 1000
        late_ms = (now_ms - shift_ms) % period_ms
        turn_ms = now_ms - late_ms
        turn_is_used = abs(turn_ms - self._last_turn_ms) < period_ms * DRIFT_LIMIT
        if turn_is_used or late_ms > period_ms * DRIFT_LIMIT:
            turn_ms += period_ms
            sleep((period_ms - late_ms) / 1000)
        self._last_turn_ms = turn_ms


class UpPhase:
    """A context manager around one stretch in which the ranks exchange data."""

    def __init__(self, pacer: Pacer) -> None:
        self._pacer = pacer
        self._since: Moment = None

    def __enter__(self) -> None:
        self._since = self._pacer.now()

    def __exit__(self, *_: object) -> None:
        self._pacer.sent(self._since)


def _line(length_s: float, spans: list[Span]) -> str:
    silence_s = length_s * _LEAST_SILENCE
    while len(spans := _merged(spans, silence_s)) > _MOST_PHASES:
        silence_s *= 1.5
    rounded = [(round(start_s * 1000, 2), round(end_s * 1000, 2)) for start_s, end_s in spans]
    phases = " ".join(f"{start}-{end}" for start, end in rounded if start < end)
    return f"traffic {round(length_s * 1000, 2)} {phases}" if phases and length_s >= 0.001 else ""


def _merged(spans: list[Span], silence_s: float) -> list[Span]:
    merged: list[Span] = []
    for start_s, end_s in sorted(spans):
        if merged and start_s <= merged[-1][1] + silence_s:
            merged[-1] = merged[-1][0], max(merged[-1][1], end_s)
        else:
            merged.append((start_s, end_s))
    return merged
