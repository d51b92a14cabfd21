"""Fairness in value received: what each team and user has had, against what it is due."""

from collections.abc import Iterable
from math import inf
from operator import itemgetter
from typing import NamedTuple

from shunter.estimate.estimator import Estimator
from shunter.model.cluster import Cluster
from shunter.model.job import NO_DEVICE, Config
from shunter.policy import tuning
from shunter.policy.memory import Memory
from shunter.policy.order.claims import size_of
from shunter.policy.order.owners import UNUSED, Account, Owner
from shunter.policy.order.queue import Kinds

Want = tuple[Owner, Kinds]

_ALL: Account = None
_ROUNDING = 1e-6


class Accounts:
    """The accounts that use is charged to: the tree of teams, and below each team its users."""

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

    def charge(self, memory: Memory, owner: Owner, kind: str, value: float, now_s: float) -> None:
        usage, holdings = memory.usage, memory.holdings
        for account, _ in ((_ALL, 1.0), *self.path(owner)):
            usage[account] = usage.get(account, UNUSED).changed(value, now_s, tuning.HALF_LIFE_S)
            holdings[account, kind] = round(holdings.get((account, kind), 0.0) + value, 9)

    def value(self, config: Config) -> float:
        return size_of(config) * self.worth(config.kind)

    def worth(self, kind: str) -> float:
        """In devices of the cluster's mean worth: by price if all have one, or else by speed."""
        devices, prices = self.cluster.devices, self.cluster.prices
        if kind == NO_DEVICE or len(devices) == 1:
            return 1.0
        if self._worths[0] != (kinds := self._estimator.kinds).version:
            worth = prices.__getitem__ if all(map(prices.get, devices)) else kinds.speed
            mean = sum([worth(each) * count for each, count in devices.items()]) / self.devices
            self._worths = kinds.version, {each: worth(each) / mean for each in devices}
        return self._worths[1][kind]


class _Due(NamedTuple):
    """What is due to each unit of weight among the accounts below one parent."""

    devices: float
    used: float


class Shares:
    """For one pass: what each account holds, and who wants which kinds."""

    def __init__(
        self, accounts: Accounts, memory: Memory, wanting: Iterable[Want], now_s: float
    ) -> None:
        self.accounts, self.wanting = accounts, sorted(set(wanting), key=itemgetter(0))
        self.holdings, self.taken = memory.holdings, dict[tuple[Account, str], float]()
        self._usage, self._now_s = memory.usage, now_s
        self._used: dict[Account, float] = {}
        self._pools: dict[Kinds, SharePool] = {}

    def of(self, kinds: Kinds) -> "SharePool":
        return self._pools.get(kinds) or self._pools.setdefault(kinds, SharePool(self, kinds))

    def add(self, owner: Owner, config: Config, sign: int) -> None:
        value = sign * self.accounts.value(config)
        for account, _ in self.accounts.path(owner):
            self.taken[account, config.kind] = self.taken.get((account, config.kind), 0.0) + value

    def lately(self, account: Account) -> float:
        if account not in self._used:
            use = self._usage.get(account, UNUSED)
            self._used[account] = use.at(self._now_s, tuning.HALF_LIFE_S)
        return self._used[account]


class SharePool:
    """The kinds that some job can use, divided among the owners that want any of them."""

    def __init__(self, shares: Shares, kinds: Kinds) -> None:
        self._shares, self._accounts, self._kinds = shares, shares.accounts, kinds
        self._dues: dict[Account, _Due] = {}
        self._below: dict[Account, dict[Account, float]] = {}
        self._above: dict[Account, Account] = {}
        for owner, wanted in shares.wanting:
            parent: Account = _ALL
            if wanted == kinds or not set(wanted).isdisjoint(kinds):
                for account, weight in self._accounts.path(owner):
                    self._below.setdefault(parent, {})[account] = weight
                    self._above[account], parent = parent, account

    def excess(self, owner: Owner, more: float, holds: bool = False) -> tuple[bool, ...]:
        """From the top down, whether each account would be over its share.

        One without rivals stands as its team does.
        """
        flags, parent, is_over = [], _ALL, False
        for account, weight in self._accounts.path(owner):
            if not self._below.get(parent, {}).keys() <= {account}:
                is_over = self._is_over(parent, account, weight, more, holds)
            flags.append(is_over)
            parent = account
        return tuple(flags)

    def advantage(self, taker: Owner, more: float, giver: Owner) -> int:
        """Where their paths part: 1 if only the giver is over its share, -1 if only the taker."""
        parent, path = _ALL, self._accounts.path
        for ours, theirs in zip(path(taker), path(giver), strict=False):
            if ours != theirs:
                gives = self._is_over(parent, *theirs, 0.0, holds=True)
                return gives - self._is_over(parent, *ours, more, holds=False)
            parent = ours[0]
        return 0

    def share(self, owner: Owner) -> float:
        *above, _ = self._accounts.path(owner)
        parent = above[-1][0] if above else _ALL
        return self._due(parent).devices if parent in self._below else inf

    def unearned(self, owner: Owner, more: float, urgency: float) -> float:
        """Waiting behind one's own jobs earns nothing, unless no share could ever hold the job."""
        return 1.0 if more > self.share(owner) else urgency

    def _is_over(
        self, parent: Account, account: Account, weight: float, more: float, holds: bool
    ) -> bool:
        """It would hold more than its share, and has also had more than its share lately."""
        due, part = self._due(parent), weight * self._accounts.strength
        lately = self._shares.lately(account)
        if holds:
            lead = weight * due.devices * (1 - 0.5 ** (tuning.LEAD_S / tuning.HALF_LIFE_S))
            lately -= min(lead, tuning.LEAD_PART * lately)
        if not part or lately < part * due.used * (1 - _ROUNDING):
            return False
        taken = sum([self._shares.taken.get((account, kind), 0.0) for kind in self._kinds])
        return self._held(account) + taken + more > part * due.devices + _ROUNDING

    def _due(self, parent: Account) -> _Due:
        """Those that want more share whatever their contented siblings do not hold."""
        if due := self._dues.get(parent):
            return due
        if parent is _ALL:
            counts = self._accounts.cluster.devices
            devices = sum([self._accounts.worth(k) * counts.get(k, 0) for k in self._kinds])
        else:
            above = self._above[parent]
            devices = max(self._below[above][parent] * self._due(above).devices, self._held(parent))
        weights = self._below[parent]
        spare = devices - self._held(parent) + sum(map(self._held, weights))
        total, used = sum(weights.values()), sum(map(self._shares.lately, weights))
        due = self._dues[parent] = _Due(max(spare, 0.0) / total, used / total)
        return due

    def _held(self, account: Account) -> float:
        holdings = self._shares.holdings
        return sum([holdings.get((account, kind), 0.0) for kind in self._kinds])
