"""Sets each of a site's reports beside the service's books, and makes events of what differs."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from shunter.backends.site import ExternalJob, NodeState, Preemption, Site, SiteReport, Wait
from shunter.model.cluster import Cluster, wired_as
from shunter.model.events import HeldOutside, NodeDrained, NodeUndrained
from shunter.model.reasons import BackingOff, Held, QuotaReason, WaitingForExit
from shunter.service.jobs.runs import MISFIT
from shunter.service.jobs.tasks import NO_TASK, Fate, Submission, Task
from shunter.service.loop.adoption import adopt_runs
from shunter.service.loop.recovery import recall_history
from shunter.service.loop.site_routes import SiteRoutes

if TYPE_CHECKING:
    from shunter.service.loop.scheduler import Scheduler

NOBODY = -1
"""The uid of an external job. Only an admin may change one."""

_NOT_FOR_ROOM = Held | BackingOff | QuotaReason | WaitingForExit
_GONE = "it was removed, or replaced, in the cluster"
_HELD_THERE = "somebody has held it in Slurm, until `scontrol release`"


class Reconciler:
    """Keeps the service in step with Kubernetes or Slurm."""

    def __init__(self, site: Site, scheduler: "Scheduler") -> None:
        self.has_heard = False
        self._site, self._scheduler = site, scheduler
        self._setup, self._register = scheduler.setup, scheduler.register
        self._tasks: dict[str, Task] = {}
        """All live jobs by origin, those that were submitted too."""
        self._origins: dict[str, str] = {}
        self._applied: dict[str, ExternalJob] = {}
        """By job id, the report that a waiting job's state follows from."""
        self._nodes: dict[int, NodeState] = {}
        self._routes = SiteRoutes(site, self._setup.switches) if self._setup.switches else None

    def hear(self) -> None:
        if not (report := self._site.report()):
            return
        is_new = report.cluster is not None and self._hear_cluster(
            wired_as(report.cluster, self._setup.wiring)
        )
        self._hear_jobs(report)
        for origin, is_held in report.holds.items():
            self._hear_hold(self._tasks[origin], is_held)
        if report.runs is not None:
            runs = {self._tasks[origin]: run for origin, run in report.runs.items()}
            for task in runs:
                self._applied.pop(task.id, None)
            for node in adopt_runs(self._scheduler, runs) & self._nodes.keys():
                self._nodes[node] = self._nodes[node]._replace(held=HeldOutside(node))
            self._site.adopt(task.run.start for task in runs if task.run)
        if is_new:
            recall_history(self._scheduler)
        for state in self._site.nodes(self._nodes, self._register.drained):
            self._hear_node(state)

    def recall(self, tasks: Iterable[Task]) -> None:
        """Those that an earlier service has stored."""
        for task in tasks:
            self._enlist(task)
            if task.fate is Fate.CANCELLED:
                self._register.outbox.cancelled.append(task.id)

    def enlist_submitted(self) -> None:
        for task in self._register.unlisted:
            self._enlist(task)
        self._register.unlisted.clear()

    def trouble(self) -> str:
        return self._site.trouble() or ("" if self.has_heard else "it is reading the cluster")

    def delist(self, job_ids: Iterable[str]) -> None:
        for job_id in job_ids:
            if origin := self._origins.pop(job_id, None):
                if self._tasks[origin].id == job_id:
                    del self._tasks[origin]
                self._applied.pop(job_id, None)
                self._site.delist(job_id)

    def explain(self) -> None:
        kept = self._preemptions()
        self._site.keep_room(kept)
        self._site.explain(
            {
                origin: self._wait(self._tasks.get(origin), origin in kept)
                for origin in self._site.wants_reasons()
            }
        )

    def route(self) -> None:
        if self._routes and self.has_heard:
            starts = (task.run.start for task in self._scheduler.runs.tasks.values() if task.run)
            outsiders = [node for node, state in self._nodes.items() if state.held.devices]
            self._routes.follow(self._setup.cluster, starts, outsiders)

    def _preemptions(self) -> dict[str, Preemption]:
        reserved, names = self._scheduler.engine.reserved_runs(), self._setup.cluster.nodes
        leaving = defaultdict[int, set[str]](set)
        for task in self._scheduler.runs.tasks.values() if reserved else ():
            if task.run and task.run.stopping and not task.fate:
                for slot in task.run.start.placement:
                    leaving[slot.node].add(self._origins[task.id])
        return {
            self._origins[run.state.job.id]: Preemption(
                tuple(names[slot.node].name for slot in run.placement),
                tuple(slot.devices for slot in run.placement),
                run.config,
                frozenset(origin for slot in run.placement for origin in leaving[slot.node]),
            )
            for run in reserved
            if run.state.job.id in self._origins
        }

    def _wait(self, task: Task | None, has_room: bool) -> Wait:
        if not task or task.run:
            return Wait("")
        reason = Held() if task.is_held else self._scheduler.engine.reason(task.id)
        words = self._setup.describe_reason(reason, self._register.now_s) if reason else ""
        if has_room:
            return Wait(words)
        return Wait(task.error or words, bool(reason) and not isinstance(reason, _NOT_FOR_ROOM))

    def _enlist(self, task: Task) -> None:
        origin = self._site.enlist(task.id, task.submission.origin, task.submission.job)
        self._tasks[origin], self._origins[task.id] = task, origin

    def _hear_cluster(self, cluster: Cluster) -> bool:
        """Says whether it has another shape, and so a new engine."""
        register, is_new = self._register, cluster != self._setup.cluster or not self.has_heard
        if is_new:
            self._scheduler.rebuild(cluster)
            register.closed.clear()
            register.log("surveyed", nodes=len(cluster.nodes))
            self._nodes, self.has_heard = {}, True
        self._applied.clear()
        for submission in list(register.submissions.values()):
            before = submission.job
            if not submission.origin:
                submission.job = self._setup.bind(submission)
            for task in list(submission.live.values()):
                if task.run:
                    if is_new:
                        task.run.start = replace(task.run.start, placement=(), route=None)
                elif task.error == MISFIT and not self._scheduler.engine.refusal(task.job()):
                    register.set_fate(task, None)
                elif is_new or submission.job != before:
                    self._offer_again(task)
        return is_new

    def _hear_jobs(self, report: SiteReport) -> None:
        jobs, arrivals = report.jobs, list[tuple[str, ExternalJob]]()
        if report.has_all_jobs:
            jobs = {
                origin: None for origin, task in self._tasks.items() if task.submission.origin
            } | jobs
        for origin, external in jobs.items():
            task = self._tasks.get(origin)
            if task and task.id in self._register.tasks:
                if report.runs is not None or not task.run:
                    self._update(task, external)
            elif external and (report.runs is not None or not task):
                # Otherwise it is told of again, once the end of its forerunner is stored.
                arrivals.append((origin, external))
        for task in filter(None, map(self._tasks.get, report.retries)):
            self._offer_again(task)
        if arrivals:
            self._admit(sorted(arrivals, key=lambda each: each[1].job.submit_s))

    def _hear_hold(self, task: Task, is_held: bool) -> None:
        if is_held and not task.fate:
            self._register.set_fate(task, Fate.HELD, _HELD_THERE)
        elif not is_held and task.is_held and task.error == _HELD_THERE:
            self._register.set_fate(task, None)

    def _hear_node(self, state: NodeState) -> None:
        register, node = self._register, state.held.node
        before, self._nodes[node] = self._nodes.get(node) or NodeState(HeldOutside(node)), state
        if state.held != before.held:
            register.events.append(state.held)
        if state.closure == before.closure:
            return
        name = self._setup.cluster.nodes[node].name
        if state.closure:
            register.closed[name] = state.closure
            register.events.append(NodeDrained(node))
        elif register.closed.pop(name, None) and name not in register.drained:
            register.events.append(NodeUndrained(node))

    def _offer_again(self, task: Task) -> None:
        if task.offered and not task.run:
            self._register.take_back(task)
            self._register.set_aside(task)

    def _admit(self, arrivals: list[tuple[str, ExternalJob]]) -> None:
        register, reads, tasks = self._register, self._scheduler.reads, []
        # They are stored in the same commit as their starts, and so get their numbers here.
        first = register.next_number(reads.last_number())
        for number, (origin, external) in enumerate(arrivals, first):
            job, description = external.job, external.description
            team = job.team or self._setup.settings.teams.team_of_user.get(job.user, "")
            # The site's clock may be ahead.
            submit_s = min(job.submit_s, register.now_s)
            submission = Submission(
                number, NOBODY, job.user, team, submit_s, 1, description, origin
            )
            task = Task(submission, NO_TASK, eligible_s=submit_s)
            self._describe(task, external)
            if task.obstacle:
                task.fate, task.error = Fate.HELD, task.obstacle
            register.changes.submissions.append(submission)
            register.touch(task)
            register.log("submitted", job=submission.id, request=submission.request, origin=origin)
            self._enlist(task)
            self._applied[task.id] = external
            tasks.append(task)
        register.counters.submitted += len(tasks)
        register.enter(tasks, reads.finished_well)

    def _update(self, task: Task, external: ExternalJob | None) -> None:
        if external and external == self._applied.get(task.id):
            return
        before = task.submission.job
        if external:
            self._describe(task, external)
        if task.run or task.fate is Fate.CANCELLED:
            return
        if not external:
            self._register.set_fate(task, Fate.CANCELLED, _GONE)
            return
        self._applied[task.id], obstacle = external, task.obstacle
        if not task.is_held or task.error:  # A person's hold is not the site's to lift.
            if obstacle != task.error:
                self._register.set_fate(task, Fate.HELD if obstacle else None, obstacle)
            elif task.submission.job != before:
                self._offer_again(task)

    def _describe(self, task: Task, external: ExternalJob) -> None:
        submission = task.submission
        submission.job = replace(external.job, id=task.id, team=submission.team)
        submission.description, submission.request = external.description, external.request
        task.obstacle = external.obstacle
        if not task.obstacle and (refusal := self._scheduler.engine.refusal(submission.job)):
            task.obstacle = self._setup.describe_refusal(submission.job, [], refusal.quota)
