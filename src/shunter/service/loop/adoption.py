"""Gives the runs that a site reports their ids and their devices, and tells the engine of them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import count, islice
from typing import TYPE_CHECKING

from shunter.backends.site import SiteRun
from shunter.model.cluster import Cluster, Placement, Slot
from shunter.model.commands import Start
from shunter.model.events import RunsFound
from shunter.model.job import NO_DEVICE, Config
from shunter.service.jobs.tasks import Task
from shunter.service.loop.recovery import as_it_runs, found

if TYPE_CHECKING:
    from shunter.service.loop.scheduler import Scheduler


def adopt_runs(scheduler: "Scheduler", runs: Mapping[Task, SiteRun]) -> set[int]:
    """Gives the nodes of those that the engine had otherwise, or not at all."""
    engine, register, changed = scheduler.engine, scheduler.register, []
    untold = *register.changes.runs, *scheduler.runs.tasks
    run_ids = count(max([engine.ledger.next_run_id - 1, *untold]) + 1)
    for task, placement in _assign_devices(scheduler.setup.cluster, runs).items():
        reported, config = runs[task], _config_of(task, runs[task].config, placement)
        if not task.submission.job.configs:
            # The site has found it a place, though the engine could not have.
            task.submission.job = replace(task.submission.job, configs=(config,))
        if not task.run:
            start = Start(next(run_ids), task.id, config, placement, task.submission.job.batch_size)
            _open(scheduler, task, start, reported.start_s)
        assert task.run
        run, start = task.run, task.run.start
        if (start.config, start.placement) != (config, placement):
            start = replace(start, config=config, placement=placement, route=None)
            if placement:
                scheduler.runs.note_place(task, start)
        job = replace(task.job(), preemptible=False) if reported.is_protected else task.job()
        job, state = as_it_runs(job, start), engine.ledger.jobs.get(task.id)
        is_same = (start, reported.is_stopping) == (run.start, run.stopping)
        is_same &= run.stopping or not placement or bool(state and state.job == job)
        if not (is_same and engine.knows(start.run_id)):
            run.start, run.stopping = start, reported.is_stopping
            register.changes.runs[start.run_id] = run
            changed.append(found(task, job))
    if changed:
        register.events.append(RunsFound(tuple(changed)))
    for task in runs:
        if task.fate:
            register.take_back(task)
    return {slot.node for each in changed for slot in each.start.placement}


def _assign_devices(cluster: Cluster, runs: Mapping[Task, SiteRun]) -> dict[Task, Placement]:
    """A run that is where it was keeps its numbers. Devices that its node lacks are left out."""
    placements, taken = dict[Task, Placement](), defaultdict[int, set[int]](set)
    stayed = {task for task in runs if _has_stayed(task, runs[task])}
    for task in sorted(runs, key=lambda task: task not in stayed):
        if task.run and task in stayed:
            slots = list(task.run.start.placement)
        else:
            slots = _free_slots(cluster, runs[task], taken)
        for node, devices in slots:
            taken[node].update(devices)
        placements[task] = tuple(slots)
    return placements


def _free_slots(cluster: Cluster, run: SiteRun, taken: Mapping[int, set[int]]) -> list[Slot]:
    slots, kind = [], run.config.kind
    for node, amount in run.devices.items():
        kinds = enumerate(cluster.nodes[node].devices)
        free = (at for at, each in kinds if each == kind and at not in taken[node])
        if (devices := tuple(islice(free, amount))) or kind == NO_DEVICE:
            slots.append(Slot(node, devices))
    return slots


def _has_stayed(task: Task, reported: SiteRun) -> bool:
    if not task.run or task.run.start.config.kind != reported.config.kind:
        return False
    return {node: len(devices) for node, devices in task.run.start.placement} == reported.devices


def _config_of(task: Task, config: Config, placement: Placement) -> Config:
    """One of the job's own, if that is the same but for its nodes and its caps."""
    if placement:
        config = config._replace(
            parts=tuple(sorted((len(each) for _, each in placement), reverse=True))
        )
    own = task.submission.job.configs
    alike = (it for it in own if it._replace(eligible=config.eligible, caps=config.caps) == config)
    return next(alike, config)


def _open(scheduler: "Scheduler", task: Task, start: Start, start_s: float) -> None:
    register = scheduler.register
    if task.is_held:
        task.fate, task.error = None, ""
    register.gates.leave(task)
    scheduler.runs.start(start, "adopted")
    assert task.run
    task.start_s = task.run.start_s = min(start_s, register.now_s)
    register.gates.join(task)
