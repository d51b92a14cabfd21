"""Published tables of measured speeds: those of timm, Zeus, cpu-vs-gpu and ElasticFlow."""

import re
from collections import defaultdict
from pathlib import Path
from statistics import StatisticsError, fmean, linear_regression, median

from shunter.formats.text.table import Column, Table, column_key, number_column
from shunter.formats.text.text_file import blaming
from shunter.formats.text.values import parse_count, parse_number, parse_positive_count
from shunter.model.errors import quoted
from shunter.model.references import Characteristics, Measurement, NoiseScale, References, Shape

NO_SPEED = "the speed is empty or zero"

_GAPS = frozenset(("nan", "na", "n/a", "#n/a", "none", "null", "-"))
_SMALLEST = 1e-12
"""Speeds and times are divided by."""

_TIMM_NAME = re.compile(
    r"(?:benchmark-)?(?:infer|train)-(?P<software>\w+-n[chw]{3}(?:-pt\d+)?(?:-(?:cu|rocm)\d+)?)"
    r"-(?P<kind>.+?)(?P<compiled>-dynamo)?"
)
_COLOURS = 3

# Zeus's tables do not say how long an epoch is. These are the data sets' usual training splits.
_ZEUS_SAMPLES = {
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

# The cpu-vs-gpu logs omit it too. These are the Keras examples' samples and batch sizes.
_KERAS_EPOCHS = {
    "cifar10_cnn": (50_000, 32),
    "imdb_bidirectional_lstm": (25_000, 32),
    "imdb_fasttext": (25_000, 32),
    "lstm_text_generation": (200_285, 128),
    "mnist_cnn": (60_000, 128),
    "mnist_mlp": (60_000, 128),
}
_KERAS_KINDS = {"gpu": "k80"}
"""The one GPU that Google Compute Engine offered at the time."""

_BATCH = "global_batch_size"
_ELASTICFLOW_KIND = "a100"
_ELASTICFLOW_GPUS_A_NODE = 8


def measured(name: str) -> Column:
    """A column whose gaps and zeros are None."""
    return number_column(name, _parse_measured, None)


def _parse_measured(text: str) -> float | None:
    number = 0.0 if text.lower() in _GAPS else parse_number(text)
    if 0 < number < _SMALLEST:
        raise ValueError(f"{quoted(text)} is too small to be a measurement")
    return number or None


def stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def origin_of(format: str, path: Path, folders: int = 0) -> str:
    """Without the whole path, so that a table imported from two places counts once."""
    return f"{format} table: {'/'.join(path.absolute().parts[-1 - folders :]).removesuffix('.gz')}"


def read_timm(table: Table) -> References:
    """timm's benchmarks. A file's name gives its precision, versions and device."""
    found = References()
    for mode in ("infer", "train"):
        if f"{mode}_samples_per_sec" in table:
            _add_timm(table, mode, found)
    return found


def _add_timm(table: Table, mode: str, found: References) -> None:
    kind, software = _kind_and_software(stem(table.source).lower())
    origin = origin_of("timm", table.source)
    columns = [
        Column("model"),
        number_column(f"{mode}_img_size", parse_count, 0),
        number_column(f"{mode}_batch_size", parse_count, 0),
        *map(measured, (f"{mode}_samples_per_sec", "param_count", "infer_gmacs", "infer_macts")),
    ]
    for _, (name, side, batch_size, speed, millions, gmacs, macts) in table.rows(columns):
        if not speed or not batch_size:
            found.skipped["the batch size is empty or zero" if speed else NO_SPEED] += 1
            continue
        model = f"{name}@{side}" if side else name
        found.models[model] = Characteristics(
            parameters=millions and millions * 1e6,
            multiply_adds=gmacs and gmacs * 1e9,
            activations=macts and macts * 1e6,
            input_size=_COLOURS * side**2 or None,
            origin=origin,
        )
        shape = Shape(kind, batch_size)
        found.measurements.append(
            Measurement(model, shape, speed, None, mode == "train", origin, software)
        )


def _kind_and_software(name: str) -> tuple[str, str]:
    """A file that is named in another way is a device of its own."""
    if not (match := _TIMM_NAME.fullmatch(name)):
        return name, ""
    kind = re.sub(r"^(?=[2-5]0[5-9]0)", "rtx", match["kind"])  # Later tables drop the prefix.
    return kind, match["software"] + (match["compiled"] or "")


def read_zeus_power(table: Table) -> References:
    """Times an epoch, by power limit."""
    found, origin = References(), origin_of("Zeus", table.source)
    runs = defaultdict(list)
    columns = [*_TASK, number_column("power_limit", parse_number), measured("time_per_epoch")]
    for _, (network, dataset, batch_size, watts, epoch_s) in table.rows(columns):
        if dataset not in _ZEUS_SAMPLES:
            found.skipped[f"the size of the data set {quoted(dataset)} is unknown"] += 1
        elif not epoch_s:
            found.skipped[NO_SPEED] += 1
        else:
            runs[network, dataset, batch_size].append((watts, epoch_s))
    kind = stem(table.source).lower().removeprefix("summary_power_")
    for (network, dataset, batch_size), times in runs.items():
        full_power = max(times)[0]
        epoch_s = median(epoch_s for watts, epoch_s in times if watts == full_power)
        model, speed = f"{network}@{dataset}", _ZEUS_SAMPLES[dataset] / epoch_s
        found.measurements.append(Measurement(model, Shape(kind, batch_size), speed, origin=origin))
    return found


def read_zeus_training(table: Table) -> References:
    """Epochs to reach a target, which give a noise scale."""
    found, origin = References(), origin_of("Zeus", table.source)
    tasks: dict[str, dict[float, _Epochs]] = defaultdict(lambda: defaultdict(dict))
    columns = [*_TASK, number_column("target_metric", parse_number), measured("target_epoch")]
    for _, (network, dataset, batch_size, target, epochs) in table.rows(columns):
        if epochs:
            tasks[f"{network}@{dataset}"][target].setdefault(batch_size, []).append(epochs)
        else:
            found.skipped["the run never reached its target"] += 1
    for model, targets in tasks.items():
        if scales := [scale for runs in targets.values() if (scale := _noise_scale(runs))]:
            smallest = min(min(runs) for runs in targets.values())
            found.noise_scales.append(NoiseScale(model, median(scales), smallest, origin))
        else:
            found.skipped["a task has too few batch sizes or epochs for a noise scale"] += 1
    return found


def _noise_scale(runs: _Epochs) -> float | None:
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


def read_keras_log(table: Table) -> References:
    """The cpu-vs-gpu logs: seconds an epoch. A file is one model, and its folder the device."""
    found, origin = References(), origin_of("cpu-vs-gpu", table.source, 1)
    epochs_s = [row[1] for _, row in table.rows([Column("epoch"), measured("elapsed")])]
    found.skipped[NO_SPEED] += epochs_s.count(None)
    if any(epochs_s):
        model = stem(table.source).removesuffix("_tensorflow")
        # Counted in epochs, an unknown model still shows how the kinds compare.
        samples, batch_size = _KERAS_EPOCHS.get(model, (1, None))
        if not batch_size:
            origin = origin.replace(":", ", an epoch as one sample:", 1)
        folder = table.source.absolute().parent.name.lower()
        shape = Shape(_KERAS_KINDS.get(folder, folder), batch_size)
        speed = samples / median(filter(None, epochs_s))
        found.measurements.append(Measurement(model, shape, speed, origin=origin, software="keras"))
    return found


def read_elasticflow(table: Table) -> References:
    """Iterations a second, by global batch size and GPUs. A file is one model."""
    found, model = References(), stem(table.source)
    origin = origin_of("ElasticFlow", table.source)
    names = [name for name in table.names if column_key(name) not in ("", column_key(_BATCH))]
    if not names or not all(name[0].isdigit() for name in names):
        raise table.header_error(f"the header needs GPU counts beside {_BATCH}, and nothing else")
    with blaming(table.source, table.header_line):
        counts = list(map(parse_positive_count, names))
    columns = [number_column(_BATCH, parse_positive_count), *map(measured, names)]
    for _, (batch_size, *speeds) in table.rows(columns):
        for devices, steps_per_s in zip(counts, speeds, strict=True):
            if not steps_per_s:
                found.skipped[NO_SPEED] += 1
            elif batch_size < devices:
                found.skipped["there are more devices than samples in a batch"] += 1
            else:
                nodes = -(-devices // _ELASTICFLOW_GPUS_A_NODE)
                shape = Shape(_ELASTICFLOW_KIND, batch_size // devices, devices, nodes)
                speed = steps_per_s * batch_size
                found.measurements.append(Measurement(model, shape, speed, origin=origin))
    return found
