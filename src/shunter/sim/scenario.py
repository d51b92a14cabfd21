"""The choices that define a replay, beside its trace, cluster and policy."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from math import exp, pi, sqrt
from random import Random
from typing import Annotated

from shunter.model.cluster import Cluster
from shunter.model.declaration import DeclaredSettings, Setting, time_setting
from shunter.model.references import References
from shunter.model.settings import Settings
from shunter.model.speeds import SpeedTable
from shunter.model.teams import Teams

FACTORS = (0.001, 1000)
"""The bounds of anything that scales a log."""

EVERY_JOB = "all"
"""In place of a partition or a kind, as that from which jobs may move."""

_FAULTS = "Faults"


class Estimates(StrEnum):
    """Whether the policy learns speeds or is handed the truth."""

    LEARNED = "learned"
    ORACLE = "oracle"


class WhichJobs(StrEnum):
    """Those of which the log says so, all, or none."""

    DECLARED = "declared"
    ALL = "all"
    NONE = "none"


@dataclass(frozen=True, kw_only=True)
class SimulationOptions(DeclaredSettings):
    """The settings of the simulated world. Times are seconds."""

    load: Annotated[
        float, Setting("Scale demand: at 2, the jobs arrive twice as often.", bounds=FACTORS)
    ] = 1.0
    estimates: Annotated[
        Estimates, Setting("Whether the policy learns speeds or is handed the truth.")
    ] = Estimates.LEARNED
    preemptible: Annotated[WhichJobs, Setting("Which jobs may be preempted.")] = WhichJobs.DECLARED
    progress: Annotated[WhichJobs, Setting("Which jobs show how far they are.")] = (
        WhichJobs.DECLARED
    )
    sampling: Annotated[
        bool, Setting("A job with steps, or a time for each kind, can be run in part to time it.")
    ] = True
    pool: Annotated[
        bool, Setting("Let jobs with GPUs use those of every partition, under the same caps.")
    ] = False
    silent: Annotated[
        bool, Setting("No job can be sampled or shows its progress, so only durations teach.")
    ] = False
    limit: Annotated[int | None, Setting("Use only the first N jobs.", bounds=(1, 10**15))] = None
    seed: Annotated[int, Setting("Seeds measurement errors and faults.", bounds=(0, 10**20))] = 0
    measurement_error: Annotated[
        float, Setting("The mean relative error of a measured speed.", _FAULTS, bounds=(0, 2))
    ] = 0.05
    node_mtbf: Annotated[
        float | None, time_setting("A node's mean time between failures.", _FAULTS, least_s=60)
    ] = None
    node_repair: Annotated[float, time_setting("How long a failed node is away.", _FAULTS)] = 3600
    start_delay: Annotated[float, time_setting("The mean delay before a job starts.", _FAULTS)] = 0


@dataclass(frozen=True)
class Scenario(SimulationOptions):
    """The options, together with what has been read from files, and faults that have no flag."""

    settings: Settings = field(default_factory=Settings)
    speeds: SpeedTable = field(default_factory=SpeedTable)
    kind_speeds: Mapping[str, float] = field(default_factory=dict)
    """By kind in lower case: how fast it runs a job with a bare duration. 1 if left out."""
    moves: Sequence[tuple[str, str]] = ()
    """From a partition or a kind, to a kind that those jobs may use as well."""
    today: Mapping[str, int] | None = None
    """The devices of the site's own cluster, by kind, if this replay is on another."""
    references: Callable[[], References] = References
    """What a learning policy may consult, each job's own family apart."""
    teams: Callable[[Cluster], Teams] | None = None
    """Gives the settings their teams, which must suit each cluster."""
    record_links: bool = False
    stop_delay: float = 0.0
    """The mean of an exponential delay, like `start_delay`."""
    refusal_rate: float = 0.0
    """The share of starts that are refused."""
    echo_rate: float = 0.0
    """The share of exits that are reported a second time, late."""

    @property
    def has_faults(self) -> bool:
        delays = self.start_delay, self.stop_delay
        return any((self.node_mtbf, *delays, self.refusal_rate, self.echo_rate))

    @property
    def reports_traffic(self) -> bool:
        """Live, that takes the training hooks, which a job that shows nothing does not call."""
        return not self.silent and self.progress is not WhichJobs.NONE

    def measurement_factor(self, *what: Hashable) -> float:
        """A log-normal factor whose logarithm is, on average, `measurement_error` from zero.

        It depends only on the seed and on what is measured, so all policies meet the same errors.
        """
        error = self.measurement_error
        return _factor(error, self.seed, what) if error else 1.0


@lru_cache(maxsize=4096)
def _factor(error: float, seed: int, what: tuple[Hashable, ...]) -> float:
    return exp(Random(repr((seed, *what))).gauss(0.0, error * sqrt(pi / 2)))
