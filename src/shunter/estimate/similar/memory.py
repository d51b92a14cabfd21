from collections.abc import Sequence
from math import exp, log, sqrt

import numpy as np

from shunter.estimate.similar.catalogue import (
    ACTIVATIONS,
    PARAMETERS,
    Catalogue,
    Floats,
    Indices,
    Mask,
)
from shunter.estimate.similar.roofline import sizes
from shunter.model.references import Estimate, Measurement, Origin, Shape

_FRAMEWORK_MIB = 500
_MIB_A_PARAMETER = 16 / 2**20
"""The weight, its gradient and Adam's two moments."""
_MIB_AN_ACTIVATION = 8 / 2**20
"""The outputs of the main layers, and as much again for those between them."""
_FORMULA_SPREAD, _NEIGHBOUR_SPREAD, _MEASURED_SPREAD = 0.5, 0.25, 0.05
_SPREAD_AN_EXTRAPOLATED_LOG = 0.15


class MemoryModel:
    """The memory that training takes on each device.

    It is a formula, scaled by the model's own measurements or else by those of similar models.
    """

    def __init__(self, measurements: Sequence[Measurement], catalogue: Catalogue) -> None:
        rows = [row for row in measurements if row.memory_mib and row.training]
        self._catalogue = catalogue
        self._models = np.array([catalogue.find(row.model) for row in rows], np.intp)
        self._batches = sizes(catalogue, self._models, [row.shape for row in rows])[0][:, 0]
        used_mib = np.array([row.memory_mib for row in rows], dtype=float)
        self._excess = np.log(used_mib / self._formula(self._models, self._batches))

    def estimate(self, name: str, batch_size: int | None, visible: Mask) -> Estimate | None:
        catalogue, model = self._catalogue, self._catalogue.find(name)
        models = np.array([model])
        batches = sizes(catalogue, models, [Shape("", batch_size)])[0][:, 0]
        formula_mib = float(self._formula(models, batches)[0])
        own = (self._models == catalogue.exact(name)) & visible[self._models]
        if own.any():
            excess, spread = self._own_excess(own, float(batches[0]))
            return Estimate(formula_mib * exp(excess), spread, Origin.SAME_MODEL)
        if not catalogue.described[model]:
            return None
        usable = (visible & catalogue.described)[self._models]
        others = self._models[usable]
        squares = catalogue.squared_distances_from(model, others)
        weights = np.exp(-np.sqrt(squares)) / np.bincount(others)[others]
        trust = float(weights.sum() / (weights.sum() + 0.5))
        excess = float(weights @ self._excess[usable] / (weights.sum() + 0.5))
        spread = trust * _NEIGHBOUR_SPREAD + (1 - trust) * _FORMULA_SPREAD
        origin = Origin.SIMILAR if trust > 0.2 else Origin.GUESS
        return Estimate(formula_mib * exp(excess), sqrt(spread**2 + catalogue.doubt[model]), origin)

    def _own_excess(self, own: Mask, batch_size: float) -> tuple[float, float]:
        """The most that was seen at a batch size counts, as running out costs more than slack."""
        measured, place = np.unique(np.log(self._batches[own]), return_inverse=True)
        most = np.full(len(measured), -np.inf)
        np.maximum.at(most, place, self._excess[own])
        apart = float(np.abs(measured - log(batch_size)).min())
        spread = _MEASURED_SPREAD + _SPREAD_AN_EXTRAPOLATED_LOG * apart
        return float(np.interp(log(batch_size), measured, most)), spread

    def _formula(self, models: Indices, batches: Floats) -> Floats:
        counts = np.exp(self._catalogue.logs[models])
        a_sample = _MIB_AN_ACTIVATION * counts[:, ACTIVATIONS]
        mib: Floats = _FRAMEWORK_MIB + _MIB_A_PARAMETER * counts[:, PARAMETERS] + batches * a_sample
        return mib
