"""The keys of a cluster file that state a site's rules."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import inf
from typing import Annotated

from pydantic import BeforeValidator

from shunter.formats.text.durations import parse_duration_with_unit
from shunter.formats.text.instants import InstantParser
from shunter.formats.text.values import (
    parse_count,
    parse_memory_mib,
    parse_number,
    parse_truth,
    plain_name,
)
from shunter.formats.text.yaml_file import Location, Section, parsed_by
from shunter.model.cluster import Cluster
from shunter.model.errors import PartError, quoted
from shunter.model.host_lists import expand_host_list, joined_host_lists
from shunter.model.job import CPUS, GPUS, JOBS, MEMORY
from shunter.model.masks import union
from shunter.model.site_rules import (
    Account,
    Amounts,
    Downtime,
    Member,
    Partition,
    Qos,
    SchedulerRules,
    SiteRules,
)
from shunter.model.spelling import suggestion

FACTORS = ("age", "fairshare", "size", "partition", "qos", CPUS, MEMORY, GPUS)

_DEFAULTS = SchedulerRules()


def _time_above_zero(text: str) -> float:
    if not (seconds := parse_duration_with_unit(text)):
        raise ValueError("must be above zero")
    return seconds


_Name = Annotated[str, parsed_by(plain_name)]
_Count = Annotated[int, parsed_by(parse_count)]
_Number = Annotated[float, parsed_by(parse_number)]
_Truth = Annotated[bool, parsed_by(parse_truth)]
_Time = Annotated[float, parsed_by(parse_duration_with_unit)]
_Span = Annotated[float, parsed_by(_time_above_zero)]
_Instant = Annotated[float, parsed_by(lambda text: InstantParser().parse(text))]
_Hosts = Annotated[str, BeforeValidator(joined_host_lists)]
_Written = dict[str, Annotated[str, parsed_by(str)]]


class _Partition(Section):
    """One partition as written."""

    nodes: _Hosts
    tier: _Count = 1
    priority: _Count = 1
    max_time: _Span | None = None
    default_time: _Span | None = None
    qos: _Name = ""
    billing: _Written = {}
    default: _Truth = False


class _Qos(Section):
    """One quality of service as written."""

    priority: _Count = 0
    per_user: _Written = {}
    per_account: _Written = {}
    total: _Written = {}
    overrides_partition: _Truth = False


class _Member(Section):
    """One user of an account as written."""

    shares: _Number = 1.0
    limit: _Written = {}


class _Account(_Member):
    """One account as written."""

    parent: _Name = ""
    users: dict[_Name, _Member] = {}


class _Downtime(Section):
    """An outage or a reservation as written."""

    nodes: _Hosts
    start: _Instant
    end: _Instant = inf


class _Scheduler(Section):
    """Slurm's settings as written, in the order of SchedulerRules."""

    weights: dict[str, _Number] = {}
    favor_small: _Truth = _DEFAULTS.favor_small
    max_age: _Span = _DEFAULTS.max_age_s
    half_life: _Time = _DEFAULTS.half_life_s
    calc_period: _Span = _DEFAULTS.calc_period_s
    users: _Count = _DEFAULTS.users
    batch_delay: _Time = _DEFAULTS.batch_delay_s
    backfill: _Truth = _DEFAULTS.backfill
    backfill_interval: _Time = _DEFAULTS.backfill_interval_s
    backfill_window: _Span = _DEFAULTS.backfill_window_s
    backfill_resolution: _Time = _DEFAULTS.backfill_resolution_s
    backfill_jobs: _Count = _DEFAULTS.backfill_jobs
    backfill_jobs_per_user: _Count = _DEFAULTS.backfill_jobs_per_user
    backfill_reservations: _Count = _DEFAULTS.backfill_reservations


class RulesSection(Section):
    """The keys beside `nodes` and `fabric`."""

    partitions: dict[_Name, _Partition] = {}
    qos: dict[_Name, _Qos] = {}
    accounts: dict[_Name, _Account] = {}
    outages: list[_Downtime] = []
    reservations: list[_Downtime] = []
    scheduler: _Scheduler | None = None
    not_replayed: list[_Name] = []

    def rules(self, cluster: Cluster) -> SiteRules:
        """Raises PartError."""
        read = _Reader(cluster)
        return SiteRules(
            {name: self._partition(read, name) for name in self.partitions},
            {name: read.qos(each, ("qos", name)) for name, each in self.qos.items()},
            {name: self._account(read, name) for name in self.accounts},
            outages=read.downtimes(self.outages, "outages"),
            reservations=read.downtimes(self.reservations, "reservations"),
            scheduler=_scheduler(self.scheduler) if self.scheduler else None,
            not_replayed=tuple(self.not_replayed),
        )

    def _partition(self, read: "_Reader", name: str) -> Partition:
        each, at = self.partitions[name], ("partitions", name)
        if each.qos and each.qos not in self.qos:
            cause = f"there is no QOS {quoted(each.qos)}; {suggestion(each.qos, self.qos)}"
            raise PartError(cause, *at, "qos")
        times = each.max_time, each.default_time
        billing = read.amounts(each.billing, (*at, "billing"), parse_number)
        nodes = read.nodes(each.nodes, at)
        return Partition(nodes, each.tier, each.priority, *times, each.qos, billing, each.default)

    def _account(self, read: "_Reader", name: str) -> Account:
        each, at, above = self.accounts[name], ("accounts", name), {name}
        parent = each.parent
        while parent in self.accounts and parent not in above:
            above.add(parent)
            parent = self.accounts[parent].parent
        if parent in above:
            raise PartError(f"the account {quoted(parent)} is below itself", *at, "parent")
        users = {
            user: Member(it.shares, read.amounts(it.limit, (*at, "users", user, "limit")))
            for user, it in each.users.items()
        }
        return Account(each.parent, each.shares, read.amounts(each.limit, (*at, "limit")), users)


class _Reader:
    """Checks names of nodes and resources against one cluster."""

    def __init__(self, cluster: Cluster) -> None:
        self._index = {node.name: at for at, node in enumerate(cluster.nodes)}
        self._resources = [JOBS, CPUS, MEMORY, GPUS, *map(str.lower, cluster.devices)]

    def nodes(self, host_list: str, at: Location) -> int:
        if host_list.lower() == "all":
            return (1 << len(self._index)) - 1
        with _blaming(*at, "nodes"):
            names = expand_host_list(host_list)
            if unknown := next((name for name in names if name not in self._index), None):
                raise ValueError(f"there is no node {quoted(unknown)}")
        return union(1 << self._index[name] for name in names)

    def amounts(
        self,
        written: _Written,
        at: Location,
        parse_memory: Callable[[str], float] = parse_memory_mib,
    ) -> Amounts:
        amounts = {}
        for given, text in written.items():
            with _blaming(*at, given):
                if (name := given.lower()) not in self._resources:
                    raise ValueError(f"no such resource; {suggestion(name, self._resources)}")
                amounts[name] = parse_memory(text) if name == MEMORY else parse_number(text)
        return amounts

    def qos(self, each: _Qos, at: Location) -> Qos:
        per_user, per_account, total = (
            self.amounts(getattr(each, key), (*at, key))
            for key in ("per_user", "per_account", "total")
        )
        return Qos(each.priority, per_user, per_account, total, each.overrides_partition)

    def downtimes(self, written: Sequence[_Downtime], key: str) -> tuple[Downtime, ...]:
        for at, each in enumerate(written):
            if each.end < each.start:
                raise PartError("it ends before it starts", key, at, "end")
        return tuple(
            Downtime(self.nodes(each.nodes, (key, at)), each.start, each.end)
            for at, each in enumerate(written)
        )


def _scheduler(written: _Scheduler) -> SchedulerRules:
    for name in written.weights:
        if name not in FACTORS:
            raise PartError(
                f"no such factor; {suggestion(name, FACTORS)}", "scheduler", "weights", name
            )
    return SchedulerRules._make(dict(written).values())


@contextmanager
def _blaming(*location: str | int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise PartError(str(error), *location) from None
