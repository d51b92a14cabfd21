"""Follows runs from the engine's commands to the back end's exits, and settles their jobs."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from signal import SIGKILL

from shunter.backends.base import Exit
from shunter.engine.engine import Step
from shunter.estimate.estimator import Estimator
from shunter.formats.jobs.values import Occasion
from shunter.formats.logs.beginning import Reached
from shunter.model.commands import Command, SetRoute, Start, Stop
from shunter.model.events import (
    Event,
    Outcome,
    RunCheckpointed,
    RunEnded,
    RunProgressed,
    TrafficObserved,
)
from shunter.model.job import RunOption
from shunter.model.records import JobRefused, PlanRejected
from shunter.service.jobs.measurements import measured_references
from shunter.service.jobs.register import Notice, Register
from shunter.service.jobs.tasks import NO_ENVIRONMENT, RESTORED, Fate, Task, TaskRun
from shunter.service.setup import Setup

_KILLED = 128 + SIGKILL
_REPORTS_KEPT = 100
_LONGEST_ERROR = 1000
_UNEXPLAINED = "it was stopped while the store could not be written, perhaps to cancel it"
MISFIT = "the cluster or its team's quotas have changed, and no longer have room for it"


class Runs:
    """The runs that are under way."""

    def __init__(self, register: Register, setup: Setup, estimator: Estimator) -> None:
        self.tasks: dict[int, Task] = {}
        """By the id of the run that each has."""
        self._register = register
        self._setup = setup
        self.estimator = estimator

    def note_step(self, step: Step) -> None:
        register = self._register
        for record in step.records:
            if isinstance(record, PlanRejected):
                register.counters.plans_rejected += 1
                register.log("plan_rejected", cause=record.cause)
                register.outbox.notices.append(Notice(None, record))
            elif isinstance(record, JobRefused) and (task := register.tasks.get(record.job_id)):
                # Not failed: a slip in the cluster file must not empty the queue.
                register.set_fate(task, Fate.HELD, MISFIT)
                register.log("held", job=task.id, cause=MISFIT)
        for command in step.commands:
            if isinstance(command, Start):
                self.start(command)
            elif isinstance(command, Stop):
                self._stop(command.run_id)
            elif isinstance(command, SetRoute):
                self._change_route(command)
            self._notify(command)
        register.outbox.commands += step.commands

    def hear(self, events: Iterable[Event], exit_of: Callable[[int], Exit]) -> None:
        for event in events:
            if not isinstance(event, RunEnded):
                self._register.events.append(event)
                if isinstance(event, RunProgressed | TrafficObserved):
                    self._notify(event)
                if isinstance(event, RunProgressed) and event.run_id in self.tasks:
                    self._progress(self.tasks[event.run_id], event)
                elif isinstance(event, RunCheckpointed) and event.run_id in self.tasks:
                    run = self.tasks[event.run_id].run
                    assert run
                    run.saved_s, self.tasks[event.run_id].has_saved = self._register.now_s, True
            elif event.run_id in self.tasks:
                self._register.outbox.exits.append(event.run_id)
                self.end(event, exit_of(event.run_id))

    def end(self, event: RunEnded, exit: Exit) -> None:
        register, task = self._register, self.tasks.pop(event.run_id)
        assert task.run
        run, task.run, body = task.run, None, task.description
        if (
            exit.code == 0
            and event.done == 1
            and (event.outcome is Outcome.STOPPED or exit.timed_out)
        ):
            # It says that it is done, so the stop came too late to matter.
            event = replace(event, outcome=Outcome.COMPLETED, error="")
        elif event.outcome is Outcome.STOPPED and run.is_recovered and not run.stopping:
            task.error = task.error or ("" if self._setup.site else _UNEXPLAINED)
        may_wait_again = body.preemptible or run.stopping or task.error == RESTORED
        if event.outcome is Outcome.LOST and not may_wait_again:
            # Only its owner knows whether it is safe to run again, and says so with retries.
            error = f"lost: {event.error or 'its machine restarted, or its supervisor was killed'}"
            event = replace(event, outcome=Outcome.FAILED, error=error)
        register.events.append(replace(event, ran_s=exit.ran_s))
        register.outbox.notices.append(Notice(task, event, run))
        self._account(task, run, event, exit)
        whole = run.start.sample is None or (event.done or 0.0) >= 1
        if whole and event.outcome in (Outcome.COMPLETED, Outcome.FAILED):
            # It may have ended by itself just before a stop reached it, and must not run again.
            register.take_back(task)
            self._conclude(task, run, event, exit)
        elif event.outcome is Outcome.STOPPED and not task.fate:
            task.preemptions += 1
            register.counters.preemptions += 1
        elif task.fate is Fate.CANCELLED:
            task.exit_code = exit.code
        if run.start.sample is None:
            self._count(task, run, event.outcome, exit)
        self._keep_from_running_again(task)
        if run.is_outdated:
            register.take_back(task)
        if not task.offered:
            register.set_aside(task)

    def start(self, start: Start, event: str = "start") -> None:
        register, counters = self._register, self._register.counters
        task = self.tasks[start.run_id] = register.tasks[start.job_id]
        run = task.run = TaskRun(start, register.now_s)
        register.changes.runs[start.run_id] = run
        self.note_place(task, start)
        counters.started += 1
        if start.sample is None:
            task.runs += 1
            run.resumes_at = (
                task.done if task.description.preemptible and not task.has_saved else None
            )
            if not (whole := task.submission).has_started:
                whole.has_started, where = True, f"it runs on {task.devices}"
                register.notify(whole, whole.id, {Occasion.START}, "has started", where)
            if task.start_s is None:
                task.start_s = register.now_s
                counters.first_starts += 1
                option = RunOption(start.config, start.batch_size)
                run.expected = self.estimator.total(task.job(), option)
                counters.wait_s += register.now_s - (task.eligible_s or register.now_s)
        if start.packed and (partner := self.partner(task)) and partner.run:
            run.partners.append(partner.id)
            partner.run.partners.append(task.id)
        facts = {"batch_size": start.batch_size, "sample": start.sample, "packed": start.packed}
        how = {name: value for name, value in facts.items() if value}
        register.log(
            event, job=task.id, run=start.run_id, kind=task.kind, devices=task.devices, **how
        )

    def note_place(self, task: Task, start: Start) -> None:
        nodes = self._setup.cluster.nodes
        task.kind = start.config.kind
        task.devices = " ".join(f"{nodes[n].name}:{i}" for n, held in start.placement for i in held)
        task.devices = task.devices or " ".join(nodes[slot.node].name for slot in start.placement)
        self._register.touch(task)

    def _notify(self, cause: Command | RunProgressed | TrafficObserved) -> None:
        if task := self.tasks.get(cause.run_id):
            self._register.outbox.notices.append(Notice(task, cause, task.run))

    def _stop(self, run_id: int) -> None:
        # The run may have ended in the same step.
        if (task := self.tasks.get(run_id)) and task.run:
            task.run.stopping = True
            self._register.changes.runs[run_id] = task.run
            self._register.log("stop", job=task.id, run=run_id, cause=task.fate or "preempted")

    def _change_route(self, command: SetRoute) -> None:
        if (task := self.tasks.get(command.run_id)) and (run := task.run):
            run.start = replace(run.start, route=command.route)
            self._register.changes.runs[command.run_id] = run
            self._register.log("route", job=task.id, run=command.run_id)

    def partner(self, task: Task) -> Task | None:
        """The other job that is on its device now."""
        if not task.description.pack:
            return None
        beside = (each for each in self.tasks.values() if each.devices == task.devices)
        return next((each for each in beside if each is not task), None)

    def _progress(self, task: Task, report: RunProgressed) -> None:
        if task.run and task.run.start.sample is None:
            task.done = report.done
            self._register.changes.progress[task] = None
            task.run.shared_report = report if self.partner(task) else None
            if task.description.model and not task.run.shared_report:
                reports = task.run.reports_alone
                reports[:] = [*reports[1 - _REPORTS_KEPT :], report]

    def _account(self, task: Task, run: TaskRun, event: RunEnded, exit: Exit) -> None:
        register, run.ran_s, run.outcome = self._register, exit.ran_s, event.outcome
        task.left_s = register.now_s
        register.touch(task)
        register.changes.runs[event.run_id] = None
        end_s = run.start_s + max(exit.ran_s, exit.held_s)
        register.changes.charge(task.submission, run.start, run.start_s, end_s)
        facts = {"outcome": event.outcome.value, "exit_code": exit.code, "cause": event.error}
        register.log("exit", job=task.id, run=event.run_id, **facts)
        if event.done is not None:
            task.done = event.done
        if run.start.sample is not None:
            return
        task.ran_s += exit.ran_s
        task.served_s += exit.ran_s
        if event.outcome is Outcome.NOT_STARTED:
            task.runs -= 1
            task.start_s = task.start_s if task.runs else None
        elif event.outcome in (Outcome.STOPPED, Outcome.LOST) and not task.resumes:
            task.served_s, task.done = 0.0, None
        kind = self._setup.hardware_names.get(run.start.config.kind)
        # Everything of this user's reads the references, so other users' claims stay out of them.
        is_trusted = task.submission.uid == os.geteuid() and event.outcome is not Outcome.FAILED
        if task.description.model and is_trusted:
            host, by = os.uname().nodename, self._setup.measured_by
            found = measured_references(task.description, run, kind, host, by)
            register.outbox.measured.append(found)

    def _count(self, task: Task, run: TaskRun, outcome: Outcome, exit: Exit) -> None:
        counters, config = self._register.counters, run.start.config
        if outcome is Outcome.COMPLETED and run.expected:
            counters.estimates += 1
            shorter_s, longer_s = sorted([run.expected.value, exit.ran_s])
            counters.estimate_error += 1 - shorter_s / longer_s
        has_saved = task.resumes and outcome is Outcome.STOPPED and exit.code != _KILLED
        if not (has_saved or task.phase.has_ended or outcome is Outcome.NOT_STARTED):
            kept_s = max(run.saved_s - run.start_s, 0.0) if task.resumes else 0.0
            lost = counters.lost_device_s
            lost[config.kind] = lost.get(config.kind, 0) + config.size * max(exit.ran_s - kept_s, 0)

    def _conclude(self, task: Task, run: TaskRun, event: RunEnded, exit: Exit) -> None:
        # A command's name, and so its error, may hold bytes that are not text.
        error = event.error.encode(errors="replace").decode()[:_LONGEST_ERROR]
        may_retry = task.retries_used < task.description.retries and not exit.timed_out
        if event.outcome is Outcome.COMPLETED:
            task.fate, task.error = Fate.FINISHED, ""
        elif exit.cancelled:
            task.fate, task.error = Fate.CANCELLED, error
        elif may_retry and task.fate is not Fate.CANCELLED:
            task.retries_used, task.served_s, task.done = task.retries_used + 1, 0.0, None
            task.eligible_s, task.reached = None, Reached()
            self._register.counters.retries += 1
            self._register.log("retry", job=task.id, attempt=task.retries_used + 1, cause=error)
            return
        elif task.fate is not Fate.CANCELLED:
            task.fate, task.error = Fate.FAILED, error
        task.exit_code, now_s = exit.code, self._register.now_s
        # The clock may have been set since the back end read it.
        is_likely = run.start_s <= exit.ended_at <= now_s
        task.end_s = exit.ended_at if is_likely else min(run.start_s + exit.ran_s, now_s)

    def _keep_from_running_again(self, task: Task) -> None:
        """If a restore has left it in doubt, or without its environment."""
        if not (task.phase.has_ended or task.submission.has_environment):
            task.fate, task.error = Fate.FAILED, NO_ENVIRONMENT
        elif not task.fate and task.error in (RESTORED, _UNEXPLAINED):
            task.fate = Fate.HELD
        if task.fate:
            self._register.take_back(task)
