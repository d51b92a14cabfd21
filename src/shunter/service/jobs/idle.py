"""Counts what jobs' GPUs do. It warns of idle ones, and takes them back if the admin wants that."""

import time
from collections.abc import Iterable, Mapping

from shunter.backends.base import DeviceUse
from shunter.backends.local.hardware.gpu_watch import Place, places
from shunter.formats.jobs.values import Occasion
from shunter.formats.text.durations import brief
from shunter.service.jobs.register import Register
from shunter.service.jobs.tasks import Task, TaskRun

_LOOK_EVERY_S = 5.0
_WARN_AFTER_S = 1800.0
_LONGEST_GAP_S = 60.0
"""One look says nothing of a longer time."""


class IdleWatch:
    """A job is idle while all of its GPUs are."""

    def __init__(
        self, register: Register, reclaim_s: float | None, always_told: str | None
    ) -> None:
        self._register, self._reclaim_s, self._always_told = register, reclaim_s, always_told
        self._warn_s = min(_WARN_AFTER_S, reclaim_s / 2) if reclaim_s else _WARN_AFTER_S
        self.look_every_s = min(_LOOK_EVERY_S, self._warn_s / 2)
        self._looked_s = time.monotonic()

    def review(self, tasks: Iterable[Task], uses: Mapping[Place, DeviceUse]) -> None:
        before_s, self._looked_s = self._looked_s, time.monotonic()
        gap_s = min(self._looked_s - before_s, _LONGEST_GAP_S)
        for task in tasks if uses else ():
            assert task.run
            run, now_s = task.run, self._register.now_s
            own = [uses.get(place) for place in places(run.start.placement)]
            if shares := [use.busy for use in own if use and use.busy is not None]:
                span_s = min(gap_s, now_s - run.start_s)
                self._register.changes.note_use(task, now_s, span_s, shares)
            if not (run.stopping or task.fate):
                self._judge(task, run, min((it.idle_s if it else 0.0 for it in own), default=0.0))

    def warning(self, run: TaskRun) -> str:
        if run.warned_s is None or not self._reclaim_s:
            return ""
        left_s = max(run.warned_s + self._reclaim_s - self._warn_s - time.monotonic(), 0.0)
        return f"it will be ended in {brief(left_s)} unless it uses a GPU"

    def _judge(self, task: Task, run: TaskRun, idle_s: float) -> None:
        register, fact = self._register, f"its GPUs have been idle for {brief(idle_s)}"
        if idle_s < self._warn_s:
            run.warned_s = None
        elif run.warned_s is None:
            run.warned_s = self._looked_s
            register.log("idle", job=task.id, cause=fact)
            register.touch(task)
            news = "; ".join(filter(None, [fact, self.warning(run)]))
            register.notify(
                task.submission, task.id, {Occasion.IDLE}, "is idle", news, self._always_told
            )
        elif self._reclaim_s and self._looked_s >= run.warned_s + self._reclaim_s - self._warn_s:
            register.log("reclaim", job=task.id, cause=fact)
            register.cancel(task, f"ended by the site's rule, as {fact}")
