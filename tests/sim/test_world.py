from math import inf

import pytest

from shunter.model.speeds import SpeedTable, TrainingSetup
from shunter.report.metrics import summarise
from shunter.sim.generate import PRESETS, generate
from tests.builders import ends, replay, row, runs


def test_figures_follow_their_definitions():
    rows = [row("a", 1000, 1200, 2), row("b", 1100, 300), row("huge", 1100, 5, 3)]
    summary = summarise(replay(rows, "gpu=1x2", "fifo"))
    assert (summary.jobs_finished, summary.jobs_unrunnable) == (2, 1)
    assert (summary.mean_jct_s, summary.p99_jct_s, summary.makespan_s) == (1300, 1400, 1500)
    assert (summary.mean_wait_s, summary.max_wait_s) == (550, 1100)
    assert summary.worst_slowdown == 1400 / 600
    assert summary.utilisation == 2700 / 3000


def test_a_job_that_fits_one_node_waits_for_one_unless_it_names_its_nodes():
    holders = [row(n, 0, 100, 3) for n in "ab"]
    assert ends(replay([*holders, row("x", 0, 10, 2)], "gpu=2x4", "fifo"))["x"] == 110
    assert ends(replay([*holders, row("x", 0, 10, 2, nodes=2)], "gpu=2x4", "fifo"))["x"] == 10


def test_a_kind_without_a_duration_cannot_run_the_job():
    rows = [row(n, 0, 10, durations_s={"a": inf}) for n in "xy"]
    assert runs(replay(rows, "A=1x1,B=1x1", "fifo"), "y") == [(10, 20, "B")]


def test_the_limit_counts_usable_jobs_and_speeds_depend_on_spread():
    speeds = SpeedTable(
        {TrainingSetup("m", 8, "gpu", 2): 10.0, TrainingSetup("m", 8, "gpu", 2, True): 4.0}
    )
    rows = [row(n, n, None, 2, model=m, batch_size=8, steps=100) for n, m in enumerate("xmmx")]
    together, apart = (
        replay(rows, c, "fifo", speeds=speeds, limit=1) for c in ("gpu=1x2", "gpu=2x1")
    )
    assert (ends(together), ends(apart)) == ({"1": 10}, {"1": 25})
    assert ([skip.id for skip in together.skipped], together.past_limit) == (["0"], 2)


@pytest.mark.parametrize("preemptible", [True, False])
def test_a_node_failure_costs_the_work_since_the_last_checkpoint(preemptible):
    rows = [row("x", 0, 100_000, preemptible=preemptible)]
    result = replay(rows, "gpu=1x1", "fifo", node_mtbf=20_000, node_repair=60)
    *lost, last = [run.end_s - run.start_s for run in result.runs]
    saved_s = sum(length // 1800 * 1800 for length in lost) if preemptible else 0
    assert lost
    assert last == pytest.approx(100_000 - saved_s)


def test_start_delays_count_as_waiting():
    rows = [row(n, 1000 * n, 10) for n in range(400)]
    summary = summarise(replay(rows, "gpu=1x1", "fifo", start_delay=20))
    assert summary.mean_wait_s == pytest.approx(20, rel=0.15)


def test_the_generator_is_seeded_and_meets_its_load():
    rows = generate(PRESETS["allox"], 4000, 10, 0.5, seed=1)
    assert rows == generate(PRESETS["allox"], 4000, 10, 0.5, seed=1)
    assert rows != generate(PRESETS["allox"], 4000, 10, 0.5, seed=2)
    on_gpus, on_cpus = (sum(r.durations_s[kind] for r in rows) / 20 for kind in ("gpu", "cpu"))
    assert 1 / (1 / on_gpus + 1 / on_cpus) / rows[-1].submit_s == pytest.approx(0.5, rel=0.05)


def test_nodes_keep_failing_while_a_backlog_lasts():
    result = replay(
        [row(n, 0, 3600) for n in range(100)], "a=1x1", "fifo", node_mtbf=7200, node_repair=60
    )
    assert 40 < len(result.runs) - 100 < 100
