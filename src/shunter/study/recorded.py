"""The replay of the site's own policy, held against the waits that its log recorded."""

from typing import NamedTuple

import numpy as np

from shunter.report.metrics import mean, percentile
from shunter.study.details import Details, Floats, Mask
from shunter.study.facts import Facts

_ALIKE_S = 60.0
_CLOSE = 1.25
_ROUGH = 2.0


class Waits(NamedTuple):
    mean_s: float
    median_s: float
    p90_s: float
    p99_s: float
    max_s: float


class Check(NamedTuple):
    jobs: Mask
    """Those with a recorded wait that finished in the replay."""
    recorded: Waits
    replayed: Waits

    @property
    def agreement(self) -> str:
        """Of the means: `close` within a quarter or a minute, `rough` within twofold, or `poor`."""
        low_s, high_s = sorted((self.recorded.mean_s, self.replayed.mean_s))
        if high_s <= max(_CLOSE * low_s, low_s + _ALIKE_S):
            return "close"
        return "rough" if high_s <= _ROUGH * low_s else "poor"


def check_against_log(facts: Facts, replayed: Details) -> Check | None:
    jobs = replayed.finished & ~np.isnan(facts.recorded_wait_s)
    if not jobs.any():
        return None
    return Check(jobs, _waits(facts.recorded_wait_s[jobs]), _waits(replayed.wait_s[jobs]))


def _waits(column: Floats) -> Waits:
    values = np.sort(column).tolist()
    return Waits(mean(values), *(percentile(values, share) for share in (0.5, 0.9, 0.99, 1.0)))
