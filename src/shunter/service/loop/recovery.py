"""Rebuilds the service's memory from the store, and from the runs that have outlived it."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil
from typing import TYPE_CHECKING

from shunter.backends.base import Exit
from shunter.engine.snapshot import PastUse, Snapshot
from shunter.model.cluster import Cluster, Slot
from shunter.model.commands import Start
from shunter.model.errors import InputError
from shunter.model.events import FoundRun, Outcome, RunEnded, RunsFound
from shunter.model.fabric import Fabric, Route
from shunter.model.job import Job
from shunter.service.jobs.tasks import Fate, Task, TaskRun
from shunter.service.store.reads import Reads, StoredRun
from shunter.service.store.writes import DAY_S

if TYPE_CHECKING:
    from shunter.service.loop.scheduler import Scheduler

_DAYS_RECALLED = 56
_JOBS_RECALLED = 2000


def recover(scheduler: "Scheduler") -> None:
    """Jobs keep their ids. Under a site, its first report will say where their runs are."""
    setup, reads, register = scheduler.setup, scheduler.reads, scheduler.register
    tasks = {task.id: task for task in reads.live()}
    for submission in {task.submission for task in tasks.values()}:
        submission.job = setup.bind(submission)
        submission.all_finished = bool(reads.finished_well(submission.id))
    for task in tasks.values():
        task.left_s = register.now_s if task.runs else 0.0
    runs, misplaced = _attach_runs(scheduler, tasks)
    register.drained = reads.drained()
    register.enter(tasks.values(), reads.finished_well)
    _recall_durations(scheduler)
    if scheduler.reconciler:
        scheduler.reconciler.recall(tasks.values())
    stopping = {run.start.run_id for run in runs if run.stopping}
    events = scheduler.backend.recover([run.start for run in runs], stopping)
    ended = {event.run_id for event in events if isinstance(event, RunEnded)}
    register.events.append(RunsFound(tuple(found(tasks[run.start.job_id]) for run in runs)))
    for start in misplaced:
        lost = RunEnded(start.run_id, Outcome.LOST, error="its devices have left the cluster")
        scheduler.runs.end(lost, Exit(None, 0.0, register.now_s))
    scheduler.runs.hear(events, scheduler.backend.exit_of)
    recall_history(scheduler)
    register.log("recovered", jobs=len(tasks), runs=len(runs), ended_meanwhile=len(ended))


def found(task: Task, job: Job | None = None) -> FoundRun:
    """For the engine. One that is stopping goes through its gate again, once it has left."""
    assert task.run
    task.offered = bool(task.run.start.placement) and not task.run.stopping
    return FoundRun(task.resubmitted(job), task.run.start, task.run.start_s, task.run.stopping)


def recall_history(scheduler: "Scheduler") -> None:
    """Gives a new engine what no event tells: the drains, and what each owner has had so far."""
    register, now_s = scheduler.register, scheduler.register.now_s
    nodes = enumerate(scheduler.setup.cluster.nodes)
    drained = frozenset(index for index, node in nodes if node.name in register.drained)
    present = (
        PastUse(
            task.submission.user,
            task.submission.team,
            config.kind,
            config.devices,
            run.start_s,
            now_s,
        )
        for task in scheduler.runs.tasks.values()
        if (run := task.run) and (config := run.start.config)
    )
    use = (*past_use(scheduler.reads, now_s), *present)
    next_run_id = max(scheduler.reads.next_run_id(), scheduler.engine.ledger.next_run_id)
    scheduler.engine.restore(Snapshot(now_s, next_run_id, drained=drained, past_use=use))


def past_use(reads: Reads, now_s: float) -> Iterator[PastUse]:
    """Each day's use, as so many devices held until the end of that day, or until now."""
    for day, user, team, kind, device_s in reads.usage(now_s - _DAYS_RECALLED * DAY_S):
        end_s, devices = min((day + 1) * DAY_S, now_s), ceil(device_s / DAY_S)
        if devices:
            yield PastUse(user, team, kind, devices, end_s - device_s / devices, end_s)


def _attach_runs(
    scheduler: "Scheduler", tasks: dict[str, Task]
) -> tuple[list[TaskRun], list[Start]]:
    """Gives those to adopt, and those whose devices this cluster lacks."""
    setup, adopted, misplaced = scheduler.setup, [], []
    for stored in scheduler.reads.runs():
        task = scheduler.runs.tasks[stored.start.run_id] = tasks[stored.start.job_id]
        start: Start | None = replace(stored.start, placement=(), route=None)
        if not setup.site:
            is_allowed = any(
                each.kind == stored.start.config.kind for each in task.submission.job.configs
            )
            start = _on_cluster(stored, setup.cluster) if is_allowed else None
        task.run = TaskRun(start or stored.start, stored.start_s, stored.stopping)
        if start:
            adopted.append(task.run)
        else:
            misplaced.append(stored.start)
    if misplaced and not setup.abandon_runs:
        raise InputError(
            f"job {misplaced[0].job_id} was started on devices that this cluster lacks; start with"
            " the earlier cluster until it has ended, or kill it with --abandon-runs"
        )
    return adopted, misplaced


def _on_cluster(stored: StoredRun, cluster: Cluster) -> Start | None:
    start, placement = stored.start, []
    indexes = {node.name: index for index, node in enumerate(cluster.nodes)}
    for name, (_, devices) in zip(stored.nodes, start.placement, strict=True):
        kinds = cluster.nodes[indexes[name]].devices if name in indexes else ()
        if not kinds or any(kinds[each : each + 1] != (start.config.kind,) for each in devices):
            return None
        placement.append(Slot(indexes[name], devices))
    route, fabric = start.route, cluster.fabric
    leaves = dict.fromkeys(fabric.leaf_of[node] for node, _ in placement) if fabric else {}
    if route and not (fabric and route.leaves == (*leaves,) and _has_links(fabric, route)):
        # The wiring has changed, so its rules would name other leaves' links.
        route = None
    return replace(start, placement=tuple(placement), route=route)


def _has_links(fabric: Fabric, route: Route) -> bool:
    return all(uplink < fabric.uplinks for _, uplink in route.links)


def _recall_durations(scheduler: "Scheduler") -> None:
    """Of the jobs that ran until they finished or failed."""
    for task in scheduler.reads.latest(_JOBS_RECALLED):
        has_run = task.fate is Fate.FINISHED or (task.fate is Fate.FAILED and task.served_s)
        if has_run and (job := scheduler.setup.bind(task.submission)).configs:
            scheduler.estimator.ended(job, task.served_s, task.fate is Fate.FINISHED)
