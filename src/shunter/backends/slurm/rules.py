"""What Slurm will refuse, whatever is free: partitions' limits, and reserved nodes."""

import grp
import os
import pwd
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from math import inf
from typing import NamedTuple

from shunter.backends.slurm.config import SlurmConfig, read_config
from shunter.backends.slurm.nodes import SlurmNodes
from shunter.backends.slurm.programs import Programs
from shunter.backends.slurm.qos import Qos, read_qos
from shunter.formats.text.durations import parse_listed_duration
from shunter.model.masks import Closure

_START_S = 60.0
"""A job that is chosen now may take this long to start, and Slurm rounds its limit up."""
_UNSET = ("", "(null)", "N/A", "ALL", "NONE", "UNLIMITED")


class Applicant(NamedTuple):
    """What Slurm's rules ask of a job. What is empty is not known."""

    user: str
    account: str
    qos: str
    time_limit_s: float | None
    nodes: int


class Partition(NamedTuple):
    """Its settings by Slurm's names, without those that set no limit."""

    settings: Mapping[str, str]

    @property
    def longest_s(self) -> float:
        return self._seconds("MaxTime")

    def limit_exceeded(self, job: Applicant) -> str:
        least, most = self.number("MinNodes"), self.number("MaxNodes") or inf
        if (job.time_limit_s or 0) > self.longest_s:
            return f"takes jobs of at most {self.settings['MaxTime']}"
        return "" if least <= job.nodes <= most else f"takes no job of {job.nodes} nodes"

    def admits(self, job: Applicant) -> bool:
        groups = _groups_of(job.user) if "AllowGroups" in self.settings else ()
        for subject, own in (("Accounts", [job.account]), ("Qos", [job.qos]), ("Groups", groups)):
            allowed, denied = (self.settings.get(f"{it}{subject}") for it in ("Allow", "Deny"))
            if any(own) and bool(allowed) == {*(allowed or denied or "").split(",")}.isdisjoint(
                own
            ):
                return False
        return self.settings.get("ReqResv") != "YES"

    def time_limit_s(self, job: Applicant) -> float:
        return job.time_limit_s or min(self._seconds("DefaultTime"), self.longest_s)

    def number(self, name: str) -> int:
        """Zero if it is not set."""
        return int(text) if (text := self.settings.get(name, "")).isdecimal() else 0

    def _seconds(self, name: str) -> float:
        with suppress(KeyError, ValueError):
            return parse_listed_duration(self.settings[name]) or inf
        return inf


class Reservation(NamedTuple):
    """Whole nodes that no other job may hold from then on."""

    name: str
    start_s: float
    nodes: str


@dataclass(frozen=True)
class SlurmRules:
    """All that changes only when an admin changes it."""

    config: SlurmConfig
    partitions: Mapping[str, Partition]
    reservations: tuple[Reservation, ...]
    qos: Mapping[str, Qos]
    read_s: float
    """Zero without reservations, as time then changes nothing."""

    def open_to(self, job: Applicant, names: str) -> list[str]:
        """Those of its partitions that would start it. Raises ValueError if none would."""
        causes = {name: self.partition(name).limit_exceeded(job) for name in names.split(",")}
        if not (within := [name for name, cause in causes.items() if not cause]):
            raise ValueError("; ".join(f"partition {it} {cause}" for it, cause in causes.items()))
        # An account is also let in by its parent's name, which is not known here.
        return [name for name in within if self.partition(name).admits(job)] or within

    def reserved(self, job: Applicant, partition: str, fleet: SlurmNodes) -> Iterator[Closure]:
        for each in self.reservations:
            limit_s = self.partition(partition).time_limit_s(job)
            if each.start_s < self.read_s + limit_s + _START_S:
                with suppress(ValueError):
                    yield fleet.mask(each.nodes), f"reserved for {each.name} within its time limit"

    def partition(self, name: str) -> Partition:
        return self.partitions.get(name) or Partition({})

    def default_a_gpu(self, partition: str, name: str) -> int:
        """`DefCpuPerGPU` or `DefMemPerGPU`. Zero if the site sets none."""
        stated = (
            f"{self.partition(partition).settings.get('JobDefaults')},{self.config.job_defaults}"
        )
        return int(found[1]) if (found := re.search(rf"(?i){name}=([0-9]+)", stated)) else 0


def read_rules(programs: Programs) -> SlurmRules:
    """Raises SlurmError."""
    config, now_s = read_config(programs), time.time()
    partitions = {it["PartitionName"]: Partition(it) for it in _show(programs, "Partition")}
    reservations = tuple(
        Reservation(it["ReservationName"], int(it["StartTime"]), it["Nodes"])
        for it in _show(programs, "Reservation")
        if "Nodes" in it and "CoreIDs" not in it and _is_ahead(it, now_s)
    )
    qos = read_qos(programs) if config.enforces_limits else {}
    return SlurmRules(config, partitions, reservations, qos, now_s if reservations else 0.0)


def _is_ahead(reservation: Mapping[str, str], now_s: float) -> bool:
    start, end = reservation.get("StartTime", ""), reservation.get("EndTime", "")
    return start.isdecimal() and not (end.isdecimal() and int(end) <= now_s)


def _show(programs: Programs, subject: str) -> Iterator[dict[str, str]]:
    for line in programs.read("scontrol", "--all", "--oneliner", "show", subject).splitlines():
        pairs = (word.partition("=")[::2] for word in reversed(line.split()))
        settings = {name: value for name, value in pairs if value not in _UNSET}
        if line.startswith(f"{subject}Name="):
            yield settings | {f"{subject}Name": line.split()[0].partition("=")[2]}


@lru_cache(maxsize=4096)
def _groups_of(user: str) -> tuple[str, ...]:
    with suppress(KeyError):
        ids = os.getgrouplist(user, pwd.getpwnam(user).pw_gid)
        return tuple(grp.getgrgid(each).gr_name for each in ids)
    return ()
