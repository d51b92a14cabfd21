from random import Random

import numpy as np
import pytest
from pytest import approx

from shunter.model.traffic import Cadence, Phase, Traffic
from shunter.policy.interleave.affinity import Interleaver, plan_cadences
from tests.policy.interleave.profiles import demand, job, played


def links(*sets):
    return [frozenset(each) for each in sets]


def on_one_link(*jobs, capacity=1.0):
    return plan_cadences(dict(enumerate(jobs)), links(range(len(jobs))), capacity)


def periods(cadences):
    return [cadences[key].period_ms for key in sorted(cadences)]


def most_demand(jobs, cadences, link):
    times = np.arange(0.013, 2500, 0.1)
    return sum(demand(jobs[key], *cadences[key], times) for key in link).max()


def test_compatible_jobs_pay_only_the_margin():
    assert on_one_link(job(255, 114), job(255, 114)) == {0: (260.1, 0), 1: (260.1, 130.05)}


@pytest.mark.parametrize(
    ("jobs", "expected"),
    [
        ([job(100, 40), job(101, 40)], [103.02, 103.02]),
        ([job(40, 10), job(60, 10)], [40.8, 61.2]),
        ([job(100, 30), job(490, 60)], [102, 510]),
        ([job(100, 70), job(100, 70)], [142.8, 142.8]),
    ],
)
def test_periods_are_padded_until_nothing_overlaps(jobs, expected):
    cadences = on_one_link(*jobs)
    assert periods(cadences) == approx(expected)
    assert most_demand(jobs, cadences, (0, 1)) == 1


@pytest.mark.parametrize(
    "jobs",
    [
        [job(100, 10), job(100, 10)],
        [job(100, 30), job(137, 40)],
        [job(100, 30), job(2000, 600)],
        [job(100, 70)] * 3,
        [job(100, 40, 0.5)] * 2,
        [job(100, 40), Traffic(100, ())],
        [job(100, 40)],
    ],
)
def test_jobs_that_would_not_gain_run_freely(jobs):
    assert on_one_link(*jobs) == {}


def test_a_new_period_leaves_the_next_turn_in_place_and_the_jobs_apart():
    interleaver, link, now_ms = Interleaver(), frozenset("a"), 1_700_000_012_345.0

    def planned(iteration_ms, at_ms):
        for run_id in (1, 2):
            interleaver.learn(run_id, job(iteration_ms, 80), link)
        return [command.cadence for command in interleaver.phases(at_ms / 1000)]

    def next_turn_ms(cadence):
        return (cadence.shift_ms - now_ms) % cadence.period_ms

    before, after = planned(230, now_ms - 10_000), planned(200, now_ms)
    assert after[0].period_ms == approx(204)
    assert next_turn_ms(after[0]) == approx(next_turn_ms(before[0]) % 204, abs=0.01)
    assert 80 <= (after[1].shift_ms - after[0].shift_ms) % 204 <= 204 - 80
    assert planned(200, now_ms + 777) == []


def test_capacity_is_in_nic_rates():
    assert on_one_link(*[job(100, 45)] * 2, capacity=2) == {}
    jobs = [job(100, 45)] * 4
    assert most_demand(jobs, on_one_link(*jobs, capacity=2), range(4)) == 2
    assert min(periods(on_one_link(*[job(100, 30)] * 2, capacity=0.5))) >= 130 * 1.02


def test_links_with_the_same_jobs_are_one():
    jobs = {key: job(100, 30) for key in (3, 5, 8)}
    once = plan_cadences(jobs, links((3, 5, 8)))
    assert len(once) == 3
    assert plan_cadences(jobs, links((3, 5), (8, 5, 3), (3, 5, 8), (8,), ())) == once


@pytest.mark.parametrize("seed", range(12))
def test_shifts_agree_on_every_link_of_a_tree(seed):
    random = Random(seed)
    jobs, tree = {0: job(100, 30)}, []
    while len(jobs) < 4 + 4 * seed:
        new = range(len(jobs), len(jobs) + random.randint(1, 2))
        tree.append(frozenset((random.randrange(len(jobs)), *new)))
        jobs |= {key: job(random.choice((100, 99, 200)), random.randint(28, 32)) for key in new}
    cadences = plan_cadences(jobs, tree)
    assert cadences.keys() == jobs.keys()
    assert {most_demand(jobs, cadences, link) for link in tree} == {1}
    assert plan_cadences(dict(reversed(jobs.items())), reversed(tree)) == cadences


@pytest.mark.parametrize(("count", "up"), [(3, 30), (4, 45), (5, 32)])
def test_a_loop_is_checked_on_every_link(count, up):
    jobs = dict.fromkeys(range(count), job(100, up))
    ring = links(*((key, (key + 1) % count) for key in jobs))
    cadences = plan_cadences(jobs, ring)
    assert periods(cadences) == [102] * count
    assert {most_demand(jobs, cadences, link) for link in ring} == {1}


SPLIT = Traffic(100, (Phase(0, 40), Phase(60, 4)))


@pytest.mark.parametrize(
    ("jobs", "crossed", "planned"),
    [
        ([job(100, 40), job(100, 40), job(37, 1)], links((0, 1, 2)), {0, 1}),
        ([job(100, 45), job(100, 45), job(173, 4)], links((0, 1), (1, 2)), {0, 1}),
        ([SPLIT, job(100, 50)], links((0, 1)), {0, 1}),
        ([job(100, 36)] * 3, links((0, 1), (1, 2), (0, 2)), {0, 1, 2}),
    ],
)
def test_periods_cover_the_stretch_that_remains(jobs, crossed, planned):
    jobs = dict(enumerate(jobs))
    cadences = plan_cadences(jobs, crossed)
    assert cadences.keys() == planned
    longest = played(jobs, cadences, crossed)
    for key in planned:
        assert jobs[key].iteration_ms - 0.2 < longest[key] < cadences[key].period_ms / 1.02 + 0.2


def test_a_pair_is_left_out_when_a_neighbour_could_cost_it_a_turn():
    assert on_one_link(job(100, 30), job(100, 30), job(1370, 200)) == {}


def test_a_crowd_of_unrelated_jobs_does_not_hide_a_good_pair():
    random = Random(0)
    lengths = (random.uniform(100, 2000) for _ in range(58))
    jobs = {key: job(ms, ms * random.uniform(0.05, 0.35)) for key, ms in enumerate(lengths)}
    crowd = links(*(random.sample(range(58), 5) for _ in range(64)))
    jobs |= {58: job(100, 2), 59: job(700, 300), 60: job(705, 300)}
    assert plan_cadences(jobs, [*crowd, *links((0, 58), (58, 59), (59, 60))]).keys() == {59, 60}


def test_a_small_overlap_that_grows_with_every_circle_is_not_accepted():
    jobs = {0: Traffic(98, (Phase(12, 75),)), 1: Traffic(100, (Phase(18, 39), Phase(64, 27)))}
    # Only 4 ms overlap on the circle, and both periods seem to have room to spare.
    tempting = {0: Cadence(143.82, 0), 1: Cadence(143.82, 66.91)}
    assert played(jobs, tempting, links((0, 1)), until_ms=2500, step=0.1)[1] > 143.82 * 1.05
    cadences = plan_cadences(jobs, links((0, 1)))
    longest = played(jobs, cadences, links((0, 1)), until_ms=2500, step=0.1)
    assert max(longest.values()) * 1.02 < min(periods(cadences))
