import pickle
import random
from dataclasses import replace

import pytest

from shunter.engine.snapshot import PastUse, Snapshot
from shunter.model import events
from shunter.model.commands import Start, Stop
from shunter.model.events import Outcome, RunEnded
from shunter.model.job import Eligibility
from shunter.model.reasons import NoHostRoom, WaitingForExit
from shunter.policy.registry import POLICIES
from tests.builders import engine, job


def submitted(*jobs):
    return list(map(events.JobSubmitted, jobs))


def started(step):
    return [command.job_id for command in step.commands if isinstance(command, Start)]


def test_a_withdrawn_job_is_stopped_though_not_preemptible_and_holds_its_device_until_it_exits():
    core = engine("gpu=1x1")
    core.step(0, submitted(job("a"), job("b")))
    assert core.step(1, [events.JobWithdrawn("a")]).commands == [Stop(1)]
    assert core.reason("b") == WaitingForExit("a")
    assert started(core.step(2, [RunEnded(1, Outcome.STOPPED)])) == ["b"]
    assert list(core.ledger.jobs) == ["b"]


def test_a_withdrawn_job_is_no_longer_shut_out():
    core, closed = engine("gpu=1x1"), job("a")
    closed = replace(
        closed, configs=(closed.configs[0]._replace(eligible=Eligibility(0, "taint")),)
    )
    core.step(0, submitted(closed))
    core.step(1, [events.JobWithdrawn("a"), *submitted(job("b"))])
    assert not core.awaits_nodes


def test_memory_that_outsiders_hold_is_not_given_away(tmp_path):
    path = tmp_path / "cluster.yaml"
    path.write_text("nodes: [{names: n, kind: gpu, devices: 2, memory: 8Gi}]")
    core, hungry = engine(str(path)), job("a")
    hungry = replace(hungry, configs=(hungry.configs[0]._replace(memory_mib=4096),))
    core.step(0, [events.HeldOutside(0, memory_mib=6000), *submitted(hungry)])
    assert core.reason("a") == NoHostRoom(0, 4096)
    assert started(core.step(1, [events.HeldOutside(0)])) == ["a"]


@pytest.mark.parametrize("policy", ["shunter", "fairshare"])
@pytest.mark.parametrize(("heavy", "light"), [("ann", "bob"), ("bob", "ann")])
def test_recalled_use_counts_against_its_owner(policy, heavy, light):
    core = engine("gpu=1x1", policy)
    core.restore(Snapshot(90_000, past_use=(PastUse(heavy, "", "gpu", 1, 0, 86_400),)))
    jobs = [job(user, user=user, submit_s=90_000) for user in ("ann", "bob")]
    assert started(core.step(90_000, submitted(*jobs))) == [light]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("policy", [name for name in POLICIES if not POLICIES[name].needs_oracle])
def test_no_mix_of_events_and_restores_breaks_a_rule_or_strands_a_job(policy, seed):
    """The engine is not live, so a plan that its checker rejects raises."""
    chance, core = random.Random(seed), engine("gpu=3x4", policy, min_run=0)
    jobs, runs, stopped, drained, outside = {}, {}, set(), set(), {}

    def step(now_s, news):
        for command in core.step(now_s, news).commands:
            if isinstance(command, Stop):
                stopped.add(command.run_id)
                continue
            assert command.job_id not in {run.job_id for run in runs.values()}
            for node, devices in command.placement:
                busy = [dict(run.placement).get(node, ()) for run in runs.values()]
                assert node not in drained
                assert set(devices).isdisjoint(set(outside.get(node, ())).union(*busy))
            runs[command.run_id] = command

    def ended(run_id, outcome=Outcome.COMPLETED):
        del runs[run_id]
        return RunEnded(run_id, Outcome.STOPPED if run_id in stopped else outcome)

    for now_s in range(0, 25_000, 100):
        draw, node = chance.random(), chance.randrange(3)
        if draw < 0.3 or not jobs:
            parts, user = chance.choice([(1,), (1,), (2,), (4,), (4, 4)]), chance.choice("ab")
            rights = {"preemptible": chance.random() < 0.6, "priority": chance.randrange(2)}
            jobs[now_s] = job(str(now_s), *parts, user=user, submit_s=now_s, **rights)
            news = submitted(jobs[now_s])
        elif draw < 0.65 and runs:
            news = [ended(chance.choice(list(runs)), chance.choice(list(Outcome)))]
        elif draw < 0.8:
            chosen = chance.choice(list(jobs.values())[-8:])
            news = [events.JobWithdrawn(chosen.id), events.JobResubmitted(chosen)]
            news = news[: chance.choice([1, 2])]
        elif draw < 0.88:
            drained ^= {node}
            news = [(events.NodeDrained if node in drained else events.NodeUndrained)(node)]
        elif draw < 0.96:
            outside[node] = frozenset(chance.sample(range(4), chance.choice([0, 0, 1])))
            news = [events.HeldOutside(node, outside[node])]
        else:
            snapshot, news = pickle.loads(pickle.dumps(core.snapshot())), []
            core = engine("gpu=3x4", policy, min_run=0)
            assert core.restore(snapshot) == []
            assert core.snapshot() == snapshot._replace(runs=core.snapshot().runs)
            assert set(core.snapshot().runs) == set(snapshot.runs)
        step(now_s, news)
    drained.clear()
    outside.clear()
    step(25_000, [make(n) for n in range(3) for make in (events.NodeUndrained, events.HeldOutside)])
    for now_s in range(26_000, 200_000, 1000):
        step(now_s, [ended(run_id) for run_id in list(runs)])
    assert not core.ledger.jobs
