"""What a site tells the engine, and what the engine tells a site that it only advises."""

import random

import pytest

from shunter.model.cluster import Slot
from shunter.model.commands import Start, Stop
from shunter.model.events import (
    FoundRun,
    HeldOutside,
    JobResubmitted,
    JobSubmitted,
    Outcome,
    RunEnded,
    RunsFound,
)
from tests.builders import engine, job


def found(described, run_id, *devices, start_s=0.0, is_stopping=False):
    placement = (Slot(0, devices),) if devices else ()
    start = Start(run_id, described.id, described.configs[0], placement)
    return FoundRun(JobResubmitted(described, 1), start, start_s, is_stopping)


def starts(step):
    return {each.job_id: each.placement for each in step.commands if isinstance(each, Start)}


def test_a_found_run_takes_the_place_of_its_waiting_job_and_of_what_was_held():
    core, a = engine("gpu=1x2"), job("a")
    core.step(0, [HeldOutside(0, frozenset({0, 1})), JobSubmitted(a), JobSubmitted(job("b"))])
    step = core.step(1, [RunsFound((found(a, 7, 1),))])
    assert starts(step) == {"b": (Slot(0, (0,)),)}
    assert step.commands[0].run_id == 8


def test_a_refused_stop_takes_the_devices_back_from_the_successor():
    core, low = engine("gpu=1x1", "shunter"), job("low", preemptible=True)
    core.step(0, [JobSubmitted(low)])
    assert core.step(1000, [JobSubmitted(job("high", priority=1))]).commands == [Stop(1)]
    protected = found(job("low"), 1, 0)
    assert core.step(1001, [RunsFound((protected,))]).commands == []
    assert list(starts(core.step(2000, [RunEnded(1, Outcome.COMPLETED)]))) == ["high"]


@pytest.mark.parametrize("policy", ["shunter", "backfill", "fairshare"])
@pytest.mark.parametrize("was_preemptible", [False, True])
def test_a_run_that_is_found_anew_can_be_preempted(policy, was_preemptible):
    core = engine("gpu=1x1", policy)
    core.step(0, [JobSubmitted(job("low", preemptible=was_preemptible))])
    core.step(1000, [RunsFound((found(job("low", preemptible=True), 1, 0),))])
    assert core.step(1001, [JobSubmitted(job("high", priority=1))]).commands == [Stop(1)]


@pytest.mark.parametrize("devices", [(), (0,)])
def test_a_duration_is_the_runs_own_however_late_the_news(devices):
    core, a = engine("gpu=1x1", "shunter"), job("a", user="ada", name="train")
    core.step(100, [RunsFound((found(a, 1, *devices, start_s=40),))])
    core.step(700, [RunEnded(1, Outcome.COMPLETED, ran_s=600)])
    assert core._estimator.history.forecast(a).value == pytest.approx(600)
    assert not core.knows(1)


@pytest.mark.parametrize("policy", ["shunter", "fifo", "backfill", "tiresias", "allox"])
@pytest.mark.parametrize("seed", range(4))
def test_runs_that_are_found_anew_at_random_never_share_a_device(policy, seed):
    core, chance = engine("gpu=1x4", policy), random.Random(seed)
    jobs = {str(n): job(str(n), preemptible=n % 2 == 0, priority=n % 3) for n in range(30)}
    running, stopping, events = {}, set(), list(map(JobSubmitted, jobs.values()))
    for now_s in range(0, 100_000, 500):
        for command in core.step(now_s, events).commands:
            if isinstance(command, Start):
                assert command.placement not in [each.placement for each in running.values()]
                running[command.run_id] = command
            else:
                stopping.add(command.run_id)
        events = []
        if running and chance.random() < 0.5:
            run_id = chance.choice(sorted(running))
            outcome = Outcome.STOPPED if run_id in stopping else Outcome.COMPLETED
            events.append(RunEnded(running.pop(run_id).run_id, outcome))
        elif running:
            moved = zip(running.values(), chance.sample(range(4), 4), strict=False)
            runs = [found(jobs[each.job_id], each.run_id, device) for each, device in moved]
            running, stopping = {each.start.run_id: each.start for each in runs}, set()
            events.append(RunsFound(tuple(runs)))
    assert not core.ledger.jobs


def test_advice_is_repeated_as_nothing_was_done():
    core = engine("gpu=1x1", "shunter")
    first = core.advise(0, [JobSubmitted(job("a")), JobSubmitted(job("b"))])
    assert [each.job_id for each in first] == ["a"]
    assert core.reason("b")
    assert (core.advise(1, []), core.ledger.runs) == (first, {})
