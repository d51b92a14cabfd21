from math import exp, log

from shunter.model.cluster import Cluster
from shunter.model.job import NO_DEVICE

_CPU_SLOWDOWN = 4.0
_NEXT_KIND_SLOWDOWN = 1.01

_WEIGHT_OF_TWO_RUNS = 0.1
"""Beside the datasheets, which count as one measurement."""
_MOST_SURPRISE = 3.0


class KindSpeeds:
    """How fast each kind is for jobs in general.

    It starts from datasheets, or else the cluster's order, and follows what jobs then measure.
    """

    def __init__(self, cluster: Cluster, rated_speeds: dict[str, float], unrated: set[str]) -> None:
        self._unrated = unrated
        slowest = min(rated_speeds.values(), default=1.0)
        self._log_speeds = {NO_DEVICE: -log(_CPU_SLOWDOWN)}
        for place, kind in enumerate(cluster.devices):
            rated = rated_speeds.get(kind, slowest) / slowest / _NEXT_KIND_SLOWDOWN**place
            self._log_speeds[kind] = -log(_CPU_SLOWDOWN) if kind.lower() == "cpu" else log(rated)
        self._comparisons = dict.fromkeys(self._log_speeds, 1.0)
        self.version = 0
        """It rises whenever a speed changes."""

    def speed(self, kind: str) -> float:
        """Only ratios between kinds mean anything."""
        return exp(self._log_speeds[kind]) if kind in self._log_speeds else 1e-9

    def is_rated(self, kind: str) -> bool:
        """Whether a datasheet or jobs say anything of its speed."""
        return kind not in self._unrated or self.is_checked(kind)

    def is_checked(self, kind: str) -> bool:
        """Whether jobs have had a say in its speed, beside the datasheet."""
        return self._comparisons[kind] > 1 + 2.5 * _WEIGHT_OF_TWO_RUNS

    def compare(self, kind: str, other: str, time_ratio: float, weight: float = 1.0) -> None:
        """Move two kinds' running means towards one job's ratio of times on them."""
        surprise = -log(time_ratio) - (self._log_speeds[kind] - self._log_speeds[other])
        self.version += 1
        for moved, sign in ((kind, 1), (other, -1)):
            self._comparisons[moved] += weight
            self._log_speeds[moved] += sign * weight * surprise / self._comparisons[moved]

    def compare_runs(self, kind: str, other: str, time_ratio: float) -> None:
        """The same from two runs of one script, which differ by much more than their kinds."""
        if kind in self._log_speeds and other in self._log_speeds:
            expected = self.speed(other) / self.speed(kind)
            likely = min(max(time_ratio, expected / _MOST_SURPRISE), expected * _MOST_SURPRISE)
            self.compare(kind, other, likely, _WEIGHT_OF_TWO_RUNS)
