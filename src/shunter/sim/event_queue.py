from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from math import inf

Happening = Callable[[], None]


class Timer:
    """Something that will happen, unless it is cancelled."""

    __slots__ = ("happening",)

    def __init__(self, happening: Happening) -> None:
        self.happening: Happening | None = happening

    def cancel(self) -> None:
        self.happening = None


class EventQueue:
    """The simulator's clock and event heap."""

    def __init__(self) -> None:
        self.now_s = 0.0
        self._heap: list[tuple[float, int, Timer]] = []
        self._ties = count()

    def at(self, time_s: float, happening: Happening) -> Timer:
        entry = Timer(happening)
        heappush(self._heap, (time_s, next(self._ties), entry))
        return entry

    def next_s(self) -> float:
        heap = self._heap
        while heap and heap[0][2].happening is None:
            heappop(heap)
        return heap[0][0] if heap else inf

    def advance(self, now_s: float) -> None:
        """Let everything that is due by then happen."""
        self.now_s, heap = now_s, self._heap
        while heap and heap[0][0] <= now_s:
            if happening := heappop(heap)[2].happening:
                happening()
