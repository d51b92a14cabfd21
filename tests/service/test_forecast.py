from dataclasses import replace

import pytest

from shunter.engine.engine import Engine
from shunter.engine.snapshot import SavedJob
from shunter.estimate.estimator import Estimator
from shunter.formats.clusters.reader import read_cluster
from shunter.model.events import JobSubmitted, JobWithdrawn, NodeDrained, RunProgressed
from shunter.model.references import Estimate, Origin
from shunter.model.settings import Settings
from shunter.policy.registry import POLICIES
from shunter.service.forecast.draws import total_s
from shunter.service.forecast.figures import Change, Withheld
from shunter.service.forecast.forecaster import Forecaster
from shunter.service.forecast.inputs import Deferrals, Deferred, Throttle, capture
from shunter.service.forecast.spans import forecast_all
from shunter.service.forecast.suggestions import suggest
from shunter.service.forecast.worker import Worker, WorkerFailed
from tests.builders import job
from tests.service.scripted import ME

MINUTE, HOUR = 60.0, 3600.0


class Site:
    def __init__(self, cluster, policy="shunter"):
        cluster = read_cluster(cluster)
        self.policy, self.estimator = POLICIES[policy], Estimator(cluster, Settings())
        self.engine = Engine(cluster, self.policy, self.estimator)

    def submit(self, *jobs, at=0.0):
        self.engine.step(at, [JobSubmitted(replace(each, submit_s=at)) for each in jobs])
        return self

    def remember(self, like, duration_s):
        for _ in range(5):
            self.estimator.finished(like, duration_s)
        return self

    def scene(self, advise=(), gates=None):
        engine = self.engine
        return capture(engine.ledger, self.estimator, self.policy, engine.snapshot(), gates, advise)

    def forecasts(self, gates=None):
        return forecast_all(self.scene(gates=gates))

    def suggestions(self, job_id):
        return {each.change: each for each in suggest(self.scene([job_id]), job_id)}


def limited(id, *parts, limit=HOUR, **fields):
    return job(id, *parts, time_limit_s=limit, **fields)


@pytest.mark.parametrize("policy", [name for name in POLICIES if not POLICIES[name].needs_oracle])
def test_the_next_job_shows_the_bound_and_an_earlier_start_where_history_supports_one(policy):
    busy = limited("busy", 8, user="ann")
    site = Site("gpu=1x8", policy).remember(busy, 25 * MINUTE).submit(busy)
    now_s = 20 * MINUTE
    found = site.submit(limited("next", 8, user="ann"), at=now_s).forecasts()
    start = found["next"].start
    assert start.bound_s == pytest.approx(now_s + 40 * MINUTE)
    assert now_s < start.early_s < start.likely_s < now_s + 20 * MINUTE
    assert start.likely_s < start.late_s <= start.bound_s
    assert found["next"].finish.bound_s == pytest.approx(2 * HOUR)
    assert found["busy"].start is None
    assert found["busy"].finish.likely_s == start.likely_s


def test_without_history_the_likely_start_is_the_bound():
    site = Site("gpu=1x8").submit(limited("busy", 8)).submit(job("next"), at=20 * MINUTE)
    forecast = site.forecasts()["next"]
    assert forecast.start.likely_s == forecast.start.bound_s == pytest.approx(HOUR)
    assert forecast.finish.bound_s is None


def test_a_job_without_a_limit_gives_no_bound_to_those_behind_it():
    site = Site("gpu=1x1").submit(job("busy")).submit(limited("next"), at=1)
    start = site.forecasts()["next"].start
    assert start.bound_s is None
    assert start.early_s < start.likely_s < start.late_s


def test_the_likely_finish_is_a_likely_run_time_after_the_likely_start():
    site = Site("gpu=1x1").submit(limited("busy", limit=40 * MINUTE))
    forecast = site.submit(limited("2", limit=10 * MINUTE), at=1).forecasts()["2"]
    assert forecast.finish.likely_s - forecast.start.likely_s == pytest.approx(10 * MINUTE)


def test_draws_are_conditioned_on_the_time_already_run():
    estimate = Estimate(100.0, 1.4, Origin.HISTORY)
    assert total_s(estimate, 0.5) == pytest.approx(100)
    assert 1000 < total_s(estimate, 0.05, 1000) < total_s(estimate, 0.5, 1000) < 10_000


def test_progress_reports_narrow_the_range():
    site = Site("gpu=1x1").submit(job("busy"))
    site.engine.step(100, [RunProgressed(1, 0.1, 0.001)])
    finish = site.forecasts()["busy"].finish
    assert finish.likely_s == pytest.approx(1000)
    assert 900 < finish.early_s < finish.late_s < 1100


def test_a_forecast_is_repeatable_and_changes_nothing():
    site = Site("gpu=1x2").submit(*(job(str(n), user=str(n % 3)) for n in range(12)))
    before = site.engine.snapshot()
    assert site.forecasts() == site.forecasts()
    assert site.engine.snapshot() == before


def test_a_higher_priority_is_forecast_to_preempt():
    site = Site("gpu=1x1").submit(limited("low", limit=9 * HOUR, preemptible=True))
    start = site.submit(limited("high", priority=1), at=100).forecasts()["high"].start
    assert start.likely_s == start.bound_s == Settings().safe_s


def test_a_cancelled_job_that_is_still_leaving_frees_its_devices():
    site = Site("gpu=1x1").submit(limited("gone")).submit(limited("next"), at=1)
    site.engine.step(50, [JobWithdrawn("gone")])
    assert site.forecasts()["next"].start.likely_s == 50


def test_a_job_for_a_drained_node_is_blocked():
    site = Site("gpu=1x1")
    site.engine.step(0, [NodeDrained(0)])
    assert site.submit(job("stuck")).forecasts()["stuck"].withheld is Withheld.BLOCKED


def test_holds_dependencies_and_throttles_are_respected():
    site = Site("gpu=1x8").submit(limited("first"), limited("2_0"))
    deferred = [
        Deferred(SavedJob(limited("2_1"))),
        Deferred(SavedJob(limited("2_2"))),
        Deferred(SavedJob(limited("second")), ["first", "2"]),
        Deferred(SavedJob(limited("held")), withheld=Withheld.HELD),
        Deferred(SavedJob(limited("after held")), ["first", "held"]),
    ]
    found = site.forecasts(Deferrals(deferred, {f"2_{n}": Throttle("2", 1, 3) for n in range(3)}))
    bounds = [found[each].start.bound_s for each in ("2_1", "2_2", "second")]
    assert bounds == [HOUR, 2 * HOUR, 3 * HOUR]
    assert found["held"].withheld is found["after held"].withheld is Withheld.HELD


def test_a_flood_lies_beyond_the_horizon_and_hides_nobody(monkeypatch):
    monkeypatch.setattr("shunter.service.forecast.inputs.MOST_WAITING", 30)
    flood = [limited(str(n), user="flood") for n in range(100)]
    site = Site("gpu=1x8").submit(*flood).submit(limited("other", user="bo"), at=1)
    assert len(site.scene().beliefs) == 30 + 8
    found = site.forecasts()
    assert found["other"].start.bound_s == found["8"].start.bound_s == HOUR
    assert found[flood[-1].id].withheld is Withheld.BEYOND_HORIZON


def test_work_is_bounded_and_running_jobs_keep_their_forecasts(monkeypatch):
    monkeypatch.setattr("shunter.service.forecast.spans.STEPS", 25)
    found = Site("gpu=1x1").submit(*(limited(str(n)) for n in range(20))).forecasts()
    assert found["0"].finish.bound_s == found["1"].start.bound_s == HOUR
    assert found["19"].withheld is Withheld.BEYOND_HORIZON


def test_fewer_devices_are_suggested_only_if_they_finish_sooner():
    def suggestions(busy_s):
        site = Site("gpu=1x8").submit(limited("busy", 6, limit=busy_s))
        return site.submit(limited("mine", 4, user="bo"), at=1).suggestions("mine")

    fewer = suggestions(10 * HOUR)[Change.DEVICES]
    assert (fewer.devices, fewer.slowdown, fewer.time_limit_s) == (2, 2, 2 * HOUR)
    assert (fewer.start_s, fewer.finish_s) == (1, pytest.approx(2 * HOUR + 1))
    assert not suggestions(10 * MINUTE)


def test_an_idle_kind_is_suggested_but_no_cpu():
    site = Site("big=1x1,small=1x1,cpu=1x1").submit(limited("busy", kind="big", limit=9 * HOUR))
    found = site.submit(limited("mine", kind="big"), at=1).suggestions("mine")
    assert [each.kind for each in found.values()] == ["small"]


def test_a_shorter_limit_is_suggested_where_it_would_backfill_and_suffice():
    def suggestions(usual_s):
        mine = limited("mine", 8, limit=3 * HOUR, user="bo")
        site = Site("gpu=2x8", "backfill").remember(mine, usual_s).submit(limited("busy", 8))
        return site.submit(limited("gang", 8, 8), mine, at=1).suggestions("mine")

    assert 20 * MINUTE < suggestions(20 * MINUTE)[Change.TIME_LIMIT].time_limit_s < HOUR
    assert Change.TIME_LIMIT not in suggestions(2 * HOUR)


def test_the_forecaster_caches_never_waits_past_its_deadline_and_outlives_its_worker():
    site, captured = Site("gpu=1x1").submit(limited("busy")).submit(limited("next"), at=1), []

    def counted(advise):
        captured.append(advise)
        return site.scene(advise)

    forecaster = Forecaster(counted, lambda: len(site.engine.ledger.jobs))
    try:
        assert forecaster.forecasts(["next"], 0)["next"].withheld is Withheld.PENDING
        for _ in range(2):
            assert forecaster.forecasts(["next"], 30)["next"].start.bound_s == HOUR
        assert len(captured) == 1
        forecaster._worker._process.kill()
        forecaster._worker._process.wait()
        site.submit(limited("last"), at=2)
        assert forecaster.advice("last", 30).forecast.start.bound_s == 2 * HOUR
    finally:
        forecaster.close()


def test_a_dismissed_worker_begins_no_more_work():
    worker = Worker()
    worker.dismiss()
    with pytest.raises(WorkerFailed, match="stopping"):
        worker.ask(forecast_all, Site("gpu=1x1").scene())
    worker.close()


def test_the_service_follows_whole_arrays_and_shows_a_hold_at_once(lab):
    lab.start("gpu=1x4")
    array = lab.submit(array=[0, 1, 2], throttle=2, time_limit_s=HOUR)
    last = lab.submit(after=f"afterok:{array}")
    rescue = lab.submit(after=f"afternotok:{array}")
    found = lab.service.forecasts([last, rescue], 60)
    assert found[last].start.bound_s - lab.job(last).submit_s == pytest.approx(2 * HOUR, abs=30)
    assert found[rescue].withheld is Withheld.AWAITS_FAILURE
    lab.service.hold(ME, last)
    assert lab.service.forecasts([last], 0)[last].withheld is Withheld.HELD
