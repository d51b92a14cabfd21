"""The loop against a scripted back end, on a clock that only waiting moves."""

from math import inf

import pytest

from shunter.engine.engine import Engine
from shunter.estimate.estimator import Estimator
from shunter.model.cluster import Cluster, Node
from shunter.model.commands import Start, Stop
from shunter.model.events import Outcome, RunEnded, RunProgressed
from shunter.model.job import Config, Job
from shunter.model.settings import Settings
from shunter.policy.registry import POLICIES
from shunter.service.board import State
from shunter.service.loop import LiveLoop


class World:
    """A back end, a clock and a watcher. Each wait plays the next line: seconds, then events."""

    refresh_s = inf

    def __init__(self, *script, policy="fifo"):
        self.script, self.sent, self.now_s, self.closed = list(script), [], 1000.0, False
        cluster = Cluster((Node("n", ("gpu",)),))
        estimator = Estimator(cluster, Settings(restart_cost=0))
        engine = Engine(cluster, POLICIES[policy], estimator, live=True)
        self.loop = LiveLoop(engine, estimator, self, lambda: self.now_s)

    def run(self, *jobs):
        self.loop.run(jobs, self)
        assert self.closed
        assert not self.script
        return self.loop.board.jobs

    def send(self, commands):
        self.sent += commands

    def wait(self, timeout_s):
        after_s, *happenings = self.script.pop(0)
        self.now_s += min(after_s, timeout_s)
        for _ in range(happenings.count(CTRL_C)):
            self.loop.interrupt()
        return [event for event in happenings if event != CTRL_C]

    def wake(self): ...

    def show(self, now_s, changes): ...

    def close(self):
        self.closed = True


CTRL_C = "interrupt"


def job(name, **options):
    return Job(name, 0, (Config("gpu"),), **options)


def done(run_id, measured_s=None):
    return RunEnded(run_id, Outcome.COMPLETED, measured_s=measured_s)


def test_a_refused_start_is_retried_when_the_engine_asks_to_wake():
    world = World((0, RunEnded(1, Outcome.NOT_STARTED)), (inf,), (5, done(2), done(2)))
    status = world.run(job("a"))["a"]
    assert (status.state, status.end_s, status.ran_s) == (State.FINISHED, 7, 5)


def test_samples_give_an_estimate_and_are_not_counted_as_the_run():
    world = World((3, done(1, 3.0)), (4, done(2, 4.0)), (100, done(3)), policy="allox")
    status = world.run(job("a", sample_kinds=frozenset({"gpu"})))["a"]
    assert status.estimates["gpu"].value == pytest.approx(102)
    assert (status.start_s, status.ran_s) == (7, 100)


def test_a_job_that_shares_its_device_shows_the_pace_that_it_has():
    world = World((5, RunProgressed(1, 0.5, 0.1)), (5, done(1), done(2)), policy="similarity")
    jobs = world.run(*(job(name, pack_kinds=frozenset({"gpu"})) for name in "ab"))
    status = jobs[world.sent[0].job_id]
    assert (status.estimates["gpu"].value, status.stays[0].reports_alone) == (10, [])


def test_a_preempted_job_that_exits_cleanly_runs_again():
    world = World((inf,), (1, done(1)), (10, done(2)), (20, done(3)), policy="tiresias")
    jobs = world.run(job("long", preemptible=True), job("short"))
    starts = [command.job_id for command in world.sent if isinstance(command, Start)]
    assert starts == ["long", "short", "long"]
    assert jobs["long"].end_s == jobs["short"].end_s + 20


@pytest.mark.parametrize(
    ("last", "state"),
    [
        (RunEnded(1, Outcome.STOPPED), State.INTERRUPTED),
        (done(1), State.FINISHED),
        (CTRL_C, State.INTERRUPTED),
    ],
)
def test_an_interrupt_stops_what_runs_and_starts_nothing(last, state):
    world = World((1, CTRL_C), (1,), (1, last))
    jobs = world.run(job("a"), job("b"))
    assert world.sent[1:] == [Stop(1)]
    assert (jobs["a"].state, jobs["b"].state) == (state, State.INTERRUPTED)


def test_an_exit_that_comes_with_the_interrupt_is_kept():
    world = World((1, CTRL_C, done(1)))
    assert world.run(job("a"), job("b"))["a"].state is State.FINISHED
    assert len(world.sent) == 1


def test_a_crash_still_closes_the_back_end():
    world = World()
    with pytest.raises(IndexError):
        world.run(job("a"))
    assert world.closed
