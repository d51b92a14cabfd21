"""A service on a back end whose runs end when a test says so, and outlive the service."""

import io
import os
import time
from functools import partial
from queue import Empty, SimpleQueue

from shunter.backends.base import Exit
from shunter.formats.clusters.reader import read_cluster
from shunter.formats.jobs.description import JobDescription
from shunter.model.commands import Start, Stop
from shunter.model.events import Outcome, RunEnded
from shunter.model.settings import Settings
from shunter.policy.registry import POLICIES
from shunter.report.reasons import describe_refusal
from shunter.service.access import Caller
from shunter.service.service import Service
from shunter.service.setup import Setup

ME = Caller(os.geteuid(), "me", is_admin=True)


class ScriptedBackend:
    def __init__(self):
        self.running, self.launched, self.stopped = {}, [], set()
        self.exits, self.uses = {}, []
        self._news = SimpleQueue()

    def attach(self, launches):
        self._launches, self._news = launches, SimpleQueue()
        return self

    def end(self, job_id, outcome=Outcome.COMPLETED, code=0, ran_s=1.0, timed_out=False, **more):
        event = RunEnded(self.running.pop(job_id).run_id, outcome, **more)
        self.exits[event.run_id] = event, Exit(code, ran_s, time.time(), timed_out)
        self.tell(event)

    def tell(self, event):
        self._news.put([event])

    def recover(self, live, stopping=()):
        self.send(start for start in live if start.run_id not in self.exits)
        self.send(map(Stop, stopping))
        return [event for event, _ in self.exits.values()]

    def send(self, commands):
        for command in commands:
            if isinstance(command, Stop):
                self.stopped |= {
                    id for id, run in self.running.items() if run.run_id == command.run_id
                }
            elif isinstance(command, Start) and self.running.get(command.job_id) != command:
                assert command.job_id not in self.running
                self.launched.append((command, self._launches(command)))
                self.running[command.job_id] = command
                self.stopped.discard(command.job_id)

    def why_limit_stays(self, start, job, is_for_admin):
        return ""

    def update(self, job_id, start):
        if start:
            self.launched.append((start, self._launches(start)))

    def join(self, start, command, terminal):
        return None

    def wait(self, timeout_s):
        try:
            events = self._news.get(timeout=timeout_s)
        except Empty:
            return []
        while not self._news.empty():
            events += self._news.get()
        return events

    def wake(self):
        self._news.put([])

    def exit_of(self, run_id):
        return self.exits[run_id][1]

    def acknowledge(self, run_id):
        del self.exits[run_id]

    def observe(self):
        return self.uses

    def tail(self, start):
        return None

    def open_log(self, job_id, log, user):
        return io.BytesIO(f"output of {job_id}".encode())

    def close(self): ...


class Lab:
    def __init__(self, state, backend=None):
        self.state, self.backend, self.service = state, backend or ScriptedBackend(), None

    def start(self, cluster="gpu=1x1", policy="shunter", setup=None, **settings):
        self.stop()
        cluster = read_cluster(cluster)
        parts = POLICIES[policy], Settings(**settings), self.backend.attach
        setup = Setup(cluster, *parts, partial(describe_refusal, cluster), **(setup or {}))
        self.service = Service(setup, self.state)
        self.settle()
        return self

    def stop(self):
        if service := self.service:
            self.service = None
            service.close()
            assert not service.has_crashed

    def settle(self):
        # The first may be answered by a cycle that began before the news.
        self.service.nodes()
        self.service.nodes()

    def submit(self, caller=ME, after=None, **fields):
        if after:
            pairs = (each.split(":") for each in after.split(","))
            fields["dependencies"] = [{"condition": how, "job": job} for how, job in pairs]
        submission = JobDescription(**{"command": ["true"], "workdir": "/"} | fields)
        job_id = self.service.submit(caller, submission).id
        self.settle()
        return job_id

    def end(self, job_id, *how, **more):
        self.backend.end(job_id, *how, **more)
        if self.service:
            self.settle()

    def job(self, job_id):
        (view,) = self.service.status(ME, job_id)
        return view

    @property
    def running(self):
        return sorted(self.backend.running)
