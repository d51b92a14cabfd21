"""Rebuilds the service's memory from the store, and from the runs that have outlived it."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil

from shunter.backends.base import Exit, LastingBackend
from shunter.engine.engine import Engine
from shunter.engine.snapshot import PastUse, SavedJob, SavedRun, Snapshot
from shunter.model.cluster import Slot
from shunter.model.commands import Start
from shunter.model.errors import InputError
from shunter.model.events import Outcome, RunEnded
from shunter.model.job import Job
from shunter.service.board import Stay
from shunter.service.register import Register
from shunter.service.runs import Runs
from shunter.service.setup import Setup
from shunter.service.store.reads import Reads, StoredRun
from shunter.service.store.writes import DAY_S
from shunter.service.tasks import Fate, LiveRun, Task

_DAYS_RECALLED = 56
_JOBS_RECALLED = 2000


def recover(
    setup: Setup,
    reads: Reads,
    register: Register,
    runs: Runs,
    engine: Engine,
    backend: LastingBackend,
) -> None:
    now_s, tasks = register.now_s, {task.id: task for task in reads.live()}
    for spec in {task.spec for task in tasks.values()}:
        spec.bound, spec.all_finished = setup.bind(spec), bool(reads.finished_well(spec.id))
    adopted, misplaced = _attach_runs(setup, reads, tasks, runs)
    if misplaced and not setup.abandon_runs:
        raise InputError(
            f"job {misplaced[0].job_id} was started on devices that this cluster lacks; start with"
            " the earlier cluster until it has ended, or kill it with --abandon-runs"
        )
    register.drained = reads.drained()
    register.enter(tasks.values(), reads.finished_well)
    stopping = [run.start.run_id for run in adopted if run.stopping]
    events = backend.recover([run.start for run in adopted], stopping)
    ended = {event.run_id for event in events if isinstance(event, RunEnded)}
    saved_runs, saved_jobs = [], []
    for run in adopted:
        task, run_id = runs.tasks[run.start.run_id], run.start.run_id
        # The time for which the service was away is no part of a duration.
        start_s = now_s - backend.exit_of(run_id).ran_s if run_id in ended else run.stay.start_s
        saved_runs.append(SavedRun(run.start, start_s, run.stopping))
        # One that is stopping goes through its gate again, once it has left.
        task.offered = not run.stopping
        if task.offered:
            saved_jobs.append(SavedJob(task.job(), task.runs, task.served_s, task.done, start_s))
    nodes = enumerate(setup.cluster.nodes)
    engine.restore(
        Snapshot(
            now_s,
            reads.next_run_id(),
            tuple(saved_jobs),
            tuple(saved_runs),
            drained=frozenset(index for index, node in nodes if node.name in register.drained),
            past_use=tuple(past_use(reads, now_s)),
            ended=tuple(ended_jobs(setup, reads)),
        )
    )
    for start in misplaced:
        lost = RunEnded(start.run_id, Outcome.LOST, error="its devices have left the cluster")
        runs.end(lost, Exit(None, 0.0, now_s))
    runs.hear(events, backend.exit_of)
    register.log("recovered", jobs=len(tasks), runs=len(adopted), ended_meanwhile=len(ended))


def _attach_runs(
    setup: Setup, reads: Reads, tasks: dict[str, Task], runs: Runs
) -> tuple[list[LiveRun], list[Start]]:
    adopted, misplaced = [], []
    indexes = {node.name: index for index, node in enumerate(setup.cluster.nodes)}
    for stored in reads.runs():
        task = runs.tasks[stored.start.run_id] = tasks[stored.start.job_id]
        start = _on_this_cluster(stored, setup, indexes)
        task.run = LiveRun(Stay(start or stored.start, stored.start_s), stored.stopping)
        if start and start.config.kind in task.spec.bound.launches:
            adopted.append(task.run)
        else:
            misplaced.append(stored.start)
    return adopted, misplaced


def _on_this_cluster(stored: StoredRun, setup: Setup, indexes: dict[str, int]) -> Start | None:
    start, placement = stored.start, []
    for name, (_, devices) in zip(stored.nodes, start.placement, strict=True):
        kinds = setup.cluster.nodes[indexes[name]].devices if name in indexes else ()
        if not kinds or any(kinds[each : each + 1] != (start.config.kind,) for each in devices):
            return None
        placement.append(Slot(indexes[name], devices))
    return replace(start, placement=tuple(placement))


def past_use(reads: Reads, now_s: float) -> Iterator[PastUse]:
    """Each day's use, as so many devices held until the end of that day, or until now."""
    for day, user, team, kind, device_s in reads.usage(now_s - _DAYS_RECALLED * DAY_S):
        end_s, devices = min((day + 1) * DAY_S, now_s), ceil(device_s / DAY_S)
        if devices:
            yield PastUse(user, team, kind, devices, end_s - device_s / devices, end_s)


def ended_jobs(setup: Setup, reads: Reads) -> Iterator[tuple[Job, float, bool]]:
    """Those that ran until they finished or failed."""
    for task in reads.latest(_JOBS_RECALLED):
        has_run = task.fate is Fate.FINISHED or (task.fate is Fate.FAILED and task.served_s)
        if has_run and (job := setup.bind(task.spec).job).configs:
            yield job, task.served_s, task.fate is Fate.FINISHED
