"""What the default policy makes of a script's plain durations."""

from dataclasses import replace

import pytest

from shunter.backends.binding import job_of
from shunter.engine.engine import Engine
from shunter.estimate.estimator import Estimator
from shunter.formats.clusters.reader import read_cluster
from shunter.formats.jobs.description import JobDescription
from shunter.formats.jobs.recognition import invocation_of, recognise
from shunter.formats.references.built_in import built_in_references
from shunter.model.commands import Stop
from shunter.model.events import JobSubmitted, LogRead, RunStartedOver
from shunter.model.job import Config, Job
from shunter.model.settings import Settings
from shunter.policy.registry import POLICIES
from shunter.state.entries import JobState, Run
from tests.builders import replay, row

KINDS = ("h100", "t4")
CLUSTER = read_cluster("h100=1x1,t4=1x1")


def job(name="train.py", **fields):
    return Job("new", 0, tuple(map(Config, KINDS)), name=name, **fields)


def taught(*runs):
    estimator = Estimator(CLUSTER, Settings(), built_in_references)
    estimator.history.by_script = True
    for at, (each, kind, took_s) in enumerate(runs):
        estimator.finished(replace(each, id=str(at)), took_s, {kind: took_s})
    return estimator


def ratio(estimator, of):
    return estimator.total_s(of, "t4") / estimator.total_s(of, "h100")


@pytest.mark.parametrize("gain", [1, 4, 15])
def test_one_run_on_each_kind_gives_the_ratio(gain):
    estimator = taught((job(), "h100", 1000), (job(), "t4", 1000 * gain))
    assert ratio(estimator, job()) == pytest.approx(gain, 0.15)


def test_neither_another_user_nor_another_variant_takes_it_over():
    estimator = taught((job(), "h100", 100), (job(), "t4", 100))
    assert ratio(estimator, job(user="other")) == ratio(taught(), job())
    assert not estimator.by_script.times(job(variant="model=large"))


def test_a_model_that_was_found_stands_in_until_the_script_has_run():
    estimator, names = (
        taught(),
        ({"likely_model": "bert-base-uncased"}, {"parameters": 1_500_000}, {"likely_model": "x"}),
    )
    found = [job(**each) for each in names]
    assert list(map(estimator.by_script.stand_in, found)) == [
        "bert_base_uncased@squad",
        "ncf",
        None,
    ]
    assert ratio(estimator, found[0]) > 1.5 * ratio(estimator, found[1])


def test_runs_that_agree_overrule_even_the_order_of_the_datasheets():
    assert ratio(taught(*[(job(), "h100", 1200), (job(), "t4", 200)] * 2), job()) < 0.25


def test_a_cancelled_runs_projection_does_not_displace_finished_ones():
    estimator = taught((job(), "h100", 100), (job(), "t4", 400))
    before, config = ratio(estimator, job()), Config("t4")
    run = Run(1, JobState(long := replace(job(), id="long"), 0, long.configs), config, (), 0)
    estimator.read_log(run, LogRead(1, 0.1, 1 / 4000)), estimator.forget(long)
    assert ratio(estimator, job()) == before


def test_a_waiting_job_is_expected_to_be_like_those_that_are_running():
    estimator, waiting = taught(), JobState(job(), 3, job().configs)
    unknown, running = estimator.time_left(waiting, 0), []
    for at, total_s in enumerate((100, 300, 800)):
        running.append(each := replace(job(), id=f"running-{at}"))
        run = Run(at, JobState(each, at, each.configs), Config("t4"), (), 0)
        estimator.read_log(run, LogRead(at, 0.1, 1 / total_s))
    left = estimator.time_left(waiting, 0)
    assert 100 < left.mean_s * ratio(estimator, job()) < 800
    assert left.high_s == unknown.high_s
    for each in running:
        estimator.forget(each)
    assert estimator.time_left(waiting, 0) == unknown


def test_a_sibling_that_would_run_for_a_month_does_not_swamp_the_finished_runs():
    estimator = taught(*[(job(), "h100", 40 * (1 + at % 6)) for at in range(12)])
    waiting, long = JobState(job(), 0, job().configs), replace(job(), id="long")
    before_s = estimator.time_left(waiting, 0).mean_s
    run = Run(1, JobState(long, 1, long.configs), Config("h100"), (), 0)
    estimator.read_log(run, LogRead(1, 0.001, 1 / (30 * 86400)))
    assert estimator.time_left(waiting, 0).mean_s == pytest.approx(before_s, 0.2)


def test_a_cancelled_first_runs_projection_is_pushed_out_by_finished_ones():
    estimator, first = taught(), replace(job(), id="first")
    run = Run(1, JobState(first, 0, first.configs), Config("h100"), (), 0)
    estimator.read_log(run, LogRead(1, 0.1, 1 / 86400)), estimator.forget(first)
    for at in range(12):
        estimator.finished(replace(job(), id=str(at)), 1000, {"h100": 1000})
    assert estimator.by_script.times(job()).durations


def test_a_timeout_closes_a_kind_and_a_guess_does_not():
    limited = job(time_limit_s=150)
    estimator = taught((limited, "h100", 100), (limited, "h100", 100))
    assert estimator.by_script.outlasts_limit(limited, "t4") is None
    estimator.ended(limited, 150, False, {"t4": 150})
    assert [estimator.by_script.outlasts_limit(limited, kind) for kind in KINDS] == [False, True]


@pytest.mark.parametrize("fields", [{"preemptible": True}, {"model": "resnet50", "steps": 10}])
def test_what_more_a_job_declares_does_not_spoil_its_place(fields):
    times = {"gains": {"h100": 60, "t4": 240}, "flat": {"h100": 120, "t4": 120}}
    names = ["gains", "gains", "flat", "flat", "flat", "gains"]
    rows = [
        row(n, n // 2 * 10**4 + n % 2, times[it], name=it, **fields) for n, it in enumerate(names)
    ]
    rows[:4] = [each._replace(kinds=(KINDS[n % 2],)) for n, each in enumerate(rows[:4])]
    runs = replay(rows, "h100=1x1,t4=1x1", "shunter", restart=30, silent=True).runs
    assert {run.job_id: run.config.kind for run in runs if run.job_id in "45"} == {
        "4": "t4",
        "5": "h100",
    }


def kinds_run_on(slow_s, count, **fields):
    rows = [
        row(n, n * 10**5, {"h100": 1000, "t4": slow_s}, name="a", **fields) for n in range(count)
    ]
    return [run.config.kind for run in replay(rows, "h100=1x1,t4=1x1", "shunter", silent=True).runs]


def test_a_kind_is_tried_once_and_only_when_that_costs_little():
    flat, gains = kinds_run_on(1000, 16), kinds_run_on(4000, 16)
    assert flat[:3] == ["h100"] * 3 and "t4" in flat
    assert gains.count("t4") == 1
    assert "t4" not in kinds_run_on(4000, 16, time_limit_s=1500)


@pytest.mark.parametrize("policy", ["shunter", "tiresias"])
@pytest.mark.parametrize("starts_over", [False, True])
def test_a_job_that_starts_over_is_not_preempted_by_an_equal(policy, starts_over):
    cluster = read_cluster("h100=1x1")
    engine = Engine(cluster, POLICIES[policy], Estimator(cluster, Settings()))
    long = Job("long", 0, (Config("h100"),), preemptible=True)
    (start,) = engine.step(0, [JobSubmitted(long)]).commands
    engine.step(
        10**5, [LogRead(start.run_id, 0.1, 1e-6), *[RunStartedOver(start.run_id)] * starts_over]
    )
    short = Job("short", 10**5, long.configs, time_limit_s=60)
    assert (Stop(start.run_id) in engine.step(10**5, [JobSubmitted(short)]).commands) != starts_over
    if starts_over:
        urgent = replace(short, id="urgent", priority=1)
        assert Stop(start.run_id) in engine.step(10**5 + 1, [JobSubmitted(urgent)]).commands


def typed(command):
    found = recognise(invocation_of(command.split()))
    made = job_of(JobDescription.of_external("job", 1, recognition=found), "new", 0, "", "")
    return replace(made, configs=tuple(map(Config, KINDS)))


def test_a_run_tells_how_long_the_same_settings_take_for_another_number_of_epochs():
    estimator = taught((typed("python train.py --size 3 --epochs 10"), "h100", 600))
    longer = typed("python train.py --size 3 --epochs 90")
    assert estimator.total_s(longer, "h100") == pytest.approx(5400)
    assert estimator.is_measured(JobState(longer, 0, longer.configs))
    for unlike in ("--size 4 --epochs 90", "--size 3 --steps 90", "--size 3 --epochs 90 --steps 5"):
        assert not estimator.by_script.by_length(typed(f"python train.py {unlike}"))


def test_a_first_run_is_forecast_from_its_model_and_steps_and_its_script_corrects_that():
    short, long = (
        typed(f"python train.py --model resnet50 -b 64 --steps {it}") for it in (100, 5000)
    )
    first_s = taught().total_s(long, "h100")
    assert first_s == pytest.approx(50 * taught().total_s(short, "h100"))
    assert 5000 * 64 / 10_000 < first_s < 5000 * 64 / 500
    other = typed("python train.py --model resnet18 -b 32 --steps 9000")
    slow = taught((other, "h100", 3 * taught().total_s(other, "h100")))
    assert slow.total_s(long, "h100") == pytest.approx(3 * first_s)


def test_a_smoke_test_is_not_scaled_up():
    smoke, real = (
        typed(f"python train.py --model resnet50 -b 64 --steps {it}") for it in (10, 100_000)
    )
    assert taught((smoke, "h100", 60)).total_s(real, "h100") == pytest.approx(
        taught().total_s(real, "h100")
    )


def test_a_scripts_own_runs_overrule_its_length():
    same = typed("python train.py --model resnet50 -b 64 --steps 5000")
    estimator = taught(
        (typed("python train.py --model resnet50 -b 64 --steps 50"), "h100", 1),
        (same, "h100", 4000),
    )
    assert estimator.total_s(same, "h100") == pytest.approx(4000)
