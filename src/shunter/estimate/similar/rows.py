"""Measured speeds as arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from shunter.estimate.similar.catalogue import Catalogue, Floats, Indices, Mask
from shunter.estimate.similar.platforms import MeasuredOn, Platform
from shunter.estimate.similar.roofline import PARTS, part_times, usual_batch_sizes
from shunter.model.references import Measurement, Shape


@dataclass(frozen=True, slots=True)
class Rows:
    platforms: list[Platform]
    """Those that have a row."""
    platform: Indices
    model: Indices
    shapes: Floats
    times: Floats
    """The roofline's, by part."""
    log_step_s: Floats
    """Measured."""

    @classmethod
    def of(
        cls,
        measurements: Sequence[Measurement],
        models: Sequence[int],
        catalogue: Catalogue,
        device_of: Callable[[str], MeasuredOn],
    ) -> Self:
        places: dict[Platform, int] = {}
        where = [(row.shape.kind, row.training, row.software) for row in measurements]
        place_of = {
            key: places.setdefault(Platform(device_of(key[0]), *key[1:]), len(places))
            for key in dict.fromkeys(where)
        }
        platform = np.array([place_of[key] for key in where], dtype=np.intp)
        model = np.array(models, dtype=np.intp)
        shapes, samples = sizes(catalogue, model, [row.shape for row in measurements])
        times = np.empty((len(model), PARTS))
        for each, place in places.items():
            on_it = platform == place
            times[on_it] = part_times(catalogue, model[on_it], shapes[on_it], each)
        log_step_s = np.log(samples / [row.samples_per_s for row in measurements])
        return cls(list(places), platform, model, shapes, times, log_step_s)

    def __len__(self) -> int:
        return len(self.model)

    def where(self, chosen: Mask) -> Self:
        used, platform = np.unique(self.platform[chosen], return_inverse=True)
        figures = self.shapes[chosen], self.times[chosen], self.log_step_s[chosen]
        platforms = [self.platforms[place] for place in used]
        return type(self)(platforms, platform, self.model[chosen], *figures)


def sizes(catalogue: Catalogue, models: Indices, shapes: Sequence[Shape]) -> tuple[Floats, Floats]:
    """Columns of batch size, devices and nodes; and the samples that one step counts as."""
    table = np.array([shape[1:4] for shape in shapes], dtype=float).reshape(-1, 3)
    unstated = ~(table[:, 0] > 0)
    table = np.fmax(table, 1)
    samples = table[:, 0] * table[:, 1]
    table[:, 2] = np.minimum(table[:, 2], table[:, 1])
    if unstated.any():
        table[unstated, 0] = usual_batch_sizes(catalogue, models[unstated])
    return table, samples
