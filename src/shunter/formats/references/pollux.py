"""Pollux's step times and gradient statistics. A file's folder names its model."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean, median

from shunter.formats.references.cells import NO_SPEED, measured, origin_of, parse_unbounded
from shunter.formats.text.table import Column, Table, number_column
from shunter.formats.text.values import parse_node_count, parse_positive_count
from shunter.formats.traces.pollux import KIND, parse_placement, validation_batch_size
from shunter.model.errors import InputError
from shunter.model.references import Measurement, NoiseScale, References, Shape

_STEP = (number_column("local_bsz", parse_positive_count), measured("step_time"))


def read_placements(table: Table) -> References:
    rows = table.rows([Column("placement", parse_placement), *_STEP])
    return _speeds(
        table, ((sum(parts), len(parts), size, step_s) for _, (parts, size, step_s) in rows)
    )


def read_scalability(table: Table) -> References:
    devices = number_column("num_replicas", parse_positive_count)
    rows = table.rows([devices, number_column("num_nodes", parse_node_count), *_STEP])
    return _speeds(table, (tuple(row) for _, row in rows))


def read_validations(tables: Sequence[Table]) -> References:
    """One noise scale a folder, from its files for all batch sizes."""
    found, folders = References(), defaultdict(list)
    for table in tables:
        folders[table.source.absolute().parent].append(table)
    for folder, files in folders.items():
        # Variances are those of the smallest batch, even if its file was not asked for.
        beside = (path for path in folder.glob("validation-*") if validation_batch_size(path))
        smallest = min(map(_required_batch_size, {*beside, *(file.source for file in files)}))
        shares = [share for table in files if 0 < (share := _signal_share(table)) < 1]
        found.skipped["a validation file has no gradient statistics"] += len(files) - len(shares)
        if shares:
            scale = smallest * (1 / median(shares) - 1)
            origin = f"Pollux table: {folder.name}/validation-*.csv"
            found.noise_scales.append(NoiseScale(folder.name, scale, smallest, origin))
    return found


def _signal_share(table: Table) -> float:
    """Samples needed grow in step with this, so its mean gives the scale of a whole training."""
    # Loss scaling takes gradients far above the limit on other numbers.
    rows = table.rows(
        [number_column(name, parse_unbounded, 0) for name in ("grad_sqr", "grad_var")]
    )
    shares = [sqr / (sqr + var) for _, (sqr, var) in rows if sqr + var > 0]
    return fmean(shares) if shares else 0.0


def _required_batch_size(path: Path) -> int:
    if size := validation_batch_size(path):
        return size
    raise InputError("the name must give the batch size, as in validation-128.csv", path)


def _speeds(table: Table, rows: Iterable[tuple[int, int, int, float | None]]) -> References:
    """Placements with the same devices and nodes become one, at their median time."""
    found, times = References(), defaultdict(list)
    for devices, nodes, batch_size, step_s in rows:
        if not step_s:
            found.skipped[NO_SPEED] += 1
        elif nodes > devices:
            found.skipped["there are more nodes than devices"] += 1
        else:
            times[batch_size, devices, nodes].append(step_s)
    model, origin = table.source.absolute().parent.name, origin_of("Pollux", table.source, 1)
    for (batch_size, devices, nodes), steps_s in times.items():
        shape, speed = (
            Shape(KIND, batch_size, devices, nodes),
            batch_size * devices / median(steps_s),
        )
        found.measurements.append(Measurement(model, shape, speed, origin=origin))
    return found
