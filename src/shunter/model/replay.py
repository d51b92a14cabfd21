"""What happened in a replay."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from shunter.model.cluster import Cluster, Placement
from shunter.model.fabric import Route
from shunter.model.job import Config, Job
from shunter.model.links import LinkLog
from shunter.model.trace import SkippedRow


class PastRun(NamedTuple):
    """A run that has ended: when it ran, and where."""

    job_id: str
    start_s: float
    end_s: float
    config: Config
    placement: Placement
    batch_size: int | None
    route: Route | None
    earlier_routes: tuple[tuple[float, Route], ...] = ()
    """Each with the time at which it was replaced."""

    @property
    def routes(self) -> list[tuple[float, float, Route]]:
        """Each with the time from which and until which it held."""
        ends = [*self.earlier_routes, (self.end_s, self.route)] if self.route else []
        starts_s = [self.start_s, *(end_s for end_s, _ in ends)]
        return [(start_s, *each) for start_s, each in zip(starts_s, ends, strict=False)]


class NetworkFigures(NamedTuple):
    """How the network fared in a replay. The fields are keys of `--json`."""

    routing: str
    mean_iteration_ms: float
    p99_iteration_ms: float
    shape_fragmentation_s: float
    """Time in which a job waited although enough devices were free, as they lay wrongly."""
    link_fragmentation_s: float
    """Time in which a job waited for links alone."""
    modelled_over_capacity_s: float
    """Summed over jobs: time spent sending over an overloaded link. It stands for ECN marks."""


@dataclass(slots=True)
class JobOutcome:
    """What became of one job."""

    job: Job
    alone_s: float
    """Its time alone on its best kind."""
    start_s: float | None = None
    end_s: float | None = None
    """None for a job that can never fit."""
    on_devices_s: float = 0.0
    over_quota: bool = False
    """Whether it is a quota or a cap, and not the cluster, that it can never fit."""


@dataclass(frozen=True, slots=True)
class Replay:
    """The whole result of replaying one log under one policy."""

    policy: str
    oracle: bool
    cluster: Cluster
    jobs: list[JobOutcome]
    runs: list[PastRun]
    preemptions: int
    skipped: list[SkippedRow]
    past_limit: int
    notes: list[str]
    network: NetworkFigures | None
    by_chance: bool
    """Whether another seed could give other figures."""
    links: LinkLog | None = None
    """Only where the scenario asked for it."""
    estimated: Mapping[tuple[str, str], float | None] = field(default_factory=dict)
    """How much faster a kind was taken to be than that from which jobs moved to it."""
    node_failures: int = 0
