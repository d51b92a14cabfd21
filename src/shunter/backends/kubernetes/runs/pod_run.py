"""A run, and what its pods say of their progress in their logs or in an annotation."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

from shunter.backends.progress import (
    CHECKPOINT,
    TRAFFIC,
    Meter,
    ProgressMark,
    is_stopping,
    parse_mark,
    parse_traffic_report,
)
from shunter.model.commands import Start
from shunter.model.events import Event, Outcome, RunCheckpointed, TrafficObserved


@dataclass(eq=False, slots=True)
class PodRun:
    """One run of a job: its pods, their nodes, and what is being done about them."""

    origin: str
    size: int
    """How many pods it needs."""
    began_s: float
    start: Start | None = None
    """None for one that was found running, until the service has given it an id."""
    kind: str = ""
    """The one that was chosen, if it was this scheduler that chose."""
    assigned: dict[str, str] = field(default_factory=dict)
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
    is_stopping: bool = False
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
    is_unfinished: bool = False
    """Whether it has said so, as it stopped."""


def hear_lines(run: PodRun, tail: list[str]) -> list[Event]:
    """`tail` is the end of its log, and may overlap the last one."""
    assert run.start
    lines = [line for line in tail if line.startswith(("progress ", f"{TRAFFIC} ", CHECKPOINT))]
    seen = max(
        (at + 1 for at in range(len(lines)) if _ends_alike(lines[: at + 1], run.lines)), default=0
    )
    run.lines = lines or run.lines
    marks, events = [], dict[str, Event]()
    for line in lines[seen:]:
        # The rest of the log is the job's own, and may begin with the same words.
        with suppress(ValueError):
            if line.strip() == CHECKPOINT or is_stopping(line):
                run.is_unfinished = is_stopping(line)
                events[CHECKPOINT] = RunCheckpointed(run.start.run_id)
            elif line.startswith(TRAFFIC):
                events[TRAFFIC] = TrafficObserved(run.start.run_id, parse_traffic_report(line))
            else:
                marks.append(parse_mark(line))
    return [*_measure(run, marks), *events.values()]


def hear_fraction(run: PodRun, done: float) -> list[Event]:
    return [] if run.meter and run.meter.done == done else _measure(run, [ProgressMark(done)])


def _ends_alike(lines: list[str], earlier: list[str]) -> bool:
    count = min(len(lines), len(earlier))
    return count > 0 and lines[-count:] == earlier[-count:]


def _measure(run: PodRun, marks: list[ProgressMark]) -> list[Event]:
    assert run.start
    if not marks:
        return []
    if marks[-1].time_s is None:
        marks[-1] = marks[-1]._replace(time_s=time.time())
    run.meter = run.meter or Meter(run.start.run_id, None)
    report = run.meter.read(marks)
    return [report] if report else []
