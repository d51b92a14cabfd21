"""Run times drawn from the estimator's spreads, given how long each job has run already."""

from collections.abc import Callable
from math import exp, inf, log, sqrt
from zlib import crc32

from shunter.model.job import Job, RunOption
from shunter.model.references import Estimate
from shunter.service.forecast.beliefs import Belief

_SCALE = 0.5
"""In spreads. Most jobs come near their estimate and a few miss by far, so the logarithm follows
Student's t with two degrees of freedom, whose tails make up for the narrow middle."""

_IN_STEP = 0.7
"""The share of an owner's like jobs that run long or short together."""

_FURTHEST = 12.0
"""In natural logarithms, either way."""


def by_limit(job: Job, belief: Belief) -> Callable[[RunOption], float]:
    """How much longer a job may run."""
    return lambda _: (job.time_limit_s or inf) - belief.served_s


def drawn(draw: int, draws: int, job: Job, belief: Belief) -> Callable[[RunOption], float]:
    """How much longer a job runs in one of so many draws."""
    if job.endless:
        return by_limit(job, belief)

    def left_s(option: RunOption) -> float:
        chance = _quantile(job, draw, draws)
        if belief.left is None:
            present_s = total_s(belief.total, chance, belief.served_s) - belief.served_s
        else:
            present_s = total_s(belief.total, chance) * belief.left
        ratio = belief.total_in(option).value / belief.total.value
        return min(present_s * ratio, by_limit(job, belief)(option))

    return left_s


def _quantile(job: Job, draw: int, draws: int) -> float:
    """Over a prime number of draws a job meets each stratum once, in an order of its own."""
    key = crc32(job.id.encode())
    if key % 100 < 100 * _IN_STEP:
        key = crc32(repr((job.user, job.time_limit_s, job.model)).encode())
    stride, offset = 1 + key // 100 % (draws - 1), key // 10_000
    return ((stride * draw + offset) % draws + 0.5) / draws


def total_s(estimate: Estimate, chance: float, served_s: float = 0.0) -> float:
    """The quantile `chance` of the run times that are longer than `served_s`."""
    scale = _SCALE * estimate.spread
    if not scale:
        return max(estimate.value, served_s)
    passed = log(served_s / estimate.value) / scale if served_s > 0 else -inf
    chance += (1 - chance) * _below(passed)
    deviation = scale * (2 * chance - 1) / sqrt(max(2 * chance * (1 - chance), 1e-12))
    return max(estimate.value * exp(min(max(deviation, -_FURTHEST), _FURTHEST)), served_s)


def _below(deviation: float) -> float:
    return 0.0 if deviation == -inf else 0.5 + deviation / (2 * sqrt(2 + deviation**2))
