"""Joins the engine, the store and the back end: decide, then store, then send."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from math import inf

from shunter.backends.base import DeviceUse
from shunter.backends.binding import family_of
from shunter.backends.launch import Launch
from shunter.backends.site import BatchSite, Site
from shunter.engine.engine import Engine
from shunter.estimate.estimator import Estimator
from shunter.model.cluster import Cluster
from shunter.model.commands import Start
from shunter.model.events import Event, HeldOutside
from shunter.model.references import References
from shunter.service.errors import Unavailable
from shunter.service.jobs.register import Outbox, Register
from shunter.service.jobs.runs import Runs
from shunter.service.jobs.tasks import launch_of
from shunter.service.loop.reconciler import Reconciler
from shunter.service.loop.recovery import recover
from shunter.service.setup import Setup
from shunter.service.store import writes
from shunter.service.store.database import Database
from shunter.service.store.reads import Reads

decisions = logging.getLogger("shunter.decisions")
"""Each message is a dict of plain values."""

_OBSERVE_EVERY_S = 5.0
_ADVISE_EVERY_S = 30.0
_SAVE_AGAIN_S = 1.0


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
        self.reconciler: Reconciler | None = None
        if isinstance(self.backend, Site):
            setup.site = self.backend
            setup.batch_site = self.backend if isinstance(self.backend, BatchSite) else None
            self.reconciler = Reconciler(self.backend, self)
        self.device_use: dict[tuple[int, int], DeviceUse] = {}
        self.unsaved = ""
        """Why the last changes are not stored, for as long as they are not."""
        self.version = 0
        """It changes whenever a job or a node does."""
        self._wake_s = self._observe_s = 0.0
        self._rememberer = ThreadPoolExecutor(1, "references")
        self.tick()
        try:
            recover(self)
        except BaseException:
            self.close()
            raise

    def tick(self) -> None:
        """The engine's time never runs backwards, though the clock may be set back."""
        self.register.now_s = max(self.register.now_s, time.time())

    def listen(self, longest_s: float) -> None:
        """Sleep until the back end has news, is woken, or something falls due."""
        due_s = min(self._wake_s, self._observe_s) - max(self.register.now_s, time.time())
        due_s = min(due_s, longest_s, _SAVE_AGAIN_S if self.unsaved else inf)
        events = self.backend.wait(max(0.0, due_s))
        self.tick()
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
        return self._send() if self._save() else []

    def rebuild(self, cluster: Cluster) -> None:
        """A new, empty engine. The old one hears its last events first, to learn from them."""
        setup, register, old = self.setup, self.register, self.engine
        old.hear(register.now_s, register.events)
        register.events = []
        if cluster != setup.cluster:
            setup.cluster, history = cluster, self.estimator.history
            self.estimator = Estimator(cluster, setup.settings, setup.references)
            self.estimator.history, self.runs.estimator = history, self.estimator
        self.engine = Engine(cluster, setup.policy, self.estimator, live=True)
        self.engine.ledger.next_run_id, self._wake_s = old.ledger.next_run_id, 0.0

    @property
    def is_stalled(self) -> bool:
        """Whether jobs wait on an idle cluster, and nothing will ever change that."""
        is_idle = not self.runs.tasks and self._wake_s == inf and not self.engine.awaits_nodes
        return is_idle and bool(self.register.tasks)

    def trouble(self) -> str:
        """Why no new work can be taken, if so."""
        if self.unsaved or self.database.keep_reserve():
            return self.unsaved or (self.reconciler.trouble() if self.reconciler else "")
        return f"the disk that holds {self.database.path.parent} is full"

    def close(self) -> None:
        self.backend.close()
        self._rememberer.shutdown()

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
        if not self.register.changes:
            return True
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
            with self.database.transaction() as db:
                writes.save(db, self.register.changes, self.setup.cluster)
        except Unavailable as error:
            return str(error)
        self.register.changes = writes.UnsavedChanges()
        return ""

    def _send(self) -> list[str]:
        outbox, self.register.outbox = self.register.outbox, Outbox()
        self.version += bool(outbox.log)
        for job_id in outbox.cancelled:
            if self.setup.site:
                self.setup.site.dismiss(job_id)
        self.backend.send(outbox.commands)
        if self.reconciler:
            self.reconciler.delist(outbox.ended)
            self.reconciler.explain()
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
        whole = task.description.with_environments(self.reads.environments(task.submission))
        return launch_of(task, whole.on(kind, family_of(kind, self.setup.slot_cores)) or whole)

    def _observe(self) -> None:
        self._observe_s = self.register.now_s + _OBSERVE_EVERY_S
        before = self._taken()
        self.device_use = {(use.node, use.device): use for use in self.backend.observe()}
        taken = self._taken()
        for node in sorted({node for node, _ in before ^ taken}):
            devices = frozenset(device for each, device in taken if each == node)
            self.register.events.append(HeldOutside(node, devices))
            name = self.setup.cluster.nodes[node].name
            self.register.log("held_outside", node=name, devices=sorted(devices))

    def _taken(self) -> set[tuple[int, int]]:
        return {place for place, use in self.device_use.items() if use.outside_pids}
