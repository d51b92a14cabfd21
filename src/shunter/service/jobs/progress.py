"""What follows from a running job's log: its progress, and what its script's next runs inherit."""

from collections.abc import Callable, Iterable
from math import inf

from shunter.backends.tails import LogTail
from shunter.formats.logs.reader import MOST_DONE, Expected
from shunter.model.commands import Start
from shunter.model.events import Event, LogRead, Outcome, RunEnded, RunProgressed, RunStartedOver
from shunter.service.jobs.register import Register
from shunter.service.jobs.runs import Runs
from shunter.service.jobs.tasks import STARTED_OVER, STARTS_OVER, Task, TaskRun
from shunter.service.loop.follower import LogFollower, LogNews

_LATE_S = 30.0
_MOST_GUESSED = 0.02
"""Of a job, as what it has done since it last printed."""
_GONE_BACK, _NEAR_ZERO = 0.75, 0.1
"""Of how far a job had come: where its next run was first seen, and where that one set out."""
_GATHER_A_RUN_S, _LONGEST_GATHER_S = 0.002, 2.0
"""With many runs, their news shares the scheduler's passes."""


class Progress:
    """Follows each run's log, until the job turns out to report for itself."""

    def __init__(
        self,
        register: Register,
        runs: Runs,
        tail: Callable[[Start], LogTail | None],
        wake: Callable[[], None],
    ) -> None:
        self._register, self._runs, self._tail = register, runs, tail
        self._follower = LogFollower(wake)
        self._seen: set[int] = set()
        self._reading: set[int] = set()
        self._outlined: set[int] = set()
        """Those that do their whole job, and have been followed from their start."""
        self._heard_s = -inf

    @property
    def due_s(self) -> float:
        gather_s = min(_GATHER_A_RUN_S * len(self._reading), _LONGEST_GATHER_S)
        return min(self._heard_s, self._register.now_s) + gather_s if self._follower.news else inf

    def follow_runs(self) -> None:
        """Once the back end knows of them."""
        tasks = self._runs.tasks
        for run_id in self._seen - tasks.keys():
            self._drop(run_id)
        for run_id in tasks.keys() - self._seen:
            run = tasks[run_id].run
            # What a server prints while it loads is no progress.
            is_read = run and run.start.sample is None and not tasks[run_id].description.endless
            if run and is_read and (tail := self._tail(run.start)):
                self._follow(tasks[run_id], run, tail)
        self._seen = set(tasks)

    def hear(self, events: Iterable[Event]) -> bool:
        """Before the runs hear these. Says whether a log has changed an estimate."""
        news, told = self._follower.news, len(self._register.events)
        if self._register.now_s >= self.due_s or self._heard_s > self._register.now_s:
            self._heard_s = self._register.now_s
            arrived = [news.popleft() for _ in range(len(news))]
            latest = {each.run_id: each for each in arrived}
            for each in latest.values():
                self._hear_log(each)
        for event in events:
            if isinstance(event, RunProgressed) and (task := self._runs.tasks.get(event.run_id)):
                self._drop(event.run_id)
                task.reading = None
                self._check_start(task, event.done, event.done, event.done_per_s)
            elif isinstance(event, RunEnded) and event.outcome is Outcome.COMPLETED:
                self._hear_end(event.run_id)
        return len(self._register.events) > told

    def close(self) -> None:
        self._follower.close()

    def _follow(self, task: Task, run: TaskRun, tail: LogTail) -> None:
        run_id, body, job = run.start.run_id, task.description, task.submission.job
        outline = self._runs.estimator.scripts.of(job).outline
        from_zero = bool(task.reading and task.reading.counts_from_zero)
        expected = Expected(
            body.taken_for,
            body.progress_pattern or "",
            outline,
            from_zero,
            task.partial,
            task.reached,
        )
        is_late = run.is_recovered or self._register.now_s - run.start_s > _LATE_S
        self._follower.follow(run_id, job.user, tail, expected, is_late=is_late and task.runs > 1)
        self._reading.add(run_id)
        if task.runs == 1 and not is_late:
            self._outlined.add(run_id)

    def _drop(self, run_id: int) -> None:
        self._follower.drop(run_id)
        self._reading.discard(run_id)
        self._outlined.discard(run_id)

    def _hear_end(self, run_id: int) -> None:
        if not (task := self._runs.tasks.get(run_id)):
            return
        if (outline := self._follower.drop(run_id)) and run_id in self._outlined:
            self._runs.estimator.scripts.revise(task.submission.job, outline=outline)
        if task.reading:
            task.done = 1.0

    def _hear_log(self, news: LogNews) -> None:
        register, (run_id, reading, parameters, reached, is_from_zero) = self._register, news
        if not (run_id in self._reading and (task := self._runs.tasks.get(run_id))):
            return
        scripts, job = self._runs.estimator.scripts, task.submission.job
        if parameters and scripts.of(job).parameters != parameters:
            scripts.revise(job, parameters=parameters)
        task.reached = reached
        if is_from_zero and task.description.preemptible and not task.has_saved:
            self._note_start_over(task, run_id)
        if reading:
            since_s = max(register.now_s - reading.time_s, 0.0)
            done = min(reading.done + min(reading.done_per_s * since_s, _MOST_GUESSED), MOST_DONE)
            if task.reading and task.reading.counter == reading.counter and reading.began_at:
                self._check_start(task, reading.began_at, done, reading.done_per_s)
            elif task.run:
                task.run.resumes_at = None
            event, task.done = LogRead(run_id, done, reading.done_per_s), reading.done
            task.reading = reading
            task.partial = reading.counter if reading.began_at is None else task.partial
        elif task.reading and task.run and task.run.resumes_at is None:
            task.partial = task.reading.counter
            event, task.done, task.reading = LogRead(run_id, None), None, None
        else:
            return
        register.events.append(event)
        register.changes.progress[task] = None

    def _check_start(self, task: Task, first_seen: float, done: float, done_per_s: float) -> None:
        register, run = self._register, task.run
        if not (run and (before := run.resumes_at)):
            return
        run.resumes_at = None
        origin = done - done_per_s * (register.now_s - run.start_s)
        if first_seen < _GONE_BACK * before and origin <= _NEAR_ZERO * before:
            self._note_start_over(task, run.start.run_id)

    def _note_start_over(self, task: Task, run_id: int) -> None:
        if not task.starts_over:
            task.starts_over, task.served_s = True, 0.0
            self._register.touch(task)
            self._register.events.append(RunStartedOver(run_id))
            self._register.log(STARTED_OVER, job=task.id, run=run_id, cause=STARTS_OVER)
