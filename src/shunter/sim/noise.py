"""The error in what the simulated world reports."""

from collections.abc import Hashable
from functools import lru_cache
from math import exp, pi, sqrt
from random import Random

from shunter.sim.scenario import Scenario


def measurement_factor(scenario: Scenario, *what: Hashable) -> float:
    """A log-normal factor whose logarithm is, on average, `measurement_error` from zero.

    It depends only on the seed and on what is measured, so all policies meet the same errors.
    """
    error = scenario.measurement_error
    return _factor(error, scenario.seed, what) if error else 1.0


@lru_cache(maxsize=4096)
def _factor(error: float, seed: int, what: tuple[Hashable, ...]) -> float:
    return exp(Random(repr((seed, *what))).gauss(0.0, error * sqrt(pi / 2)))
