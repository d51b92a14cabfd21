"""Fairness in value received: what each team and user has had, against what it is due."""

from collections import Counter, defaultdict
from functools import cached_property
from math import log

from shunter.estimate.estimator import Estimator
from shunter.model.job import NO_DEVICE, Config
from shunter.policy.order.backlog import Owner, owner_of
from shunter.policy.order.shares import Account, DecayedUsage
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger, Listener

_HALF_LIFE_S = 7 * 86400.0
_PRESENT = 0.5
"""How much of an account's use is what it holds now. The rest is its decayed history."""

_TRIFLE = 1 / 64
"""Of the cluster, and at most a device: use below this counts as none."""

_STEEPNESS = 8.0
"""An account that has used twice as much passes another only with a job 256 times as small."""

_OVER_SHARE = 30.0
"""In the same logarithmic unit, and more than any job's size could make up for."""

_HOST_WORTH = 0.1
"""In devices, for each node of a job that has none."""


class Fairness(Listener):
    """Accounts form a tree: the teams of the teams file, and below each team its users."""

    def __init__(self, ledger: Ledger, estimator: Estimator) -> None:
        self.strength = estimator.settings.fairness
        self._cluster = ledger.cluster
        self._trifle = min(self._total * _TRIFLE, 1.0) or 1.0
        self._estimator = estimator
        self._ledger = ledger
        self._worths_at: tuple[float, dict[str, float]] | None = None
        self._paths: dict[Owner, tuple[Account, ...]] = {}
        self._weights: dict[Account, float] = {}
        self._parents: dict[Account, Account | None] = {}
        self._jobs: Counter[Account] = Counter()
        self._active: defaultdict[Account | None, Counter[Account]] = defaultdict(Counter)
        """By parent: for each child, how many owners under it have jobs."""
        self._active_weight: defaultdict[Account | None, float] = defaultdict(float)
        self._usage = DecayedUsage(
            ledger, _HALF_LIFE_S, lambda run: self.value(run.config), self.path
        )
        ledger.listeners.append(self)

    @property
    def has_rivals(self) -> bool:
        return bool(self.strength) and len(self._jobs) > 1

    def value(self, config: Config) -> float:
        """In devices of the cluster's mean worth."""
        if config.kind == NO_DEVICE:
            return _HOST_WORTH * len(config.parts)
        return config.size * self._worths[config.kind]

    def path(self, owner: Owner) -> tuple[Account, ...]:
        if owner not in self._paths:
            teams = self._estimator.settings.teams.path(owner[0])
            path = self._paths[owner] = (*(team.name for team in teams), owner)
            self._weights.update(zip(path, [*(team.weight for team in teams), 1.0], strict=True))
            self._parents.update(zip(path, (None, *path), strict=False))
        return self._paths[owner]

    def holding(self, account: Account) -> float:
        return self._usage.holding(account)

    def use(self, account: Account, holding: float) -> float:
        """For each unit of its weight, if it held so much. Never zero."""
        past = self._usage.used(account)
        return (self._trifle + _PRESENT * holding + (1 - _PRESENT) * past) / self._weights[account]

    def share(self, account: Account) -> float:
        """Its part of what its parent has or is due, among the siblings that have jobs."""
        parent = self._parents[account]
        whole = self._total if parent is None else max(self.share(parent), self.holding(parent))
        weight = self._weights[account]
        return whole * weight / max(self._active_weight[parent], weight)

    def handicap(self, account: Account) -> float:
        """What counts against its jobs in the queue, beside those of its siblings."""
        holding = self.holding(account)
        is_over = holding >= self.share(account) - 1e-6
        return self.strength * (
            _STEEPNESS * log(self.use(account, holding)) + _OVER_SHARE * is_over
        )

    def may_take(self, taker: Owner, value: float, giver: Owner) -> bool:
        """No job, however short, takes its owner past its share at a lighter owner's cost."""
        if taker == giver or not self.strength:
            return True
        ours, theirs = next(
            pair
            for pair in zip(self.path(taker), self.path(giver), strict=False)
            if pair[0] != pair[1]
        )
        own, other = self.holding(ours) + value, self.holding(theirs)
        if own <= self.share(ours) + 1e-6:
            return True
        return self.use(ours, own) <= self.use(theirs, other)

    def job_queued(self, state: JobState) -> None:
        self._count(owner_of(state), 1)

    def job_dequeued(self, state: JobState) -> None:
        self._count(owner_of(state), -1)

    def run_opened(self, run: Run) -> None:
        self._count(owner_of(run.state), 1)

    def run_closed(self, run: Run) -> None:
        self._count(owner_of(run.state), -1)

    def _count(self, owner: Owner, sign: int) -> None:
        if _crosses_zero(self._jobs, owner, sign):
            for account in self.path(owner):
                parent = self._parents[account]
                if _crosses_zero(self._active[parent], account, sign):
                    self._active_weight[parent] += sign * self._weights[account]

    @cached_property
    def _total(self) -> float:
        return float(sum(self._cluster.devices.values()))

    @property
    def _worths(self) -> dict[str, float]:
        """Renewed as time passes, since the speeds of kinds are learned."""
        if not self._worths_at or self._worths_at[0] != self._ledger.now_s:
            self._worths_at = self._ledger.now_s, self._appraise_kinds()
        return self._worths_at[1]

    def _appraise_kinds(self) -> dict[str, float]:
        """By price if every kind has one, and otherwise by the speed that is expected of it."""
        devices, prices = self._cluster.devices, self._cluster.prices
        if all(prices.get(kind) for kind in devices):
            worths = {kind: prices[kind] for kind in devices}
        else:
            worths = {kind: self._estimator.kinds.speed(kind) for kind in devices}
        mean = sum(worths[kind] * count for kind, count in devices.items()) / self._total
        return {kind: worth / mean for kind, worth in worths.items()}


def _crosses_zero(counts: Counter[Account], key: Account, sign: int) -> bool:
    count = counts[key] = counts.get(key, 0) + sign
    if not count:
        counts.pop(key)
    return count == (sign > 0)
