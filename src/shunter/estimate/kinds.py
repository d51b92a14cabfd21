from collections.abc import Collection
from math import exp, log
from statistics import median_high, median_low
from typing import NamedTuple

from shunter.model.cluster import Cluster
from shunter.model.job import NO_DEVICE

_CPU_SLOWDOWN = 4.0
_NEXT_KIND_SLOWDOWN = 1.01

_WEIGHT_OF_TWO_RUNS = 0.1
"""Beside the datasheets, which count as one measurement."""
_MOST_SURPRISE = 3.0


class KindsLesson(NamedTuple):
    """By kind: how far comparisons have moved the logarithm of its speed, and their weight."""

    shifts: dict[str, float]
    weights: dict[str, float]


_NOTHING = KindsLesson({}, {})


class KindSpeeds:
    """How fast each kind is for jobs in general.

    It starts from datasheets, or else the cluster's order, and follows the times of whole runs.
    What a job's samples and reports add is in its owner's hands, and so counts only for that user.
    """

    def __init__(
        self,
        cluster: Cluster,
        rated_speeds: dict[str, float],
        unrated: set[str],
        users: Collection[str] = (),
    ) -> None:
        """`users` are those who have had jobs. The caller adds to them."""
        self._unrated, self._users = unrated, users
        slowest = min(rated_speeds.values(), default=1.0)
        self._rated = {NO_DEVICE: -log(_CPU_SLOWDOWN)}
        for place, kind in enumerate(cluster.devices):
            rated = rated_speeds.get(kind, slowest) / slowest / _NEXT_KIND_SLOWDOWN**place
            self._rated[kind] = -log(_CPU_SLOWDOWN) if kind.lower() == "cpu" else log(rated)
        self.lessons: dict[str | None, KindsLesson] = {}
        """By user, and under None that of whole runs."""
        self._speeds: dict[tuple[str, str | None], float] = {}
        self._moves = self._speeds_version = 0

    @property
    def version(self) -> int:
        """It rises whenever a speed may have changed."""
        return self._moves + len(self._users) * (len(self.lessons) > (None in self.lessons))

    def speed(self, kind: str, user: str | None = None) -> float:
        """For one user's jobs, or else for the median user's. Only ratios mean anything."""
        if user is None and self._speeds_version != self.version:
            self._speeds, self._speeds_version = {}, self.version
        if (known := self._speeds.get((kind, user))) is None:
            known = exp(self._log_speed(kind, user)) if kind in self._rated else 1e-9
            self._speeds[kind, user] = known
        return known

    def is_rated(self, kind: str, user: str) -> bool:
        """Whether a datasheet or jobs say anything of its speed."""
        return kind not in self._unrated or self.is_checked(kind, user)

    def is_checked(self, kind: str, user: str) -> bool:
        """Whether jobs have had a say in its speed, beside the datasheet."""
        return self._weight(kind, user) > 2.5 * _WEIGHT_OF_TWO_RUNS

    def compare(self, kind: str, other: str, time_ratio: float, user: str = "") -> None:
        """Move two kinds' running means towards one job's ratio of times on them."""
        self._move(user, user, kind, other, time_ratio, 1.0)

    def compare_runs(self, kind: str, other: str, time_ratio: float, user: str) -> None:
        """The same from two runs of one script, which differ by much more than their kinds."""
        if kind in self._rated and other in self._rated:
            expected = self.speed(other, user) / self.speed(kind, user)
            likely = min(max(time_ratio, expected / _MOST_SURPRISE), expected * _MOST_SURPRISE)
            self._move(None, user, kind, other, likely, _WEIGHT_OF_TWO_RUNS)

    def recall(self, user: str | None, lesson: KindsLesson) -> None:
        self.lessons[user] = lesson
        self._speeds.clear()

    def _move(
        self, whose: str | None, user: str, kind: str, other: str, time_ratio: float, weight: float
    ) -> None:
        surprise = -log(time_ratio) - (self._log_speed(kind, user) - self._log_speed(other, user))
        shifts, weights = self.lessons.setdefault(whose, KindsLesson({}, {}))
        for moved, sign in ((kind, 1), (other, -1)):
            weights[moved] = weights.get(moved, 0.0) + weight
            shifts[moved] = shifts.get(moved, 0.0) + sign * weight * surprise / (
                1 + self._weight(moved, user)
            )
        self._speeds.clear()
        self._moves += 1

    def _weight(self, kind: str, user: str) -> float:
        return sum(self.lessons.get(each, _NOTHING).weights.get(kind, 0.0) for each in (None, user))

    def _log_speed(self, kind: str, user: str | None) -> float:
        users = {*self._users, *self.lessons} - {None} if user is None else {user}
        own = [self.lessons.get(each, _NOTHING).shifts.get(kind, 0.0) for each in users] or [0.0]
        runs = self.lessons.get(None, _NOTHING).shifts.get(kind, 0.0)
        # Of two users, neither can move it alone.
        middle = min(max(median_low(own), 0.0), median_high(own))
        return self._rated.get(kind, 0.0) + runs + middle
