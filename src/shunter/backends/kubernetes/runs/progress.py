"""What a run's pods say of their progress, in their logs or in an annotation."""

import time
from contextlib import suppress

from shunter.backends.kubernetes.runs.pod_run import PodRun
from shunter.backends.progress import (
    CHECKPOINT,
    TRAFFIC,
    Meter,
    ProgressMark,
    is_stopping,
    parse_mark,
    parse_traffic_report,
)
from shunter.model.events import Event, RunCheckpointed, TrafficObserved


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
