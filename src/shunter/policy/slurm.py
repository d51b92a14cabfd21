"""Slurm as a site has set it up: its main scheduler at every event, and backfill now and then."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate
from math import inf
from operator import or_
from typing import NamedTuple

from shunter.estimate.estimator import Estimator
from shunter.model.cluster import Placement
from shunter.model.job import Config, Job
from shunter.model.reasons import Behind
from shunter.model.site_rules import DAY_S, FAIR_SHARE, Partition
from shunter.policy.base import Holding, Options
from shunter.policy.indexes import BacklogGroup
from shunter.policy.order.multifactor import Multifactor
from shunter.policy.place.calendar import NodeCalendar
from shunter.policy.queueing import QueueingPolicy, Rank
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger

_UNLIMITED_S = 365 * DAY_S
"""For which Slurm expects a job without a time limit to run."""
_WHOLE_CLUSTER = Partition(-1)
_MOST_PASSED = 100
"""Slurm's default_queue_depth. Backfill looks at the rest."""
_TICK_S = 0.99
"""The controller looks every second whether a pass has been asked for.

A log rounds times down, so the pass most likely came before the next second's submissions.
"""


class _Timers(NamedTuple):
    """When Slurm's two schedulers next run."""

    main_s: float = inf
    """Infinite until an event has asked for it."""
    backfill_s: float = -inf
    last_main_s: float = -inf
    has_news: bool = False
    """Whether anything has happened since the last backfill."""


class Slurm(QueueingPolicy):
    """It knows no speeds and makes no forecasts. Without a site's settings it is fair share."""

    def __init__(self, ledger: Ledger, estimator: Estimator) -> None:
        super().__init__(ledger, estimator)
        site = ledger.cluster.rules
        self._rules, self._partitions = site.scheduler or FAIR_SHARE, site.partitions
        self._priorities = Multifactor(ledger.cluster, self._rules)
        self._timers = _Timers()
        self._every_node = ledger.cluster.every_node
        weights = {**site.node_weights}
        weights[1] = weights.get(1, 0) | self._every_node & ~sum(weights.values())
        self._lightest = list(
            accumulate((weights[it] for it in sorted(weights) if weights[it]), or_)
        )

    def options(self, state: JobState) -> Options:
        return state.configs

    def length_s(self, state: JobState, config: Config) -> float:
        limit_s = state.job.time_limit_s or _UNLIMITED_S
        return max(limit_s - state.served_by(self.ledger.now_s), 0.0)

    def rank(self, group: BacklogGroup, state: JobState) -> Rank:
        job = state.job
        priority = self._priorities.priority(job, group.options[0], self.ledger.now_s)
        return -group.priority, -self._partition(job).tier, -priority

    def plan(self, draft: Draft) -> None:
        rules, now_s, (main_s, backfill_s, last_s, has_news) = (
            self._rules,
            draft.now_s,
            self._timers,
        )
        if has_news and now_s > backfill_s:
            # It ran then, and found nothing to start.
            backfill_s += rules.backfill_interval_s
        if main_s == inf:
            main_s = (
                max(now_s + _TICK_S, last_s + rules.batch_delay_s) if rules.batch_delay_s else now_s
            )
        is_main_due, is_backfill_due = now_s >= main_s, now_s >= backfill_s
        if not self.anything_could_start(draft):
            main_s, last_s = inf, main_s
        else:
            if is_main_due:
                self._start_in_order(draft)
                main_s, last_s = inf, now_s
            draft.wake_at(main_s)
            if rules.backfill and self.anything_could_start(draft):
                if is_backfill_due:
                    calendar = NodeCalendar(self, draft, rules, partial(self._start, draft))
                    calendar.serve(self.backlog.in_order(self.rank))
                else:
                    draft.wake_at(backfill_s)
        backfill_s = now_s + rules.backfill_interval_s if is_backfill_due else backfill_s
        draft.memo = _Timers(main_s, backfill_s, min(last_s, now_s + _TICK_S), not is_backfill_due)

    def commit(self, draft: Draft | None) -> None:
        if draft and isinstance(draft.memo, _Timers):
            self._timers = draft.memo

    def job_queued(self, state: JobState) -> None:
        self._priorities.admit(state.job)

    def run_opened(self, run: Run) -> None:
        self._priorities.charge(run.state.job, run.config, 1, self.ledger.now_s)

    def run_closed(self, run: Run) -> None:
        self._priorities.charge(run.state.job, run.config, -1, self.ledger.now_s)

    def recall(self, past: Iterable[Holding]) -> None:
        for (team, user), config, start_s, end_s in past:
            self._priorities.charge(job := Job("", start_s, (), user, team), config, 1, start_s)
            self._priorities.charge(job, config, -1, end_s)

    def _partition(self, job: Job) -> Partition:
        return self._partitions.get(job.standing.partition, _WHOLE_CLUSTER)

    def _start_in_order(self, draft: Draft) -> None:
        """A job that finds no room closes its partition's nodes to all later jobs."""
        closed, passed, skipped = 0, set[BacklogGroup](), 0
        for state, group in self.backlog.in_order(self.rank, passed):
            if not self._every_node & ~closed or skipped == _MOST_PASSED:
                return
            if self._start(draft, state, group.options, closed):
                continue
            if not closed and self.evict_for(draft, state, group.options):
                continue
            if draft.over_quota(state, group.options):
                passed.add(group)
            elif self._lacks_nodes(draft, state):
                # A shorter job of its group may end before a reservation.
                skipped += 1
            else:
                passed.add(group)
                if not closed:
                    draft.decline_rest(Behind(state.job.id))
                closed |= self._partition(state.job).nodes

    def _lacks_nodes(self, draft: Draft, state: JobState) -> bool:
        """Whether it could not start even if no job ran."""
        ledger, closed = self.ledger, draft.capacity.unhealthy | draft.barred(state)
        return bool(closed) and not any(
            ledger.cluster.can_host(it.off(closed)) for it in state.configs
        )

    def _start(self, draft: Draft, state: JobState, options: Options, closed: int) -> bool:
        for nodes in self._lightest:
            if fits := list(self._fits(draft, state, options, nodes & ~closed)):
                draft.start(
                    state, *min(fits, key=lambda fit: self._free_on(*fit)) if fits[1:] else fits[0]
                )
                return True
        return False

    def _fits(
        self, draft: Draft, state: JobState, options: Options, nodes: int
    ) -> Iterator[tuple[Config, Placement]]:
        allowed = None if nodes == self._every_node else lambda node, _: bool(nodes >> node & 1)
        for config in options:
            if config.eligible.nodes & nodes and (placement := draft.find(state, config, allowed)):
                yield config, placement

    def _free_on(self, config: Config, placement: Placement) -> int:
        return sum(self.ledger.capacity.free_on(node, config.kind) for node, _ in placement)
