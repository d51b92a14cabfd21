"""Gavel's throughput table, as references."""

from pathlib import Path

from shunter.formats.references.cells import origin_of
from shunter.formats.references.speed_tables import read_speed_tables
from shunter.model.references import Measurement, PairMeasurement, References, Shape


def read(path: Path) -> References:
    table, origin, found = read_speed_tables([path]), origin_of("Gavel", path), References()
    for setup, steps_per_s in table.alone.items():
        if setup.spread and setup.devices == 1:
            continue  # One worker cannot be spread: the table repeats its speed.
        # The table does not say over how many servers, so take the fewest.
        shape = Shape(setup.kind, setup.batch_size, setup.devices, 2 if setup.spread else 1)
        speed = steps_per_s * (setup.batch_size or 1)
        found.measurements.append(Measurement(setup.model, shape, speed, origin=origin))
    for (setup, partner), steps_per_s in table.paired.items():
        if setup in table.alone:
            kept = steps_per_s / table.alone[setup]
            found.pairs.append(PairMeasurement(*setup[:2], *partner[:2], setup.kind, kept, origin))
        else:
            found.skipped["a pair's job has no speed alone"] += 1
    return found
