"""Rebuilds the service's memory from the store, and from the runs that have outlived it."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil
from typing import TYPE_CHECKING

from shunter.backends.base import Exit
from shunter.engine.snapshot import PastUse, Snapshot
from shunter.model.cluster import Cluster, Slot, spanned_leaves
from shunter.model.commands import Start
from shunter.model.errors import InputError
from shunter.model.events import FoundRun, Outcome, RunEnded, RunsFound
from shunter.model.fabric import Fabric, Route, Routing
from shunter.model.gpu_names import parse_gpu_name
from shunter.model.job import Job
from shunter.service.clock import read_clock
from shunter.service.jobs.runs import MISFIT
from shunter.service.jobs.tasks import NO_ENVIRONMENT, RESTORED, STARTED_OVER, Fate, Task, TaskRun
from shunter.service.store.lessons import recall_lessons
from shunter.service.store.reads import Reads, StoredRun
from shunter.service.store.writes import DAY_S, shift_instants

if TYPE_CHECKING:
    from shunter.service.loop.scheduler import Scheduler

_DAYS_RECALLED = 56
_JOBS_RECALLED = 2000


def recover(scheduler: "Scheduler") -> None:
    """Jobs keep their ids. Under a site, its first report will say where their runs are."""
    setup, reads, register = scheduler.setup, scheduler.reads, scheduler.register
    _follow_clock(scheduler)
    tasks, sizes = {task.id: task for task in reads.live()}, reads.stored_bytes()
    for submission in {task.submission for task in tasks.values()}:
        submission.job = setup.bind(submission)
        submission.all_finished = bool(reads.finished_well(submission.id))
        submission.has_started = reads.has_started(submission)
        submission.stored_bytes = sizes.get(submission.number, 0)
        submission.has_environment = bool(submission.origin or submission.stored_bytes)
    for task in tasks.values():
        task.left_s = register.now_s if task.runs else 0.0
        task.starts_over = task.runs > 1 and reads.has_step(task, STARTED_OVER)
    runs, misplaced = _attach_runs(scheduler, tasks)
    register.drained = reads.drained()
    register.enter(tasks.values(), reads.finished_well)
    _recall_lessons(scheduler)
    if scheduler.reconciler:
        scheduler.reconciler.recall(tasks.values())
    _review_waiting(scheduler)
    stopping = {run.start.run_id for run in runs if run.stopping}
    events = scheduler.backend.recover([run.start for run in runs], stopping)
    ended = {event.run_id for event in events if isinstance(event, RunEnded)}
    # A run that only a backup remembers may share its devices with one that is real.
    owners = (tasks[run.start.job_id] for run in runs)
    real = (
        t for t in owners if not (t.run and t.error == RESTORED and t.run.start.run_id in ended)
    )
    register.events.append(RunsFound(tuple(map(found, real))))
    for start in misplaced:
        lost = RunEnded(start.run_id, Outcome.LOST, error="its devices have left the cluster")
        scheduler.runs.end(lost, Exit(None, 0.0, register.now_s))
    scheduler.runs.hear(events, scheduler.backend.exit_of)
    recall_history(scheduler)
    counts = {"jobs": len(tasks), "runs": len(runs), "ended_meanwhile": len(ended)}
    register.log("recovered", **counts, restored=scheduler.database.was_restored)


def found(task: Task, job: Job | None = None) -> FoundRun:
    """For the engine. One that is stopping goes through its gate again, once it has left."""
    assert task.run
    task.offered = bool(task.run.start.placement) and not task.run.stopping
    past = task.resubmitted(job or as_it_runs(task.job(), task.run.start))
    return FoundRun(past, task.run.start, task.run.start_s, task.run.stopping)


def as_it_runs(job: Job, start: Start) -> Job:
    """Policies expect a run to have one of its job's configurations."""
    kinds = {each.kind for each in job.configs}
    if start.config in job.configs or (job.elastic and start.config.kind in kinds):
        return job
    return replace(job, configs=(start.config,), elastic=None, sample_kinds=frozenset())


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
    for day, user, team, kind, device_s in reads.daily_usage(now_s - _DAYS_RECALLED * DAY_S):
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
            start = _on_cluster(stored, setup.cluster, setup.settings.routing)
            start = start and _under_present_caps(start, task.submission.job)
        task.run = TaskRun(
            start or stored.start, stored.start_s, stored.stopping, is_recovered=True
        )
        task.run.is_outdated = task.run.start.config not in task.submission.job.configs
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


def _under_present_caps(start: Start, job: Job) -> Start:
    own = next((it for it in job.configs if it.kind == start.config.kind), start.config)
    return replace(start, config=start.config._replace(caps=own.caps))


def _on_cluster(stored: StoredRun, cluster: Cluster, routing: Routing) -> Start | None:
    start, placement = stored.start, []
    indexes = {node.name: index for index, node in enumerate(cluster.nodes)}
    for name, (_, devices) in zip(stored.nodes, start.placement, strict=True):
        kinds = cluster.nodes[indexes[name]].devices if name in indexes else ()
        if not kinds or max(devices, default=0) >= len(kinds):
            return None
        # Its kind has another name after an upgrade, or if a GPU of another size has come or gone.
        kind, *others = {kinds[each] for each in devices} or {start.config.kind}
        if others or parse_gpu_name(kind).key != parse_gpu_name(start.config.kind).key:
            return None
        start = replace(start, config=start.config._replace(kind=kind))
        placement.append(Slot(indexes[name], devices))
    route, fabric = start.route, cluster.fabric
    leaves = spanned_leaves(fabric, tuple(placement)) if fabric else {}
    if route and not (fabric and route.leaves == (*leaves,) and _suits(route, fabric, routing)):
        # The wiring or the routing has changed, so it is planned anew.
        route = None
    return replace(start, placement=tuple(placement), route=route)


def _suits(route: Route, fabric: Fabric, routing: Routing) -> bool:
    return (
        fabric.plans_routes(routing)
        and route.exclusive == fabric.reserves(routing)
        and bool(route.circuits) == fabric.rewires(routing)
        and all(uplink < fabric.uplinks for _, uplink in route.links)
    )


def _follow_clock(scheduler: "Scheduler") -> None:
    """It may have been set while no service ran. Nothing that is stored lies in the future."""
    now_s, last = scheduler.register.now_s, scheduler.database.last_commit
    step_s = read_clock().step_since(last.clock) if last else 0.0
    if step_s := min(step_s, now_s - scheduler.reads.latest_instant_s()):
        with scheduler.transaction() as commit:
            shift_instants(commit, step_s, now_s)
        scheduler.register.log("clock_set", by_s=round(step_s, 3))


def _review_waiting(scheduler: "Scheduler") -> None:
    register = scheduler.register
    for task in list(register.tasks.values()):
        if task.run or task.id not in register.tasks:
            continue
        if not task.submission.has_environment:
            register.set_fate(task, Fate.FAILED, NO_ENVIRONMENT)
        elif task.error == MISFIT and not (
            scheduler.setup.site or scheduler.engine.refusal(task.job())
        ):
            register.set_fate(task, None)
            register.log("release", job=task.id, cause="it fits again")


def _recall_lessons(scheduler: "Scheduler") -> None:
    estimator = scheduler.estimator
    recall_lessons(estimator, scheduler.reads.lessons(), scheduler.register.tasks)
    if not estimator.history.is_empty:
        return
    # A store that another policy or an earlier release has filled.
    for task in scheduler.reads.latest(_JOBS_RECALLED):
        has_run = task.fate is Fate.FINISHED or (task.fate is Fate.FAILED and task.served_s)
        if has_run and (job := scheduler.setup.bind(task.submission)).configs:
            estimator.ended(job, task.served_s, task.fate is Fate.FINISHED)
