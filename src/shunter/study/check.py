"""The replay of a site's own policy, held against the waits that its log recorded."""

from typing import NamedTuple

import numpy as np

from shunter.report.metrics import mean, percentile
from shunter.study.details import Details, Floats, Mask
from shunter.study.facts import Facts

CLOSE, ROUGH, POOR = GRADES = "close", "rough", "poor"

_CLOSE, _ROUGH = 1.25, 2.0
_NOTICED_S, _NOTICED_PART = 60.0, 0.1
_MATERIAL = 0.1


class Waits(NamedTuple):
    """The mean and some percentiles of a set of waits."""

    mean_s: float
    median_s: float
    p90_s: float
    p99_s: float
    max_s: float


class Match(NamedTuple):
    """The waits of the same jobs, at the site and in the replay."""

    partition: str | None
    """None for all jobs."""
    jobs: int
    recorded: Waits
    replayed: Waits
    mean_run_s: float

    @property
    def agreement(self) -> str:
        """Of the means: within a quarter, within twofold, or neither.

        A gap of under a minute, and under a tenth of a run, is close whatever its ratio.
        """
        low_s, high_s = sorted((self.recorded.mean_s, self.replayed.mean_s))
        if high_s <= max(_CLOSE * low_s, low_s + min(_NOTICED_S, _NOTICED_PART * self.mean_run_s)):
            return CLOSE
        return ROUGH if high_s <= _ROUGH * low_s else POOR

    @property
    def error_s(self) -> float:
        """Summed over its jobs. It is positive where they wait longer in the replay."""
        return self.jobs * (self.replayed.mean_s - self.recorded.mean_s)

    def as_json(self) -> dict[str, object]:
        sides = {"recorded": self.recorded, "replayed": self.replayed}
        waits = {
            f"{side}_{name.removesuffix('_s')}_wait_s": seconds
            for side, each in sides.items()
            for name, seconds in each._asdict().items()
        }
        return {"partition": self.partition, "jobs": self.jobs, "agreement": self.agreement} | waits


class Check(NamedTuple):
    """How well the replay matches, in all and in each partition."""

    policy: str
    replay: Details
    jobs: Mask
    """Those with a recorded wait that finished in the replay."""
    overall: Match
    partitions: list[Match]
    """None for a log without them."""
    left_out: int
    """How many jobs ran at the site, and cannot run in the replay."""

    @property
    def worst(self) -> Match:
        """A partition counts only if its error is a tenth of all the waiting."""
        whole = self.overall
        least_s = _MATERIAL * whole.jobs * max(whole.recorded.mean_s, whole.replayed.mean_s)
        material = [each for each in self.partitions if abs(each.error_s) >= least_s]
        return max(
            [*material, whole],
            key=lambda it: (GRADES.index(it.agreement), it is not whole, abs(it.error_s)),
        )

    @property
    def poor_partitions(self) -> list[Match]:
        """However little of the waiting they have, with the largest error first."""
        poor = (each for each in self.partitions if each.agreement == POOR)
        return sorted(poor, key=lambda it: -abs(it.error_s))

    @property
    def to_explain(self) -> Match | None:
        return self.worst if self.agreement != CLOSE else next(iter(self.poor_partitions), None)

    @property
    def lacks_jobs(self) -> bool:
        return self.left_out > _MATERIAL * (self.left_out + self.overall.jobs)

    @property
    def agreement(self) -> str:
        return POOR if self.lacks_jobs else self.worst.agreement


def check_against_log(facts: Facts, policy: str, replay: Details) -> Check | None:
    recorded_s = facts.recorded_wait_s
    if not (has_wait := ~np.isnan(recorded_s)).any():
        return None
    jobs, (names, of_job) = replay.finished & has_wait, facts.partitions

    def match(name: str | None, own: Mask) -> Match:
        run_s = mean((replay.jct_s - replay.wait_s)[own].tolist())
        return Match(
            name, int(own.sum()), _waits(recorded_s[own]), _waits(replay.wait_s[own]), run_s
        )

    named = enumerate(names) if any(row.partition for row in facts.rows) else ()
    partitions = [match(name, own) for at, name in named if (own := jobs & (of_job == at)).any()]
    return Check(policy, replay, jobs, match(None, jobs), partitions, int((has_wait & ~jobs).sum()))


def _waits(column: Floats) -> Waits:
    values = np.sort(column).tolist()
    return Waits(mean(values), *(percentile(values, share) for share in (0.5, 0.9, 0.99, 1.0)))
