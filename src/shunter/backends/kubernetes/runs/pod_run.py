"""One run of a job: its pods, their nodes, and what is being done about them."""

from dataclasses import dataclass, field

from shunter.backends.progress import Meter
from shunter.model.commands import Start
from shunter.model.events import Outcome


@dataclass(eq=False, slots=True)
class PodRun:
    origin: str
    size: int
    """How many pods it needs."""
    began_s: float
    start: Start | None = None
    """None for one that was found running, until the service has given it an id."""
    kind: str = ""
    """The one that was chosen, if it was this scheduler that chose."""
    seats: dict[str, str] = field(default_factory=dict)
    """By uid, the node of each member that holds room."""
    vacated: list[str] = field(default_factory=list)
    """Nodes on which the engine keeps room for a member that is missing."""
    ended: dict[str, tuple[int, str]] = field(default_factory=dict)
    """By uid, the exit code and error of each member that ended by itself."""
    unseen: int = 0
    """Members of a whole gang that went while nobody watched. They are taken to have finished."""
    requests: int = 0
    """Under way. Nothing is decided about the run until they are answered."""
    was_whole: bool = False
    short_since_s: float | None = None
    retry_s: float = 0.0
    failures: int = 0
    error: str = ""
    ending: Outcome | None = None
    """Once its pods are to go."""
    was_told: bool = False
    """Whether that is the engine's wish."""
    evicted: set[str] = field(default_factory=set)
    protected_until_s: float = 0.0
    """After a refused eviction."""
    meter: Meter | None = None
    lines: list[str] = field(default_factory=list)
    """The reports at the end of its log, when that was last read."""
    ended_s: float | None = None
    """If it ended while no scheduler was there to see."""
    timed_out: bool = False
