from collections.abc import Collection, Iterable
from dataclasses import replace
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from shunter.engine.availability import Availability
from shunter.engine.handover import Handover
from shunter.engine.lifecycle import Lifecycle, start_of
from shunter.engine.snapshot import Snapshot
from shunter.estimate.estimator import Estimator
from shunter.model.cluster import Cluster
from shunter.model.commands import Command, Stop
from shunter.model.events import (
    Event,
    HeldOutside,
    JobResubmitted,
    JobSubmitted,
    JobWithdrawn,
    LogRead,
    NodeDrained,
    NodeEvent,
    NodeFailed,
    NodeRecovered,
    NodeUndrained,
    RunCheckpointed,
    RunEnded,
    RunProgressed,
    RunsFound,
    RunStartedOver,
    TimeLimitChanged,
    TrafficObserved,
)
from shunter.model.job import Job
from shunter.model.reasons import Reason, WaitingForExit
from shunter.model.records import JobPreempted, JobRefused, PlanRejected, Record
from shunter.policy.base import Policy
from shunter.policy.fifo import Fifo
from shunter.policy.place.teams import Reclaimer
from shunter.state.checker import Checker
from shunter.state.draft import Draft, InvalidPlan
from shunter.state.entries import Run
from shunter.state.ledger import Ledger

if TYPE_CHECKING:
    from shunter.engine.network import NetworkControl


class Step(NamedTuple):
    """What one step of the engine gives its caller."""

    commands: list[Command]
    records: list[Record]
    wake_s: float
    """When to step again even without an event; infinite for never."""


class Engine:
    """The decision core that the simulator and every live back end drive.

    With `live`, an invalid plan is recorded and FIFO takes that pass. Otherwise it raises.
    """

    def __init__(
        self, cluster: Cluster, policy: type[Policy], estimator: Estimator, *, live: bool = False
    ) -> None:
        settings = estimator.settings
        self.ledger = Ledger(
            cluster, settings.routing, settings.teams, settings.placement, settings.has_caps
        )
        self._estimator = estimator
        estimator.history.by_script = policy.forecasts_by_script
        self._policy = policy(self.ledger, estimator)
        self._fallback = Fifo(self.ledger, estimator) if live else None
        self._checker = Checker(cluster, settings.routing, settings.teams)
        quotas = self.ledger.quotas
        self._reclaimer = Reclaimer(self._policy, quotas) if quotas else None
        self._network: NetworkControl | None = None
        if cluster.fabric:
            from shunter.engine import network

            self._network = network.NetworkControl(self._policy, self._checker)
        self._chooser = self._policy.chooser(self._network.sharing if self._network else None)
        self._draft = Draft(self.ledger)
        self._jobs = Lifecycle(self.ledger, estimator, self._checker)
        self._dispatcher = self._jobs.dispatcher
        self.availability = Availability(self.ledger, self._checker)
        self._handover = Handover(self.ledger, self._policy, self._jobs, self.availability)

    def snapshot(self) -> Snapshot:
        return self._handover.take()

    def restore(self, snapshot: Snapshot) -> list[JobRefused]:
        """Before the first step. Its runs must lie on this cluster; other jobs may not fit it."""
        self._draft.wake_at(self._draft.now_s)
        refused = self._handover.restore(snapshot)
        if self._network:
            self._network.adopt(each.start.run_id for each in snapshot.runs)
        return refused

    def refusal(self, job: Job) -> JobRefused | None:
        """What submitting the job would meet with. It changes nothing."""
        verdict = self._jobs.usable(job)
        return verdict if isinstance(verdict, JobRefused) else None

    def knows(self, run_id: int) -> bool:
        books = self.ledger.runs, self._dispatcher.leaving, self._jobs.unplaced
        return any(run_id in each for each in books)

    def hear(self, now_s: float, events: Iterable[Event]) -> list[bool]:
        """The first part of a step. Says of each event whether it calls for a pass."""
        self.ledger.now_s, self._jobs.records, self._jobs.withdrawn = now_s, [], {}
        return [self._apply(event) for event in events]

    def advise(self, now_s: float, events: Iterable[Event]) -> list[Command]:
        """In place of a step: what the policy would do now. Nothing is taken to be done."""
        self.hear(now_s, events)
        self._jobs.retry_due()
        self._policy.commit(None)
        draft = self._draft = Draft(self.ledger, self._chooser)
        try:
            self._fill(draft, self._policy)
            return [start_of(run) if starts else Stop(run.id) for run, starts, _ in draft.actions]
        except InvalidPlan:
            return []
        finally:
            draft.undo()

    def step(self, now_s: float, events: Iterable[Event]) -> Step:
        jobs, news = self._jobs, self.hear(now_s, events)
        if news and not any(news) and now_s < self._draft.wake_s and not jobs.backing_off:
            return Step(self._with_network([]), [], self._draft.wake_s)
        retry_s = jobs.retry_due() if jobs.backing_off else inf
        self._policy.commit(None)
        self._draft = self._plan()
        for run, starts, _ in self._draft.actions:
            if starts:
                self._dispatcher.start(run)
            else:
                self._dispatcher.stop(run)
                if run.launched:
                    jobs.records.append(JobPreempted(run.state.job.id))
        commands = self._with_network(self._dispatcher.flush(now_s))
        self._policy.commit(self._draft)
        return Step(commands, jobs.records, min(self._draft.wake_s, retry_s))

    @property
    def awaits_nodes(self) -> bool:
        """Whether every job left has no eligible node, so that an idle cluster is no fault."""
        return len(self._jobs.shut_out) == len(self.ledger.jobs) > 0

    def reserved_runs(self) -> Collection[Run]:
        """Those that start once some stopped runs have left their devices."""
        return self._dispatcher.reserved.values()

    def reasons(self) -> list[Reason]:
        """All that the last pass recorded."""
        return self._draft.reasons()

    def reason(self, job_id: str) -> Reason | None:
        """Why a job waits, as last recorded. None for one that runs or has ended."""
        state = self.ledger.jobs.get(job_id)
        if state is None:
            return None
        if state.run:
            blocker = None if state.run.launched else self._dispatcher.blocker(state.run)
            return WaitingForExit(blocker.state.job.id) if blocker else None
        return (
            self._jobs.shut_out.get(job_id)
            or self._jobs.backing_off.get(state)
            or (self.availability.obstacle(state.configs) if self.availability.drained else None)
            or self._draft.reason(state)
        )

    def _apply(self, event: Event) -> bool:
        """Says whether the policy should take another look."""
        match event:
            case JobSubmitted():
                self._jobs.admit(event.job)
            case RunEnded():
                if self._network:
                    self._network.forget(event.run_id)
                self._jobs.end(event)
            case RunProgressed() | LogRead():
                return self._note_progress(event) and self._policy.replans_on_progress
            case RunStartedOver():
                self._note_start_over(event)
            case TimeLimitChanged():
                if run := self.ledger.runs.get(event.run_id):
                    run.state.job = replace(run.state.job, time_limit_s=event.time_limit_s)
                    for listener in self.ledger.listeners:
                        listener.limit_changed(run)
            case RunCheckpointed():
                if run := self.ledger.runs.get(event.run_id):
                    run.state.checkpointed_s = self.ledger.now_s
                return False
            case TrafficObserved():
                if self.ledger.cluster.fabric and (run := self.ledger.runs.get(event.run_id)):
                    self._estimator.traffic.observed(run.state.job, run.config, event.traffic)
                    if self._network:
                        self._network.observe(run, event)
                return False
            case JobResubmitted():
                self._jobs.admit(event.job, event)
            case RunsFound():
                self._handover.adopt(event.runs)
                if self._network:
                    self._network.adopt(each.start.run_id for each in event.runs)
            case JobWithdrawn():
                self._jobs.withdraw(event.job_id)
            case _:
                self._change_node(event)
        return True

    def _with_network(self, commands: list[Command]) -> list[Command]:
        leaving = self._dispatcher.leaving.values()
        return [*commands, *self._network.follow(commands, leaving)] if self._network else commands

    def _plan(self) -> Draft:
        try:
            return self._checked_draft(self._policy)
        except InvalidPlan as error:
            if not self._fallback:
                raise
            self._jobs.records.append(PlanRejected(str(error)))
            return self._checked_draft(self._fallback)

    def _checked_draft(self, policy: Policy) -> Draft:
        draft = Draft(self.ledger, self._chooser)
        try:
            self._fill(draft, policy)
            self._checker.accept(draft.actions)
        except InvalidPlan:
            draft.undo()
            raise
        return draft

    def _fill(self, draft: Draft, policy: Policy) -> None:
        policy.plan(draft)
        if self._reclaimer:
            self._reclaimer.plan(draft)

    def _note_progress(self, event: RunProgressed | LogRead) -> bool:
        if not ((run := self.ledger.runs.get(event.run_id)) and run.sample is None):
            return False
        estimator = self._estimator
        self._time_restart(run, event)
        is_news = isinstance(event, LogRead) and estimator.read_log(run, event)
        run.state.done, run.done_per_s = event.done, event.done_per_s
        run.reported_s = None if event.done is None else self.ledger.now_s
        if is_news or (isinstance(event, RunProgressed) and estimator.observed(run, event)):
            self._tell_listeners(run)
            return True
        return False

    def _time_restart(self, run: Run, report: RunProgressed | LogRead) -> None:
        began_at, run.began_at, job = run.began_at, None, run.state.job
        if began_at is not None and report.done is not None and report.done_per_s and job.resumes:
            # Work that it does again counts too, so this may be less than nothing.
            worked_s = (report.done - began_at) / report.done_per_s
            held_s, is_first = self.ledger.now_s - run.start_s, run.state.runs == 1
            self._estimator.restarts.observe(job, held_s, worked_s, is_first_run=is_first)

    def _note_start_over(self, event: RunStartedOver) -> None:
        if run := self.ledger.runs.get(event.run_id):
            state = run.state
            state.job = replace(state.job, starts_over=True)
            state.served_s, state.served_on = 0.0, {}
            self._tell_listeners(run)

    def _tell_listeners(self, run: Run) -> None:
        for listener in self.ledger.listeners:
            listener.run_reported(run)

    def _change_node(self, event: NodeEvent) -> None:
        node, nodes, evict = event.node, self.availability, self._jobs.evict
        match event:
            case NodeFailed():
                nodes.set_failed(node, True)
                evict(lambda run: node in dict(run.placement))
            case NodeRecovered():
                nodes.set_failed(node, False)
            case NodeDrained():
                nodes.set_drained(node, True)
                evict(lambda run: not run.launched and node in dict(run.placement))
            case NodeUndrained():
                nodes.set_drained(node, False)
            case HeldOutside(devices=taken):
                nodes.hold(event)
                evict(lambda run: not run.launched and _uses_any(run, node, taken))


def _uses_any(run: Run, node: int, devices: frozenset[int]) -> bool:
    return not devices.isdisjoint(dict(run.placement).get(node, ()))
