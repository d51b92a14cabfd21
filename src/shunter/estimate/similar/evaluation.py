"""The estimator's errors, with one family at a time left out."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from math import log
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from shunter.estimate.similar.catalogue import Catalogue
from shunter.estimate.similar.model import Similarity
from shunter.estimate.similar.roofline import MeasuredOn, device_of
from shunter.model.references import Estimate, Measurement, References, family


class Prediction(NamedTuple):
    """One measurement, and what was estimated for it without its model's family."""

    row: Measurement
    unseen: Estimate
    """With no measurement of the model."""
    given_one: Estimate | None
    nearest: float | None
    nearest_given_one: float | None


@dataclass(frozen=True, slots=True)
class Accuracy:
    """How near some predictions came.

    An error of 0.12 is 12% of the true speed. Coverage is the share of truths in range.
    """

    rows: int
    models: int
    families: int
    median_error: float | None
    nearest_neighbour_median_error: float | None
    within_one_spread: float | None
    within_two_spreads: float | None
    rows_given_one: int
    median_error_given_one: float | None
    nearest_neighbour_median_error_given_one: float | None
    within_one_spread_given_one: float | None
    within_two_spreads_given_one: float | None


def predict_left_out(
    references: References, progress: Callable[[int, int], None] | None = None
) -> list[Prediction]:
    """One prediction a measurement, in their order."""
    rows = references.measurements
    similarity = Similarity(references, hide_own_family=True)
    baseline = NearestNeighbour(references)
    devices = {kind: device_of(kind, references.devices) for kind in {r.shape.kind for r in rows}}
    comparable = defaultdict(list)
    for row in rows:
        comparable[row.model, row.shape.devices, row.shape.nodes].append(row)
    predictions: dict[Measurement, Prediction] = {}
    # A family at a time, so that each is fitted once.
    for row in sorted(rows, key=lambda row: (family(row.model), row.model)):
        model, shape = row.model, row.shape
        speed = partial(similarity.speed, training=row.training, software=row.software)
        found = Prediction(row, speed(model, shape), None, baseline.speed(row), None)
        others = comparable[model, shape.devices, shape.nodes]
        if one := _on_another_gpu(row, others, devices):
            given = speed(model, shape, given=[one])
            found = found._replace(given_one=given, nearest_given_one=baseline.speed(row, one))
        predictions[row] = found
        if progress:
            progress(len(predictions), len(rows))
    return [predictions[row] for row in rows]


def accuracy(predictions: Sequence[Prediction]) -> Accuracy:
    unseen = [(each.row.samples_per_s, each.unseen) for each in predictions]
    given = [(each.row.samples_per_s, each.given_one) for each in predictions if each.given_one]
    return Accuracy(
        len(predictions),
        len({each.row.model for each in predictions}),
        len({family(each.row.model) for each in predictions}),
        _median_error((true, estimate.value) for true, estimate in unseen),
        _median_error((each.row.samples_per_s, each.nearest) for each in predictions),
        _coverage(unseen, 1),
        _coverage(unseen, 2),
        len(given),
        _median_error((true, estimate.value) for true, estimate in given),
        _median_error((each.row.samples_per_s, each.nearest_given_one) for each in predictions),
        _coverage(given, 1),
        _coverage(given, 2),
    )


def table_name(row: Measurement) -> str:
    return row.origin.partition(": ")[2] or row.origin


def accuracy_by_table(predictions: Sequence[Prediction]) -> dict[str, Accuracy]:
    tables = defaultdict(list)
    for each in predictions:
        tables[table_name(each.row)].append(each)
    return {table: accuracy(its) for table, its in tables.items()}


def _on_another_gpu(
    row: Measurement, others: Sequence[Measurement], devices: dict[str, MeasuredOn]
) -> Measurement | None:
    """The most like it in mode, then software, then batch size. No speed is looked at."""

    def unlikeness(other: Measurement) -> tuple[object, ...]:
        shared = set(row.software.split("-")) & set(other.software.split("-"))
        apart = abs(log((other.shape.batch_size or 1) / (row.shape.batch_size or 1)))
        return other.training != row.training, -len(shared), apart, other.shape.kind, other.origin

    chip = devices[row.shape.kind].chip
    elsewhere = (
        other
        for other in others
        if (device := devices[other.shape.kind]).chip != chip and not device.is_cpu
    )
    return min(elsewhere, key=unlikeness, default=None)


def _median_error(pairs: Iterable[tuple[float, float | None]]) -> float | None:
    errors = [abs(predicted / true - 1) for true, predicted in pairs if predicted]
    return median(errors) if errors else None


def _coverage(pairs: Sequence[tuple[float, Estimate]], spreads: int) -> float | None:
    inside = [abs(log(each.value / true)) <= spreads * each.spread for true, each in pairs]
    return fmean(inside) if inside else None


class NearestNeighbour:
    """The plain baseline: a model is as fast as the nearest model of another family.

    Nearest by the standardised logarithms of the four characteristics.
    """

    def __init__(self, references: References) -> None:
        self._catalogue = Catalogue(references.models, (r.model for r in references.measurements))
        logs = self._catalogue.logs
        self._points = logs / np.maximum(logs.std(axis=0), 1e-9)
        self._families = np.array([*map(family, self._catalogue.names), ""])
        self._rows: dict[tuple[object, ...], dict[int, list[Measurement]]] = defaultdict(dict)
        for row in references.measurements:
            self._rows[_setting(row)].setdefault(self._catalogue.find(row.model), []).append(row)
        self._ranked: tuple[str | None, list[int]] = None, []

    def speed(self, like: Measurement, given: Measurement | None = None) -> float | None:
        """`like` only says what to estimate. `given` is scaled by the neighbour's ratio."""
        here = self._rows.get(_setting(like), {})
        there = self._rows.get(_setting(given), {}) if given else here
        for other in self._by_distance(like.model):
            if other in here and other in there:
                speed = _at_nearest_batch(here[other], like)
                if given:
                    speed *= given.samples_per_s / _at_nearest_batch(there[other], given)
                return speed
        return None

    def _by_distance(self, model: str) -> list[int]:
        if self._ranked[0] != model:
            squares = ((self._points - self._points[self._catalogue.find(model)]) ** 2).sum(axis=1)
            order = np.argsort(squares, kind="stable")
            self._ranked = model, order[self._families[order] != family(model)].tolist()
        return self._ranked[1]


def _setting(row: Measurement) -> tuple[object, ...]:
    return row.shape._replace(batch_size=None), row.training, row.software


def _at_nearest_batch(rows: list[Measurement], like: Measurement) -> float:
    wanted = like.shape.batch_size or 1
    return min(rows, key=lambda row: abs(log((row.shape.batch_size or 1) / wanted))).samples_per_s
