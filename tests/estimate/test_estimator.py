import pytest

from shunter.estimate.estimator import Estimator
from shunter.estimate.sampling import Sample
from shunter.formats.clusters.reader import read_cluster
from shunter.formats.references.built_in import built_in_references
from shunter.model.cluster import Slot
from shunter.model.events import RunProgressed
from shunter.model.job import Config, Job, RunOption
from shunter.model.references import Origin
from shunter.model.settings import Settings
from shunter.state.entries import JobState, Run

K80, V100 = Config("k80"), Config("v100")


@pytest.fixture
def estimator():
    return Estimator(read_cluster("k80=1x1,v100=1x1"), Settings(), built_in_references)


def job(id, **fields):
    return Job(id, 0, (K80, V100), **fields)


def total(estimator, job, config=V100):
    return estimator.total(job, RunOption(config, job.batch_size))


def observe(estimator, job, total_s):
    run = Run(1, JobState(job, 0, job.configs), V100, (Slot(1, (0,)),), 0, None, job.batch_size)
    estimator.observed(run, RunProgressed(1, 0.1, 1 / total_s))


def test_each_source_overrules_the_one_before_and_narrows_the_spread(estimator):
    resnet = job("a", model="ResNet-50", batch_size=32, steps=1e5)
    prior = total(estimator, resnet)
    estimator.sampled(resnet, V100, Sample(0.01, 90))
    sampled = total(estimator, resnet)
    observe(estimator, resnet, 7000)
    estimator.sampled(resnet, V100, Sample(0.02, 180))
    observed = total(estimator, resnet)
    assert (sampled.value, observed.value) == (pytest.approx(9000), pytest.approx(7000))
    assert prior.origin < sampled.origin < observed.origin
    assert prior.spread > sampled.spread > observed.spread


def test_what_one_job_measures_serves_the_next_of_its_model(estimator):
    first, second = (
        job(n, model="ResNet-50", batch_size=32, steps=n_steps)
        for n, n_steps in (("a", 1e5), ("b", 2e5))
    )
    observe(estimator, first, 7000)
    estimate = total(estimator, second)
    assert estimate.value == pytest.approx(14_000, rel=0.05)
    assert estimate.origin is Origin.SAME_MODEL
    assert total(estimator, second, K80).spread > 2 * estimate.spread


def test_datasheets_rank_kinds_but_only_break_ties_for_a_job_that_cannot_be_measured(estimator):
    def ratio(job):
        return total(estimator, job, K80).value / total(estimator, job).value

    assert ratio(job("a", sample_kinds=frozenset({"k80"}))) > 1.5
    assert 1 < ratio(job("b")) < 1.01


def test_a_forecast_follows_the_owners_like_jobs_and_never_passes_the_limit(estimator):
    for limit_s, took_s in ((600, 100), (600, 200), (86_400, 50_000)):
        estimator.finished(job("past", user="u", time_limit_s=limit_s), took_s)
    assert total(estimator, job("like", user="u", time_limit_s=600)).value == pytest.approx(150)
    assert total(estimator, job("other", user="u", time_limit_s=900)).value == pytest.approx(900)
    assert total(estimator, job("new", user="v", time_limit_s=70)).value == pytest.approx(70)
