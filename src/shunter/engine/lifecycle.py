"""How jobs enter and leave the ledger, how their runs are launched, and what follows their end."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from itertools import count
from math import inf
from weakref import WeakValueDictionary

from shunter.estimate.estimator import Estimator
from shunter.estimate.sampling import Sample
from shunter.model.commands import Command, Start, Stop
from shunter.model.events import JobResubmitted, Outcome, RunEnded
from shunter.model.fabric import Route
from shunter.model.job import Config, Job
from shunter.model.reasons import BackingOff, NoEligibleNode
from shunter.model.records import JobFailed, JobFinished, JobRefused, Record
from shunter.state.checker import Checker
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger

_LONGEST_BACK_OFF_S = 300.0


class Dispatcher:
    """Turns accepted actions into commands, holding each start until its devices are free."""

    def __init__(self) -> None:
        self.leaving: dict[int, Run] = {}
        """Stopped runs whose exit is not yet confirmed."""
        self.reserved: dict[int, Run] = {}
        self._commands: list[Command] = []

    def start(self, run: Run) -> None:
        self.reserved[run.id] = run

    def stop(self, run: Run) -> None:
        if run.launched:
            self.leaving[run.id] = run
            self._commands.append(Stop(run.id))
        else:
            del self.reserved[run.id]

    def blocker(self, run: Run) -> Run | None:
        """A stopped run that must leave before this one can be launched."""
        return next((other for other in self.leaving.values() if _collide(run, other)), None)

    def flush(self, now_s: float) -> list[Command]:
        commands, self._commands = self._commands, []
        for run in list(self.reserved.values()):
            if not self.leaving or not self.blocker(run):
                del self.reserved[run.id]
                run.launched, run.start_s = True, now_s
                run.began_at = run.state.done if run.state.runs else 0.0
                run.state.runs += 1
                commands.append(start_of(run))
        return commands


def start_of(run: Run) -> Start:
    where = run.config, run.placement, run.batch_size
    return Start(run.id, run.state.job.id, *where, run.sample, run.packed, run.route)


def _collide(run: Run, other: Run) -> bool:
    if run.state.job.id == other.state.job.id or _needs_its_links(run.route, other.route):
        return True
    ours, theirs = run.config, other.config
    share_host = (ours.cpu_milli and theirs.cpu_milli) or (ours.memory_mib and theirs.memory_mib)
    held = dict(other.placement)
    return any(
        node in held and (share_host or not set(devices).isdisjoint(held[node]))
        for node, devices in run.placement
    )


def _needs_its_links(route: Route | None, other: Route | None) -> bool:
    if not (route and other and route.exclusive):
        return False
    switches = {circuit.switch for circuit in route.circuits}
    return not set(route.links).isdisjoint(other.links) or any(
        circuit.switch in switches for circuit in other.circuits
    )


class Lifecycle:
    """Admits jobs to the ledger, and decides what becomes of each when its run ends."""

    def __init__(self, ledger: Ledger, estimator: Estimator, checker: Checker) -> None:
        self.records: list[Record] = []
        self.backing_off: dict[JobState, BackingOff] = {}
        self.shut_out: dict[str, NoEligibleNode] = {}
        self.unplaced: dict[int, Run] = {}
        """Runs on no known node. Policies do not see them, but their ends are learned from."""
        self.dispatcher = Dispatcher()
        self._ledger, self._estimator, self._checker = ledger, estimator, checker
        self._orders = count()
        self.withdrawn: dict[tuple[str, float], int] = {}
        """In this step. A job that comes straight back, with another request, keeps its place."""
        self._hostable = lru_cache(maxsize=4096)(self._find_hostable)
        self._departed: WeakValueDictionary[str, JobState] = WeakValueDictionary()
        """A policy or a leaving run may still hold these, so a job that returns gets its own."""

    def usable(self, job: Job) -> tuple[Config, ...] | JobRefused:
        """The configurations that could ever start, were their nodes eligible."""
        configs = self._hostable(job.configs)
        if configs and (quotas := self._ledger.quotas):
            obstacles = {config: quotas.lasting_obstacle(job, config) for config in configs}
            admitted = tuple(config for config in configs if not obstacles[config])
            return admitted or JobRefused(job.id, obstacles[configs[0]])
        configs = configs or tuple(filter(self._ledger.cluster.is_large_enough, job.configs))
        return configs or JobRefused(job.id)

    def admit(self, job: Job, past: JobResubmitted | None = None) -> None:
        ledger = self._ledger
        if job.id in ledger.jobs and job.id not in self.shut_out:
            return
        if self.shut_out.pop(job.id, None):
            # Its back end sends it again when the nodes that it may use have changed.
            del ledger.jobs[job.id]
        if ledger.quotas and not job.team:
            job = replace(job, team=self._estimator.settings.teams.team_of_user.get(job.user, ""))
        configs = self.usable(job)
        if isinstance(configs, JobRefused):
            self.records.append(configs)
            return
        state = self.enter(job, configs)
        if past:
            state.runs, state.served_s, state.done = past.runs, past.served_s, past.done
            state.waiting_since_s = past.waiting_since_s or ledger.now_s
        self.offer(state)

    def enter(self, job: Job, configs: tuple[Config, ...]) -> JobState:
        """List a job, which as yet neither waits nor runs."""
        order = self.withdrawn.pop((job.id, job.submit_s), None)
        order = next(self._orders) if order is None else order
        state = JobState(job, order, configs, waiting_since_s=self._ledger.now_s)
        if self._departed and (earlier := self._departed.pop(job.id, None)):
            for name in JobState.__dataclass_fields__:
                setattr(earlier, name, getattr(state, name))
            state = earlier
        self._ledger.jobs[job.id] = state
        self._estimator.users.add(job.user)
        return state

    def offer(self, state: JobState) -> None:
        if self._hostable(state.job.configs):
            self._ledger.enqueue(state)
        else:
            self.shut_out[state.job.id] = NoEligibleNode(state.configs[0].eligible.cause)

    def adopt(self, run: Run) -> None:
        """Give a waiting job a run that no plan of this engine started."""
        self._ledger.dequeue(run.state)
        self._checker.book(run, 1)
        self._ledger.open(run)

    def withdraw(self, job_id: str) -> None:
        if state := self._ledger.jobs.get(job_id):
            if run := state.run:
                self._close(run)
                self.dispatcher.stop(run)
            self._unqueue(state)
            self._remove(state)
            self.withdrawn[job_id, state.job.submit_s] = state.order
        for run in [run for run in self.unplaced.values() if run.state.job.id == job_id]:
            self.dispatcher.stop(self.unplaced.pop(run.id))

    def disregard(self, job_id: str, run_id: int) -> None:
        """Drop a job and its run without a word to either, as they are about to be told anew."""
        self.dispatcher.leaving.pop(run_id, None)
        self.unplaced.pop(run_id, None)
        if state := self._ledger.jobs.get(job_id):
            if state.run:
                self._close(state.run)
            self._unqueue(state)
            del self._ledger.jobs[job_id]

    def evict(self, chosen: Callable[[Run], bool]) -> None:
        """Stop runs without a plan. Their jobs wait again."""
        for run in list(filter(chosen, self._ledger.runs.values())):
            self._close(run)
            self.dispatcher.stop(run)
            self._ledger.enqueue(run.state)

    def end(self, event: RunEnded) -> None:
        if run := self.dispatcher.leaving.pop(event.run_id, None):
            # Whatever its exit status, a run that was told to stop has not finished its job.
            self._note_progress(run.state, event)
        elif run := self._ledger.runs.get(event.run_id):
            if event.outcome is Outcome.NOT_STARTED and run.packed and run.partner:
                self._estimator.pairs.failed(run.state.job, run.partner.state.job, run.config.kind)
            self._close(run)
            self._correct_time(run, event)
            self._note_progress(run.state, event)
            self._settle(run, event)
        elif (run := self.unplaced.pop(event.run_id, None)) and event.ran_s:
            if event.outcome is Outcome.COMPLETED:
                self._estimator.finished(run.state.job, event.ran_s, {run.config.kind: event.ran_s})
            elif event.outcome is Outcome.FAILED:
                self._estimator.ended(run.state.job, event.ran_s, False)

    def retry_due(self) -> float:
        """Queue the jobs that have backed off for long enough, and say when the next will have."""
        for state, reason in list(self.backing_off.items()):
            if reason.retry_s <= self._ledger.now_s:
                del self.backing_off[state]
                self._ledger.enqueue(state)
        return min((reason.retry_s for reason in self.backing_off.values()), default=inf)

    def _find_hostable(self, configs: tuple[Config, ...]) -> tuple[Config, ...]:
        return tuple(filter(self._ledger.cluster.can_host, configs))

    def _close(self, run: Run) -> None:
        self._checker.book(run, -1)
        self._ledger.close(run)

    def _unqueue(self, state: JobState) -> None:
        if state.job.id in self._ledger.waiting:
            self._ledger.dequeue(state)
        self.shut_out.pop(state.job.id, None)
        self.backing_off.pop(state, None)
        self._departed[state.job.id] = state

    def _correct_time(self, run: Run, event: RunEnded) -> None:
        """The delay of the news is no part of a duration."""
        if event.ran_s and run.launched and run.keeps_work:
            state, kind = run.state, run.config.kind
            late_s = self._ledger.now_s - run.start_s - event.ran_s
            state.served_s -= late_s
            if kind in state.served_on:
                state.served_on = {**state.served_on, kind: state.served_on[kind] - late_s}

    def _remove(self, state: JobState) -> None:
        self._estimator.forget(state.job)
        del self._ledger.jobs[state.job.id]

    def _note_progress(self, state: JobState, event: RunEnded) -> None:
        if (state.job.starts_over and event.outcome in (Outcome.LOST, Outcome.STOPPED)) or (
            event.outcome is Outcome.LOST and not state.job.preemptible
        ):
            state.served_s, state.served_on, state.done = 0.0, {}, None
        if event.done is not None:
            state.done = event.done
            if self._ledger.waiting.get(state.job.id) is state:
                # Its place in the policy's queue may depend on the work that is left.
                self._ledger.dequeue(state)
                self._ledger.enqueue(state)

    def _settle(self, run: Run, event: RunEnded) -> None:
        """Decide what becomes of a job whose run ended by itself."""
        state, job, outcome = run.state, run.state.job, event.outcome
        if outcome is Outcome.NOT_STARTED:
            state.refusals += 1
            delay_s = min(2.0 ** min(state.refusals, 16), _LONGEST_BACK_OFF_S)
            self.backing_off[state] = BackingOff(event.error, self._ledger.now_s + delay_s)
            return
        state.refusals = 0
        if outcome in (Outcome.LOST, Outcome.STOPPED):
            self._ledger.enqueue(state)
        elif run.sample is not None and (event.done or 0.0) < 1:
            if outcome is Outcome.COMPLETED and event.measured_s is not None:
                self._estimator.sampled(job, run.config, Sample(run.sample, event.measured_s))
            else:
                self._estimator.sample_failed(job, run.config.kind)
            self._ledger.enqueue(state)
        elif outcome is Outcome.COMPLETED:
            self._estimator.finished(job, state.served_s, state.served_on)
            self.records.append(JobFinished(job.id))
            self._remove(state)
        else:
            if state.served_s:
                self._estimator.ended(job, state.served_s, False, state.served_on)
            self.records.append(JobFailed(job.id, event.error))
            self._departed[job.id] = state
            self._remove(state)
