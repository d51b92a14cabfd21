import pytest

from shunter.model.cluster import Slot
from shunter.model.commands import Start, Stop
from shunter.model.events import JobSubmitted, NodeFailed, Outcome, RunEnded
from shunter.model.job import Config, Job
from shunter.model.reasons import (
    BackingOff,
    Behind,
    BehindReservation,
    NoFreeDevices,
    WaitingForExit,
)
from shunter.model.records import JobFailed, JobFinished, JobRefused, PlanRejected
from shunter.policy.base import Policy
from shunter.policy.registry import POLICIES
from shunter.state.draft import InvalidPlan
from tests.builders import engine, job


def submit(core, now_s, *jobs):
    return core.step(now_s, map(JobSubmitted, jobs))


def started(step):
    return [command.job_id for command in step.commands if isinstance(command, Start)]


class EveryoneOnOneDevice(Policy):
    def plan(self, draft):
        for state in list(self.ledger.waiting.values()):
            draft.start(state, state.configs[0], (Slot(0, (0,)),))


def test_an_invalid_plan_raises_in_simulation():
    with pytest.raises(InvalidPlan, match="taken"):
        submit(engine("gpu=1x2", EveryoneOnOneDevice), 0, job("a"), job("b"))


def test_live_an_invalid_plan_is_undone_and_fifo_takes_the_pass():
    step = submit(engine("gpu=1x2", EveryoneOnOneDevice, live=True), 0, job("a"), job("b"))
    assert [type(record) for record in step.records] == [PlanRejected]
    assert [command.placement for command in step.commands] == [((0, (0,)),), ((0, (1,)),)]


def test_a_successor_waits_for_the_victims_exit_and_a_clean_exit_is_not_success():
    core = engine("gpu=1x1", "backfill", min_run=0)
    [victim] = submit(core, 0, job("low", preemptible=True)).commands
    assert submit(core, 1, job("urgent", priority=1)).commands == [Stop(victim.run_id)]
    assert core.reason("urgent") == WaitingForExit("low")
    step = core.step(5, [RunEnded(victim.run_id, Outcome.COMPLETED)])
    assert (started(step), step.records) == (["urgent"], [])
    step = core.step(9, [RunEnded(step.commands[0].run_id, Outcome.COMPLETED)])
    assert (started(step), step.records) == (["low"], [JobFinished("urgent")])


def test_repeated_events_change_nothing():
    core = engine("gpu=1x1")
    [first] = submit(core, 0, job("a"), job("a"), job("b"), job("c")).commands
    exit = RunEnded(first.run_id, Outcome.FAILED, error="status 3")
    step = core.step(1, [exit, exit])
    assert (started(step), step.records) == (["b"], [JobFailed("a", "status 3")])
    assert core.step(2, [exit])[:2] == ([], [])


def test_a_job_whose_starts_are_refused_backs_off_and_blocks_nobody():
    core = engine("gpu=1x1")
    [doomed] = submit(core, 0, job("doomed"), job("next")).commands
    step = core.step(0, [RunEnded(doomed.run_id, Outcome.NOT_STARTED, error="no image")])
    assert started(step) == ["next"]
    assert core.reason("doomed") == BackingOff("no image", step.wake_s)


def test_a_job_that_never_fits_is_refused_and_blocks_nobody():
    step = submit(engine("gpu=1x2"), 0, job("huge", 3), job("alien", kind="tpu"), job("small"))
    assert (started(step), step.records) == (["small"], [JobRefused("huge"), JobRefused("alien")])


def test_a_gang_on_a_failed_node_is_stopped_everywhere_before_it_restarts():
    core = engine("gpu=3x1")
    [gang] = submit(core, 0, job("gang", 1, 1)).commands
    assert core.step(1, [NodeFailed(0)]).commands == [Stop(gang.run_id)]
    [again] = core.step(2, [RunEnded(gang.run_id, Outcome.STOPPED)]).commands
    assert [slot.node for slot in again.placement] == [1, 2]


@pytest.mark.parametrize(
    ("policy", "reason"), [("fifo", Behind("gang")), ("backfill", BehindReservation("gang", 100))]
)
def test_the_branch_that_declines_a_job_records_why(policy, reason):
    core = engine("gpu=1x2", policy)
    long = job("long", time_limit_s=500)
    submit(core, 0, job("busy", time_limit_s=100), job("gang", 2), long)
    assert core.reason("busy") is None
    assert core.reason("gang") == NoFreeDevices("gpu", 2, 1)
    assert core.reason("long") == reason


def test_a_rejected_round_is_not_asked_for_again_at_once():
    class Faulty(POLICIES["shunter"]):
        def plan(self, draft):
            raise InvalidPlan("faulty")

    core = engine("a=1x1,b=1x1", Faulty, live=True)
    either = (Config("a", (1,)), Config("b", (1,)))
    submit(core, 0, *(Job(str(n), 0, either, preemptible=True) for n in range(3)))
    step = core.step(3600, [])
    assert step.records == [PlanRejected("faulty")]
    assert step.wake_s > 3600
