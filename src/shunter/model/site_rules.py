"""A site's partitions, limits, outages and scheduler settings. Sets of nodes are bit masks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple

from shunter.model.job import Cap

Amounts = Mapping[str, float]
"""By resource: JOBS, CPUS, MEMORY in MiB, GPUS, or a kind of device."""

DEFAULT_QOS = "normal"
DAY_S = 86400.0

_NONE: Mapping[str, Any] = {}


class Partition(NamedTuple):
    """Nodes to which jobs are submitted."""

    nodes: int
    tier: int = 1
    """Jobs of a higher one always go first."""
    priority: int = 1
    """Only one factor of a job's priority."""
    max_time_s: float | None = None
    default_time_s: float | None = None
    qos: str = ""
    """Its limits hold for all the jobs here."""
    billing: Amounts = _NONE
    """What a unit of each resource counts in fair share. By default only CPUs do."""
    is_default: bool = False


class Qos(NamedTuple):
    """A quality of service, with its limits on what runs at once."""

    priority: int = 0
    per_user: Amounts = _NONE
    per_account: Amounts = _NONE
    total: Amounts = _NONE
    overrides_partition: bool = False


class Member(NamedTuple):
    """One user within one account."""

    shares: float = 1.0
    limit: Amounts = _NONE


class Account(NamedTuple):
    """A node of the fair-share tree. Its limit counts the accounts below it too."""

    parent: str = ""
    shares: float = 1.0
    limit: Amounts = _NONE
    users: Mapping[str, Member] = _NONE


class Downtime(NamedTuple):
    """A time, on the log's clock, for which some nodes are out of service or reserved."""

    nodes: int
    start_s: float
    end_s: float = inf


class SchedulerRules(NamedTuple):
    """The settings of Slurm's multifactor priority and of its schedulers."""

    weights: Amounts = _NONE
    """Of `age`, `fairshare`, `size`, `partition` and `qos`, and of CPUS, MEMORY and GPUS."""
    favor_small: bool = False
    max_age_s: float = 7 * DAY_S
    half_life_s: float = 7 * DAY_S
    """Zero for usage that never fades."""
    calc_period_s: float = 300.0
    users: int = 0
    """How many associations Fair Tree ranks, idle ones too, if that is known."""
    batch_delay_s: float = 0.0
    """The least time between two passes of the main scheduler. Zero starts jobs at once."""
    backfill: bool = True
    backfill_interval_s: float = 30.0
    backfill_window_s: float = DAY_S
    backfill_resolution_s: float = 60.0
    backfill_jobs: int = 500
    backfill_jobs_per_user: int = 0
    """Zero for no limit, as in the next."""
    backfill_reservations: int = 0
    """In each partition."""


FAIR_SHARE = SchedulerRules({"fairshare": 1.0})


@dataclass(frozen=True)
class SiteRules:
    """All that a site has set, beside its nodes. Only replays follow these."""

    partitions: Mapping[str, Partition] = field(default_factory=dict)
    qos: Mapping[str, Qos] = field(default_factory=dict)
    accounts: Mapping[str, Account] = field(default_factory=dict)
    features: Mapping[str, int] = field(default_factory=dict)
    node_weights: Mapping[int, int] = field(default_factory=dict)
    """Slurm fills the nodes of the lowest weight first. Those that are left out have 1."""
    outages: tuple[Downtime, ...] = ()
    reservations: tuple[Downtime, ...] = ()
    """Unlike outages they are known ahead, and some jobs may run in them."""
    scheduler: SchedulerRules | None = None
    not_replayed: tuple[str, ...] = ()
    """Those of the site's settings that bear on waits and that no replay follows, in words."""
    inferred: tuple[str, ...] = ()
    """Which of `partitions` and `scheduler` come from a log, and not from the site."""
    origin_s: float = 0.0
    """The log's time at which the replay begins."""

    @property
    def has_caps(self) -> bool:
        by_qos = (it.per_user or it.per_account or it.total for it in self.qos.values())
        accounts = self.accounts.values()
        by_member = (user.limit for it in accounts for user in it.users.values())
        return any(by_qos) or any(it.limit for it in accounts) or any(by_member)

    def ancestry(self, account: str) -> list[str]:
        """The account, and those above it."""
        names = [account]
        while (found := self.accounts.get(names[-1])) and found.parent:
            names.append(found.parent)
        return names

    def caps(self, user: str, account: str, qos: str, partition: str) -> tuple[Cap, ...]:
        """As in Slurm, each limit is taken from the first of these that sets it.

        They are the partition's QOS, the job's, and the user's association.
        """
        names = [self.partitions.get(partition, Partition(0)).qos, qos or DEFAULT_QOS]
        names = [name for name in names if name in self.qos]
        if names and self.qos[names[-1]].overrides_partition:
            names.reverse()
        found: dict[tuple[str, str], Cap] = {}
        for name in names:
            _, per_user, per_account, total, _ = self.qos[name]
            for scope, holder, amounts in (
                ("user", f"user {user} under QOS {name}", per_user),
                ("account", f"account {account} under QOS {name}", per_account),
                ("all", f"QOS {name}", total),
            ):
                for resource, most in amounts.items():
                    found.setdefault((scope, resource), Cap(holder, resource, most))
        member = self.accounts.get(account, Account()).users.get(user, Member())
        own = [Cap(f"user {user} in account {account}", *each) for each in member.limit.items()]
        own = [cap for cap in own if ("user", cap.resource) not in found]
        for name in filter(self.accounts.__contains__, self.ancestry(account)):
            limit = self.accounts[name].limit
            above = (Cap(f"account {name}", *each) for each in limit.items())
            own += [cap for cap in above if ("all", cap.resource) not in found]
        return (*found.values(), *own)
