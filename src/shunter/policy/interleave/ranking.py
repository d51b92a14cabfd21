"""Comparing candidate placements by the company that a job would keep."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from shunter.model.traffic import Traffic
from shunter.policy.interleave.affinity import MOST_FAMILIES
from shunter.policy.interleave.circle import unrelated_score
from shunter.policy.interleave.demand import Wave, ticks
from shunter.policy.interleave.graph import components, merge
from shunter.policy.interleave.padding import ContendingJobs, promising
from shunter.policy.interleave.rotation import least_excess
from shunter.policy.interleave.stretch import free_slowdown

_EFFORT = 30


def candidate_score(
    new: Traffic, neighbours: Sequence[Sequence[Traffic]], capacity: float = 1.0
) -> float:
    """The mean best score of the links that it would share, given the jobs already on each."""
    scores = [_link_score((*others, new), capacity) for others in neighbours if others]
    return sum(scores) / len(scores) if scores else 1.0


def makes_loop(links: Iterable[frozenset[int]], new_links: Iterable[frozenset[int]]) -> bool:
    """Whether a new job would close a loop by crossing `new_links`, each the jobs already on it.

    Loops that are there without it do not count.
    """
    crossed = merge(new_links)
    if len(crossed) < 2:
        return False
    return any(
        sum(link <= component for link in crossed) > 1
        for component in components({*links, *crossed})
    )


@lru_cache(maxsize=16384)
def _link_score(on_link: tuple[Traffic, ...], capacity: float) -> float:
    jobs = tuple(job for job in on_link if job.duty > 0)
    unrelated = unrelated_score(jobs, capacity)
    periods = tuple(job.iteration_ms for job in jobs)
    if unrelated == 1 or len(jobs) < 2 or len(set(periods)) > MOST_FAMILIES:
        return unrelated
    load = sum(job.duty for job in jobs)
    free = sum(free_slowdown(job, load - job.duty, capacity) for job in jobs)
    options = promising(
        ContendingJobs(jobs, periods, (frozenset(range(len(jobs))),), capacity), free
    )
    if not options:
        return unrelated
    # The planned periods would score 1 even for jobs that they slow down badly. So the jobs
    # are padded only as far as the common multiple needs.
    beats = options[0].beats
    beat = max(-(-ticks(period) // n) for period, n in zip(periods, beats, strict=True))
    padded = [Wave(beat * n, Wave.of(job).ups) for job, n in zip(jobs, beats, strict=True)]
    return max(unrelated, round(1 - least_excess(padded, capacity, _EFFORT) / capacity, 9))
