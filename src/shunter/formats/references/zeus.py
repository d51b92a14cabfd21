"""Zeus's times an epoch, and its epochs to reach a target."""

from collections import defaultdict
from statistics import StatisticsError, fmean, linear_regression, median

from shunter.formats.references.cells import NO_SPEED, measured, origin_of, stem
from shunter.formats.text.table import Column, Table, number_column
from shunter.formats.text.values import parse_number, parse_positive_count, quoted
from shunter.model.references import Measurement, NoiseScale, References, Shape

# The tables do not say how long an epoch is. These are the data sets' usual training splits.
_SAMPLES_AN_EPOCH = {
    "cifar100": 50_000,
    "imagenet": 1_281_167,
    "librispeech": 281_241,
    "movielens-1m": 4_970_845,
    "sentiment140": 1_280_000,
    "squad": 88_524,
}
_TASK = (Column("network"), Column("dataset"), number_column("batch_size", parse_positive_count))
_FEWEST_EPOCHS = 3
"""Epochs are whole, so an easier target shows nothing."""
_WIDEST_SCALE = 10
"""Times the largest batch tried: what a flat line is taken to mean."""

_Epochs = dict[int, list[float]]
"""The runs that reached one target, by batch size."""


def read_power(table: Table) -> References:
    found, origin = References(), origin_of("Zeus", table.source)
    runs = defaultdict(list)
    columns = [*_TASK, number_column("power_limit", parse_number), measured("time_per_epoch")]
    for _, (network, dataset, batch_size, watts, epoch_s) in table.rows(columns):
        if dataset not in _SAMPLES_AN_EPOCH:
            found.skipped[f"the size of the data set {quoted(dataset)} is unknown"] += 1
        elif not epoch_s:
            found.skipped[NO_SPEED] += 1
        else:
            runs[network, dataset, batch_size].append((watts, epoch_s))
    kind = stem(table.source).lower().removeprefix("summary_power_")
    for (network, dataset, batch_size), times in runs.items():
        full_power = max(times)[0]
        epoch_s = median(epoch_s for watts, epoch_s in times if watts == full_power)
        model, speed = f"{network}@{dataset}", _SAMPLES_AN_EPOCH[dataset] / epoch_s
        found.measurements.append(Measurement(model, Shape(kind, batch_size), speed, origin=origin))
    return found


def read_training(table: Table) -> References:
    found, origin = References(), origin_of("Zeus", table.source)
    tasks: dict[str, dict[float, _Epochs]] = defaultdict(lambda: defaultdict(dict))
    columns = [*_TASK, number_column("target_metric", parse_number), measured("target_epoch")]
    for _, (network, dataset, batch_size, target, epochs) in table.rows(columns):
        if epochs:
            tasks[f"{network}@{dataset}"][target].setdefault(batch_size, []).append(epochs)
        else:
            found.skipped["the run never reached its target"] += 1
    for model, targets in tasks.items():
        if scales := [scale for runs in targets.values() if (scale := _scale(runs))]:
            smallest = min(min(runs) for runs in targets.values())
            found.noise_scales.append(NoiseScale(model, median(scales), smallest, origin))
        else:
            found.skipped["a task has too few batch sizes or epochs for a noise scale"] += 1
    return found


def _scale(runs: _Epochs) -> float | None:
    """From epochs = least * (1 + batch / scale). Tiny batches that train worse are left out."""
    epochs = {size: fmean(counts) for size, counts in runs.items()}
    best = min(sorted(epochs), key=epochs.__getitem__)
    sizes = [size for size in epochs if size >= best]
    if max(epochs[size] for size in sizes) < _FEWEST_EPOCHS:
        return None
    try:
        slope, least = linear_regression(sizes, [epochs[size] for size in sizes])
    except StatisticsError:
        return None
    widest = float(_WIDEST_SCALE * max(sizes))
    return min(max(least / slope, min(sizes)), widest) if slope > 0 else widest
