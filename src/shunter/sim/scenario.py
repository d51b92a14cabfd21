"""The choices that define a replay, beside its trace, cluster and policy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from shunter.model.cluster import Cluster
from shunter.model.references import References
from shunter.model.settings import Settings
from shunter.model.speeds import SpeedTable
from shunter.model.teams import Teams


class Estimates(StrEnum):
    LEARNED = "learned"
    ORACLE = "oracle"


class Preemptible(StrEnum):
    DECLARED = "declared"
    ALL = "all"
    NONE = "none"


@dataclass(frozen=True, slots=True)
class Faults:
    """The ways in which the simulated world disobeys. None is on by default."""

    node_mtbf_s: float | None = None
    """Each node's mean time between failures."""
    node_repair_s: float = 3600.0
    start_delay_s: float = 0.0
    """The mean of an exponential delay, as is the next."""
    stop_delay_s: float = 0.0
    refusal_rate: float = 0.0
    """The share of starts that are refused."""
    echo_rate: float = 0.0
    """The share of exits that are reported a second time, late."""


@dataclass(frozen=True, slots=True)
class Scenario:
    settings: Settings = field(default_factory=Settings)
    speeds: SpeedTable = field(default_factory=SpeedTable)
    kind_speeds: Mapping[str, float] = field(default_factory=dict)
    """By kind in lower case: how fast it runs a job with a bare duration. 1 if left out."""
    references: Callable[[], References] = References
    """What a learning policy may consult, each job's own family apart."""
    teams: Callable[[Cluster], Teams] | None = None
    """Gives the settings their teams, which must suit each cluster."""
    estimates: Estimates = Estimates.LEARNED
    preemptible: Preemptible = Preemptible.DECLARED
    faults: Faults = field(default_factory=Faults)
    measurement_error: float = 0.05
    """The mean relative error of a measured speed."""
    load: float = 1.0
    """Jobs arrive this many times as often as in the log."""
    limit: int | None = None
    seed: int = 0
    record_links: bool = False
