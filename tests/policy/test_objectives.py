"""What the default policy aims at, and the trades that it makes for it."""

import pytest

from benchmarks.objectives import MEASURES, outcome
from shunter.model.cluster import Cluster, Node
from shunter.model.events import RunCheckpointed
from shunter.model.settings import Objective
from shunter.sim.scenario import Estimates
from tests.builders import job, replay, row, runs, simulation
from tests.policy.floor import Floor
from tests.policy.test_similarity import packed_replay

HOUR_S = 3600.0


@pytest.mark.parametrize("preemptible", [False, True])
def test_each_objective_does_best_at_its_own_measure(preemptible):
    figures = {
        objective: outcome(objective, preemptible, Estimates.ORACLE, seed=0, jobs=40)
        for objective in Objective
    }
    for own, measure in MEASURES.items():
        others = [measure(figures[other]) for other in Objective if other is not own]
        assert measure(figures[own]) < min(others), own


@pytest.mark.parametrize("devices", [1, 4])
@pytest.mark.parametrize(("busy_s", "run"), [(100, (100, 1100, "fast")), (8000, (1, 5001, "slow"))])
def test_a_job_waits_for_a_faster_kind_only_if_it_then_ends_sooner(devices, busy_s, run):
    rows = [
        row("holder", 0, {"fast": busy_s}, devices),
        row("chooser", 1, {"fast": 1000, "slow": 5000}, devices),
    ]
    cluster = f"fast=1x{devices},slow=1x{devices}"
    assert runs(replay(rows, cluster, "shunter", estimates=Estimates.ORACLE), "chooser") == [run]


def test_a_gang_does_not_wait_for_a_slight_gain_on_devices_that_others_may_take():
    rows = [
        row("holder", 0, {"fast": 3000}, 4),
        row("chooser", 1, {"fast": 1000, "slow": 5000}, 4),
        row("rival", 2, {"fast": 9000}, 1),
    ]
    result = replay(rows, "fast=1x4,slow=1x4", "shunter", estimates=Estimates.ORACLE)
    assert runs(result, "chooser") == [(1, 5001, "slow")]


@pytest.mark.parametrize(("recent", "stale"), ["ab", "ba"])
def test_a_small_job_displaces_the_run_that_saved_last(recent, stale):
    site, now_s = Floor("gpu=1x2", "shunter"), 24 * HOUR_S
    site.submit(0, job("a", preemptible=True), job("b", preemptible=True))
    site.tell(now_s - 5 * HOUR_S, RunCheckpointed(site.running[stale].run_id))
    site.tell(now_s - 120, RunCheckpointed(site.running[recent].run_id))
    site.submit(now_s, job("small", time_limit_s=60))
    assert site.stopped == [recent]


def test_a_small_job_finds_the_largest_of_more_runs_than_one_review_ranks():
    site = Floor("gpu=76x8", "shunter")
    site.submit(0, *(job(str(n), preemptible=True, time_limit_s=1e4) for n in range(600)))
    site.submit(1, job("largest", 8, preemptible=True, time_limit_s=1e7))
    site.submit(1000, job("small", time_limit_s=600))
    site.wait(1600)
    assert site.stopped == ["largest"]


@pytest.mark.parametrize("rounds", [True, False])
@pytest.mark.parametrize("min_run", [5000, 20_000])
def test_a_slow_pair_is_split_only_after_the_minimum_run_time(rounds, min_run):
    result = packed_replay("shunter", 0.2, settings={"rounds": rounds, "min_run": min_run})
    long_runs = [run for run in result.runs if run.end_s - run.start_s > 3000]
    first = min(long_runs, key=lambda run: run.end_s)
    assert first.end_s - first.start_s == pytest.approx(min_run)


def test_jobs_without_gpus_add_nothing_to_the_least_makespan():
    def longest_s(cpu_jobs):
        rows = [row(f"cpu {n}", 0, 3000, 0, cpu_milli=4000, user="u") for n in range(cpu_jobs)]
        rows += [row(n, 100 * n, 3000, user="v", name=str(n)) for n in range(20)]
        cluster = Cluster((Node("n", ("gpu",) * 2, cpu_milli=8000),))
        run = simulation(rows, cluster, "shunter", settings={"objective": Objective.MAKESPAN})
        seen, step = [], run.engine.step

        def noting_step(now_s, events):
            seen.append(run.engine._policy.cache.memory.horizon_s if 0 < now_s < 2900 else 0)
            return step(now_s, events)

        run.engine.step = noting_step
        run.run()
        return max(seen)

    assert longest_s(200) == pytest.approx(longest_s(0), rel=0.1)
