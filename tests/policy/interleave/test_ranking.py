import pytest
from pytest import approx

from shunter.policy.interleave.graph import makes_loop
from shunter.policy.interleave.padding import candidate_score
from tests.policy.interleave.profiles import job


def test_no_shared_link_is_perfect():
    assert candidate_score(job(100, 70), []) == candidate_score(job(100, 70), [[]]) == 1


def test_the_score_is_the_mean_over_shared_links():
    assert candidate_score(job(100, 70), [[job(100, 70)], [job(100, 30)], []]) == approx(0.8)


def test_near_periods_are_padded_and_others_are_unrelated():
    assert candidate_score(job(100, 40), [[job(101, 40)]]) == 1
    assert candidate_score(job(100, 30), [[job(137, 40)]]) == approx(1 - 0.3 * 40 / 137)


def test_spare_capacity_counts():
    assert candidate_score(job(100, 70), [[job(137, 90)]], capacity=2) == 1


@pytest.mark.parametrize(
    ("links", "new_links", "loop"),
    [
        ([], [], False),
        ([], [{1}, {1}, set()], False),
        ([], [{1}, {2}], False),
        ([{1, 2}], [{1, 2}, {1, 2}, {1}], False),
        ([{1, 2}], [{1}, {2}], True),
        ([{1, 2}, {2, 3}], [{1}, {3}], True),
        ([{1, 2}, {2, 3}], [{1, 2}, {2, 3}], True),
        ([{1, 2}, {3, 4}], [{1, 2}, {3}], False),
        ([{1, 2}, {2, 3}, {1, 3}], [{1}, {4}], False),
    ],
)
def test_loops(links, new_links, loop):
    assert makes_loop(map(frozenset, links), map(frozenset, new_links)) is loop
