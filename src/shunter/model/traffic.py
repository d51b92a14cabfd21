"""What a job sends in each iteration, and when."""

from enum import StrEnum
from typing import NamedTuple


class Collective(StrEnum):
    """The pattern in which a job's ranks exchange data."""

    RING = "ring"
    HALVING_DOUBLING = "halving-doubling"
    ALL_TO_ALL = "all-to-all"
    PIPELINE = "pipeline"
    TREE = "tree"
    """The double binary tree."""


class Phase(NamedTuple):
    """An Up phase, as it runs on a network without contention."""

    start_ms: float
    length_ms: float
    rate: float = 1.0
    """As a fraction of a NIC's rate."""
    collective: Collective = Collective.RING
    stride: int = 1
    group: int | None = None
    """Each collective joins `group` ranks that lie `stride` apart; by default, all that do."""


class Traffic(NamedTuple):
    """One iteration of a job, and the phases in which it sends."""

    iteration_ms: float
    phases: tuple[Phase, ...]
    """In order, within the iteration, and not overlapping."""

    @property
    def duty(self) -> float:
        """The mean share of a NIC's rate that it uses."""
        return sum(phase.length_ms * phase.rate for phase in self.phases) / self.iteration_ms


class Cadence(NamedTuple):
    """When a job starts its iterations: whenever the clock, modulo the period, equals the shift.

    One that is early waits. One that is late goes on at once, unless it has drifted by more than
    DRIFT_LIMIT of the period: then it waits for its next turn.
    """

    period_ms: float
    shift_ms: float


DRIFT_LIMIT = 0.05
