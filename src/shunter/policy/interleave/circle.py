"""The compatibility of jobs on one link, and their best rotation.

score = 1 - mean over the unified circle of max(0, total demand - capacity) / capacity
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import gcd, lcm
from typing import NamedTuple

from shunter.model.traffic import Traffic
from shunter.policy.interleave.demand import (
    TICKS_A_MS,
    Mix,
    Wave,
    edge_count,
    excess,
    mix_over_circle,
    ticks,
    total,
)
from shunter.policy.interleave.rotation import find_shifts

_SCORE_WORK = 1_000_000
_SEARCH_WORK = 100_000
"""Edges on a circle, times the square of the number of jobs: what one walk may cost."""
_SEARCH_EFFORT = 50_000


class Rotation(NamedTuple):
    """Shifts for the jobs on one link, and their score."""

    score: float
    shifts_ms: tuple[float, ...]
    """How long each job is delayed. The first is not."""


def score(
    jobs: Sequence[Traffic], shifts_ms: Sequence[float] | None = None, capacity: float = 1.0
) -> float:
    """1 is fully compatible; it can be negative."""
    waves = [Wave.of(job) for job in jobs]
    shifts = [0] * len(jobs) if shifts_ms is None else [ticks(shift) for shift in shifts_ms]
    mixes = (
        mix_over_circle([waves[job] for job in circle], [shifts[job] for job in circle])
        for circle in _circles(waves, _SCORE_WORK)
    )
    return _score_of_independent(mixes, capacity)


def is_exact(jobs: Sequence[Traffic]) -> bool:
    """Whether `score` walks one circle, rather than several that it takes as independent."""
    return len(_circles([Wave.of(job) for job in jobs], _SCORE_WORK)) <= 1


def best_rotation(jobs: Sequence[Traffic], capacity: float = 1.0) -> Rotation:
    """The optimum for two jobs; for more, the best that a search of bounded effort finds."""
    waves = [Wave.of(job) for job in jobs]
    shifts_ms = [0.0] * len(jobs)
    for circle in _circles(waves, _SEARCH_WORK):
        share = _SEARCH_EFFORT * len(circle) // len(jobs)
        found = find_shifts([waves[job] for job in circle], [range(len(circle))], capacity, share)
        for job, shift in zip(circle, found, strict=True):
            shifts_ms[job] = shift / TICKS_A_MS
    shifted = Rotation(score(jobs, shifts_ms, capacity), tuple(shifts_ms))
    if shifted.score == 1 or len(jobs) <= 2:
        return shifted
    # A search that was cut short has no guarantee of its own.
    unshifted = Rotation(score(jobs, None, capacity), (0.0,) * len(jobs))
    return unshifted if unshifted.score > shifted.score else shifted


def _score_of_independent(mixes: Iterable[Mix], capacity: float) -> float:
    return round(1 - excess(total(mixes), capacity) / capacity, 12)


def _circles(waves: Sequence[Wave], work: int) -> list[list[int]]:
    """All the jobs on one circle if it can be walked; otherwise those with the closest ties."""
    most_edges = work // max(1, len(waves)) ** 2
    if len(waves) <= 2 or edge_count(waves) <= most_edges:
        return [list(range(len(waves)))] if waves else []
    by_period = defaultdict(list)
    for job, wave in enumerate(waves):
        by_period[wave.period].append(job)
    circles: list[list[int]] = []
    perimeters: list[int] = []
    for period, jobs in by_period.items():
        ties = [gcd(period, perimeter) for perimeter in perimeters]
        closest = ties.index(max(ties)) if ties else None
        if closest is not None:
            joined = sorted(circles[closest] + jobs)
            if edge_count([waves[job] for job in joined]) * len(joined) * len(waves) <= work:
                circles[closest], perimeters[closest] = joined, lcm(perimeters[closest], period)
                continue
        circles.append(jobs)
        perimeters.append(period)
    return circles
