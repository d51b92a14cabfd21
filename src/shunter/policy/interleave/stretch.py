"""How much longer iterations take when Up phases overlap."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil, dist

from shunter.model.traffic import Cadence, Traffic
from shunter.policy.interleave.graph import Link

_INSTANT_MS = 1e-7
_SETTLED_MS = 1e-4
_MOST_CIRCLES = 5


def free_slowdown(job: Traffic, others_duty: float, capacity: float) -> float:
    """The mean iteration at random phases, over the iteration alone."""
    stretch = sum(up.length_ms * max(0.0, up.rate + others_duty - capacity) for up in job.phases)
    return 1 + stretch / capacity / job.iteration_ms


def peak(job: Traffic) -> float:
    return max([up.rate for up in job.phases], default=0.0)


def at_worst(job: Traffic, share: float, outsiders: Sequence[Traffic], capacity: float) -> Traffic:
    """The job when outsiders hit each of its Up phases, and leave it a rate of only `share`.

    The mean would not do: one iteration that is later than the drift limit loses a whole turn.
    """
    delay = 0.0
    phases = []
    senders = [(other.iteration_ms, other.duty, peak(other)) for other in outsiders]
    for up in job.phases:
        rate = min(up.rate, capacity)
        length = alone = up.length_ms * max(1.0, up.rate / capacity)
        if rate > share:
            length = alone * rate / share
            # It yields no more than the outsiders send meanwhile. Each round tightens the bound.
            for _ in range(2):
                yielded = sum([_most_sent(length, *sender) for sender in senders])
                length = min(length, alone + yielded / rate)
        phases.append(up._replace(start_ms=up.start_ms + delay, length_ms=length, rate=rate))
        delay += length - up.length_ms
    return Traffic(job.iteration_ms + delay, tuple(phases))


def least_share(
    own_peak: float, planned_peak: float, outsider_peaks: Sequence[float], capacity: float
) -> float:
    """A job's max-min share of a link when all outsiders are Up, and its group fills its plan."""
    own = min(own_peak, capacity)
    planned = min(planned_peak, capacity)
    left_over = capacity - (planned - own) - sum(outsider_peaks)
    return max(left_over, capacity / (ceil(planned / own) + len(outsider_peaks)))


def _most_sent(window_ms: float, period_ms: float, duty: float, peak_rate: float) -> float:
    volume = duty * period_ms
    turns, rest_ms = divmod(window_ms, period_ms)
    return turns * volume + min(volume, rest_ms * peak_rate)


@dataclass(slots=True)
class _Runner:
    """One job as it goes through its iterations."""

    steps: list[tuple[float, float]]
    """The iteration as lengths and rates. The last is the wait for the next turn."""
    period_ms: float
    turn_ms: float
    left_ms: float
    step: int = -1
    longest_ms: float = 0.0

    def advance(self, progress_ms: float, now: float) -> None:
        self.left_ms -= progress_ms
        if self.left_ms > _INSTANT_MS:
            return
        self.step = (self.step + 1) % len(self.steps)
        self.left_ms = self.steps[self.step][0]
        if self.step == 0:
            self.turn_ms += self.period_ms
        if self.step == len(self.steps) - 1:
            self.longest_ms = max(self.longest_ms, now - self.turn_ms)
            self.left_ms = max(0.0, self.turn_ms + self.period_ms - now)


def longest_iterations(
    jobs: Sequence[Traffic],
    cadences: Sequence[Cadence],
    links: Sequence[Link],
    capacity: float,
    circle_ms: float,
) -> list[float] | None:
    """Plays the cadences as fluids, timing each iteration from its turn. None unless they settle.

    The overlap on the circle is only a first guess. A stretched phase runs into further ones, and
    the delay can come back around, and grow with every circle.
    """
    runners = [
        _Runner(_steps(job), period, shift - period, shift)
        for job, (period, shift) in zip(jobs, cadences, strict=True)
    ]
    circles: list[list[float]] = []
    now = 0.0
    for circle in range(1, _MOST_CIRCLES + 1):
        while now < circle * circle_ms - _INSTANT_MS:
            speeds = _speeds([each.steps[each.step][1] for each in runners], links, capacity)
            paced = list(zip(runners, speeds, strict=True))
            lapse = min(circle * circle_ms - now, *(each.left_ms / speed for each, speed in paced))
            now += lapse
            for runner, speed in paced:
                runner.advance(lapse * speed, now)
        circles.append([runner.longest_ms for runner in runners])
        # Jobs are still starting in the first circle, so it proves nothing.
        if circle > 2 and dist(circles[-2], circles[-1]) < _SETTLED_MS and all(circles[-1]):
            return [max(lengths) for lengths in zip(*circles, strict=True)]
        for runner in runners:
            runner.longest_ms = 0.0
    return None


def _steps(job: Traffic) -> list[tuple[float, float]]:
    steps, end = [], 0.0
    for up in job.phases:
        steps += [(up.start_ms - end, 0.0), (up.length_ms, up.rate)]
        end = up.start_ms + up.length_ms
    steps.append((job.iteration_ms - end, 0.0))
    return [*(step for step in steps if step[0] > 0), (0.0, 0.0)]


def _speeds(rates: Sequence[float], links: Iterable[Link], capacity: float) -> list[float]:
    """Each link is shared max-min fairly, and a job goes at the pace of its slowest."""
    speeds = [1.0] * len(rates)
    for link in links:
        senders = sorted((rates[job], job) for job in link if rates[job])
        left = capacity
        for served, (rate, job) in enumerate(senders):
            share = min(rate, left / (len(senders) - served))
            speeds[job] = min(speeds[job], share / rate)
            left -= share
    return speeds
