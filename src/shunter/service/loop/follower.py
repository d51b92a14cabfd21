"""Reads the logs of running jobs, off the scheduler's thread and within a share of one core.

Each user has a thread, so a file that hangs holds up only its owner's other logs.
"""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from heapq import heappop, heappush
from math import isclose
from threading import Condition, Lock, Thread
from typing import NamedTuple

from shunter.backends.tails import LogTail
from shunter.formats.logs.beginning import Reached
from shunter.formats.logs.lines import LineSplitter
from shunter.formats.logs.reader import Expected, LogReader, Reading
from shunter.model.logs import LogOutline

_CORE_SHARE = 0.04
_LONGEST_GAP_S, _GAP_A_SECOND_RUN = 15.0, 0.02
_NEWS_DONE, _NEWS_RATE, _NEWS_AFTER_S = 0.01, 0.03, 60.0
_NEWS_REACHED = 0.2
_GATHER_S = 0.1
"""Looks that fall due this close together share one wake-up."""

_log = logging.getLogger("shunter.decisions")


class LogNews(NamedTuple):
    """A change in what a run's log says."""

    run_id: int
    reading: Reading | None
    parameters: int
    reached: Reached = Reached()
    is_from_zero: bool = False


@dataclass(eq=False)
class _Followed:
    """One run's log, and what was last told of it."""

    run_id: int
    tail: LogTail
    reader: LogReader
    began_s: float = field(default_factory=time.monotonic)
    splitters: dict[int, LineSplitter] = field(default_factory=lambda: defaultdict(LineSplitter))
    lock: Lock = field(default_factory=Lock)
    told: LogNews | None = None
    is_over: bool = False

    def look(self) -> LogNews | None:
        pieces = list(self.tail.read())
        with self.lock:
            for stream, data, time_s, follows_gap in pieces:
                if follows_gap:
                    self.reader.skip()
                self.reader.read(
                    self.splitters[stream].split(data, follows_gap=follows_gap), time_s
                )
            reader, reading = self.reader, self.reader.reading(time.time())
            news = LogNews(
                self.run_id, reading, reader.parameters, reader.reached, reader.is_from_zero()
            )
        if not _is_news(news, self.told or LogNews(self.run_id, None, 0)):
            return None
        self.told = news
        return news


def _is_news(new: LogNews, old: LogNews) -> bool:
    if (
        (new.parameters, new.is_from_zero) != (old.parameters, old.is_from_zero)
        or new.reached._replace(epoch=0, step=0) != old.reached._replace(epoch=0, step=0)
        or not isclose(new.reached.epoch, old.reached.epoch, rel_tol=_NEWS_REACHED)
        or not isclose(new.reached.step, old.reached.step, rel_tol=_NEWS_REACHED)
    ):
        return True
    if not (new.reading and old.reading):
        return new.reading != old.reading
    now, then = new.reading, old.reading
    return (
        abs(now.done - then.done) >= _NEWS_DONE
        or abs(now.done_per_s / then.done_per_s - 1) >= _NEWS_RATE
        or now.time_s - then.time_s >= _NEWS_AFTER_S
    )


class LogFollower:
    """Its methods are for the scheduler's thread. It calls `wake` when `news` has grown."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self.news: deque[LogNews] = deque()
        self._wake = wake
        self._followed: dict[int, _Followed] = {}
        self._due: dict[str, list[tuple[float, int, _Followed]]] = {}
        self._changed = Condition()
        self._is_closed = False

    def follow(
        self, run_id: int, user: str, tail: LogTail, expected: Expected, *, is_late: bool
    ) -> None:
        """`is_late` says that the run's beginning may be missed."""
        followed = self._followed[run_id] = _Followed(run_id, tail, LogReader(expected))
        if is_late:
            followed.reader.skip()
        with self._changed:
            if user not in self._due:
                self._due[user] = []
                Thread(target=self._work, args=(user,), name="logs", daemon=True).start()
            heappush(self._due[user], (0.0, run_id, followed))
            self._changed.notify_all()

    def drop(self, run_id: int) -> LogOutline | None:
        """Gives the log's outline, supposing that its run has just finished."""
        if not (followed := self._followed.pop(run_id, None)):
            return None
        with followed.lock:
            followed.is_over = True
            return followed.reader.outline(time.time())

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _work(self, user: str) -> None:
        owed_s, used_s = 0.0, time.thread_time()
        while followed := self._next(user):
            try:
                news = None if followed.is_over or self._is_closed else followed.look()
            except Exception as error:
                # No log is worth the other jobs' estimates.
                _log.error(
                    {
                        "event": "error",
                        "run": followed.run_id,
                        "cause": f"its log: {type(error).__name__}",
                    }
                )
                followed.is_over, news = True, None
            self._tell_and_plan(user, followed, news)
            before_s, used_s = used_s, time.thread_time()
            owed_s += (used_s - before_s) * (len(self._due) / _CORE_SHARE - 1)
            if owed_s >= _GATHER_S and not self._is_closed:
                time.sleep(owed_s)
                owed_s = 0.0

    def _tell_and_plan(self, user: str, followed: _Followed, news: LogNews | None) -> None:
        if followed.is_over or self._is_closed:
            followed.tail.close()
            return
        now_s = time.monotonic()
        gap_s = min((now_s - followed.began_s) * _GAP_A_SECOND_RUN, _LONGEST_GAP_S)
        with self._changed:
            due_s = now_s + max(gap_s, followed.tail.shortest_gap_s)
            heappush(self._due[user], (due_s, followed.run_id, followed))
            if news and not self._is_closed:
                self.news.append(news)
                if len(self.news) == 1:
                    self._wake()

    def _next(self, user: str) -> _Followed | None:
        with self._changed:
            due = self._due[user]
            while (
                due and not self._is_closed and (wait_s := due[0][0] - time.monotonic()) > _GATHER_S
            ):
                self._changed.wait(wait_s)
            if due:
                return heappop(due)[2]
            del self._due[user]
            return None
