"""Periods for one group of jobs: small multiples of one beat, long enough for every iteration."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import combinations
from math import ceil, gcd, lcm
from typing import NamedTuple

from shunter.model.traffic import Cadence, Traffic
from shunter.policy.interleave.demand import TICKS_A_MS, Wave, excess, mix_over_circle, ticks
from shunter.policy.interleave.graph import Link
from shunter.policy.interleave.rotation import graph_shifts
from shunter.policy.interleave.stretch import free_slowdown, longest_iterations

MOST_FAMILIES = 6
"""Of periods in one group. With more, some beat suits them all only by rare luck."""
MARGIN = 1.02
"""For jitter and measuring error."""
_MOST_BEATS_IN_SHORTEST = 4
_MOST_BEATS_IN_CIRCLE = 60
_MOST_ANCHORS = 8
_BEAT_COUNTS_WEIGHED = 6
_MOST_TRIALS = 4
_MOST_PHASES_PLAYED = 40
_NO_EXCESS = 1e-9
_GROWTH = 1.06
_PAIR = frozenset({0, 1})


class ContendingJobs(NamedTuple):
    """A group of jobs, numbered from 0, and the links that they share."""

    jobs: tuple[Traffic, ...]
    """With any stretch from jobs outside the group."""
    alone_ms: tuple[float, ...]
    """Their iterations without it."""
    links: tuple[Link, ...]
    capacity: float

    def slowdown(self, beat_ms: float, beats: Sequence[int]) -> float:
        """Summed over the jobs."""
        return beat_ms * sum([n / alone for n, alone in zip(beats, self.alone_ms, strict=True)])


class PeriodChoice(NamedTuple):
    """Periods for a group, and the slowdown that their padding costs."""

    slowdown: float
    beat_ms: float
    beats: tuple[int, ...]
    """In each job's period."""


class CadencePlan(NamedTuple):
    """A cadence for each job of a group, and their summed slowdown."""

    slowdown: float
    cadences: tuple[Cadence, ...]


@lru_cache(maxsize=8192)
def best_plan(group: ContendingJobs, free_slowdown: float) -> CadencePlan | None:
    """None unless the summed slowdown is less than when the jobs run freely."""
    options = promising(group, free_slowdown)
    best: CadencePlan | None = None
    too_short_ms: dict[tuple[int, ...], float] = {}
    for _ in range(_MOST_TRIALS):
        options.sort(reverse=True)
        if not options or options[-1].slowdown >= (best.slowdown if best else free_slowdown):
            break
        _, beat_ms, beats = options.pop()
        beat_ms = ceil(beat_ms * 1000 - 1e-6) / 1000
        cadences, needed_ms = _trial(group, beat_ms, beats)
        slowdown = group.slowdown(beat_ms, beats)
        if needed_ms > beat_ms + 1e-6:
            too_short_ms[beats] = beat_ms
            # Where the whole shortfall would undo the gain, half of it may still do.
            affordable = group.slowdown(needed_ms, beats) < free_slowdown
            next_ms = needed_ms if affordable else (beat_ms + needed_ms) / 2
        elif slowdown < (best.slowdown if best else free_slowdown):
            best = CadencePlan(slowdown, cadences)
            if beats not in too_short_ms:
                break
            # The longer beat leaves less overlap, so it may be more than is needed.
            next_ms = (too_short_ms[beats] + beat_ms) / 2
        else:
            break
        options.append(PeriodChoice(group.slowdown(next_ms, beats), next_ms, beats))
    return best


def promising(group: ContendingJobs, free_slowdown: float) -> list[PeriodChoice]:
    """The periods that arithmetic alone cannot rule out, best first."""
    options = []
    for beat_ms, beats in _beat_counts(group, free_slowdown)[:_BEAT_COUNTS_WEIGHED]:
        beat_ms = _roomy_beat(group, beat_ms, beats)
        options.append(PeriodChoice(group.slowdown(beat_ms, beats), beat_ms, beats))
    return sorted(option for option in options if option.slowdown < free_slowdown)


def _beat_counts(
    group: ContendingJobs, free_slowdown: float
) -> list[tuple[float, tuple[int, ...]]]:
    """Beats, with each job's number of them, whose padding alone does not undo the gain.

    The least padded come first. In the best, some job has no padding beyond the margin.
    """
    needs = [job.iteration_ms * MARGIN for job in group.jobs]
    distinct = sorted(set(needs), reverse=True)
    anchors = distinct[:: ceil(len(distinct) / _MOST_ANCHORS)]
    volumes = [job.duty * job.iteration_ms * MARGIN / group.capacity for job in group.jobs]
    # A beat much shorter than the Up phases cannot keep them apart.
    finest_ms = sum(volumes) / sum(len(job.phases) for job in group.jobs)
    found: dict[tuple[int, ...], tuple[float, float]] = {}
    for parts in range(1, _MOST_BEATS_IN_SHORTEST + 1):
        if parts > 1 and distinct[-1] / parts < finest_ms:
            break
        for anchor in anchors:
            beat_ms = anchor / int(anchor * parts / distinct[-1] + 1e-9)
            beats = tuple([ceil(need / beat_ms - 1e-9) for need in needs])
            if lcm(*beats) > _MOST_BEATS_IN_CIRCLE or gcd(*beats) > 1 or beats in found:
                continue
            if group.slowdown(beat_ms, beats) < free_slowdown:
                busiest_ms = max(sum(volumes[j] / beats[j] for j in link) for link in group.links)
                beat_ms = max(beat_ms, busiest_ms)
                found[beats] = (group.slowdown(beat_ms, beats), beat_ms)
    ranked = sorted((*value, beats) for beats, value in found.items())
    return [(beat_ms, beats) for slowdown, beat_ms, beats in ranked if slowdown < free_slowdown]


def _roomy_beat(group: ContendingJobs, beat_ms: float, beats: Sequence[int]) -> float:
    """Lengthens the beat until each two jobs' longest phases either fit or can afford to meet."""
    longest = [max(job.phases, key=lambda up: up.length_ms * up.rate) for job in group.jobs]
    roomy_ms = beat_ms
    for a, b in _pairs(group.links):
        first, second = longest[a], longest[b]
        over = (first.rate + second.rate) / group.capacity - 1
        # Two jobs' phases recur against each other at the common divisor of their periods.
        common = gcd(beats[a], beats[b])
        apart_ms = (first.length_ms + second.length_ms) * MARGIN / common
        if over > 0 and apart_ms > roomy_ms:
            overlap_ms = min((apart_ms - beat_ms) * common, first.length_ms, second.length_ms)
            meeting_ms = max(
                (group.jobs[job].iteration_ms + overlap_ms * over) * MARGIN / beats[job]
                for job in (a, b)
            )
            roomy_ms = max(roomy_ms, min(apart_ms, meeting_ms))
    return roomy_ms


def _pairs(links: Iterable[Link]) -> list[tuple[int, int]]:
    return [pair for link in links for pair in combinations(sorted(link), 2)]


def _trial(
    group: ContendingJobs, beat_ms: float, beats: Sequence[int]
) -> tuple[tuple[Cadence, ...], float]:
    """The best cadences at this beat, and the beat that their iterations then need."""
    jobs, _, links, capacity = group
    waves = [Wave(ticks(beat_ms) * n, Wave.of(job).ups) for job, n in zip(jobs, beats, strict=True)]
    shifts = graph_shifts(waves, links, capacity)
    cadences = tuple(
        Cadence(wave.period / TICKS_A_MS, shift / TICKS_A_MS)
        for wave, shift in zip(waves, shifts, strict=True)
    )
    demands = (
        mix_over_circle([waves[job] for job in link], [shifts[job] for job in link])
        for link in map(sorted, links)
    )
    if all(excess(demand, capacity) < _NO_EXCESS for demand in demands):
        return cadences, beat_ms
    circle = lcm(*beats)
    phases = sum(len(job.phases) * circle // n for job, n in zip(jobs, beats, strict=True))
    playable = phases <= _MOST_PHASES_PLAYED
    lengths = playable and longest_iterations(jobs, cadences, links, capacity, beat_ms * circle)
    if not lengths:
        # Nothing shows that the overlap is harmless, so it needs more room.
        return cadences, beat_ms * _GROWTH
    return cadences, max(ms * MARGIN / n for ms, n in zip(lengths, beats, strict=True))


@lru_cache(maxsize=16384)
def slowdowns_in_turn(one: Traffic, other: Traffic) -> tuple[float, float] | None:
    """Of two jobs alone on a link, at the periods that promise most. None if turns do not pay."""
    if not (one.duty and other.duty):
        return None
    free = free_slowdown(one, other.duty, 1.0) + free_slowdown(other, one.duty, 1.0)
    periods_ms = one.iteration_ms, other.iteration_ms
    if not (options := promising(ContendingJobs((one, other), periods_ms, (_PAIR,), 1.0), free)):
        return None
    _, beat_ms, (first, second) = options[0]
    return beat_ms * first / periods_ms[0] - 1, beat_ms * second / periods_ms[1] - 1
