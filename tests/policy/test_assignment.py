from itertools import accumulate, product
from math import inf
from random import Random

import pytest

from shunter.policy.match.assignment import BusyDevice, match


def total_completion(times, devices, queues):
    return sum(
        device.busy_s + end
        for device, queue in zip(devices, queues, strict=True)
        for end in accumulate(times[job][device.kind] for job in queue)
    )


def brute_force(times, devices):
    best = inf
    for choice in product(range(len(devices)), repeat=len(times)):
        queues = [
            sorted(
                (job for job, chosen in enumerate(choice) if chosen == index),
                key=lambda job: times[job][device.kind],
            )
            for index, device in enumerate(devices)
        ]
        best = min(best, total_completion(times, devices, queues))
    return best


def test_the_papers_example_costs_17():
    times, devices = [(3, 4), (4, 6), (5, 10)], [BusyDevice(0, 0), BusyDevice(1, 0)]
    queues = match(times, devices)
    assert queues == [[1, 2], [0]]
    assert total_completion(times, devices, queues) == 17


@pytest.mark.parametrize("seed", range(200))
def test_matching_equals_brute_force(seed):
    chance = Random(seed)
    kinds = chance.randint(1, 3)
    devices = [
        BusyDevice(index % kinds, chance.choice([0, 0, chance.uniform(0, 30)]))
        for index in range(chance.randint(kinds, 4))
    ]
    times = [
        [inf if kind and chance.random() < 0.2 else chance.uniform(1, 20) for kind in range(kinds)]
        for _ in range(chance.randint(1, 6))
    ]
    queues = match(times, devices)
    assert sorted(job for queue in queues for job in queue) == list(range(len(times)))
    assert total_completion(times, devices, queues) == pytest.approx(brute_force(times, devices))
