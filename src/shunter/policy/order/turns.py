"""Whose job is next: the fairest team, within it the fairest user, and that user's best job."""

from collections.abc import Callable, Iterable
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

    def __init__(
        self, turns: Iterable[Turn], fairness: Fairness, account: Account = "", depth: int = 0
    ) -> None:
        self._handicap: Callable[[Account], float] = fairness.handicap
        self._account = account
        self._own: list[Turn] = []
        below: dict[Account, list[Turn]] = {}
        for turn in turns:
            path = fairness.path(turn.lane.owner)
            if depth < len(path):
                below.setdefault(path[depth], []).append(turn)
            else:
                self._own.append(turn)
        heapify(self._own)
        self._is_contested = len(below) > 1
        self._children = [
            self._entry(Turns(group, fairness, child, depth + 1)) for child, group in below.items()
        ]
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
        handicap = self._handicap(child._account) if self._is_contested else 0.0
        return first.rank + handicap, first, child
