"""Joins the engine, the store and the back end: decide, then store, then send."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from math import inf

from shunter.backends.base import DeviceUse
from shunter.backends.site import BatchSite, Site
from shunter.engine.engine import Engine
from shunter.estimate.estimator import Estimator
from shunter.model.events import HeldOutside
from shunter.model.references import References
from shunter.service.binding import TaskLaunches
from shunter.service.errors import Unavailable
from shunter.service.recovery import recover
from shunter.service.register import Outbox, Register
from shunter.service.resurvey import recall, resurvey
from shunter.service.runs import Runs
from shunter.service.setup import Setup
from shunter.service.store import writes
from shunter.service.store.database import Database
from shunter.service.store.reads import Reads
from shunter.service.visitors import Visitors

decisions = logging.getLogger("shunter.decisions")
"""Each message is a dict of plain values."""

_OBSERVE_EVERY_S = 5.0
_SAVE_AGAIN_S = 1.0


class Scheduler:
    """For one thread at a time."""

    def __init__(self, setup: Setup, database: Database) -> None:
        self.setup, self.database = setup, database
        self.reads = Reads(database.connection)
        self.register = Register()
        self.estimator = Estimator(setup.cluster, setup.settings, setup.references)
        self.runs = Runs(self.register, setup, self.estimator)
        self.engine = Engine(setup.cluster, setup.policy, self.estimator, live=True)
        launches = TaskLaunches(self.register.tasks, self.reads.environments, setup.family)
        self.backend = setup.backend(launches)
        self._visitors: Visitors | None = None
        if isinstance(self.backend, Site):
            setup.site = self.backend
            setup.batch_site = self.backend if isinstance(self.backend, BatchSite) else None
            self._visitors = Visitors(self.backend, setup, self.register, self.reads)
        self.device_use: dict[tuple[int, int], DeviceUse] = {}
        self.unsaved = ""
        """Why the last changes are not stored, for as long as they are not."""
        self.version = 0
        """It changes whenever a job or a node does."""
        self._wake_s = self._observe_s = 0.0
        self._rememberer = ThreadPoolExecutor(1, "references")
        self.tick()
        try:
            if self._visitors:
                recall(self._visitors, setup, self.reads, self.register, self.runs, self.estimator)
            else:
                recover(setup, self.reads, self.register, self.runs, self.engine, self.backend)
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
        # Commands that wait for the store name nodes as the last survey did.
        if self._visitors and not self.unsaved:
            self._hear_site(self._visitors)
        if self.register.now_s >= self._observe_s:
            self._observe()

    def advance(self) -> list[str]:
        """Gives the ids of the jobs and arrays whose ends it has stored."""
        register = self.register
        if self._visitors:
            self._visitors.enlist_submitted()
        if self._visitors and not self._visitors.has_surveyed:
            self._wake_s = inf
        elif (events := register.take_events()) or register.now_s >= self._wake_s:
            began_s = time.perf_counter()
            step = self.engine.step(register.now_s, events)
            register.counters.passes += 1
            register.counters.pass_s += time.perf_counter() - began_s
            if (site := self.setup.batch_site) and site.only_advises:
                register.outbox.commands += step.commands
            else:
                self.runs.note_step(step)
            self._wake_s = register.now_s if register.events else step.wake_s
        return self._send() if self._save() else []

    def trouble(self) -> str:
        """Why no new work can be taken, if so."""
        if self.unsaved or self.database.keep_reserve():
            return self.unsaved or (self._visitors.trouble() if self._visitors else "")
        return f"the disk that holds {self.database.path.parent} is full"

    def close(self) -> None:
        self.backend.detach()
        self._rememberer.shutdown()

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
        self.register.changes = writes.Changes()
        return ""

    def _send(self) -> list[str]:
        outbox, self.register.outbox = self.register.outbox, Outbox()
        self.version += bool(outbox.log)
        if self._visitors:
            self._visitors.dismiss(outbox.cancelled)
        self.backend.send(outbox.commands)
        if self._visitors:
            self._visitors.delist(outbox.ended)
            self._visitors.explain(self.engine)
        for run_id in outbox.exits:
            self.backend.acknowledge(run_id)
        for entry in outbox.log:
            decisions.info(entry)
        for found in outbox.measured:
            if self.setup.remember and found != References():
                self._rememberer.submit(self.setup.remember, found)
        return outbox.ended

    def _hear_site(self, visitors: Visitors) -> None:
        news, setup, old = visitors.site.news(), self.setup, self.engine
        if not news.survey:
            visitors.hear_jobs(news, old)
            visitors.hear_nodes(news)
            return
        if news.survey.cluster != setup.cluster:
            setup.cluster, history = news.survey.cluster, self.estimator.history
            self.estimator = Estimator(setup.cluster, setup.settings, setup.references)
            self.estimator.history, self.runs.estimator = history, self.estimator
        self.engine = Engine(setup.cluster, setup.policy, self.estimator, live=True)
        resurvey(news, visitors, setup, self.reads, self.register, self.runs, old, self.engine)
        self._wake_s = 0.0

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
