"""An engine on a cluster whose jobs obey at once, and run until a test ends them."""

from collections import Counter
from math import inf

from shunter.model.commands import Start, Stop
from shunter.model.events import JobSubmitted, Outcome, RunEnded
from tests.builders import engine


class Floor:
    def __init__(self, cluster, policy, **settings):
        self.engine = engine(cluster, policy, **settings)
        self.reason = self.engine.reason
        self.running, self.stopped, self.records = {}, [], []
        self.wake_s = inf

    def submit(self, now_s, *jobs):
        self.tell(now_s, *map(JobSubmitted, jobs))

    def end(self, now_s, job_id, outcome=Outcome.COMPLETED, **fields):
        self.tell(now_s, RunEnded(self.running.pop(job_id).run_id, outcome, **fields))

    def wait(self, until_s):
        for _ in range(1000):
            if self.wake_s > until_s:
                return
            self._step(self.wake_s, [])
        raise AssertionError("the engine never comes to rest")

    def tell(self, now_s, *events):
        self.wait(now_s - 1e-6)
        self._step(now_s, events)
        self.wait(now_s)

    def reasons(self):
        return list(map(self.reason, self.engine.ledger.waiting))

    def held(self):
        """Devices by team."""
        held = Counter()
        for job_id, start in self.running.items():
            held[self.engine.ledger.jobs[job_id].job.team] += start.config.devices
        return held

    def _step(self, now_s, events):
        commands, records, self.wake_s = self.engine.step(now_s, events)
        self.records += records
        stops = {command.run_id for command in commands if isinstance(command, Stop)}
        leavers = [name for name, start in self.running.items() if start.run_id in stops]
        self.stopped += leavers
        # A job that saves on the signal exits with status 0.
        exits = [RunEnded(self.running.pop(name).run_id, Outcome.COMPLETED) for name in leavers]
        self.running |= {each.job_id: each for each in commands if isinstance(each, Start)}
        if exits:
            self._step(now_s, exits)
