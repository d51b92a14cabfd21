"""One model's speed in every shape: what similar models suggest, bent to fit what was measured."""

from collections.abc import Callable, Sequence
from math import inf, log, log2
from typing import NamedTuple

import numpy as np

from shunter.model.references import Estimate, Origin, Shape

_MEASUREMENT_SPREAD = 0.07
_SHAPES_REMEMBERED = 150
_WORTH_A_FIT = 0.03

# How far the prior's error is expected to differ between kinds, batch sizes, gang sizes, and
# all three at once; and over how many doublings a batch or gang size still tells of another.
_KIND, _BATCH, _GANG, _LOCAL = 0.3, 0.25, 0.35, 0.2
_REACH = 2.0


class TrainingStep(NamedTuple):
    shape: Shape
    passes: int = 1
    """Above 1 when gradients are accumulated."""


class LearnedSpeeds:
    """A Gaussian process on the logarithm of the prior's error."""

    def __init__(self, prior: Callable[[Shape], Estimate]) -> None:
        self._prior = prior
        self._rows: dict[TrainingStep, int] = {}
        self._kinds: dict[str, int] = {}
        self._priors: list[Estimate] = []
        self._features: list[tuple[float, ...]] = []
        self._errors: dict[int, list[float]] = {}
        self._fitted: dict[int, float] = {}
        """The mean errors behind the posterior."""
        self._posterior: list[Estimate] = []

    def speeds(self, steps: Sequence[TrainingStep]) -> list[Estimate]:
        """Samples a second."""
        rows = list(map(self._row, steps))
        if not self._errors:
            return [self._priors[row] for row in rows]
        if len(self._posterior) < len(self._priors):
            self._posterior = self._fit()
        return [self._posterior[row] for row in rows]

    def measured(self, step: TrainingStep, samples_per_s: float) -> bool:
        """Says whether `speeds` may have changed. A repeat that agrees is not worth a new fit."""
        row = self._row(step)
        errors = self._errors.pop(row, [])[-7:]
        self._errors[row] = [*errors, log(samples_per_s / self._priors[row].value)]
        if len(self._errors) > _SHAPES_REMEMBERED:
            del self._errors[next(iter(self._errors))]
        mean = sum(self._errors[row]) / len(self._errors[row])
        if abs(mean - self._fitted.get(row, inf)) < _WORTH_A_FIT:
            return False
        self._posterior, self._fitted = [], {}
        return True

    def _row(self, step: TrainingStep) -> int:
        if step not in self._rows:
            shape, passes = step
            prior = self._prior(shape)
            if passes > 1:
                # Only the last pass of a step waits for the other devices.
                alone = self._prior(shape._replace(devices=1, nodes=1)).value * shape.devices
                prior = prior._replace(value=passes / (1 / prior.value + (passes - 1) / alone))
            self._rows[step] = len(self._priors)
            self._priors.append(prior)
            kind = self._kinds.setdefault(shape.kind, len(self._kinds))
            sizes = shape.batch_size or 1, shape.devices, shape.nodes, passes
            self._features.append((kind, prior.spread, *map(log2, sizes), shape.nodes > 1))
        return self._rows[step]

    def _fit(self) -> list[Estimate]:
        features, seen = np.array(self._features), list(self._errors)
        cross = _covariance(features[:, None], features[seen])
        noise = [_MEASUREMENT_SPREAD**2 / len(errors) for errors in self._errors.values()]
        weights = cross @ np.linalg.inv(cross[seen] + np.diag(noise))
        self._fitted = {row: sum(errors) / len(errors) for row, errors in self._errors.items()}
        shifts = weights @ list(self._fitted.values())
        variances = _covariance(features, features) - (weights * cross).sum(axis=1)
        values = np.array([prior.value for prior in self._priors]) * np.exp(shifts)
        spreads = np.sqrt(np.maximum(variances, 0.0))
        return [
            Estimate(value, spread, Origin.SAME_MODEL)
            for value, spread in zip(values.tolist(), spreads.tolist(), strict=True)
        ]


def _covariance(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    gaps = ((one - other) / _REACH) ** 2
    same_kind = gaps[..., 0] == 0
    batch = np.exp(-gaps[..., 2] / 2)
    gang = np.exp(-gaps[..., 3:].sum(axis=-1) / 2)
    details = _KIND**2 * same_kind + _BATCH**2 * batch + _GANG**2 * gang
    details += _LOCAL**2 * same_kind * (batch * gang) ** 2
    # A prior that is sure of its level is also trusted in its details.
    doubt = np.minimum(one[..., 1] / 0.5, 1.0) * np.minimum(other[..., 1] / 0.5, 1.0)
    return np.asarray(0.6 * one[..., 1] * other[..., 1] + doubt * details)
