"""Whose job is next: the fairest team, within it the fairest user, and that user's best job."""

from heapq import heapify, heappop, heapreplace
from typing import NamedTuple

from shunter.policy.order.backlog import Lane
from shunter.policy.order.fairness import Fairness
from shunter.policy.order.shares import Account
from shunter.state.entries import JobState


class Turn(NamedTuple):
    rank: float
    """The job's own, whoever owns it. Lowest is first."""
    order: int
    state: JobState
    lane: Lane


class Turns:
    """A tree of heaps for one pass. A start changes only the accounts above its own lane."""

    __slots__ = ("_account", "_children", "_fairness", "_own")

    def __init__(
        self, turns: list[Turn], fairness: Fairness, account: Account = "", depth: int = 0
    ) -> None:
        self._fairness = fairness
        self._account = account
        self._own: list[Turn] = []
        self._children: list[tuple[float, Turn, Turns]] = []
        if len({turn.lane.owner for turn in turns}) <= 1:
            self._own = sorted(turns)
            return
        below: dict[Account, list[Turn]] = {}
        # Accounts that all the turns share decide nothing.
        while len(below) < 2:
            below, depth = {}, depth + 1
            for turn in turns:
                below.setdefault(fairness.path(turn.lane.owner)[depth - 1], []).append(turn)
        groups = below.items()
        self._children = [self._entry(Turns(own, fairness, child, depth)) for child, own in groups]
        heapify(self._children)

    def __bool__(self) -> bool:
        return bool(self._own or self._children)

    @property
    def first(self) -> Turn:
        return self._own[0] if self._own else self._children[0][1]

    def replace_first(self, turn: Turn | None) -> None:
        """With another turn for the same lane, or with none."""
        if self._own:
            heapreplace(self._own, turn) if turn else heappop(self._own)
            return
        child = self._children[0][2]
        child.replace_first(turn)
        heapreplace(self._children, self._entry(child)) if child else heappop(self._children)

    def _entry(self, child: "Turns") -> tuple[float, Turn, "Turns"]:
        first = child.first
        return first.rank + self._fairness.handicap(child._account), first, child
