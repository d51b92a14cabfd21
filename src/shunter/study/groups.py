"""Who gains and who loses against the baseline, and how evenly owners are served."""

from typing import NamedTuple

import numpy as np

from shunter.study.details import Details, Floats
from shunter.study.facts import Grouping

_NOTICED_S = 60.0
_NOTICED_SHARE = 0.05


class GroupFigures(NamedTuple):
    """Means over those of its jobs that finished in both replays."""

    name: str
    jobs: int
    mean_wait_s: float
    baseline_wait_s: float
    mean_jct_s: float
    baseline_jct_s: float
    mean_slowdown: float

    @property
    def loses(self) -> bool:
        """Whether its jobs end later by enough to be noticed: a minute, and 5% of their wait."""
        least_s = max(_NOTICED_S, _NOTICED_SHARE * self.baseline_wait_s)
        return self.mean_jct_s - self.baseline_jct_s > least_s


def groups_of(grouping: Grouping, own: Details, baseline: Details) -> list[GroupFigures]:
    both = own.finished & baseline.finished
    members, size = grouping.of_job[both], len(grouping.names)
    counts = np.bincount(members, minlength=size)

    def means(values: Floats) -> Floats:
        return np.bincount(members, values[both], size) / np.maximum(counts, 1)

    columns = own.wait_s, baseline.wait_s, own.jct_s, baseline.jct_s, np.maximum(own.slowdown, 1)
    rows = zip(grouping.names, counts.tolist(), *(means(c).tolist() for c in columns), strict=True)
    return [GroupFigures(*row) for row in rows if row[1]]


def evenness(groups: list[GroupFigures]) -> float:
    """Jain's index of the groups' mean slowdowns: 1 when all are slowed alike, 1/n at worst."""
    slowdowns = np.array([group.mean_slowdown for group in groups])
    return float(slowdowns.sum() ** 2 / (len(groups) * slowdowns @ slowdowns)) if groups else 1.0
