"""Slurm's multifactor priority, with Fair Tree, after Slurm's own manual."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from math import inf

from shunter.model.cluster import Cluster
from shunter.model.job import CPUS, GPUS, MEMORY, Config, Job, Standing
from shunter.model.masks import members
from shunter.model.site_rules import DEFAULT_QOS, Account, Member, Partition, Qos, SchedulerRules
from shunter.policy.order.owners import UNUSED, Use

_NO_FADING_S = 1e12

_Association = tuple[str, str | None]
"""An account and one user in it, or the account as a whole."""


class Multifactor:
    """Each job's priority, and the usage from which its fair share follows."""

    def __init__(self, cluster: Cluster, rules: SchedulerRules) -> None:
        self._cluster, self._site, self._rules = cluster, cluster.rules, rules
        self._half_life_s = rules.half_life_s or _NO_FADING_S
        self._usage: dict[_Association, Use] = {}
        self._below = defaultdict[str | None, dict[_Association, float]](dict)
        """By account, and under None for the top, each association with its shares."""
        self._factors: dict[_Association, float] = {}
        self._period = -inf
        self._fixed: dict[tuple[Standing, Config], float] = {}
        for name, account in self._site.accounts.items():
            for user in account.users:
                self._enter((name, user))

    def admit(self, job: Job) -> None:
        """Before its priority is asked for."""
        if (association := (job.standing.account or job.team, job.user)) not in self._factors:
            self._enter(association)
            self._period = -inf

    def charge(self, job: Job, config: Config, sign: int, now_s: float) -> None:
        if not self._rules.weights.get("fairshare"):
            return
        billing = self._partition(job.standing).billing
        billed = sum(weight * config.amount(name) for name, weight in billing.items())
        amount = sign * (billed or config.amount(CPUS) or config.size)
        account = job.standing.account or job.team
        for each in ((account, job.user), *((it, None) for it in self._site.ancestry(account))):
            self._usage[each] = self._usage.get(each, UNUSED).changed(
                amount, now_s, self._half_life_s
            )

    def priority(self, job: Job, config: Config, now_s: float) -> float:
        weights = self._rules.weights
        if (fixed := self._fixed.get((job.standing, config))) is None:
            factors = self._fixed_factors(job.standing, config)
            fixed = sum(weights.get(name, 0.0) * factor for name, factor in factors)
            self._fixed[job.standing, config] = fixed
        if weight := weights.get("fairshare"):
            fixed += weight * self._fair_share((job.standing.account or job.team, job.user), now_s)
        return fixed + weights.get("age", 0.0) * min(
            (now_s - job.submit_s) / self._rules.max_age_s, 1
        )

    def _partition(self, standing: Standing) -> Partition:
        return self._site.partitions.get(standing.partition) or Partition(-1)

    def _fixed_factors(self, standing: Standing, config: Config) -> Iterator[tuple[str, float]]:
        site, nodes, partition = self._site, self._cluster.nodes, self._partition(standing)
        most = max((each.priority for each in site.partitions.values()), default=0)
        yield "partition", partition.priority / (most or inf)
        most = max((each.priority for each in site.qos.values()), default=0)
        yield "qos", site.qos.get(standing.qos or DEFAULT_QOS, Qos()).priority / (most or inf)
        cpus = config.amount(CPUS) / (sum(node.cpu_milli for node in nodes) / 1000 or inf)
        size = (len(config.parts) / len(nodes) + cpus) / 2
        yield "size", 1 - size if self._rules.favor_small else size
        inside = [nodes[index] for index in members(partition.nodes & self._cluster.every_node)]
        for name, total in (
            (CPUS, sum(node.cpu_milli for node in inside) / 1000),
            (MEMORY, sum(node.memory_mib for node in inside)),
            (GPUS, sum(len(node.devices) for node in inside)),
        ):
            yield name, config.amount(name) / (total or inf)

    def _fair_share(self, association: _Association, now_s: float) -> float:
        period = (now_s + self._site.origin_s) // self._rules.calc_period_s
        if period != self._period:
            ranked = list(self._ranked([None], now_s))
            known, self._period = sum(map(len, ranked)), period
            users = max(known, self._rules.users)
            ahead = users - known
            for alike in ranked:
                self._factors |= dict.fromkeys(alike, 1 - ahead / users)
                ahead += len(alike)
        return self._factors[association]

    def _enter(self, association: _Association) -> None:
        name, user = association
        account = self._site.accounts.get(name, Account())
        self._below[name][association] = account.users.get(user or "", Member()).shares
        for each in self._site.ancestry(name):
            account = self._site.accounts.get(each, Account())
            self._below[account.parent or None][each, None] = account.shares

    def _ranked(self, accounts: list[str | None], now_s: float) -> Iterator[list[_Association]]:
        """The users below these, with the least served first. Accounts that tie are merged."""
        levels: list[tuple[float, _Association]] = []
        for name in accounts:
            shares = self._below[name]
            used = {it: self._usage.get(it, UNUSED).at(now_s, self._half_life_s) for it in shares}
            scale = sum(shares.values()) / (sum(used.values()) or inf)
            levels += [(scale * used[it] / shares[it] if shares[it] else inf, it) for it in shares]
        levels.sort(key=lambda level: level[0])
        for _, tied in groupby(levels, lambda level: level[0]):
            alike = [association for _, association in tied]
            if users := [each for each in alike if each[1] is not None]:
                yield users
            if below := [name for name, user in alike if user is None]:
                yield from self._ranked([*below], now_s)
