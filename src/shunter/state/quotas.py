from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from math import inf

from shunter.model.cluster import Cluster
from shunter.model.gpu_names import accepts
from shunter.model.job import WHOLE, Cap, Config, Job
from shunter.model.reasons import GuaranteedToOthers, OverCap, OverLimit, QuotaReason
from shunter.model.teams import ALL_KINDS, Path, Team, Teams
from shunter.state.entries import Run

Amounts = Counter[tuple[str | None, str]]
"""By team and kind. The team None is the whole cluster."""


class Quotas:
    """What each team holds, in thousandths of a device, and what is held under each cap."""

    def __init__(self, teams: Teams, cluster: Cluster) -> None:
        self.kind_of, self.has_teams = teams.quota_kind, bool(teams)
        self._capped = defaultdict[Cap, float](float)
        self._devices = Counter[str]()
        for kind, count in cluster.devices.items():
            self._devices[self.kind_of(kind)] += count
        self._path = lru_cache(maxsize=4096)(teams.path)
        self._pooled = any(ALL_KINDS in team.guarantee for team in teams)
        self._held: Amounts = Counter()
        self._limited: Amounts = Counter()
        """Held, by the names in each team's limit."""
        self._firm: Amounts = Counter()
        """Held by jobs that cannot be preempted."""
        self._pledged: Amounts = Counter()
        """What is firm, and the part of the guarantees below a team that is not firm yet."""
        for name, below in [(None, teams.top), *((team.name, team.teams) for team in teams)]:
            for team in below:
                for kind, devices in team.guarantee.items():
                    self._pledged[name, kind] += devices * WHOLE
        self._pledged_when_idle = self._pledged.copy()

    def book(self, run: Run, sign: int) -> None:
        for cap in run.config.caps:
            self._capped[cap] = round(self._capped[cap] + sign * run.config.amount(cap.resource), 6)
        if not self.has_teams:
            return
        job, amount = run.state.job, sign * _amount(run.config)
        path, pool = self._path(job.team), self._pool(run.config)
        for team in path:
            self._held[team.name, self.kind_of(run.config.kind)] += amount
            self._held[team.name, ALL_KINDS] += amount
            for kind in team.limits_on(run.config.kind):
                self._limited[team.name, kind] += amount
        if not job.preemptible:
            for level, change in list(self._pledges(path, pool, amount, self._pledged)):
                name = level.name if level else None
                self._pledged[name, pool] += change
                self._firm[name, pool] += amount

    def obstacle(self, job: Job, config: Config) -> QuotaReason | None:
        """What forbids this start now. A run that the job has already counts against it."""
        if (over := _over_cap(config, self._capped)) or not self.has_teams:
            return over
        return self._obstacle(job, config, self._limited, self._firm, self._pledged)

    def lasting_obstacle(self, job: Job, config: Config) -> QuotaReason | None:
        """What would forbid this start even if nothing else ran."""
        if (over := _over_cap(config, {})) or not self.has_teams:
            return over
        return self._obstacle(job, config, Counter(), Counter(), self._pledged_when_idle)

    def has_guarantee(self, job: Job) -> bool:
        return any(team.guarantee for team in self._path(job.team))

    def is_guaranteed(self, job: Job, config: Config) -> bool:
        """Whether this start keeps its team, or one above it, within its guarantee."""
        return any(self._covers(team, config) for team in self._path(job.team))

    def is_borrowing(self, run: Run) -> bool:
        """Whether its team, and every one above it, holds more than its guarantee."""
        pool = self._pool(run.config)
        return all(self._excess(team, pool) > 0 for team in self._path(run.state.job.team))

    def has_claim(self, job: Job, config: Config, run: Run) -> bool:
        """Whether a guarantee lets the job have this run's devices.

        It is settled between the two teams just below the point at which their paths part.
        """
        ours, theirs = self._branches(job, run)
        pool = self._pool(run.config)
        return (
            bool(ours)
            and pool == self._pool(config)
            and self._covers(ours[0], config)
            and all(self._excess(team, pool) > 0 for team in theirs)
        )

    def distance(self, job: Job, run: Run) -> int:
        """How far up the tree the job's team must go to meet the run's."""
        return len(self._branches(job, run)[0])

    def is_wholly_borrowed(self, job: Job, run: Run) -> bool:
        """Whether the run's team would still have its guarantee if the job took the run's place."""
        pool, amount = self._pool(run.config), _amount(run.config)
        return all(self._excess(team, pool) >= amount for team in self._branches(job, run)[1])

    def takeable(self, job: Job, config: Config, runs: Iterable[Run]) -> Iterator[Run]:
        """Those of the runs that could all go without costing another team its guarantee.

        A gang that lies partly past its team's guarantee yields only to another guarantee.
        """
        gone: Amounts = Counter()
        for run in runs:
            pool, amount = self._pool(run.config), _amount(run.config)
            theirs = self._branches(job, run)[1]
            excess = min((self._excess(t, pool) - gone[t.name, pool] for t in theirs), default=inf)
            if excess >= amount or (excess > 0 and self.has_claim(job, config, run)):
                for team in self._path(run.state.job.team):
                    gone[team.name, pool] += amount
                yield run

    def relief(self, job: Job, config: Config, own: list[Run], runs: list[Run]) -> list[Run] | None:
        """The earliest of `runs` that must go, with `own`, for the limits to admit a start."""
        leavers: list[Run] = []
        for run in own:
            self.book(run, -1)
        while isinstance(reason := self.obstacle(job, config), OverLimit):
            others = (run for run in runs if run not in leavers)
            if not (leaver := next((r for r in others if self._counts_against(r, reason)), None)):
                break
            self.book(leaver, -1)
            leavers.append(leaver)
        # A large run that came late may have made smaller ones needless.
        for run in [] if reason else leavers[::-1]:
            self.book(run, 1)
            if self.obstacle(job, config):
                self.book(run, -1)
            else:
                leavers.remove(run)
        for run in own + leavers:
            self.book(run, 1)
        return None if reason else leavers

    def _counts_against(self, run: Run, reason: OverLimit) -> bool:
        return (
            run.config.devices > 0
            and (reason.kind == ALL_KINDS or accepts(reason.kind, run.config.kind))
            and any(team.name == reason.team for team in self._path(run.state.job.team))
        )

    def _obstacle(
        self, job: Job, config: Config, held: Amounts, firm: Amounts, pledged: Amounts
    ) -> QuotaReason | None:
        path, amount, pool = self._path(job.team), _amount(config), self._pool(config)
        if not amount:
            return None
        for team in reversed(path):
            for kind in team.limits_on(config.kind):
                limit, used = team.limit[kind], held[team.name, kind]
                if used + amount > limit * WHOLE:
                    return OverLimit(team.name, kind, config.size, used / WHOLE, limit)
        if job.preemptible:
            return None
        for level, change in self._pledges(path, pool, amount, pledged):
            name = level.name if level else None
            for kinds, devices in self._ceilings(level, pool) if change else ():
                promised = sum(pledged[name, kind] for kind in kinds)
                # With no guarantee left to keep, whether it fits is a matter of free devices.
                unused = promised + change - amount - sum(firm[name, kind] for kind in kinds)
                if unused > 0 and promised + change > devices * WHOLE:
                    left = max(devices * WHOLE - promised, 0) + amount - change
                    return GuaranteedToOthers(config.kind, config.size, left / WHOLE)
        return None

    def _pledges(
        self, path: Path, pool: str, change: int, pledged: Amounts
    ) -> Iterator[tuple[Team | None, int]]:
        """How a firm amount shows at each level, upwards. A guarantee absorbs what it can."""
        for team in reversed(path):
            yield team, change
            floor, before = team.guarantee.get(pool, 0) * WHOLE, pledged[team.name, pool]
            change = max(floor, before + change) - max(floor, before)
        yield None, change

    def _ceilings(self, team: Team | None, pool: str) -> Iterator[tuple[Iterable[str], int]]:
        """The most that a team, or the cluster, can give of some pools together."""
        limit = team.limit if team else {}
        if team and not (limit and team.teams):
            return
        most = {
            kind: min(team.most_of(kind, count), count) if team else count
            for kind, count in self._devices.items()
        }
        yield (pool,), sum(most.values()) if self._pooled else most[pool]
        if ALL_KINDS in limit:
            yield (pool,) if self._pooled else self._devices, limit[ALL_KINDS]

    def _branches(self, job: Job, run: Run) -> tuple[Path, Path]:
        """The two paths, from the point at which they part."""
        ours, theirs = self._path(job.team), self._path(run.state.job.team)
        shared = sum(a.name == b.name for a, b in zip(ours, theirs, strict=False))
        return ours[shared:], theirs[shared:]

    def _pool(self, config: Config) -> str:
        return ALL_KINDS if self._pooled else self.kind_of(config.kind)

    def _excess(self, team: Team, pool: str) -> int:
        return self._held[team.name, pool] - team.guarantee.get(pool, 0) * WHOLE

    def _covers(self, team: Team, config: Config) -> bool:
        return 0 < _amount(config) <= -self._excess(team, self._pool(config))


def _over_cap(config: Config, held: Mapping[Cap, float]) -> OverCap | None:
    for cap in config.caps:
        needed, used = config.amount(cap.resource), held.get(cap, 0.0)
        if round(used + needed, 6) > cap.most:
            return OverCap(cap, needed, used)
    return None


def _amount(config: Config) -> int:
    return config.devices * config.share
