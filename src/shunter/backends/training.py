"""What an owner declares about a job's batches, and what that comes to in one run."""

from math import ceil
from typing import NamedTuple

from shunter.model.commands import Start
from shunter.model.job import Elastic


class Batch(NamedTuple):
    size: int
    """Over all devices and passes."""
    on_device: int
    passes: int = 1


class Training(NamedTuple):
    batch_size: int | None = None
    """Over all devices; the smallest, if there is a range."""
    steps: int | None = None
    """At that batch size."""
    elastic: Elastic | None = None

    @property
    def samples(self) -> int | None:
        """The whole job's. Without a batch size, a step is a sample."""
        return self.steps and self.steps * (self.batch_size or 1)

    def in_core_terms(self, devices: int) -> tuple[int | None, float | None]:
        """The core takes a fixed job's batch as one device's, and its steps as all devices'."""
        size = self.batch_size and ceil(self.batch_size / (1 if self.elastic else devices))
        return size, self.samples and self.samples / (size or 1)

    def batch(self, start: Start) -> Batch | None:
        devices = start.config.devices or 1
        if self.elastic and start.batch_size:
            return Batch(start.batch_size, *self.elastic.split(devices, start.batch_size))
        size = self.batch_size or start.batch_size
        return Batch(size, ceil(size / devices)) if size else None
