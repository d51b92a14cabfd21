"""A log as read from a file, before it meets a cluster.

A row holds the truth about its job, so only the simulator may look at one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from shunter.model.job import WHOLE
from shunter.model.traffic import Collective, Traffic

NO_SUBMIT_TIME = "it has no submit time"


class TraceRow(NamedTuple):
    """One job of a log."""

    id: str
    submit_s: float
    """On the log's own clock."""
    devices: int
    """In all. 0 for a job that needs only CPUs and memory."""
    duration_s: float | None = None
    """None where `durations_s`, or a speed table and `steps`, give it."""
    durations_s: Mapping[str, float] | None = None
    """By kind. A kind that is left out cannot run the job."""
    user: str = ""
    team: str = ""
    kinds: tuple[str, ...] = ()
    """Allowed kinds, in any letter case. Empty allows all."""
    nodes: int | None = None
    share: int = WHOLE
    cpu_milli: int = 0
    memory_mib: int = 0
    time_limit_s: float | None = None
    priority: int = 0
    preemptible: bool = False
    model: str | None = None
    batch_size: int | None = None
    steps: float | None = None
    name: str = ""
    resizable: bool = False
    """Its work and its range are those of its model's training curve."""
    traffic: Traffic | None = None
    sends_nothing: bool = False
    """The log says so, whatever its model or size would suggest."""
    iteration_ms: float | None = None
    """This and `collective` are for a row without `traffic`, which otherwise holds both."""
    collective: Collective = Collective.RING
    parameters: float | None = None
    """How many the model has."""
    recorded_wait_s: float | None = None
    """What the site's own scheduler made it wait, from when it was eligible."""
    recorded_kind: str = ""
    """The kind that it got there. Unlike `kinds`, this does not bind it."""
    recorded_nodes: str = ""
    """The host list that it got there."""
    constraint: str = ""
    """The node features that it asked for, such as `a100|v100`. They may name kinds."""
    restart_cost_s: float | None = None
    """In place of the replay's `--restart-cost`."""
    partition: str = ""
    qos: str = ""

    @property
    def is_countable(self) -> bool:
        """A bare duration has no iterations to take 1% of, and a sample would only leak it."""
        return bool(self.steps is not None or self.durations_s or self.resizable)


class SkippedRow(NamedTuple):
    """A row of a log that cannot be replayed, and why."""

    id: str
    cause: str
    """A short phrase that is the same for all like rows, so that they can be counted."""
    user: str = ""
    submit_s: float | None = None


@dataclass(frozen=True, slots=True)
class Trace:
    """The rows of one log, with what its reader noticed."""

    source: str
    format: str
    rows: list[TraceRow]
    """In file order, with unique ids."""
    skipped: list[SkippedRow]
    nodes_are_advice: bool = False
    """Node counts describe the machine that wrote the log, and may be dropped on another."""
    notes: list[str] = field(default_factory=list)
    """What was used, guessed or not recorded. Every replay prints them."""
    holds_allocations: bool = False
    """Rows give the GPUs, cores and memory that a site's nodes granted, to be fitted to others."""
    preempted: int = 0
    """How many of the rows the site's own scheduler stopped for another job."""
