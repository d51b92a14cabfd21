from itertools import product
from random import Random

import pytest
from pytest import approx

from shunter.model.traffic import Phase, Traffic
from shunter.policy.interleave.circle import best_rotation, is_exact, score
from shunter.policy.interleave.demand import Wave, excess, total
from tests.policy.interleave.profiles import job, random_job, sampled_score


@pytest.mark.parametrize(
    ("jobs", "unshifted", "best", "shift"),
    [
        ([job(255, 114)] * 2, 141 / 255, 1, 127.5),
        ([job(40, 10), job(60, 10)], 11 / 12, 1, 10),
        ([job(100, 70)] * 2, 0.3, 0.6, 50),
        ([job(100, 40), job(101, 40)], 85 / 101, 85 / 101, 0),
    ],
)
def test_known_scores_and_the_middle_of_the_best_shifts(jobs, unshifted, best, shift):
    assert score(jobs) == approx(unshifted, abs=1e-12)
    assert best_rotation(jobs) == (approx(best, abs=1e-12), (0, shift))


@pytest.mark.parametrize("seed", range(40))
def test_scores_match_sampling(seed):
    random = Random(seed)
    periods = random.choices((8, 9, 12, 14, 20, 21, 25, 30), k=random.randint(1, 5))
    jobs = [random_job(random, period) for period in periods]
    shifts = [random.randrange(4 * period) / 4 for period in periods]
    capacity = random.choice((0.5, 1, 1.5))
    assert is_exact(jobs)
    assert score(jobs, shifts, capacity) == approx(sampled_score(jobs, shifts, capacity, 0.25))


@pytest.mark.parametrize("seed", range(40))
def test_no_shifts_beat_the_best_rotation(seed):
    random = Random(seed)
    periods = random.choices((6, 8, 12, 18), k=2 + seed % 2)
    jobs = [random_job(random, period) for period in periods]
    capacity = random.choice((1, 1.25))
    tried = product([0], *map(range, periods[1:]))
    best = max(sampled_score(jobs, shifts, capacity) for shifts in tried)
    found = best_rotation(jobs, capacity)
    assert found.score == approx(best)
    assert all(0 <= shift < period for shift, period in zip(found.shifts_ms, periods, strict=True))


def test_jobs_that_just_fill_the_link_are_packed():
    assert best_rotation([job(100, 25), job(100, 10), job(200, 30), job(100, 35)]).score == 1
    assert best_rotation([job(100, 5)] * 20).score == 1


def test_the_widest_gap_is_chosen():
    gaps = Traffic(100, (Phase(0, 10), Phase(25, 15)))
    assert best_rotation([gaps, job(100, 10)]) == (1, (0, 65))


def unrelated_score(jobs):
    """All relative phases are equally likely."""
    return 1 - excess(total(Wave.of(each).mix for each in jobs), 1.0)


def test_a_score_can_be_negative():
    assert score([job(10, 10)] * 3) == -1


def test_a_huge_circle_is_still_exact():
    jobs = [job(period, 300) for period in (1009, 1013, 1019, 1021, 1031, 1033, 1039)]
    assert is_exact(jobs)
    assert score(jobs) == approx(unrelated_score(jobs), abs=1e-11)


def test_equal_periods_stay_together_when_the_circle_is_too_long():
    jobs = [job(period, 100) for period in (1009, 1013, 1019, 1021) for _ in range(2)]
    assert not is_exact(jobs)
    merged = [job(period, 200) for period in (1009, 1013, 1019, 1021)]
    assert best_rotation(jobs).score == approx(unrelated_score(merged), abs=1e-4)


def test_many_unlike_rates_are_pooled_with_little_error():
    random = Random(0)
    rates = [random.uniform(0.1, 0.5) for _ in range(11)]
    sums = (sum(each) for each in product(*((0, rate) for rate in rates)))
    expected = 1 - sum(max(0, each - 1) for each in sums) / 2**11
    assert unrelated_score([job(100, 50, rate) for rate in rates]) == approx(expected, abs=1e-3)
