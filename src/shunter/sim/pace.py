"""How a job's work advances with time, when it runs alone in one run option."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from shunter.model.traffic import Traffic


def interpolate(x: float, xs: Sequence[float], ys: Sequence[float]) -> float:
    """Linear between the points, and level beyond them."""
    after = bisect_right(xs, x)
    if after in (0, len(xs)):
        return ys[0] if after == 0 else ys[-1]
    share = (x - xs[after - 1]) / (xs[after] - xs[after - 1])
    return ys[after - 1] + share * (ys[after] - ys[after - 1])


class Pace(NamedTuple):
    """A job's work against time.

    Work is steady within each stage. Most jobs have one stage; Pollux's have one an epoch.
    """

    times_s: Sequence[float]
    """When each stage starts, and the last ends."""
    done: Sequence[float] = (0.0, 1.0)
    samples_per_s: float | None = None
    noise_scales: Sequence[float] = ()
    traffic: Traffic | None = None

    def time_to_s(self, done: float) -> float:
        return interpolate(done, self.done, self.times_s)

    def done_after(self, time_s: float) -> float:
        return interpolate(time_s, self.times_s, self.done)

    def stage(self, done: float) -> int:
        return min(bisect_right(self.done, done), len(self.done) - 1) - 1

    def done_per_s(self, done: float) -> float:
        at = self.stage(done)
        return (self.done[at + 1] - self.done[at]) / (self.times_s[at + 1] - self.times_s[at])
