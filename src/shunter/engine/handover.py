"""Takes a snapshot of an engine's parts, and fills new parts from one."""

from dataclasses import dataclass
from itertools import chain

from shunter.engine.availability import Availability
from shunter.engine.dispatch import Dispatcher, start_of
from shunter.engine.lifecycle import Lifecycle
from shunter.engine.snapshot import PastUse, SavedJob, SavedRun, Snapshot
from shunter.estimate.estimator import Estimator
from shunter.model.job import NO_DEVICE, Config, Job
from shunter.model.records import JobRefused
from shunter.policy.order.shares import DecayedUsage
from shunter.state.checker import Checker
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger


@dataclass(frozen=True)
class Handover:
    ledger: Ledger
    estimator: Estimator
    checker: Checker
    dispatcher: Dispatcher
    jobs: Lifecycle
    nodes: Availability

    def take(self) -> Snapshot:
        ledger = self.ledger
        runs = [_saved(run, False) for run in ledger.runs.values() if run.launched]
        runs += [_saved(run, True) for run in self.dispatcher.leaving.values()]
        jobs = tuple(
            SavedJob(
                each.job,
                each.stays,
                each.served_s,
                each.done,
                each.waiting_since_s,
                each.checkpointed_s,
            )
            for each in ledger.jobs.values()
        )
        return Snapshot(
            ledger.now_s,
            ledger.next_run_id,
            jobs,
            tuple(runs),
            frozenset(self.nodes.drained),
            frozenset(self.nodes.failed),
            tuple(self.nodes.outside.values()),
        )

    def restore(self, snapshot: Snapshot) -> list[JobRefused]:
        self.ledger.next_run_id = snapshot.next_run_id
        for job, served_s in snapshot.finished:
            self.estimator.finished(job, served_s)
        self._recall_use(snapshot)
        self.ledger.now_s = snapshot.now_s
        running = {run.start.job_id: run for run in snapshot.runs if not run.stopping}
        refused = [self._enter(saved, running.get(saved.job.id)) for saved in snapshot.jobs]
        for saved in snapshot.runs:
            if saved.stopping:
                job = Job(saved.start.job_id, saved.start_s, (saved.start.config,))
                state = self.ledger.jobs.get(job.id) or JobState(job, -1, job.configs)
                self.dispatcher.leaving[saved.start.run_id] = _adopted(saved, state)
        for node in snapshot.failed:
            self.nodes.set_failed(node, True)
        for node in snapshot.drained:
            self.nodes.set_drained(node, True)
        for held in snapshot.outside:
            self.nodes.hold(held)
        return list(filter(None, refused))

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
        if running:
            # Listeners are used to hearing of a job before its run, and of a run before its launch.
            state.stays = max(saved.stays - 1, 0)
            self.ledger.enqueue(state)
            self.ledger.dequeue(state)
            run = _adopted(running, state)
            self.checker.adopt(run)
            self.ledger.open(run)
            state.stays += 1
        else:
            state.stays = saved.stays
            self.jobs.offer(state)
        return None

    def _recall_use(self, snapshot: Snapshot) -> None:
        ledger = self.ledger
        books = [each for each in ledger.listeners if isinstance(each, DecayedUsage)]
        jobs = {saved.job.id: saved.job for saved in snapshot.jobs}
        present = (
            PastUse(job.user, job.team, config.kind, config.devices, run.start_s, snapshot.now_s)
            for run in snapshot.runs
            if (job := jobs.get(run.start.job_id)) and (config := run.start.config)
        )
        for use in chain(snapshot.past_use, present) if books else ():
            if use.kind != NO_DEVICE and use.kind not in ledger.cluster.devices:
                continue
            held = Config(use.kind, (use.devices,))
            owner = JobState(Job("", use.start_s, (held,), use.user, use.team), -1, (held,))
            past = Run(0, owner, held, (), use.start_s)
            # Decayed usage is a sum over runs, so each can be told at its own time.
            for book in books:
                ledger.now_s = use.start_s
                book.run_opened(past)
                ledger.now_s = use.end_s
                book.run_closed(past)


def _saved(run: Run, stopping: bool) -> SavedRun:
    return SavedRun(start_of(run), run.start_s, stopping)


def _adopted(saved: SavedRun, state: JobState) -> Run:
    start = saved.start
    how = start.sample, start.batch_size, start.packed, start.route
    return Run(
        start.run_id, state, start.config, start.placement, saved.start_s, *how, launched=True
    )
