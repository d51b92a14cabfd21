from shunter.sim.scenario import WhichJobs
from tests.builders import ends, replay, row, runs

ALL = {"preemptible": WhichJobs.ALL}


def test_tiresias_preempts_at_the_first_threshold_and_charges_the_restart():
    rows = [row("old", 0, 5000, 2), row("new", 10, 100, 2)]
    result = replay(rows, "gpu=1x2", "tiresias", restart=30, **ALL)
    assert runs(result, "new") == [(1625, 1725, "gpu")]
    assert runs(result, "old") == [(0, 1625, "gpu"), (1725, 5130, "gpu")]
    assert result.preemptions == 1


def test_tiresias_leaves_alone_jobs_that_cannot_resume_and_says_so():
    result = replay([row("old", 0, 9000), row("new", 10, 100)], "gpu=1x1", "tiresias")
    assert ends(result) == {"old": 9000, "new": 9100}
    assert "no job is preemptible" in result.notes[0]


def test_srpt_runs_the_job_with_least_left_and_is_labelled_an_oracle():
    rows = [row("a", 0, 100), row("b", 10, 20), row("c", 100, 50)]
    result = replay(rows, "gpu=1x1", "srpt", **ALL)
    assert ends(result) == {"a": 120, "b": 30, "c": 170}
    assert result.oracle


def test_srpt_moves_a_job_up_when_the_faster_kind_frees():
    rows = [row("a", 0, {"gpu": 100, "cpu": 400}), row("b", 0, {"gpu": 200, "cpu": 400})]
    result = replay(rows, "gpu=1x1,cpu=1x1", "srpt", **ALL)
    assert runs(result, "b") == [(0, 100, "cpu"), (100, 250, "gpu")]
