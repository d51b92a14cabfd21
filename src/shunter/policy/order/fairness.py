"""Fairness in value received: what each team and user has had, against what it is due."""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from shunter.estimate.estimator import Estimator
from shunter.model.cluster import Cluster
from shunter.model.job import NO_DEVICE, Config
from shunter.policy import tuning
from shunter.policy.order.backlog import Owner
from shunter.policy.order.cost import size_of
from shunter.policy.order.shares import UNUSED, Account, Use

_ALL: Account = None
_ROUNDING = 1e-6


class Accounts:
    """A tree: the teams of the teams file, and below each team its users."""

    def __init__(self, cluster: Cluster, estimator: Estimator, strength: float) -> None:
        self.devices = float(sum(cluster.devices.values()))
        self.strength = strength
        self.cluster, self._estimator = cluster, estimator
        self._worths: tuple[int, dict[str, float]] = -1, {}
        self._paths: dict[Owner, tuple[tuple[Account, float], ...]] = {}

    def path(self, owner: Owner) -> tuple[tuple[Account, float], ...]:
        """From the top down, each account with its weight."""
        if owner not in self._paths:
            teams = self._estimator.settings.teams.path(owner[0])
            self._paths[owner] = (*((team.name, team.weight) for team in teams), (owner, 1.0))
        return self._paths[owner]

    def charge(self, usage: dict[Account, Use], owner: Owner, value: float, now_s: float) -> None:
        for account, _ in ((_ALL, 1.0), *self.path(owner)):
            usage[account] = usage.get(account, UNUSED).changed(value, now_s, tuning.HALF_LIFE_S)

    def value(self, config: Config) -> float:
        """In devices of the cluster's mean worth: by price if all have one, or else by speed."""
        devices, prices = self.cluster.devices, self.cluster.prices
        if config.kind == NO_DEVICE or len(devices) == 1:
            return size_of(config)
        if self._worths[0] != (kinds := self._estimator.kinds).version:
            worth = prices.__getitem__ if all(map(prices.get, devices)) else kinds.speed
            mean = sum([worth(kind) * count for kind, count in devices.items()]) / self.devices
            self._worths = kinds.version, {kind: worth(kind) / mean for kind in devices}
        return config.size * self._worths[1][config.kind]


class _Due(NamedTuple):
    """For each unit of weight among the accounts below one parent."""

    devices: float
    used: float


class Shares:
    """For one pass: what is due to the owners that want more devices, and who is over it."""

    def __init__(
        self, accounts: Accounts, usage: dict[Account, Use], wanting: Iterable[Owner], now_s: float
    ) -> None:
        self._accounts, self._usage, self._now_s = accounts, usage, now_s
        self._taken: dict[Account, float] = {}
        self._used: dict[Account, float] = {}
        self._excesses: dict[tuple[Owner, float], tuple[bool, ...]] = {}
        self._dues: dict[Account, _Due] = {}
        self._below: dict[Account, dict[Account, float]] = {}
        for owner in sorted(wanting):
            parent: Account = _ALL
            for account, weight in accounts.path(owner):
                self._below.setdefault(parent, {})[account] = weight
                parent = account
        self._divide(_ALL, accounts.devices)

    def excess(self, owner: Owner, more: float) -> tuple[bool, ...]:
        """From the top down, whether each account has rivals and would be over its share."""
        if known := self._excesses.get((owner, more)):
            return known
        flags, parent = [], _ALL
        for account, weight in self._accounts.path(owner):
            has_rivals = not self._below.get(parent, {}).keys() <= {account}
            flags.append(has_rivals and self._is_over(parent, account, weight, more))
            parent = account
        return self._excesses.setdefault((owner, more), tuple(flags))

    def advantage(self, taker: Owner, more: float, giver: Owner) -> int:
        """Where their paths part: 1 if only the giver is over its share, -1 if only the taker."""
        parent, path = _ALL, self._accounts.path
        for ours, theirs in zip(path(taker), path(giver), strict=False):
            if ours != theirs:
                return self._is_over(parent, *theirs, 0.0) - self._is_over(parent, *ours, more)
            parent = ours[0]
        return 0

    def share(self, owner: Owner) -> float:
        *above, _ = self._accounts.path(owner)
        due = self._dues.get(above[-1][0] if above else _ALL)
        return due.devices if due else inf

    def unearned(self, owner: Owner, more: float, urgency: float) -> float:
        """Waiting behind one's own jobs earns nothing, unless no share could ever hold the job."""
        return 1.0 if more > self.share(owner) else urgency

    def add(self, owner: Owner, value: float) -> None:
        self._excesses = {}
        for account, _ in self._accounts.path(owner):
            self._taken[account] = self._taken.get(account, 0.0) + value

    def _is_over(self, parent: Account, account: Account, weight: float, more: float) -> bool:
        """It would hold more than its share, and has also had more than its share lately."""
        due, part = self._dues[parent], weight * self._accounts.strength
        holding = self._held(account) + self._taken.get(account, 0.0) + more
        has_had_more = self._lately(account) >= part * due.used * (1 - _ROUNDING)
        return has_had_more and holding > part * due.devices + _ROUNDING

    def _divide(self, parent: Account, devices: float) -> None:
        """Those that want more share whatever their contented siblings do not hold."""
        if not (weights := self._below.get(parent)):
            return
        spare = devices - self._held(parent) + sum(map(self._held, weights))
        total, used = sum(weights.values()), sum(map(self._lately, weights))
        due = self._dues[parent] = _Due(max(spare, 0.0) / total, used / total)
        for account, weight in weights.items():
            if account in self._below:
                self._divide(account, max(weight * due.devices, self._held(account)))

    def _held(self, account: Account) -> float:
        return self._usage.get(account, UNUSED).holding

    def _lately(self, account: Account) -> float:
        if account not in self._used:
            use = self._usage.get(account, UNUSED)
            self._used[account] = use.at(self._now_s, tuning.HALF_LIFE_S)
        return self._used[account]
