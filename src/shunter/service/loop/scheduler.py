"""Joins the engine, the store and the back end: decide, then store, then send."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from math import inf

from shunter.backends.base import DeviceUse
from shunter.backends.binding import family_of
from shunter.backends.launch import Launch
from shunter.backends.local.hardware.gpu_watch import places
from shunter.backends.site import BatchSite, Site
from shunter.engine.engine import Engine
from shunter.estimate.estimator import Estimator
from shunter.model.cluster import Cluster
from shunter.model.commands import Start, Stop
from shunter.model.events import Event, HeldOutside
from shunter.model.references import References
from shunter.service.clock import read_clock
from shunter.service.errors import Unavailable
from shunter.service.jobs.idle import IdleWatch
from shunter.service.jobs.progress import Progress
from shunter.service.jobs.queued import ServiceQueue
from shunter.service.jobs.register import Outbox, Register
from shunter.service.jobs.runs import Runs
from shunter.service.jobs.tasks import launch_of
from shunter.service.loop.reconciler import Reconciler
from shunter.service.loop.recovery import past_use, recover
from shunter.service.notifier import Notifier
from shunter.service.setup import Setup
from shunter.service.store import writes
from shunter.service.store.database import Database
from shunter.service.store.lessons import written_lessons
from shunter.service.store.reads import Reads

decisions = logging.getLogger("shunter.decisions")
"""Each message is a dict of plain values."""

_ADVISE_EVERY_S = 30.0
_SAVE_AGAIN_S = 1.0
_LEARN_EVERY_S = 1.0
_SAVE_USE_EVERY_S = 300.0


class Scheduler:
    """The live loop's state and its two halves, `listen` and `advance`. For one thread."""

    def __init__(self, setup: Setup, database: Database) -> None:
        self.setup, self.database = setup, database
        self.reads = Reads(database.connection)
        self.register = Register()
        self.estimator = Estimator(setup.cluster, setup.settings, setup.references)
        self.runs = Runs(self.register, setup, self.estimator)
        self.engine = Engine(setup.cluster, setup.policy, self.estimator, live=True)
        self.backend = setup.backend(self._launch)
        self._progress = Progress(self.register, self.runs, self.backend.tail, self.backend.wake)
        self.reconciler: Reconciler | None = None
        if isinstance(self.backend, Site):
            setup.site = self.backend
            setup.batch_site = self.backend if isinstance(self.backend, BatchSite) else None
            if setup.batch_site:
                setup.batch_site.follow(ServiceQueue(self.register, self.runs.tasks, self.reads))
                self.register.has_begun = setup.batch_site.has_begun
            self.reconciler = Reconciler(self.backend, self)
            if setup.switches:
                setup.switches.open(database.path.parent, self.backend.wake)
        self.device_use: dict[tuple[int, int], DeviceUse] = {}
        self.idle_watch = IdleWatch(self.register, setup.limits.reclaim_idle, setup.told_of_idle)
        self._notifier = Notifier(setup.destinations)
        self._closed: set[tuple[int, int]] = set()
        self.unsaved = ""
        """Why the last changes are not stored, for as long as they are not."""
        self.version = 0
        """It changes whenever a job or a node does."""
        self._wake_s = self._observe_s = 0.0
        self._rememberer = ThreadPoolExecutor(1, "references")
        self._clock = read_clock()
        self._clock_step_s = 0.0
        """By how much the clock has been set, until all instants have followed it."""
        self._learned_s = self.register.now_s = self._clock.wall_s
        try:
            recover(self)
        except BaseException:
            self.close()
            raise

    def tick(self) -> None:
        """The service's time never runs backwards, and does not jump when the clock is set."""
        before, self._clock = self._clock, read_clock()
        self._clock_step_s += self._clock.step_since(before)
        self.register.now_s = max(self.register.now_s, self._clock.wall_s - self._clock_step_s)

    def transaction(self) -> AbstractContextManager[writes.Commit]:
        wall_s = self._clock.wall_s - self._clock_step_s
        return self.database.transaction(self._clock._replace(wall_s=wall_s))

    def listen(self, longest_s: float) -> None:
        """Sleep until the back end has news, is woken, or something falls due."""
        self.tick()
        due_s = min(self._wake_s, self._observe_s, self._progress.due_s) - self.register.now_s
        is_behind = self.unsaved or self.database.owes_checkpoint
        due_s = min(due_s, longest_s, _SAVE_AGAIN_S if is_behind else inf)
        events = self.backend.wait(max(0.0, due_s))
        self.tick()
        self.version += self._progress.hear(events)
        self.runs.hear(events, self.backend.exit_of)
        # Commands that wait for the store name nodes as the last report did.
        if self.reconciler and not self.unsaved:
            self.reconciler.hear()
        if self.register.now_s >= self._observe_s:
            self._observe()

    def advance(self) -> list[str]:
        """Gives the ids of the jobs and arrays whose ends it has stored."""
        register = self.register
        if self.reconciler:
            self.reconciler.enlist_submitted()
        if self.reconciler and not self.reconciler.has_heard:
            self._wake_s = inf
        elif (events := register.take_events()) or register.now_s >= self._wake_s:
            began_s = time.perf_counter()
            self._wake_s = self._decide(events)
            register.counters.passes += 1
            register.counters.pass_s += time.perf_counter() - began_s
        if not self._save():
            self._send_stops()
            return []
        ended = self._send()
        if self._clock_step_s and not register.events:
            self._follow_clock()
        if self.database.owes_checkpoint:
            self.database.checkpoint()
        return ended

    def rebuild(self, cluster: Cluster) -> None:
        """A new, empty engine. The old one hears its last events first, to learn from them."""
        setup, register, old = self.setup, self.register, self.engine
        old.hear(register.now_s, register.events)
        register.events = []
        if cluster != setup.cluster:
            setup.cluster = cluster
            self.estimator = self.runs.estimator = self.estimator.on(cluster)
        self.engine = Engine(cluster, setup.policy, self.estimator, live=True)
        self.engine.ledger.next_run_id, self._wake_s = old.ledger.next_run_id, 0.0

    @property
    def is_stalled(self) -> bool:
        """Whether jobs wait on an idle cluster, and nothing will ever change that."""
        is_idle = not self.runs.tasks and self._wake_s == inf and not self.engine.awaits_nodes
        return is_idle and bool(self.register.tasks) and not self._closed

    def trouble(self) -> str:
        """Why no new work can be taken, if so."""
        if self.unsaved or self.database.keep_reserve():
            return self.unsaved or (self.reconciler.trouble() if self.reconciler else "")
        return f"the disk that holds {self.database.path.parent} is full"

    def close(self, *, is_whole: bool = False) -> None:
        """`is_whole` says that its memory can be trusted, so what it has learned is stored."""
        if is_whole and not self.register.changes:
            self._learned_s = -inf
            self._save()
        self._progress.close()
        self.backend.close()
        if self.reconciler and self.setup.switches:
            self.setup.switches.close()
        self._rememberer.shutdown()
        self._notifier.close()

    def _decide(self, events: list[Event]) -> float:
        """Says when to decide again."""
        register, site = self.register, self.setup.batch_site
        if site and site.only_advises:
            site.advise(self.engine.advise(register.now_s, events))
            return register.now_s + _ADVISE_EVERY_S
        step = self.engine.step(register.now_s, events)
        self.runs.note_step(step)
        return register.now_s if register.events else step.wake_s

    def _save(self) -> bool:
        register, changes = self.register, self.register.changes
        has_learned = changes.progress or self.estimator.has_news
        if not (
            changes
            or self.unsaved
            or (has_learned and register.now_s >= self._learned_s + _LEARN_EVERY_S)
            or (changes.usage and register.now_s >= self._learned_s + _SAVE_USE_EVERY_S)
        ):
            return True
        changes.lessons |= written_lessons(self.estimator)
        self._learned_s = register.now_s
        before, self.unsaved = self.unsaved, self._try_to_save()
        if self.unsaved:
            self.register.counters.store_failures += 1
            self.database.spend_reserve()
            self.unsaved = self._try_to_save()
        if self.unsaved != before:
            event = "store_failing" if self.unsaved else "store_recovered"
            decisions.warning({"event": event, "cause": self.unsaved})
        return not self.unsaved

    def _try_to_save(self) -> str:
        try:
            with self.transaction() as commit:
                writes.save(commit, self.register.changes, self.setup.cluster)
            self.register.changes = writes.UnsavedChanges()
            self.database.flush()
        except Unavailable as error:
            return str(error)
        return ""

    def _send_stops(self) -> None:
        """They never wait for the disk, as the job to stop may be what has filled it."""
        commands = self.register.outbox.commands
        self.backend.send(command for command in commands if isinstance(command, Stop))

    def _follow_clock(self) -> None:
        """Moves every instant by the clock's step, so that no duration changes."""
        register, step_s, old = self.register, self._clock_step_s, self.engine
        try:
            with self.database.transaction(self._clock) as commit:
                writes.shift_instants(commit, step_s, register.now_s + step_s)
        except Unavailable:
            return
        register.shift_instants(step_s)
        self._clock_step_s = self._wake_s = self._observe_s = self._learned_s = 0.0
        use = tuple(past_use(self.reads, register.now_s))
        snapshot = old.snapshot().shifted(step_s)._replace(now_s=register.now_s, past_use=use)
        self.engine = Engine(self.setup.cluster, self.setup.policy, self.estimator, live=True)
        self.engine.restore(snapshot)
        register.log("clock_set", by_s=round(step_s, 3))

    def _send(self) -> list[str]:
        outbox, self.register.outbox = self.register.outbox, Outbox()
        self.version += bool(outbox.log)
        for job_id in outbox.cancelled:
            if self.setup.site:
                self.setup.site.dismiss(job_id)
        self.backend.send(outbox.commands)
        for task in outbox.updated:
            if task.id in self.register.tasks:
                self.backend.update(task.id, task.run.start if task.run else None)
        for notification in outbox.notifications:
            self._notifier.send(notification)
        if self.reconciler:
            self.reconciler.delist(outbox.ended)
            self.reconciler.explain()
            self.reconciler.route()
        if outbox.log:
            self._progress.follow_runs()
        for run_id in outbox.exits:
            self.backend.acknowledge(run_id)
        for entry in outbox.log:
            decisions.info(entry)
        for found in outbox.measured:
            if self.setup.remember and found != References():
                self._rememberer.submit(self.setup.remember, found)
        if self.setup.watcher:
            self.setup.watcher(self, outbox.notices)
        return outbox.ended

    def _launch(self, start: Start) -> Launch:
        task, kind = self.register.tasks[start.job_id], start.config.kind
        environments = self.reads.environments(task.submission)
        whole = task.description.with_environments(environments).of_task(task.index)
        return launch_of(task, whole.on(kind, family_of(kind, self.setup.slot_cores)) or whole)

    def _observe(self) -> None:
        self._observe_s = self.register.now_s + self.idle_watch.look_every_s
        before, was_taken = self.device_use, self._closed
        self.device_use = {(use.node, use.device): use for use in self.backend.observe()}
        self.idle_watch.review(self.runs.tasks.values(), self.device_use)
        busy = {
            place
            for task in self.runs.tasks.values()
            for place in (places(task.run.start.placement) if task.run else ())
        }
        # One that fails under a run is closed once the run has left it.
        taken = self._closed = {
            place
            for place, use in self.device_use.items()
            if (use.outside_pids or use.fault) and (place in was_taken or place not in busy)
        }
        for node in sorted({node for node, _ in was_taken ^ taken}):
            devices = frozenset(device for each, device in taken if each == node)
            self.register.events.append(HeldOutside(node, devices))
            name = self.setup.cluster.nodes[node].name
            self.register.log("held_outside", node=name, devices=sorted(devices))
        for (node, device), use in self.device_use.items():
            if use.fault != (before[node, device].fault if (node, device) in before else ""):
                name = self.setup.cluster.nodes[node].name
                self.register.log("device_fault", node=name, device=device, cause=use.fault)
