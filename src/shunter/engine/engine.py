"""The decision core that the simulator and every live back end drive."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from itertools import count
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from shunter.engine.dispatch import Dispatcher
from shunter.estimate.estimator import Estimator
from shunter.estimate.sampling import Sample
from shunter.model.cluster import Cluster
from shunter.model.commands import Command
from shunter.model.events import (
    Event,
    JobSubmitted,
    NodeFailed,
    NodeRecovered,
    Outcome,
    RunCheckpointed,
    RunEnded,
    RunProgressed,
    TrafficObserved,
)
from shunter.model.job import Config, Job
from shunter.model.reasons import BackingOff, NoEligibleNode, Reason, WaitingForExit
from shunter.model.records import (
    JobFailed,
    JobFinished,
    JobPreempted,
    JobRefused,
    PlanRejected,
    Record,
)
from shunter.policy.base import Policy
from shunter.policy.fifo import Fifo
from shunter.policy.place.reclaim import Reclaimer
from shunter.state.checker import Checker
from shunter.state.draft import Draft, InvalidPlan
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger

if TYPE_CHECKING:
    from shunter.engine.network import NetworkControl

_LONGEST_BACK_OFF_S = 300.0


class Step(NamedTuple):
    commands: list[Command]
    records: list[Record]
    wake_s: float
    """When to step again even without an event; infinite for never."""


class Engine:
    """With `live`, an invalid plan is recorded and FIFO takes that pass. Otherwise it raises."""

    def __init__(
        self, cluster: Cluster, policy: type[Policy], estimator: Estimator, *, live: bool = False
    ) -> None:
        settings = estimator.settings
        self.ledger = Ledger(cluster, settings.routing, settings.teams)
        self._estimator = estimator
        self._policy = policy(self.ledger, estimator)
        self._fallback = Fifo(self.ledger, estimator) if live else None
        self._checker = Checker(cluster, settings.routing, settings.teams)
        quotas = self.ledger.quotas
        self._reclaimer = Reclaimer(self._policy, quotas) if quotas else None
        self._network: NetworkControl | None = None
        if cluster.fabric:
            from shunter.engine import network

            interleave = policy.interleaves if settings.interleave is None else settings.interleave
            self._network = network.NetworkControl(self.ledger, estimator, interleave)
        self._chooser = self._policy.chooser(self._network.chooser if self._network else None)
        self._dispatcher = Dispatcher()
        self._draft = Draft(self.ledger)
        self._backing_off: dict[JobState, BackingOff] = {}
        self._shut_out: dict[str, NoEligibleNode] = {}
        self._orders = count()
        self._records: list[Record] = []
        self._hostable = lru_cache(maxsize=4096)(self._find_hostable)

    def step(self, now_s: float, events: Iterable[Event]) -> Step:
        self.ledger.now_s = now_s
        self._records = []
        news = [self._apply(event) for event in events]
        if news and not any(news) and now_s < self._draft.wake_s and not self._backing_off:
            return Step(self._with_phases([]), [], self._draft.wake_s)
        retry_s = self._retry_due() if self._backing_off else inf
        self._draft = self._plan()
        for run, starts, _ in self._draft.actions:
            if starts:
                self._dispatcher.start(run)
            else:
                self._dispatcher.stop(run)
                if run.launched:
                    self._records.append(JobPreempted(run.state.job.id))
        commands = self._with_phases(self._dispatcher.flush(now_s))
        return Step(commands, self._records, min(self._draft.wake_s, retry_s))

    @property
    def awaits_nodes(self) -> bool:
        """Whether every job left has no eligible node, so that an idle cluster is no fault."""
        return len(self._shut_out) == len(self.ledger.jobs) > 0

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
            self._shut_out.get(job_id) or self._backing_off.get(state) or self._draft.reason(state)
        )

    def _apply(self, event: Event) -> bool:
        """Says whether the policy should take another look."""
        match event:
            case JobSubmitted():
                self._admit(event.job)
            case RunEnded():
                self._end(event)
            case RunProgressed():
                return self._hear(event) and self._policy.replans_on_progress
            case RunCheckpointed():
                if run := self.ledger.runs.get(event.run_id):
                    run.state.checkpointed_s = self.ledger.now_s
                return False
            case TrafficObserved():
                if self._network:
                    self._network.observe(event)
                return False
            case NodeFailed():
                self._fail_node(event.node)
            case NodeRecovered():
                self._checker.failed_nodes.discard(event.node)
                self.ledger.capacity.set_health(event.node, True)
        return True

    def _with_phases(self, commands: list[Command]) -> list[Command]:
        return [*commands, *self._network.phases(commands)] if self._network else commands

    def _plan(self) -> Draft:
        try:
            return self._checked_draft(self._policy)
        except InvalidPlan as error:
            if not self._fallback:
                raise
            self._records.append(PlanRejected(str(error)))
            return self._checked_draft(self._fallback)

    def _checked_draft(self, policy: Policy) -> Draft:
        draft = Draft(self.ledger, self._chooser)
        try:
            policy.plan(draft)
            if self._reclaimer:
                self._reclaimer.plan(draft)
            self._checker.accept(draft.actions)
        except InvalidPlan:
            draft.undo()
            raise
        return draft

    def _find_hostable(self, configs: tuple[Config, ...]) -> tuple[Config, ...]:
        return tuple(filter(self.ledger.cluster.can_host, configs))

    def _admit(self, job: Job) -> None:
        if job.id in self.ledger.jobs and job.id not in self._shut_out:
            return
        if self._shut_out.pop(job.id, None):
            # Its back end sends it again when the nodes that it may use have changed.
            del self.ledger.jobs[job.id]
        configs, obstacle = self._hostable(job.configs), None
        if quotas := self.ledger.quotas:
            team = job.team or self._estimator.settings.teams.team_of_user.get(job.user, "")
            job = replace(job, team=team)
            obstacles = {config: quotas.lasting_obstacle(job, config) for config in configs}
            configs = tuple(config for config in configs if not obstacles[config])
            obstacle = next(iter(obstacles.values()), None)
        if configs:
            state = self.ledger.jobs[job.id] = JobState(job, next(self._orders), configs)
            state.waiting_since_s = self.ledger.now_s
            self.ledger.enqueue(state)
        elif not obstacle and (
            configs := tuple(filter(self.ledger.cluster.is_large_enough, job.configs))
        ):
            self.ledger.jobs[job.id] = JobState(job, next(self._orders), configs)
            self._shut_out[job.id] = NoEligibleNode(configs[0].eligible.cause)
        else:
            self._records.append(JobRefused(job.id, obstacle))

    def _hear(self, event: RunProgressed) -> bool:
        if (run := self.ledger.runs.get(event.run_id)) and run.sample is None:
            run.state.done = event.done
            run.reported_s, run.done_per_s = self.ledger.now_s, event.done_per_s
            if self._estimator.observed(run, event):
                for listener in self.ledger.listeners:
                    listener.run_reported(run)
                return True
        return False

    def _end(self, event: RunEnded) -> None:
        if self._network:
            self._network.ended(event.run_id)
        if run := self._dispatcher.leaving.pop(event.run_id, None):
            # Whatever its exit status, a run that was told to stop has not finished its job.
            self._note_progress(run.state, event)
        elif run := self.ledger.runs.get(event.run_id):
            if event.outcome is Outcome.NOT_STARTED and run.packed and run.partner:
                self._estimator.pairs.failed(run.state.job, run.partner.state.job, run.config.kind)
            self._checker.release(run)
            self.ledger.close(run)
            self._note_progress(run.state, event)
            self._settle(run, event)

    def _note_progress(self, state: JobState, event: RunEnded) -> None:
        if event.outcome is Outcome.LOST and not state.job.preemptible:
            state.served_s = 0.0
        if event.done is not None:
            state.done = event.done
            if state.job.id in self.ledger.waiting:
                # Its place in the policy's queue may depend on the work that is left.
                self.ledger.dequeue(state)
                self.ledger.enqueue(state)

    def _settle(self, run: Run, event: RunEnded) -> None:
        """Decide what becomes of a job whose run ended by itself."""
        state, job, outcome = run.state, run.state.job, event.outcome
        if outcome is Outcome.NOT_STARTED:
            state.refusals += 1
            delay_s = min(2.0 ** min(state.refusals, 16), _LONGEST_BACK_OFF_S)
            self._backing_off[state] = BackingOff(event.error, self.ledger.now_s + delay_s)
            return
        state.refusals = 0
        if outcome in (Outcome.LOST, Outcome.STOPPED):
            self.ledger.enqueue(state)
        elif run.sample is not None and (event.done or 0.0) < 1:
            if outcome is Outcome.COMPLETED and event.measured_s is not None:
                self._estimator.sampled(job, run.config, Sample(run.sample, event.measured_s))
            else:
                self._estimator.sample_failed(job, run.config.kind)
            self.ledger.enqueue(state)
        else:
            if outcome is Outcome.COMPLETED:
                self._estimator.finished(job, state.served_s)
                self._records.append(JobFinished(job.id))
            else:
                self._records.append(JobFailed(job.id, event.error))
            self._estimator.forget(job)
            del self.ledger.jobs[job.id]

    def _fail_node(self, node: int) -> None:
        self._checker.failed_nodes.add(node)
        self.ledger.capacity.set_health(node, False)
        for run in [run for run in self.ledger.runs.values() if node in dict(run.placement)]:
            self._checker.release(run)
            self.ledger.close(run)
            self._dispatcher.stop(run)
            self.ledger.enqueue(run.state)

    def _retry_due(self) -> float:
        for state, reason in list(self._backing_off.items()):
            if reason.retry_s <= self.ledger.now_s:
                del self._backing_off[state]
                self.ledger.enqueue(state)
        return min((reason.retry_s for reason in self._backing_off.values()), default=inf)
