"""Takes a site's news into the register: the jobs that arrive there, and what its nodes hold."""

from collections.abc import Iterable
from dataclasses import replace

from shunter.backends.request import BoundJob
from shunter.backends.site import News, OutsideJob, Site
from shunter.engine.engine import Engine
from shunter.model.events import NodeDrained, NodeUndrained
from shunter.model.reasons import Held
from shunter.service.register import Register
from shunter.service.setup import Setup
from shunter.service.store.reads import Reads
from shunter.service.submission import MAX_NAME_CHARACTERS, Submission
from shunter.service.tasks import NO_TASK, Fate, Spec, Task

NOBODY = -1
"""The uid of an outside job. Only an admin may change one."""

_GONE = "it was removed, or replaced, in the cluster"
_HIGHEST_PRIORITY = 10**6
_LONGEST_LIMIT_S = 366 * 86400


class Visitors:
    def __init__(self, site: Site, setup: Setup, register: Register, reads: Reads) -> None:
        self.site = site
        self.tasks: dict[str, Task] = {}
        """All live jobs by origin, those that were submitted too."""
        self.has_surveyed = False
        self._setup, self._register, self._reads = setup, register, reads
        self._origins: dict[str, str] = {}

    def enlist(self, task: Task) -> None:
        origin = self.site.enlist(task.id, task.spec.origin, task.spec.bound.job)
        self.tasks[origin], self._origins[task.id] = task, origin

    def enlist_submitted(self) -> None:
        for task in self._register.unlisted:
            self.enlist(task)
        self._register.unlisted.clear()

    def dismiss(self, job_ids: Iterable[str]) -> None:
        for job_id in job_ids:
            self.site.dismiss(job_id)

    def trouble(self) -> str:
        return self.site.trouble() or ("" if self.has_surveyed else "it is reading the cluster")

    def delist(self, job_ids: Iterable[str]) -> None:
        for job_id in job_ids:
            if origin := self._origins.pop(job_id, None):
                if self.tasks[origin].id == job_id:
                    del self.tasks[origin]
                self.site.delist(job_id)

    def hear_jobs(self, news: News, engine: Engine) -> None:
        register, arrivals = self._register, list[tuple[str, OutsideJob]]()
        for origin, outside in news.jobs.items():
            task = self.tasks.get(origin)
            if task and task.id in register.tasks:
                self._update(task, outside, engine)
            elif outside and (news.survey or not task):
                # Otherwise it is told of again, once the end of its forerunner is stored.
                arrivals.append((origin, outside))
        for task in filter(None, map(self.tasks.get, news.retries)):
            if task.offered and not task.run:
                register.take_back(task)
                register.set_aside(task)
        if arrivals:
            self._admit(sorted(arrivals, key=lambda each: each[1].job.submit_s), engine)

    def hear_nodes(self, news: News) -> None:
        register = self._register
        register.events += news.held
        for node, cause in news.closed.items():
            name = self._setup.cluster.nodes[node].name
            if cause:
                register.closed[name] = cause
                register.events.append(NodeDrained(node))
            elif register.closed.pop(name, None) and name not in register.drained:
                register.events.append(NodeUndrained(node))

    def explain(self, engine: Engine) -> None:
        reasons = dict.fromkeys(self.site.wants_reasons(), "")
        for origin in reasons:
            if (task := self.tasks.get(origin)) and not task.run:
                reason = Held() if task.is_held else engine.reason(task.id)
                words = self._setup.describe_reason(reason, self._register.now_s) if reason else ""
                reasons[origin] = task.error or words
        self.site.explain(reasons)

    def _admit(self, arrivals: list[tuple[str, OutsideJob]], engine: Engine) -> None:
        register, tasks = self._register, []
        # They are stored in the same commit as their starts, and so get their numbers here.
        last = max([self._reads.last_number(), *(each.number for each in register.changes.specs)])
        for number, (origin, outside) in enumerate(arrivals, last + 1):
            job, body = outside.job, _body_of(outside)
            # The site's clock may be ahead.
            submit_s = min(job.submit_s, register.now_s)
            spec = Spec(number, NOBODY, job.user, job.team, submit_s, 1, body, origin)
            task = Task(spec, NO_TASK, eligible_s=submit_s)
            if obstacle := self._describe(task, outside, engine):
                task.fate, task.error = Fate.HELD, obstacle
            register.changes.specs.append(spec)
            register.touch(task)
            register.log("submitted", job=spec.id, request=spec.request, origin=origin)
            self.enlist(task)
            tasks.append(task)
        register.counters.submitted += len(tasks)
        register.enter(tasks, self._reads.finished_well)

    def _update(self, task: Task, outside: OutsideJob | None, engine: Engine) -> None:
        obstacle = self._describe(task, outside, engine) if outside else _GONE
        if task.run or task.fate is Fate.CANCELLED:
            return
        if not outside:
            self._register.set_fate(task, Fate.CANCELLED, obstacle)
        elif task.is_held and not task.error:
            return  # A person's hold is not the site's to lift.
        elif obstacle != task.error or task.offered:
            self._register.set_fate(task, Fate.HELD if obstacle else None, obstacle)

    def _describe(self, task: Task, outside: OutsideJob, engine: Engine) -> str:
        """Gives what keeps it from the engine, if anything."""
        spec, job = task.spec, replace(outside.job, id=task.id)
        spec.bound, spec.request = BoundJob(job, {}), outside.request
        if outside.obstacle or not (refusal := engine.refusal(job)):
            return outside.obstacle
        return self._setup.describe_refusal(job, [], refusal.quota)


def _body_of(outside: OutsideJob) -> Submission:
    """What history keeps of it."""
    job = outside.job
    fields = {
        "name": outside.name.replace("\0", "")[:MAX_NAME_CHARACTERS],
        "devices": max([1, *(each.devices for each in job.configs)]),
        "priority": max(-_HIGHEST_PRIORITY, min(job.priority, _HIGHEST_PRIORITY)),
        "preemptible": job.preemptible,
        "time_limit_s": job.time_limit_s and min(job.time_limit_s, _LONGEST_LIMIT_S),
    }
    return Submission.model_validate({"command": ["-"], "workdir": "/", **fields})
