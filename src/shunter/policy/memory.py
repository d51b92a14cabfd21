"""All that the default policy remembers from one pass to the next."""

from collections.abc import Hashable, Iterable
from copy import copy
from dataclasses import dataclass, field, fields
from math import inf
from typing import NamedTuple

from shunter.policy.order.claims import Claim
from shunter.policy.order.owners import Account, Owner, Use
from shunter.policy.place.least_waste import Mix


class LastRound(NamedTuple):
    """What the last round found, and when the next is due."""

    at_s: float = 0.0
    earliest_next_s: float = 0.0
    patience_s: float = 0.0
    """How long after it a change may go unanswered."""
    next_s: float = inf
    prices: dict[int, dict[str, float]] = {}  # noqa: RUF012
    """By priority and kind."""
    number: int = 0

    def hurried(self, waits_s: Iterable[float]) -> "LastRound":
        """After news of jobs that can each wait so long for the next."""
        answer_s = max(self.at_s + min([self.patience_s, *waits_s]), self.earliest_next_s)
        return self._replace(next_s=answer_s) if answer_s < self.next_s else self


@dataclass(slots=True)
class Memory:
    """What lasts between passes: plain values that change only on commit.

    Every index is rebuilt from them and the ledger.
    """

    claims: dict[Hashable, Claim] = field(default_factory=dict)
    """By the key of each set of alike jobs."""
    horizon_s: float = inf
    usage: dict[Account, Use] = field(default_factory=dict)
    holdings: dict[tuple[Account, str], float] = field(default_factory=dict)
    """By kind."""
    charges: dict[int, tuple[Owner, str, float]] = field(default_factory=dict)
    """What each run counts for in those two."""
    next_overdue_s: dict[Owner, float] = field(default_factory=dict)
    """Before which an owner's jobs are not overdue again."""
    owed_until_s: dict[str, float] = field(default_factory=dict)
    """For jobs that started overdue."""
    reserved_for: dict[str, str] = field(default_factory=dict)
    """By kind, the job for which devices were last kept idle, until it starts."""
    next_search_s: float = 0.0
    mix: Mix = field(default_factory=Mix)
    last_round: LastRound = field(default_factory=LastRound)

    def become(self, other: "Memory") -> "Memory":
        """A copy of the other, which shares nothing that changes."""
        for each in fields(self):
            setattr(self, each.name, copy(getattr(other, each.name)))
        return self
