"""Guesses at the waits of purchases that were not replayed, from those that were."""

import numpy as np
from scipy.spatial.distance import cdist

from shunter.study.details import Floats

_NOISE = 1e-3
_BEND = 0.1
"""Variances, beside 1 for the slope: of chaos in a replay, and of departures from a plane."""


def hopeful_guesses(known: Floats, values: Floats, unknown: Floats) -> Floats:
    """A Gaussian process's mean less half its spread, so that unexplored mixes get a chance.

    Points are rows, on a scale where about 1 is far.
    """
    centre, scale = values.mean(), values.std() or 1.0
    among = _covariance(known, known) + _NOISE * np.eye(len(known))
    between = _covariance(known, unknown)
    weights = np.linalg.solve(among, between)
    prior = 1 + (unknown**2).sum(axis=1) + _BEND
    spread = np.sqrt(np.maximum(prior - (weights * between).sum(axis=0), 0.0))
    return np.asarray(centre + (values - centre) @ weights - scale * spread / 2)


def _covariance(some: Floats, others: Floats) -> Floats:
    """A plane, and a Matern 3/2 term."""
    distances = np.sqrt(3) * cdist(some, others)
    return np.asarray(1 + some @ others.T + _BEND * (1 + distances) * np.exp(-distances))
