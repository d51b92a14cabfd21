"""The limits that a QOS sets on what runs at once, and how much of each is in use."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from shunter.backends.slurm.programs import Programs, SlurmError

JOBS = "jobs"
"""Beside Slurm's names for resources, such as `gres/gpu:a100`."""

_SCOPES = {"Grp{}": "", "Max{}PU": "user", "Max{}PA": "account"}
_AMOUNT = re.compile(r"([^,=]+)=([0-9]+(?:\.[0-9]+)?)([KMGTP]?)")

Amounts = Mapping[str, float]


class Qos(NamedTuple):
    """One quality of service."""

    limits: Mapping[tuple[str, str], float]
    """By what each counts for, which is a user, an account or all, and by resource."""
    overrides_partition: bool


class Claimant(NamedTuple):
    """Whose limits a job counts against."""

    user: str
    account: str
    qos: str
    partition_qos: str


class QosUse:
    """What runs under each limit, and what is about to."""

    def __init__(self, qos: Mapping[str, Qos]) -> None:
        self._qos = qos
        self.used: Counter[tuple[str, str, str, str]] = Counter()
        self.charged: set[str] = set()

    def charge(self, job: str, claimant: Claimant, amounts: Amounts) -> None:
        self.charged.add(job)
        for key, _ in self._limits(claimant):
            self.used[key] += round(amounts.get(key[-1], 0))

    def obstacle(self, claimant: Claimant, amounts: Amounts) -> str:
        for key, most in self._limits(claimant):
            name, scope, _, resource = key
            if resource in amounts and self.used[key] + amounts[resource] > most:
                whom = f"each {scope}" if scope else "all its jobs"
                return (
                    f"QOS {name} allows {whom} {resource}={most:g}, and {self.used[key]} are in use"
                )
        return ""

    def _limits(self, claimant: Claimant) -> Iterator[tuple[tuple[str, str, str, str], float]]:
        """Where the partition's QOS and the job's both set a limit, only one of them counts."""
        names = [name for name in (claimant.partition_qos, claimant.qos) if name in self._qos]
        if claimant.qos in self._qos and self._qos[claimant.qos].overrides_partition:
            names.reverse()
        owners = {"": "", "user": claimant.user, "account": claimant.account}
        limits = {
            what: ((name, what[0], owners[what[0]], what[1]), most)
            for name in reversed(names)
            for what, most in self._qos[name].limits.items()
        }
        return iter(limits.values())


def parse_amounts(text: str) -> dict[str, float]:
    """Such as `cpu=2,mem=10G,gres/gpu=1`. Memory is given in MiB."""
    return {
        name: float(number) * 1024.0 ** ("KMGTP".index(unit) + (-1 if name == "mem" else 1))
        if unit
        else float(number)
        for name, number, unit in _AMOUNT.findall(text)
    }


def read_qos(programs: Programs) -> dict[str, Qos]:
    """Those with limits. None while the database is away, and Slurm's refusals must then tell."""
    fields = ["Name", "Flags", *(it.format(what) for it in _SCOPES for what in ("Jobs", "TRES"))]
    found, text = {}, ""
    with suppress(SlurmError):
        text = programs.read("sacctmgr", "-n", "-P", "show", "qos", f"format={','.join(fields)}")
    for line in text.splitlines():
        row = dict(zip(fields, line.split("|"), strict=False))
        limits: dict[tuple[str, str], float] = {}
        for field, scope in _SCOPES.items():
            stated = f"{JOBS}={row.get(field.format('Jobs'))},{row.get(field.format('TRES'))}"
            limits |= {(scope, name): most for name, most in parse_amounts(stated).items()}
        # Slurm counts a node once, however many jobs share it.
        limits = {what: most for what, most in limits.items() if what[1] != "node"}
        found[row["Name"]] = Qos(limits, "OverPartQOS" in row.get("Flags", ""))
    return {name: qos for name, qos in found.items() if qos.limits}
