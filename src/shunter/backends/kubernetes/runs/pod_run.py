"""One run of a job: its pods, their nodes, and how far it has come."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from shunter.backends.kubernetes.pod_view import Pod
from shunter.backends.progress import Meter
from shunter.formats.kubernetes.rosters import Roster
from shunter.model.commands import Start
from shunter.model.events import Outcome


class Phase(Enum):
    """Where a run is in its life."""

    FORMING = auto()
    """Some member has never been bound."""
    WHOLE = auto()
    """Each member is on a node, or has ended by itself."""
    SHORT = auto()
    """It was whole, and a member has gone."""
    LEAVING = auto()
    """Its pods are being taken off their nodes."""


class Vacancy(NamedTuple):
    """Room that the engine keeps for a member that is missing."""

    node: str
    amounts: dict[str, int]


@dataclass(eq=False, slots=True)
class PodRun:
    """A single pod is a gang of one."""

    origin: str
    size: int
    """How many pods it needs."""
    began_s: float
    start: Start | None = None
    """None for one that was found running, until the service has given it an id."""
    kind: str = ""
    """The one that was chosen, if it was this scheduler that chose."""
    roster: Roster = field(default=Roster(1))
    generation: str = ""
    phase: Phase = Phase.FORMING
    was_whole: bool = False
    assigned: dict[str, str] = field(default_factory=dict)
    """By uid, the node of each member that holds room."""
    amounts: dict[str, dict[str, int]] = field(default_factory=dict)
    """By uid, what each of a gang's members took."""
    vacancies: list[Vacancy] = field(default_factory=list)
    ended: dict[str, tuple[int, str]] = field(default_factory=dict)
    """By uid, the exit code and error of each member that ended by itself."""
    refused: dict[str, Pod] = field(default_factory=dict)
    """Those among them that their kubelets turned away."""
    unseen: int = 0
    """Members of a whole gang that went while nobody watched. They are taken to have finished."""
    losses: int = 0
    requests: int = 0
    """Under way. Nothing is decided about the run until they are answered."""
    short_since_s: float | None = None
    """Since a missing member could have been bound, for all that is known."""
    retry_s: float = 0.0
    failures: int = 0
    deferrals: int = 0
    """Of bindings on which the API server gave no verdict."""
    error: str = ""
    ending: Outcome | None = None
    """Once it is leaving."""
    is_stopping: bool = False
    """Whether that is the engine's wish."""
    evicted: set[str] = field(default_factory=set)
    will_return: bool = False
    """Whether its owner is to make the pods that were removed."""
    protected_until_s: float = 0.0
    """From preemption."""
    refused_until_s: float = 0.0
    """After the cluster has refused its removal, which is then not asked for again."""
    meter: Meter | None = None
    lines: list[str] = field(default_factory=list)
    """The reports at the end of its log, when that was last read."""
    ended_s: float | None = None
    """If it ended while no scheduler was there to see."""
    timed_out: bool = False
    is_unfinished: bool = False
    """Whether it has said so, as it stopped."""

    def become_whole(self) -> None:
        self.phase, self.was_whole = Phase.LEAVING if self.ending else Phase.WHOLE, True
        self.short_since_s, self.failures, self.deferrals = None, 0, 0

    def leave(self, outcome: Outcome, error: str = "") -> None:
        self.phase, self.ending, self.error = Phase.LEAVING, outcome, error or self.error

    def stay(self) -> None:
        """Its pods could not be removed. The next review finds whether it is whole."""
        self.phase = Phase.SHORT if self.was_whole else Phase.FORMING
        self.ending, self.is_stopping, self.will_return = None, False, False
        self.evicted.clear()

    def vacate(self, uid: str, *, is_for_good: bool = False) -> None:
        node, amounts = self.assigned.pop(uid), self.amounts.pop(uid, {})
        if not is_for_good:
            self.vacancies.append(Vacancy(node, amounts))
