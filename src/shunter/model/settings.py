"""What an operator sets, and every policy may read."""

from dataclasses import dataclass, field
from enum import StrEnum

from shunter.model.fabric import Routing
from shunter.model.teams import Teams

_RESTARTS_IN_MIN_RUN = 10


class Objective(StrEnum):
    COMPLETION = "completion"
    MAKESPAN = "makespan"
    COST = "cost"


class Reservations(StrEnum):
    FIRST = "first"
    ALL = "all"


@dataclass(frozen=True, slots=True)
class Settings:
    restart_cost_s: float = 30.0
    """Device time without progress at each stay after a job's first."""
    alpha: float = 0.1
    """AlloX's fairness knob: the share of waiting users whose jobs are matched. 1 is everyone."""
    reservations: Reservations = Reservations.FIRST
    """Which blocked jobs `backfill` and `fairshare` reserve for."""
    sample_fractions: tuple[float, float] = (0.01, 0.02)
    choose_kind: bool = True
    """This and the next three switch the parts of the model-similarity method."""
    resize: bool = True
    rounds: bool = True
    packing: bool = True
    routing: Routing = Routing.AUTO
    """It has no effect on a cluster without a fabric."""
    interleave: bool | None = None
    """None leaves it to the policy."""
    objective: Objective = Objective.COMPLETION
    fairness: float = 1.0
    """From 0 to 1: how much an owner's use counts against its jobs."""
    min_run_s: float | None = None
    """How long a run is safe from preemption. None is ten restarts."""
    teams: Teams = field(default_factory=Teams)

    @property
    def safe_s(self) -> float:
        if self.min_run_s is None:
            return _RESTARTS_IN_MIN_RUN * self.restart_cost_s
        return self.min_run_s
