"""The default policy's memory changes only on commit, and a snapshot holds all of it."""

import pickle
from copy import deepcopy
from random import Random

import pytest

from shunter.engine.engine import Engine
from shunter.model.events import JobSubmitted, RunEnded
from shunter.model.teams import Team, Teams
from shunter.policy.default import Shunter
from shunter.state.draft import Draft
from tests.builders import row, simulation
from tests.sim.test_properties import EVERY_FAULT, random_world

TEAMS = Teams((Team("a", guarantee={"fast": 1}), Team("b", weight=2.0)))


def crowded_world(seed):
    """Silent scripts that take days, so that jobs become overdue."""
    chance, now_s, rows = Random(seed), 0.0, []
    for n in range(60):
        now_s += chance.expovariate(1 / 8000)
        script = chance.randrange(6)
        duration_s = chance.choice([60, 20_000 * (1 + script) * chance.uniform(0.5, 2)])
        who = {"user": "abc"[script % 3], "name": str(script), "cpu_milli": 1000 * (script % 2)}
        rows.append(row(n, now_s, duration_s, 1 + script % 4, preemptible=script < 3, **who))
    return rows, "fast=1x4,slow=1x4"


def simulations(seed):
    rows, cluster = random_world(seed)
    yield simulation(rows, cluster, "shunter", restart=30, **EVERY_FAULT)
    rows = [each._replace(team=each.user) for each in rows]
    yield simulation(rows, cluster, "shunter", settings={"teams": TEAMS})
    yield simulation(*crowded_world(seed), "shunter", restart=30, kind_speeds={"fast": 3.0})


def transcript(run, meddle):
    """All commands and wake-ups, with `meddle` given the engine before each step with news."""
    steps, engine = [], run.engine
    step = engine.step

    def meddled_step(now_s, events):
        nonlocal engine, step
        if any(isinstance(event, JobSubmitted | RunEnded) for event in events):
            other = meddle(engine, len(steps))
            engine, step = (other, other.step) if other else (engine, step)
        result = step(now_s, events)
        steps.append((now_s, result.commands, result.wake_s))
        return result

    run.engine.step = meddled_step
    run.run()
    return steps


def draft_and_undo(engine, number):
    ledger, chance, before = engine.ledger, Random(number), deepcopy(engine.snapshot())
    draft = Draft(ledger)
    engine._policy.plan(draft)
    draft.undo()
    for run in [run for run in ledger.runs.values() if chance.random() < 0.5]:
        draft.stop(run)
    for state in list(ledger.waiting.values()):
        if placement := draft.find(state, state.configs[-1]):
            draft.start(state, state.configs[-1], placement)
    draft.undo()
    after = engine.snapshot()
    assert after._replace(runs=set(after.runs)) == before._replace(runs=set(before.runs))


def restored(engine, number):
    if number % 3:
        return None
    other = Engine(engine.ledger.cluster, Shunter, engine._policy.estimator)
    other.restore(pickle.loads(pickle.dumps(engine.snapshot())))
    return other


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("meddle", [draft_and_undo, restored])
@pytest.mark.slow
def test_decisions_are_the_same_after(meddle, seed):
    for plain, meddled in zip(simulations(seed), simulations(seed), strict=True):
        assert transcript(meddled, meddle) == transcript(plain, lambda *_: None)


def test_a_restore_without_the_memory_is_caught():
    def forgetful(engine, _):
        other = Engine(engine.ledger.cluster, Shunter, engine._policy.estimator)
        other.restore(engine.snapshot()._replace(memory=None))
        return other

    *_, plain = simulations(0)
    *_, meddled = simulations(0)
    assert transcript(meddled, forgetful) != transcript(plain, lambda *_: None)
