"""Speeds from the measurements in view: the fit, the neighbours, then the model's own."""

from collections import Counter
from math import exp, sqrt

import numpy as np

from shunter.estimate.similar.catalogue import Catalogue, Floats
from shunter.estimate.similar.fit import Fit
from shunter.estimate.similar.neighbours import Neighbours, Offset
from shunter.estimate.similar.platforms import MeasuredOn, Platform
from shunter.estimate.similar.roofline import IN_NODE, part_times
from shunter.estimate.similar.rows import Rows, sizes
from shunter.model.references import Estimate, Origin, Shape

# Standard deviations of the logarithm of a speed.
_REPEAT_SPREAD = 0.03
_SHAPE_SPREAD = 0.25
_UNMEASURED_SYNC_SPREAD = 0.7
_UNMEASURED_KIND_SPREAD = 0.4
_UNKNOWN_KIND_SPREAD = 1.0
_UNKNOWN_MODEL_SPREAD = 1.5

_SHAPE_REACH = 2.5
"""In logarithms of batch size, devices and nodes."""
_MOST_OWN_ROWS = 300


class Speeds:
    """What one set of measurements says about models in general."""

    def __init__(self, rows: Rows, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self.fit = Fit(rows, catalogue)
        residuals, _ = self.fit.residuals(rows)
        self.neighbours = Neighbours(rows, residuals, catalogue)
        counts = Counter(dict(zip(rows.platforms, np.bincount(rows.platform), strict=True)))
        self.platforms = [platform for platform, _ in counts.most_common()]
        self.knows_sync = bool((rows.shapes[:, 1] > 1).any())
        self.has_described = bool(catalogue.described[rows.model].any())
        cell = rows.model * len(rows.platforms) + rows.platform
        _, cell, cell_sizes = np.unique(cell, return_inverse=True, return_counts=True)
        scatter = residuals - (np.bincount(cell, residuals) / cell_sizes)[cell]
        self.shape_variance = float(scatter @ scatter) / max(len(rows), 1)
        """How far rows stray from their model's offset."""


class ModelSpeeds:
    """One model's speeds, given its own measurements, if any."""

    def __init__(self, model: int, speeds: Speeds, own: Rows | None) -> None:
        self._model, self._speeds = model, speeds
        self._levels: dict[Platform, tuple[Offset, Origin]] = {}
        self._measured: dict[Platform, float] = {}
        self._curves: dict[Platform, _Curve] = {}
        if own:
            self._own = own
            self._residuals, _ = speeds.fit.residuals(own)
            means = np.bincount(own.platform, self._residuals) / np.bincount(own.platform)
            self._measured = dict(zip(own.platforms, means.tolist(), strict=True))

    def estimate(
        self, shape: Shape, device: MeasuredOn, training: bool, software: str | None
    ) -> Estimate:
        speeds, models = self._speeds, np.array([self._model])
        platform = self._platform(device, training, software)
        shapes, samples = sizes(speeds.catalogue, models, [shape])
        times = part_times(speeds.catalogue, models, shapes, platform)
        log_step_s, shares = speeds.fit.predict(models, times, platform)
        if platform not in self._levels:
            self._levels[platform] = self._level(platform)
        (offset, variance), origin = self._levels[platform]
        if platform in self._measured:
            bend, doubt = self._curve(platform).at(shapes)
            offset, variance = offset + bend, variance + doubt
        else:
            variance += speeds.shape_variance
            if not speeds.knows_sync:
                variance += (_UNMEASURED_SYNC_SPREAD * shares[0, IN_NODE:].sum()) ** 2
        value = float(samples[0]) * exp(-log_step_s[0] - offset)
        return Estimate(value, sqrt(variance), origin)

    def _platform(self, device: MeasuredOn, training: bool, software: str | None) -> Platform:
        """Where the question leaves it open, the best measured platform that answers it."""
        fitting = [
            each
            for each in (*self._measured, *self._speeds.platforms)
            if each.training == training
            and each.device.is_cpu == device.is_cpu
            and software in (None, each.software)
        ]
        same = [each for each in fitting if each.device == device]
        same += [each for each in fitting if each.device.chip == device.chip]
        if same:
            return same[0]
        return Platform(device, training, fitting[0].software if fitting else software or "")

    def _level(self, platform: Platform) -> tuple[Offset, Origin]:
        if platform in self._measured:
            return Offset(self._measured[platform], _REPEAT_SPREAD**2), Origin.SAME_MODEL
        catalogue, neighbours = self._speeds.catalogue, self._speeds.neighbours
        described = catalogue.described[self._model]
        telling = {
            source: offset
            for source, offset in self._measured.items()
            if not described or neighbours.carries_over(source, platform)
        }
        if telling:
            mean, variance = neighbours.carried_over(self._model, telling, platform)
            origin = Origin.SAME_MODEL
        else:
            mean, variance = neighbours.offset(self._model, platform)
            variance += catalogue.doubt[self._model] if described else _UNKNOWN_MODEL_SPREAD**2
            origin = Origin.SIMILAR if described and self._speeds.has_described else Origin.GUESS
        device = platform.device
        if all(each.device.chip != device.chip for each in (*telling, *self._speeds.platforms)):
            variance += (_UNMEASURED_KIND_SPREAD if device.has_sheet else _UNKNOWN_KIND_SPREAD) ** 2
            origin = origin if telling and device.has_sheet else Origin.GUESS
        return Offset(mean, variance), origin

    def _curve(self, platform: Platform) -> "_Curve":
        if platform not in self._curves:
            rows = np.flatnonzero(self._own.platform == self._own.platforms.index(platform))
            rows = rows[:: -(-len(rows) // _MOST_OWN_ROWS)]
            bends = self._residuals[rows] - self._measured[platform]
            self._curves[platform] = _Curve(self._own.shapes[rows], bends)
        return self._curves[platform]


class _Curve:
    """A smooth line through what the fit leaves of one model's rows on one platform."""

    def __init__(self, shapes: Floats, bends: Floats) -> None:
        self._points = np.log(shapes) / _SHAPE_REACH
        noise = (2 * _REPEAT_SPREAD / _SHAPE_SPREAD) ** 2 * np.eye(len(bends))
        self._precision = np.linalg.inv(self._closeness(self._points) + noise)
        self._weights = self._precision @ bends

    def at(self, shapes: Floats) -> Offset:
        closeness = self._closeness(np.log(shapes) / _SHAPE_REACH)[0]
        unexplained = max(1 - float(closeness @ self._precision @ closeness), 0)
        return Offset(float(closeness @ self._weights), _SHAPE_SPREAD**2 * unexplained)

    def _closeness(self, points: Floats) -> Floats:
        """Matern's 3/2 kernel, which is smooth but does not overshoot beyond the last row."""
        apart = np.sqrt(3 * ((points[:, None] - self._points) ** 2).sum(axis=2))
        closeness: Floats = (1 + apart) * np.exp(-apart)
        return closeness
