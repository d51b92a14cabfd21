from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter

from shunter.engine.availability import Availability
from shunter.engine.lifecycle import Lifecycle, start_of
from shunter.engine.snapshot import PastUse, SavedJob, SavedRun, Snapshot
from shunter.model.events import FoundRun, HeldOutside
from shunter.model.job import NO_DEVICE, Config, Job
from shunter.model.records import JobRefused
from shunter.policy.base import Holding, Policy
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger

_saved_fields = attrgetter(*SavedJob._fields[:-1])
"""All but the last are a JobState's too."""


@dataclass(frozen=True)
class Handover:
    """Takes snapshots, and fills an engine with jobs and runs that it did not make."""

    ledger: Ledger
    policy: Policy
    jobs: Lifecycle
    nodes: Availability

    def take(self) -> Snapshot:
        ledger = self.ledger
        runs = [_saved(run, False) for run in ledger.runs.values() if run.launched]
        runs += [_saved(run, True) for run in self.jobs.dispatcher.leaving.values()]
        backing_off = self.jobs.backing_off.get
        jobs = (SavedJob._make((*_saved_fields(s), backing_off(s))) for s in ledger.jobs.values())
        return Snapshot(
            ledger.now_s,
            ledger.next_run_id,
            tuple(jobs),
            tuple(runs),
            frozenset(self.nodes.drained),
            frozenset(self.nodes.failed),
            tuple(self.nodes.outside.values()),
            tuple(_saved(run, False) for run in self.jobs.dispatcher.reserved.values()),
            self.policy.snapshot(),
        )

    def restore(self, snapshot: Snapshot) -> list[JobRefused]:
        self.ledger.next_run_id = snapshot.next_run_id
        if snapshot.past_use or snapshot.memory is None:
            self.policy.recall(self._held(snapshot))
        self.ledger.now_s = snapshot.now_s
        running = {run.start.job_id: run for run in snapshot.runs if not run.stopping}
        refused = [self._enter(saved, running.get(saved.job.id)) for saved in snapshot.jobs]
        for saved in snapshot.runs:
            if saved.stopping:
                job = Job(saved.start.job_id, saved.start_s, (saved.start.config,))
                state = self.ledger.jobs.get(job.id) or JobState(job, -1, job.configs)
                self.jobs.dispatcher.leaving[saved.start.run_id] = _adopted(saved, state)
        for saved in snapshot.reserved:
            if waiting := self.ledger.waiting.get(saved.start.job_id):
                self.jobs.adopt(run := _adopted(saved, waiting, launched=False))
                self.jobs.dispatcher.start(run)
        for node in snapshot.failed:
            self.nodes.set_failed(node, True)
        for node in snapshot.drained:
            self.nodes.set_drained(node, True)
        for held in snapshot.outside:
            self.nodes.hold(held)
        self.policy.restore(snapshot.memory)
        return list(filter(None, refused))

    def adopt(self, found: Sequence[FoundRun]) -> None:
        ids = {each.start.job_id for each in found}
        nodes = {slot.node for each in found for slot in each.start.placement}
        # All room is made first, as one of them may have the devices that another was thought to.
        self.jobs.evict(
            lambda run: (
                not run.launched
                and (run.state.job.id in ids or not nodes.isdisjoint(dict(run.placement)))
            )
        )
        for each in found:
            self.jobs.disregard(each.start.job_id, each.start.run_id)
        for node in nodes:
            self.nodes.hold(HeldOutside(node))
        for past, start, start_s, is_stopping in found:
            self.ledger.next_run_id = max(self.ledger.next_run_id, start.run_id + 1)
            run = SavedRun(start, start_s)
            if start.placement and not is_stopping:
                self._enter(SavedJob(past.job, past.runs, past.served_s, past.done, start_s), run)
            else:
                unseen = self.jobs.dispatcher.leaving if is_stopping else self.jobs.unplaced
                unseen[start.run_id] = _adopted(run, JobState(past.job, -1, past.job.configs))

    def _enter(self, saved: SavedJob, running: SavedRun | None) -> JobRefused | None:
        configs = self.jobs.usable(saved.job)
        if isinstance(configs, JobRefused):
            if not running:
                return configs
            # Rules that have changed since it started do not end a run.
            configs = saved.job.configs
        state = self.jobs.enter(saved.job, configs)
        state.served_s, state.done = saved.served_s, saved.done
        state.waiting_since_s, state.checkpointed_s = saved.waiting_since_s, saved.checkpointed_s
        state.served_on, state.refusals = saved.served_on, saved.refusals
        if running:
            # Listeners are used to hearing of a job before its run, and of a run before its launch.
            state.runs = max(saved.runs - 1, 0)
            self.ledger.enqueue(state)
            self.jobs.adopt(_adopted(running, state))
            state.runs += 1
        elif saved.backing_off:
            state.runs, self.jobs.backing_off[state] = saved.runs, saved.backing_off
        else:
            state.runs = saved.runs
            self.jobs.offer(state)
        return None

    def _held(self, snapshot: Snapshot) -> Iterator[Holding]:
        jobs = {saved.job.id: saved.job for saved in snapshot.jobs}
        present = (
            PastUse(job.user, job.team, config.kind, config.devices, run.start_s, snapshot.now_s)
            for run in snapshot.runs
            if (job := jobs.get(run.start.job_id)) and (config := run.start.config)
        )
        for user, team, kind, devices, start_s, end_s in chain(snapshot.past_use, present):
            if kind == NO_DEVICE or kind in self.ledger.cluster.devices:
                yield (team, user), Config(kind, (devices,)), start_s, end_s


def _saved(run: Run, stopping: bool) -> SavedRun:
    return SavedRun(start_of(run), run.start_s, stopping, run.reported_s, run.done_per_s)


def _adopted(saved: SavedRun, state: JobState, launched: bool = True) -> Run:
    start = saved.start
    how = start.sample, start.batch_size, start.packed, start.route
    run = Run(start.run_id, state, start.config, start.placement, saved.start_s, *how)
    run.reported_s, run.done_per_s, run.launched = saved.reported_s, saved.done_per_s, launched
    return run
