"""What an operator sets, and every policy may read."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated

from shunter.model.declaration import DeclaredSettings, Setting, time_setting
from shunter.model.fabric import Placing, Routing
from shunter.model.teams import Teams

_RESTARTS_IN_MIN_RUN = 10
POLICIES, RESEARCH = "Policies", "Network and research"

TEAMS_FILE = Setting("Teams' weights, guarantees and limits.", POLICIES, "FILE")


class Objective(StrEnum):
    """What the default policy aims at."""

    COMPLETION = "completion"
    MAKESPAN = "makespan"
    COST = "cost"


class Reservations(StrEnum):
    """Which blocked jobs `backfill` and `fairshare` reserve for."""

    FIRST = "first"
    ALL = "all"


@dataclass(frozen=True, kw_only=True)
class SchedulerOptions(DeclaredSettings):
    """The settings that replays, `run` and `serve` all take. Times are seconds."""

    restart_cost: Annotated[
        float, time_setting("The device time that a job loses whenever it resumes.", POLICIES)
    ] = 30.0
    alpha: Annotated[
        float, Setting("Under allox: from 0 (fairest) to 1 (fastest).", RESEARCH, bounds=(0, 1))
    ] = 0.1
    reservations: Annotated[
        Reservations,
        Setting(
            "Which blocked jobs backfill and fairshare reserve for; Slurm's default is all.",
            RESEARCH,
        ),
    ] = Reservations.FIRST
    objective: Annotated[Objective, Setting("What the shunter policy aims at.", POLICIES)] = (
        Objective.COMPLETION
    )
    fairness: Annotated[
        float, Setting("Under shunter: 1 is fair, 0 ignores owners.", POLICIES, bounds=(0, 1))
    ] = 1.0
    min_run: Annotated[
        float | None,
        time_setting(
            "How long a run is safe from preemption.", POLICIES, shown_default="ten restarts"
        ),
    ] = None
    choose_kind: Annotated[
        bool, Setting("Choose each job's kind by its estimated speeds.", RESEARCH)
    ] = True
    resize: Annotated[
        bool, Setting("Choose device count and batch size for jobs that give a range.", RESEARCH)
    ] = True
    rounds: Annotated[bool, Setting("Revisit decisions while jobs run.", RESEARCH)] = True
    packing: Annotated[bool, Setting("Let two jobs that allow it share a device.", RESEARCH)] = True
    routing: Annotated[
        Routing,
        Setting("How flows get their paths on a fabric. Only a replay takes ideal.", RESEARCH),
    ] = Routing.AUTO
    placement: Annotated[
        Placing,
        Setting("Keep a gang under few leaves, or ignore them as a baseline.", RESEARCH),
    ] = Placing.LEAVES
    interleave: Annotated[
        bool | None,
        Setting(
            "Shift the phases of jobs that share a link.",
            RESEARCH,
            shown_default="on under shunter",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class Settings(SchedulerOptions):
    """The options, together with what has been read from files."""

    teams: Teams = field(default_factory=Teams)
    has_caps: bool = False
    """Whether jobs come with caps that the cluster's own rules do not have."""
    sample_fractions: tuple[float, float] = (0.01, 0.02)

    @property
    def safe_s(self) -> float:
        return _RESTARTS_IN_MIN_RUN * self.restart_cost if self.min_run is None else self.min_run
