from itertools import product
from random import Random

import pytest

from shunter.policy.rounds.market import clear


def value_of(bids, won, supply):
    chosen = [bid[at] for bid, at in zip(bids, won, strict=True) if at is not None]
    for kind, devices in enumerate(supply):
        if sum(size for at, size, _ in chosen if at == kind) > devices:
            return -1
    return sum(value for _, _, value in chosen)


def ratios_to_the_optimum(sizes):
    for seed in range(60):
        chance = Random(seed)
        supply = [chance.randint(1, 2) * max(sizes) for _ in range(3)]
        bids = [
            [(kind, size, weight * chance.uniform(0.1, 1)) for kind in range(3)]
            for size, weight in ((chance.choice(sizes), chance.uniform(1, 3)) for _ in range(6))
        ]
        best = max(value_of(bids, won, supply) for won in product([None, 0, 1, 2], repeat=6))
        guess = [chance.choice([0, 1, 9]) * chance.random() for _ in supply]
        yield value_of(bids, clear(bids, supply, guess), supply) / best


def test_single_devices_are_shared_out_as_well_as_by_brute_force_from_any_prices():
    assert min(ratios_to_the_optimum([1])) == pytest.approx(1)


def test_gangs_are_never_split_or_oversubscribed_and_lose_little():
    ratios = list(ratios_to_the_optimum([1, 2]))
    assert min(ratios) > 0.7
    assert sum(ratios) / len(ratios) > 0.95


def test_elastic_bidders_grow_until_their_gains_are_level():
    scales_well = [(0, n, n**0.9) for n in (1, 2, 4, 6, 8)]
    scales_badly = [(0, n, 2 * n**0.1) for n in (1, 2, 4, 6, 8)]
    assert clear([scales_well, scales_badly], [7], [0.0]) == [3, 0]
