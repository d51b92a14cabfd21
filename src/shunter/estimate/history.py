"""Durations forecast from a job's time limit and what its owner's jobs took before."""

from collections import deque
from collections.abc import Hashable

from shunter.model.job import Job
from shunter.model.references import Estimate, Origin

_UNKNOWN = Estimate(3600.0, 2.0, Origin.GUESS)
_SPREADS = (1.4, 1.8, 2.0)
"""For a forecast from like jobs, from the owner's, and from everyone's."""

_EVERYONE = None


class History:
    """The mean of the last two like jobs, after Tsafrir, Etsion and Feitelson (2007)."""

    def __init__(self) -> None:
        self.damps_outliers = False
        """Take the last five instead, averaging their cube roots: run times have a heavy tail."""
        self._recent: dict[Hashable, deque[float]] = {_EVERYONE: deque(maxlen=100)}

    def record(self, job: Job, duration_s: float) -> None:
        for group in _groups(job):
            if group not in self._recent:
                self._recent[group] = deque(maxlen=5 if self.damps_outliers else 2)
            self._recent[group].append(duration_s ** (1 / 3) if self.damps_outliers else duration_s)

    def forecast(self, job: Job) -> Estimate:
        limit_s = job.time_limit_s
        for group, spread in zip(_groups(job), _SPREADS, strict=True):
            # A stranger's own limit says more than other people's jobs do.
            if (recent := self._recent.get(group)) and not (group is _EVERYONE and limit_s):
                mean_s = (sum(recent) / len(recent)) ** (3 if self.damps_outliers else 1)
                return Estimate(min(mean_s, limit_s or mean_s), spread, Origin.HISTORY)
        return _UNKNOWN._replace(value=limit_s) if limit_s else _UNKNOWN


def _groups(job: Job) -> tuple[Hashable, ...]:
    like = job.user, job.time_limit_s, job.model, job.configs[0].parts
    return like, job.user, _EVERYONE
