"""Who owns a job, and how much each owner has used."""

from math import exp, log
from typing import NamedTuple

from shunter.state.entries import JobState

Owner = tuple[str, str]
"""Team and user."""

Account = str | Owner | None
"""A team by its name, one user within a team, or everyone."""

_LOG_2 = log(2)


def owner_of(state: JobState) -> Owner:
    return state.job.team, state.job.user


class Use(NamedTuple):
    """An account's usage, which accrues while its jobs run and fades with a half-life.

    It is scaled so that a steady holder of n devices tends to n.
    """

    used: float
    holding: float
    since_s: float

    def at(self, now_s: float, half_life_s: float) -> float:
        fading = exp(_LOG_2 / half_life_s * (self.since_s - now_s))
        return self.holding + (self.used - self.holding) * fading

    def changed(self, change: float, now_s: float, half_life_s: float) -> "Use":
        return Use(self.at(now_s, half_life_s), round(self.holding + round(change, 9), 9), now_s)


UNUSED = Use(0.0, 0.0, 0.0)
