"""What must hold under every policy, on random clusters, jobs and faults."""

from itertools import product
from random import Random

import pytest

from shunter.model.cluster import Cluster, Node
from shunter.model.speeds import SpeedTable, TrainingSetup
from shunter.policy.registry import POLICIES
from tests.builders import audit, row, simulation, transcript
from tests.sim.invariants import checked_replay
from tests.sim.worlds import KINDS, World

LEARNING = [name for name, policy in POLICIES.items() if not policy.needs_oracle]
EVERY_FAULT = {
    "node_mtbf": 20_000,
    "node_repair": 500,
    "start_delay": 5,
    "stop_delay": 20,
    "refusal_rate": 0.1,
    "echo_rate": 0.2,
}


def random_world(seed):
    chance = Random(seed)
    nodes = [
        Node(f"n{n}", tuple(chance.choices(KINDS, k=chance.choice([0, 2, 4]))), 8000, 64)
        for n in range(chance.randint(1, 4))
    ]
    rows = []
    for index in range(40):
        devices, duration = chance.choice([0, 1, 1, 1, 1, 2, 3, 5]), chance.uniform(1, 5000)
        by_kind = {kind: duration * chance.uniform(1, 4) for kind in KINDS}
        rows.append(
            row(
                index,
                chance.choice([0, chance.uniform(0, 20_000)]),
                by_kind if devices and chance.random() < 0.6 else duration,
                devices,
                user=chance.choice("abc"),
                share=chance.choice([1000, 1000, 400]) if devices == 1 else 1000,
                nodes=chance.choice([None, 2]) if devices > 1 else None,
                cpu_milli=chance.choice([0, 0, 3000]),
                memory_mib=chance.choice([0, 0, 40]),
                time_limit_s=chance.choice([None, duration * chance.uniform(0.5, 4)]),
                priority=chance.choice([0, 0, 0, 1, -1]),
                preemptible=chance.random() < 0.6,
            )
        )
    return rows, Cluster((*nodes, Node("last", ("fast", "fast", "slow"), 8000, 64)))


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("seed", range(9, 15))
def test_the_invariants_hold_under_a_long_queue(policy, seed):
    faults = EVERY_FAULT if seed % 2 else {}
    scenario = {"restart": 7, "measurement_error": 0.2, "seed": seed} | faults
    checked_replay(World(*random_world(seed), {}, scenario), policy)


@pytest.mark.parametrize("policy", ["similarity", "shunter"])
@pytest.mark.parametrize("seed", range(16))
@pytest.mark.slow
def test_packing_never_puts_three_on_a_device_or_loses_a_job(policy, seed):
    chance = Random(seed)
    rows, cluster = random_world(seed)
    setups = [TrainingSetup(model, None, kind) for model in "xyz" for kind in KINDS]
    speeds = SpeedTable({setup: chance.uniform(0.3, 1) for setup in setups})
    for one, other in product(setups, repeat=2):
        speeds.paired[one, other] = speeds.alone[one] * chance.choice([0, 0.3, 0.7, 0.9, 0.9])
    rows = [
        each._replace(durations_s=None, model=chance.choice("xyz"), steps=9000, duration_s=9000)
        for each in rows
    ]
    faults = EVERY_FAULT if seed % 2 else {}
    result = simulation(rows, cluster, policy, restart=7, speeds=speeds, **faults).run()
    audit(result, device_limit=2000)
    assert all((outcome.end_s is not None) == bool(outcome.job.configs) for outcome in result.jobs)


def answers_differ_before_observations(policy, seed, **options):
    rows, cluster = random_world(seed)
    chance = Random(seed)
    # The first jobs keep their truth, so the worlds agree for a while before they part.
    changed = [
        each._replace(
            duration_s=each.duration_s and each.duration_s * chance.uniform(2, 9),
            durations_s=each.durations_s
            and {kind: s * chance.uniform(2, 9) for kind, s in each.durations_s.items()},
        )
        if index % 3 == 0
        else each
        for index, each in enumerate(rows)
    ]
    worlds = [transcript(simulation(each, cluster, policy, **options)) for each in (rows, changed)]
    first = next(pair for pair in zip(*worlds, strict=False) if pair[0] != pair[1])
    return first[0][0] == first[1][0]


@pytest.mark.parametrize("policy", LEARNING)
def test_hidden_truth_changes_no_command_until_it_is_observed(policy):
    assert not any(answers_differ_before_observations(policy, seed) for seed in range(6))


def test_the_hidden_truth_test_catches_an_oracle():
    assert any(answers_differ_before_observations("srpt", seed) for seed in range(6))
