"""The one thread that changes the service's state. Other threads hand it their calls."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from math import inf
from threading import Lock, Thread
from typing import Any, TypeVar

from shunter.backends.site import LeadershipLost
from shunter.formats.jobs.description import JobDescription
from shunter.service.access import Caller
from shunter.service.answers import Receipt
from shunter.service.errors import Declined, Unavailable
from shunter.service.jobs.controls import Changes
from shunter.service.jobs.intake import Intake
from shunter.service.loop.scheduler import Scheduler

Answer = TypeVar("Answer")

_log = logging.getLogger(__name__)
_STOPPED = "the service is stopping"
_BURST_S = 0.025
"""Submissions that come this close together share a pass. Exits and other calls wait for none."""
_CATCHING_UP_S = 5.0
"""How long an answer may wait until a batch system would act on it without the service."""


class Writer:
    """Runs the live loop: listen, take the calls that have come, advance."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.intake = Intake(scheduler)
        self.is_alive = True
        self.has_crashed = False
        self._scheduler = scheduler
        self._submissions: deque[tuple[tuple[Caller, JobDescription], Future[Receipt]]] = deque()
        self._changes: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._reads: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._unanswered: set[Future[Any]] = set()
        self._waiters: dict[str, list[Future[None]]] = {}
        self._delayed: list[tuple[float, set[str], Callable[[], None]]] = []
        """Answers, each with its deadline and the submissions that it is about."""
        self._is_behind = False
        """Whether there are stored submissions that the engine has not seen."""
        self._burst_end_s = 0.0
        self._lock = Lock()
        self._thread = Thread(target=self._run, name="writer")
        self._thread.start()

    def submit(self, caller: Caller, description: JobDescription) -> Future[Receipt]:
        return self._post(self._submissions, (caller, description))

    def change(self, work: Callable[[], Answer]) -> Answer:
        """Returns once the change, and what the engine made of it, is stored."""
        answer: Answer = self._post(self._changes, work).result()
        return answer

    def read(self, work: Callable[[], Answer]) -> Answer:
        answer: Answer = self._post(self._reads, work).result()
        return answer

    def when_ended(self, job_id: str) -> Future[None]:
        """Call it within `read`."""
        register, future = self._scheduler.register, Future[None]()
        if (
            job_id in register.submissions
            or job_id in register.tasks
            or job_id in register.outbox.ended
        ):
            waiting = [each for each in self._waiters.get(job_id, ()) if not each.cancelled()]
            self._waiters[job_id] = [*waiting, future]
        else:
            future.set_result(None)
        return future

    def stop(self) -> None:
        with self._lock:
            if self.is_alive:
                self.is_alive = False
                self._scheduler.backend.wake()
        self._thread.join()

    def _post(self, inbox: deque[tuple[Any, Future[Answer]]], item: object) -> Future[Answer]:
        future: Future[Answer] = Future()
        # A caller who gives up cannot then cancel it under the writer's hands.
        future.set_running_or_notify_cancel()
        with self._lock:
            if not self.is_alive:
                raise Unavailable(_STOPPED)
            self._unanswered.add(future)
            future.add_done_callback(self._unanswered.discard)
            inbox.append((item, future))
            self._scheduler.backend.wake()
        return future

    def _run(self) -> None:
        try:
            while self.is_alive or self._is_behind:
                self._scheduler.listen(_BURST_S if self._is_behind else inf)
                if self._changes or self._scheduler.register.events or not self._submissions:
                    self._make_changes()
                if self._submissions:
                    self._take_submissions()
                reads = _drained(self._reads)
                if self._is_behind and (reads or time.monotonic() >= self._burst_end_s):
                    self._burst_end_s = time.monotonic() + _BURST_S
                    self._advance()
                self._give_delayed(time.monotonic())
                for work, future in reads:
                    _answer(future, work)
        except LeadershipLost as error:
            self.has_crashed = True
            _log.warning({"event": "deposed", "cause": str(error)})
        except Exception:
            # Memory may be half changed. The store is whole, and the next service starts from it.
            self.has_crashed = True
            _log.exception("the scheduler failed")
        finally:
            with self._lock:
                self.is_alive = False
            self._give_delayed(inf)
            waiters = [future for futures in self._waiters.values() for future in futures]
            for future in [*self._unanswered, *waiters]:
                with suppress(InvalidStateError):
                    future.set_exception(Unavailable(_STOPPED))
            self._scheduler.close(is_whole=not self.has_crashed)

    def _make_changes(self) -> None:
        made = []
        for work, future in _drained(self._changes):
            try:
                made.append((future, work()))
            except Declined as error:
                future.set_exception(error)
        self._advance()
        for future, answer in made:
            # A stop has been sent all the same, and a job that it ends is not started again.
            is_done = isinstance(answer, Changes) and answer.are_all_stops
            if (cause := self._scheduler.unsaved) and not is_done:
                future.set_exception(Unavailable(f"{cause}; the change waits until that is mended"))
            else:
                changed = answer.changed if isinstance(answer, Changes) else ()
                self._answer_once_caught_up(future, answer, changed)

    def _take_submissions(self) -> None:
        batch = _drained(self._submissions)
        answers = self.intake.accept([item for item, _ in batch], self._scheduler.trouble())
        for (_, future), answer in zip(batch, answers, strict=True):
            if isinstance(answer, Declined):
                future.set_exception(answer)
            else:
                self._answer_once_caught_up(future, answer, [answer.id])
        self._is_behind = True

    def _answer_once_caught_up(
        self, future: Future[Answer], answer: Answer, job_ids: Iterable[str]
    ) -> None:
        site, ids = self._scheduler.setup.batch_site, {each.partition("_")[0] for each in job_ids}
        if not (site and ids):
            future.set_result(answer)
            return
        for each in ids:
            site.catch_up(each)
        give = partial(future.set_result, answer)
        self._delayed.append((time.monotonic() + _CATCHING_UP_S, ids, give))

    def _give_delayed(self, now_s: float) -> None:
        site, due, self._delayed = self._scheduler.setup.batch_site, self._delayed, []
        for until_s, ids, give in due:
            if site and now_s < until_s and (self._is_behind or any(map(site.is_behind, ids))):
                self._delayed.append((until_s, ids, give))
            else:
                give()

    def _advance(self) -> None:
        self._is_behind = False
        for job_id in self._scheduler.advance():
            for future in self._waiters.pop(job_id, ()):
                with suppress(InvalidStateError):
                    future.set_result(None)


def _drained(inbox: deque[Answer]) -> list[Answer]:
    """Only what is there now, so that a stream of calls cannot keep exits waiting."""
    return [inbox.popleft() for _ in range(len(inbox))]


def _answer(future: Future[Answer], work: Callable[[], Answer]) -> None:
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error)
