"""Forecasts as distributions, by script."""

from math import inf

import pytest

from shunter.estimate.time_left import Durations
from shunter.formats.references.built_in import built_in_references
from shunter.state.entries import JobState
from tests.builders import engine, job, replay, row, simulation, starts

HOUR_S = 3600.0


def estimator_after(*finished):
    estimator = engine("gpu=1x1", "shunter")._policy.estimator
    for name, user, duration_s in finished:
        estimator.finished(job("past", user=user, name=name), duration_s)
    return estimator


def left(estimator, served_s=0.0, **fields):
    new = job("new", **fields)
    return estimator.time_left(JobState(new, 0, new.configs, served_s=served_s), 0.0)


def test_a_name_tells_one_users_scripts_apart_and_not_two_users():
    estimator = estimator_after(
        *[("quick", "ann", 60), ("slow", "ann", 1e6), ("slow", "bo", 60)] * 40
    )
    assert left(estimator, user="ann", name="quick").mean_s < 1500
    assert left(estimator, user="ann", name="slow").mean_s > 9e5
    assert left(estimator, user="bo", name="slow").mean_s < 1500
    assert not left(estimator, user="ann", name="new").is_familiar


def test_a_job_that_has_outlived_all_like_it_is_expected_to_run_as_long_again():
    estimator = estimator_after(*[("a", "ann", HOUR_S)] * 20)
    assert left(estimator, 100 * HOUR_S, user="ann", name="a").mean_s == 100 * HOUR_S
    capped = left(estimator, 100 * HOUR_S, user="ann", name="a", time_limit_s=101 * HOUR_S)
    assert capped.mean_s == capped.high_s == HOUR_S


def test_a_job_that_has_outlived_the_crashes_is_expected_to_take_a_whole_run():
    durations = Durations([30.0] * 25 + [10 * HOUR_S] * 25, None, is_familiar=True)
    fresh, survivor = durations.left(0, inf, 30.0), durations.left(400, inf, 30.0)
    assert fresh.mean_s == pytest.approx(5 * HOUR_S, rel=0.05)
    assert survivor.mean_s == pytest.approx(10 * HOUR_S, rel=0.1)
    # A try of 100 s and a restart for each of 29 that run on, to finish 25.
    assert fresh.to_finish_s == pytest.approx((25 * 30 + 29 * 130) / 25)
    assert durations.left(0, inf, None).to_finish_s == fresh.mean_s


def test_what_the_first_jobs_of_a_sweep_show_reorders_the_rest():
    rows = [row(f"slow {n}", 0, 1e5, name="slow") for n in range(5)]
    rows += [row(f"quick {n}", 1, 100, name="quick") for n in range(5)]
    rows.insert(0, row("first", 0, 100, name="quick"))
    began = starts(replay(rows, "gpu=1x1", "shunter"))
    assert began["quick 4"] < began["slow 1"]


@pytest.mark.parametrize("speed", [1.0, 8.0])
def test_plain_durations_correct_the_datasheets(speed):
    rows = [row(n, 370 * n, 4000, name="train") for n in range(300)]
    options = {"references": built_in_references, "kind_speeds": {"a100": speed}}
    run = simulation(rows, "a100=1x1,t4=1x8", "shunter", **options)
    kinds = run.estimator.kinds
    rated = kinds.speed("a100") / kinds.speed("t4")
    run.run()
    learned = kinds.speed("a100") / kinds.speed("t4")
    assert abs(learned - speed) < abs(rated - speed) / 2


def test_a_crash_does_not_make_the_next_job_seem_to_take_seconds():
    estimator, mended = estimator_after(), job("next", user="ada", name="a", time_limit_s=HOUR_S)
    estimator.ended(job("past", user="ada", name="a"), 0.1, has_finished=False)
    assert estimator.history.forecast(mended).value == HOUR_S
    estimator.finished(job("past", user="ada", name="a"), 600)
    assert estimator.history.forecast(mended).value == pytest.approx(600)
