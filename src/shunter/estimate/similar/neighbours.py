"""How far a model lies from the fit, judged by how far the nearest models lie from it.

Each answer is a Gaussian process over a few neighbours. Unlike a plain mean, it counts twenty
copies of one architecture for little more than one, and it says how sure it is.
"""

from collections.abc import Mapping
from math import sqrt
from statistics import median
from typing import NamedTuple

import numpy as np

from shunter.estimate.similar.catalogue import Catalogue, Floats, Indices
from shunter.estimate.similar.roofline import Platform, Rows, likeness

_NEIGHBOURS = 48
_REACH = 1.0
"""In standard deviations of the characteristics."""
_OWN_SHARE = 0.15
"""Of an offset's variance: what even the nearest model does not tell."""
_OUTLIER = 3
"""In median deviations among the neighbours. Some models are slow for reasons of their own."""
_OFFSET_REACH = 0.3
"""Models with offsets further apart than this on one platform are unlike on the next."""
_OFFSET_SPREAD = 0.6
_MODELS_A_PRIOR_IS_WORTH = 2
_MODELS_THAT_RELATE_CPU_AND_GPU = 10
_SLOPE_INERTIA = 10
"""It takes many models to show that an offset does not carry over in full."""
_BORROWED_VARIANCE = 1.0
"""Added, as a share, where a neighbour's offset comes from its other platforms."""


class Offset(NamedTuple):
    """How far a model lies from the fit, in the logarithm of a step's time."""

    mean: float
    variance: float


class _Change(NamedTuple):
    """How offsets on one platform follow from those on another."""

    measured_on_both: Indices
    unexplained: Floats
    slope: float
    variance: float


class Neighbours:
    """The measured models' offsets from the fit, on each platform."""

    def __init__(self, rows: Rows, residuals: Floats, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._platforms = rows.platforms
        self._places = {platform: place for place, platform in enumerate(rows.platforms)}
        self._models, model = np.unique(rows.model, return_inverse=True)
        size = len(self._models), len(rows.platforms)
        cell = model * size[1] + rows.platform
        counts = np.bincount(cell, minlength=size[0] * size[1]).reshape(size)
        sums = np.bincount(cell, residuals, size[0] * size[1]).reshape(size)
        self._measured = counts > 0
        self._offsets = sums / np.maximum(counts, 1)
        self._columns: dict[Platform, tuple[Floats, Floats]] = {}
        self._changes: dict[tuple[Platform, Platform], _Change] = {}

    def offset(self, model: int, platform: Platform) -> Offset:
        """For a model that has no measurement."""
        offsets, doubts = self._column(platform)
        usable = np.flatnonzero(self._catalogue.described[self._models])
        return self._regress(model, usable, offsets[usable], doubts[usable], _OFFSET_SPREAD)

    def carries_over(self, source: Platform, to: Platform) -> bool:
        """A speed on a CPU says little of a GPU, until many models show how the two relate."""
        if source.device.is_cpu == to.device.is_cpu:
            return True
        return len(self._change(source, to).measured_on_both) >= _MODELS_THAT_RELATE_CPU_AND_GPU

    def carried_over(self, model: int, known: Mapping[Platform, float], to: Platform) -> Offset:
        """From a model's offsets elsewhere, by how similar models' offsets change on the way."""
        source = min(known, key=lambda platform: self._change(platform, to).variance)
        both, changes, slope, _ = self._change(source, to)
        gaps = self._offsets[both, self._places[source]] - known[source] if len(both) else None
        spread = _change_spread(source, to)
        change = self._regress(model, both, changes, np.zeros(len(both)), spread, gaps)
        return Offset(slope * known[source] + change.mean, change.variance)

    def _column(self, platform: Platform) -> tuple[Floats, Floats]:
        """Every model's offset on a platform. The same neighbours then serve for every kind."""
        if platform not in self._columns:
            alike = np.array([likeness(platform, other) for other in self._platforms])
            weights = self._measured * alike / (1.001 - alike)
            nearest = (self._measured * alike).max(axis=1, initial=0)
            offsets = (weights * self._offsets).sum(axis=1) / weights.sum(axis=1)
            doubts = _BORROWED_VARIANCE * (1 - nearest) / nearest
            self._columns[platform] = offsets, doubts + self._catalogue.doubt[self._models]
        return self._columns[platform]

    def _change(self, source: Platform, to: Platform) -> _Change:
        if (source, to) not in self._changes:
            both, before, after = np.empty(0, np.intp), np.empty(0), np.empty(0)
            if source in self._places and to in self._places:
                columns = [self._places[source], self._places[to]]
                both = np.flatnonzero(self._measured[:, columns].all(axis=1))
                before, after = self._offsets[both][:, columns].T
            prior = _MODELS_A_PRIOR_IS_WORTH * _change_spread(source, to) ** 2
            slope = float((before @ after + _SLOPE_INERTIA) / (before @ before + _SLOPE_INERTIA))
            changes = after - slope * before
            error = float(changes @ changes + prior) / (len(both) + _MODELS_A_PRIOR_IS_WORTH)
            self._changes[source, to] = _Change(both, changes, slope, error)
        return self._changes[source, to]

    def _regress(
        self,
        model: int,
        candidates: Indices,
        values: Floats,
        doubts: Floats,
        spread: float,
        gaps: Floats | None = None,
    ) -> Offset:
        """`gaps` is one more coordinate, in which the model itself is at zero."""
        squares = self._catalogue.squared_distances_from(model, self._models[candidates])
        position = np.zeros(len(candidates)) if gaps is None else gaps / _OFFSET_REACH
        near = np.arange(len(candidates))
        if len(near) > _NEIGHBOURS:
            near = np.argpartition(squares + position**2, _NEIGHBOURS)[:_NEIGHBOURS]
        group, position = self._models[candidates[near]], position[near]
        between = self._catalogue.squared_distances(group, group)
        among = _covariance(between + (position[:, None] - position) ** 2)
        among += np.diag(_OWN_SHARE + doubts[near])
        towards, values = _covariance(squares[near] + position**2), values[near]
        weights, scaled = np.linalg.solve(among, np.array([towards, values]).T).T
        worth = _MODELS_A_PRIOR_IS_WORTH
        scale = (values @ scaled + worth * spread**2) / (len(near) + worth)
        return Offset(float(weights @ _tamed(values)), float(scale * (1 - weights @ towards)))


def _covariance(squared_distances: Floats) -> Floats:
    return (1 - _OWN_SHARE) * np.exp(-np.sqrt(squared_distances) / _REACH)


def _tamed(values: Floats) -> Floats:
    if not (listed := values.tolist()):
        return values
    middle = median(listed)
    furthest = _OUTLIER * median(np.abs(values - middle).tolist())
    tamed: Floats = np.minimum(np.maximum(values, middle - furthest), middle + furthest)
    return tamed


def _change_spread(source: Platform, to: Platform) -> float:
    return _OFFSET_SPREAD * sqrt(1 - likeness(source, to))
