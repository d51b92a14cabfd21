from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from math import inf
from typing import NamedTuple

from shunter.model.cluster import Placement
from shunter.model.job import Config
from shunter.model.reasons import QuotaReason, Reason, WaitingForMinRun
from shunter.state.capacity import NodeFilter
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger


class InvalidPlan(Exception):
    """A policy asked for something that breaks a rule."""


class Action(NamedTuple):
    """One start or stop in a draft."""

    run: Run
    starts: bool
    before: tuple[float, Mapping[str, float], float] | None = None
    """What a stop changed of its job: the time served, that by kind, and since when it waits."""


Chooser = Callable[["Draft", JobState, Config, NodeFilter | None], Placement | None]
"""Picks among placements by what one job sends, and may have the job wait instead."""


class Draft:
    """One pass of a policy: the starts and stops that it wants, all of which can be undone."""

    def __init__(self, ledger: Ledger, chooser: Chooser | None = None) -> None:
        self._chooser = chooser
        self._ledger = ledger
        self.now_s = ledger.now_s
        self.capacity = ledger.capacity
        self.quotas = ledger.quotas
        self.runs = ledger.runs.values()
        self.actions: list[Action] = []
        self.memo: object = None
        """What the policy wants to remember of this pass, should it be committed."""
        self._wake_s = inf
        self._again = False
        self._met: dict[str, QuotaReason] = {}
        """By team. It speaks for jobs whose obstacle went away after their turn."""
        self._reasons: dict[str | tuple[str] | Config | None, Reason] = {}
        """By job id, by team alone in a tuple, by configuration, or for all the rest."""

    def find(
        self, state: JobState, config: Config, allowed: NodeFilter | None = None
    ) -> Placement | None:
        """Where this job should go now, if anywhere."""
        if self.quotas and self.quotas.obstacle(state.job, config):
            return None
        if self._ledger.reservations and (barred := self.barred(state)):
            allowed = _off(barred, allowed)
        if self._chooser:
            return self._chooser(self, state, config, allowed)
        return self.capacity.find(config, allowed)

    def barred(self, state: JobState) -> int:
        """A mask of the nodes that the site has reserved for others within the job's limit."""
        reserved = self._ledger.reservations
        return reserved.barred(state, self.now_s) if reserved else 0

    def over_quota(self, state: JobState, options: Iterable[Config]) -> QuotaReason | None:
        """The first option's obstacle, if quotas forbid them all."""
        if not self.quotas:
            return None
        obstacles = [self.quotas.obstacle(state.job, config) for config in options]
        if not (obstacles and obstacles[0] and all(obstacles)):
            return None
        self._met[state.job.team] = obstacles[0]
        return obstacles[0]

    def start(
        self,
        state: JobState,
        config: Config,
        placement: Placement,
        sample: float | None = None,
        batch_size: int | None = None,
        packed: bool = False,
    ) -> Run:
        """Without a batch size, the job keeps the one that it declared."""
        ledger = self._ledger
        # These two would corrupt the ledger before the checker saw them.
        if state.job.id not in ledger.waiting:
            raise InvalidPlan(f"job {state.job.id} is not waiting")
        nodes = ledger.cluster.nodes
        for node, devices in placement:
            if not 0 <= node < len(nodes) or not all(
                0 <= device < len(nodes[node].devices) for device in devices
            ):
                raise InvalidPlan(f"job {state.job.id} is placed on a device that does not exist")
        batch_size = batch_size or state.job.batch_size
        run = Run(
            ledger.next_run_id, state, config, placement, self.now_s, sample, batch_size, packed
        )
        run.route = ledger.router(run)
        ledger.next_run_id += 1
        ledger.dequeue(state)
        ledger.open(run)
        self.actions.append(Action(run, True))
        return run

    def stop(self, run: Run) -> None:
        """Preempt a run. Its job waits again, and its devices can be given away in this draft."""
        if run.id not in self._ledger.runs:
            raise InvalidPlan(f"job {run.state.job.id} is not running")
        state = run.state
        before = state.served_s, state.served_on, state.waiting_since_s
        self.actions.append(Action(run, False, before))
        self._ledger.close(run)
        self._ledger.enqueue(state)

    def mark(self) -> int:
        return len(self.actions)

    def undo(self, mark: int = 0) -> None:
        """Take back every action since `mark`."""
        while len(self.actions) > mark:
            run, _, before = self.actions.pop()
            state = run.state
            if before:
                self._ledger.dequeue(state)
                state.served_s, state.served_on, state.waiting_since_s = before
                self._ledger.open(run)
            else:
                self._ledger.close(run)
                self._ledger.enqueue(state)
                self._ledger.next_run_id = run.id

    def wake_at(self, time_s: float) -> None:
        """Ask for another pass then, even if nothing happens."""
        if time_s > self.now_s:
            self._wake_s = min(self._wake_s, time_s)
        else:
            self._again = True

    @property
    def wake_s(self) -> float:
        return self.now_s if self._again else self._wake_s

    def drop_if_futile(self) -> None:
        """Undo actions that together leave every job as it ran, and the pass that they ask for."""
        change = Counter[object]()
        for run, starts, _ in self.actions:
            change[run.state, run.option, run.placement, run.sample] += 1 if starts else -1
        if self.actions and not any(change.values()):
            self.undo()
            self._again = False

    def decline(self, state: JobState, config: Config, reason: Reason) -> None:
        """Record why a job waits. It also speaks for unvisited jobs with that configuration."""
        self._reasons[state.job.id] = self._reasons[config] = reason

    def decline_job(self, state: JobState, reason: Reason) -> None:
        """Record a reason that holds for this job alone."""
        self._reasons[state.job.id] = reason

    def decline_shape(self, config: Config, reason: Reason) -> None:
        """Record one reason for all the jobs that wait for a configuration."""
        self._reasons[config] = reason

    def decline_team(self, team: str, reason: Reason) -> None:
        self._reasons[(team,)] = reason

    def decline_rest(self, reason: Reason) -> None:
        self._reasons[None] = reason

    def reasons(self) -> list[Reason]:
        return list(self._reasons.values())

    def reason(self, state: JobState) -> Reason | None:
        # Reasons recorded by configuration know no teams, so a quota speaks before them.
        if not isinstance(self._reasons.get(state.job.id), WaitingForMinRun) and (
            obstacle := self.over_quota(state, state.configs)
        ):
            return obstacle
        keys = (state.job.id, (state.job.team,), None, *state.configs)
        recorded = (self._reasons[key] for key in keys if key in self._reasons)
        return next(recorded, self._met.get(state.job.team))


def _off(barred: int, allowed: NodeFilter | None) -> NodeFilter:
    return lambda node, count: not barred >> node & 1 and (not allowed or allowed(node, count))
