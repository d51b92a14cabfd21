"""How much longer a job will run, as a distribution over the durations of jobs like it."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from copy import copy
from itertools import accumulate
from typing import NamedTuple

_ENOUGH_RUNS = 5
_LEAST_AGAIN_S = 600.0

_PRIOR_S = (300.0, 3600.0, 12 * 3600.0)
_PRIOR_OF_LIMIT = (1 / 32, 1 / 4, 1.0)
"""Counted beside real durations. The first jobs of a script to end are mostly its crashes."""

_GENEROUS_LIMIT_S = 3 * 86400.0
"""A longer limit is often the partition's own, and says nothing of the job."""

_SHORTEST_TRY_S = 100.0
_STEADY_EXCESS = 1.25


class TimeLeft(NamedTuple):
    """How much longer a job should run, in seconds on its fastest kind."""

    mean_s: float
    high_s: float
    """It is unlikely to take longer: no recent job like it has."""
    to_finish_s: float
    """The time that it takes to finish one such job, if those that run on can be set aside.

    This is the inverse of the Gittins index. For a job that cannot resume it is the mean.
    """
    done_s: float
    """What its work so far would have taken."""
    is_familiar: bool = True
    """Whether it rests on the job's own measurements or on runs of its script."""


class Durations:
    """Past durations together with a prior. It never changes, so like jobs can share one."""

    __slots__ = ("_again_s", "_cautious", "_is_familiar", "_past_s", "_prior_s", "_sums_s")

    def __init__(self, past_s: Iterable[float], limit_s: float | None, is_familiar: bool) -> None:
        limit_s = limit_s and min(limit_s, _GENEROUS_LIMIT_S)
        self._prior_s = [limit_s * part for part in _PRIOR_OF_LIMIT] if limit_s else _PRIOR_S
        self._past_s = sorted(past_s)
        self._sums_s = [0.0, *accumulate(self._past_s)]
        self._is_familiar, self._again_s = is_familiar, _LEAST_AGAIN_S
        self._cautious: Durations | None = None

    @classmethod
    def of_steady(cls, past_s: Iterable[float]) -> "Durations":
        """For a script whose runs agree. Its own length replaces the guesses."""
        steady = cls(past_s, None, is_familiar=True)
        steady._prior_s = [_STEADY_EXCESS * steady._past_s[-1]]
        steady._again_s = min(steady._past_s[0], _LEAST_AGAIN_S)
        return steady

    def beside(self, under_way_s: list[float]) -> "Durations":
        """The guesses stand for runs that have not ended, so those runs' progress replaces them.

        The worst case stays, as they may be the short ones. None counts for more than the longest
        guess, as it may be one that runs until it is cancelled.
        """
        informed = copy(self)
        informed._prior_s = [min(each, self._prior_s[-1]) for each in under_way_s]
        informed._again_s, informed._cautious = min(*under_way_s, _LEAST_AGAIN_S), self
        return informed

    def left(self, age_s: float, most_s: float, restart_s: float | None) -> TimeLeft:
        """From the jobs that outlasted `age_s`, and one more that runs as long again.

        None counts for more than `most_s`. `restart_s` is None for a job that cannot resume.
        """
        past_s, sums_s = self._past_s, self._sums_s
        first = bisect_right(past_s, age_s)
        capped = bisect_left(past_s, age_s + most_s, first)
        guesses_s = [min(each - age_s, most_s) for each in self._prior_s if each > age_s]
        guesses_s.append(min(max(age_s, self._again_s), most_s))
        total_s = sum(guesses_s) + sums_s[capped] - sums_s[first] - age_s * (capped - first)
        if capped < len(past_s):
            total_s += most_s * (len(past_s) - capped)
        count = len(past_s) - first + len(guesses_s)
        mean_s = to_finish_s = total_s / count
        if restart_s is not None:
            spent_s = 0.0
            # Gittins (1979): the best time at which to give up on the rest. No guess finishes.
            for finished, duration_s in enumerate(past_s[first:capped], 1):
                spent_s += (left_s := duration_s - age_s)
                try_s = (left_s if left_s > _SHORTEST_TRY_S else _SHORTEST_TRY_S) + restart_s
                if (each_s := (spent_s + (count - finished) * try_s) / finished) < to_finish_s:
                    to_finish_s = each_s
        longest_s = min(past_s[-1] - age_s, most_s) if past_s else 0.0
        is_known = len(past_s) - first >= _ENOUGH_RUNS
        high_s = max(longest_s, mean_s) if is_known else max(longest_s, *guesses_s)
        if self._cautious:
            high_s = max(high_s, self._cautious.left(age_s, most_s, None).high_s)
        return TimeLeft(mean_s, high_s, to_finish_s, age_s, self._is_familiar)
