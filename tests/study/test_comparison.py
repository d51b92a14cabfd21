import math

import pandas as pd
import polars as pl
import pytest

from shunter import whatif
from shunter.policy.fifo import Fifo
from shunter.policy.registry import POLICIES
from shunter.study.inputs import read_inputs
from shunter.study.replays import read_clusters
from shunter.study.study import run_study
from shunter.study.trials import TrialPool
from shunter.whatif import InputError, Options


class Broken(Fifo):
    def plan(self, draft):
        raise KeyError("lost")


def rows(table):
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def study_of(path, cluster, policies, site_policy=None, **choices):
    options = Options(**choices)
    pool = TrialPool(read_inputs(path, options), 1)
    clusters = read_clusters([cluster], options)
    return run_study(pool, clusters, policies, options, site_policy=site_policy, seeds=1), pool


def test_the_finding_gives_the_change_against_the_sites_policy(blocked):
    comparison = whatif.compare(blocked, "gpu=1x2", ["fifo", "backfill"], site_policy="fifo")
    assert comparison.summary["mean_wait_s"] == [999, 333]
    assert comparison.finding == (
        "Against fifo, backfill would cut the mean completion time by 36% (from 30.5 min to"
        " 19.4 min) and cut the mean wait by 67% (from 16.6 min to 5.5 min);"
        " none of 2 teams would be worse off."
    )


def test_a_worse_policy_is_not_recommended(blocked):
    finding = whatif.compare(blocked, "gpu=1x2", ["fifo", "backfill"]).finding
    assert finding.startswith("Nothing that was compared does better than backfill")
    assert "fifo, would raise the mean completion time by 57%" in finding


def test_a_policy_that_is_told_the_truth_is_never_the_finding(blocked):
    comparison = whatif.compare(blocked, "gpu=1x2", ["fifo", "srpt"], site_policy="fifo")
    assert comparison.finding.startswith("Under fifo,")


def test_a_cluster_that_cannot_run_every_job_does_not_win_by_dropping_them(blocked):
    comparison = whatif.compare(blocked, ["gpu=1x2", "gpu=1x1"], "fifo", site_policy="fifo")
    jcts = comparison.summary["mean_jct_s"]
    assert jcts[1] < jcts[0]
    assert comparison.finding.startswith("Nothing that was compared does better")


def test_groups_name_who_loses(log):
    path = log("id,submit,duration,gpus,user", "a,0,9000,1,ann", "b,4000,600,1,bo")
    options = Options(preemptible="all")
    comparison = whatif.compare(path, "gpu=1x1", ["fifo", "tiresias"], options)
    users = [
        row for row in rows(comparison.groups) if (row["policy"], row["by"]) == ("tiresias", "user")
    ]
    assert [(row["name"], row["baseline_wait_s"], row["mean_wait_s"]) for row in users] == [
        ("ann", 0, 600),
        ("bo", 5000, 0),
    ]
    assert comparison.finding.endswith("1 of 2 users would be worse off.")


def test_recorded_waits_bring_in_the_sites_policy_and_are_held_against_it(backfilled):
    study, _ = study_of(backfilled, "gpu=1x2", ["fifo"])
    assert study.baseline.policy == "backfill"
    assert study.check.overall.recorded == study.check.overall.replayed == (333, 0, 999, 999, 999)
    assert study.check.agreement == "close"
    assert study_of(backfilled, "gpu=1x2", ["fifo"], "fifo")[0].check.agreement == "poor"
    assert (
        study_of(backfilled, "gpu=1x2", ["fifo"], load=0.001)[0].check.overall
        == study.check.overall
    )


def test_load_scales_the_time_between_arrivals(log):
    path = log("id,submit,duration,gpus", "a,100,50,1", "b,300,50,1")
    jobs = whatif.compare(path, "gpu=1x1", "fifo", Options(load=8)).jobs
    assert (jobs["submit_s"], jobs["wait_s"]) == ([0, 25], [0, 25])


def test_speeds_divide_only_bare_durations(log):
    path = log("id,submit,duration,duration@h100,gpus", "own,0,100,80,1")
    options = Options(speeds={"H100": 4})
    assert whatif.compare(path, "h100=1x1", "fifo", options).jobs["jct_s"] == [80]
    path = log("id,submit,duration,gpus", "bare,0,100,1")
    assert whatif.compare(path, "h100=1x1", "fifo", options).jobs["jct_s"] == [25]
    with pytest.raises(InputError, match="did you mean 'a100'"):
        whatif.compare(path, "a100=1x1", "fifo", options)


def test_other_seeds_are_tried_only_where_chance_matters(blocked):
    assert whatif.compare(blocked, "gpu=1x2", "backfill").seeds["seed"] == [0]
    seeds = whatif.compare(blocked, "gpu=1x2", "backfill", Options(start_delay=50, seed=4)).seeds
    assert seeds["seed"] == [4, 5, 6]
    assert len(set(seeds["mean_wait_s"])) == 3
    alone = whatif.compare(blocked, "gpu=1x2", "backfill", Options(start_delay=50, seed=5), seeds=1)
    assert alone.summary["mean_wait_s"] == seeds["mean_wait_s"][1:2]


def test_results_do_not_depend_on_the_number_of_workers(blocked):
    one, two = (whatif.compare(blocked, "gpu=1x2", workers=n) for n in (1, 2))
    assert (one.summary, one.jobs, one.runs) == (two.summary, two.jobs, two.runs)


def test_each_doubt_is_a_real_replay(blocked):
    def waits(**choices):
        options, policies = Options(**choices), ["fifo", "backfill"]
        return whatif.compare(blocked, "a=1x2,b=1x1", policies, options, site_policy="fifo")

    retests = {row["what_if"]: row for row in rows(waits().sensitivity())}
    for what_if, choices in {
        "As assumed": {},
        "Demand is 20% higher": {"load": 1.2},
        "a gains twofold in speed on b": {"speeds": {"a": 2**0.5, "b": 2**-0.5}},
    }.items():
        found = [retests[what_if][f"{side}_mean_jct_s"] for side in ("baseline", "challenger")]
        assert found == waits(**choices).summary["mean_jct_s"]
    assert len({row["baseline_mean_jct_s"] for row in retests.values()}) > 3


def test_a_long_log_is_retested_on_its_busiest_stretch(log):
    lines = [f"{n},{100 * n},{150 if 2100 <= n < 4100 else 10},1" for n in range(4200)]
    study, pool = study_of(log("id,submit,duration,gpus", *lines), "gpu=1x2", ["fifo", "backfill"])
    study.assumptions = study.assumptions[:1]
    study.retest(pool, thorough=False)
    assert study.window == range(2100, 4100)
    assert (study.retests[0].baseline.jobs_finished, study.retests[0].baseline.mean_run_s) == (
        2000,
        150,
    )


@pytest.mark.parametrize("workers", [1, 2])
def test_a_policy_that_fails_spoils_no_other(blocked, monkeypatch, workers):
    monkeypatch.setitem(POLICIES, "broken", Broken)
    comparison = whatif.compare(blocked, "gpu=1x2", ["broken", "backfill"], workers=workers)
    assert comparison.summary["policy"] == ["backfill"]
    assert comparison.failures["error"] == ["KeyError: 'lost'"]
    with pytest.raises(InputError, match="every policy failed"):
        whatif.compare(blocked, "gpu=1x2", "broken", site_policy="broken")


def test_bad_input_found_in_a_worker_keeps_its_message(log):
    path = log("id,submit,duration,gpus,model,steps", "a,0,,1,net,10")
    with pytest.raises(InputError, match=r"log\.csv: its jobs give no durations"):
        whatif.compare(path, "gpu=1x1", workers=2)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_pandas_and_polars_take_every_table(log, frame):
    path = log("id,submit,duration,gpus", "too-big,0,5,9", "a,0,5,2", "b,1,5,0.5")
    comparison = whatif.compare(path, "gpu=1x2", ["fifo", "shunter"])
    names = ("summary", "seeds", "jobs", "runs", "groups", "assumptions", "failures")
    shapes = {name: frame(getattr(comparison, name)).shape[0] for name in names}
    assert shapes == dict(zip(names, (2, 2, 6, 4, 6, 8, 0), strict=True))
    assert frame(comparison.jobs)["wait_s"].sum() == 8
    assert list(frame(comparison.runs)["devices"])[:2] == ["gpu-0:0 gpu-0:1", "gpu-0:0"]
    assert frame(comparison.sensitivity()).shape == (6, 6)


@pytest.mark.parametrize(
    ("choices", "cause"),
    [
        ({"load": 0}, "--load must be from"),
        ({"load": math.nan}, "--load must be from"),
        ({"restart_cost": -1}, "--restart-cost"),
        ({"speeds": {"a": math.inf}}, "the speed of 'a'"),
        ({"routing": "vclso"}, "did you mean 'vclos'"),
    ],
)
def test_bad_options_are_refused(choices, cause):
    with pytest.raises(InputError, match=cause):
        Options(**choices)


def test_on_a_site_without_gpus_a_jobs_size_is_its_cores(log):
    path = log(
        "JobID|Submit|Start|End|State|NNodes|AllocTRES",
        "1|1700000000|1700000000|1700000100|COMPLETED|1|cpu=8,node=1",
        "2|1700000000|1700000000|1700000050|COMPLETED|1|cpu=1,node=1",
    )
    facts = study_of(path, "cpu=1x16", ["fifo"])[0].facts
    assert facts.sizes.names == ["1 device", "5 to 8 devices"]
    assert facts.work_s.tolist() == [800, 50]
