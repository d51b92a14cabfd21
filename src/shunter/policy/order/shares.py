"""What each owner holds now, and what each has used."""

from collections import defaultdict
from collections.abc import Callable
from math import exp, log
from typing import NamedTuple

from shunter.model.job import Config
from shunter.policy.order.backlog import Owner, owner_of
from shunter.state.entries import Run
from shunter.state.ledger import Ledger, Listener

Account = str | Owner | None
"""A team by its name, one user within a team, or everyone."""

_LOG_2 = log(2)

Charges = Callable[[Run], dict[str, float]]
"""What a run counts for, by resource."""


class Holdings(Listener):
    """The sum of some charge over each owner's running jobs."""

    def __init__(self, ledger: Ledger, charges: Charges) -> None:
        self._charges = charges
        self._charged: dict[int, dict[str, float]] = {}
        self._held: dict[Owner, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        ledger.listeners.append(self)

    def held(self, owner: Owner, resource: str) -> float:
        return self._held[owner][resource]

    def largest(self, owner: Owner) -> float:
        return max(self._held[owner].values(), default=0.0)

    def run_opened(self, run: Run) -> None:
        self._charged[run.id] = self._charges(run)
        self._add(run, self._charged[run.id], 1)

    def run_closed(self, run: Run) -> None:
        self._add(run, self._charged.pop(run.id), -1)

    def _add(self, run: Run, charges: dict[str, float], sign: int) -> None:
        held = self._held[owner_of(run.state)]
        for resource, charge in charges.items():
            # Rounded, so that owners who hold the same still tie after many starts and ends.
            held[resource] = round(held[resource] + sign * round(charge, 9), 9)


class Use(NamedTuple):
    """An account's usage, which accrues while its jobs run and fades with a half-life.

    It is scaled so that a steady holder of n devices tends to n.
    """

    used: float
    holding: float
    since_s: float

    def at(self, now_s: float, half_life_s: float) -> float:
        fading = exp(_LOG_2 / half_life_s * (self.since_s - now_s))
        return self.holding + (self.used - self.holding) * fading

    def changed(self, change: float, now_s: float, half_life_s: float) -> "Use":
        return Use(self.at(now_s, half_life_s), round(self.holding + round(change, 9), 9), now_s)


UNUSED = Use(0.0, 0.0, 0.0)


def resource_shares(ledger: Ledger) -> Callable[[Config], dict[str, float]]:
    """A configuration's fraction of each resource, as dominant resource fairness counts it."""
    cluster = ledger.cluster
    cpu_milli = sum(node.cpu_milli for node in cluster.nodes) or 1
    memory_mib = sum(node.memory_mib for node in cluster.nodes) or 1

    def shares(config: Config) -> dict[str, float]:
        nodes = len(config.parts)
        found = {config.kind: config.size / cluster.devices.get(config.kind, 1)}
        if config.cpu_milli or config.memory_mib:
            found["host cpus"] = nodes * config.cpu_milli / cpu_milli
            found["host memory"] = nodes * config.memory_mib / memory_mib
        return found

    return shares
