from random import Random

import pytest

from shunter.engine.engine import Engine
from shunter.estimate.estimator import Estimator
from shunter.formats.references.built_in import built_in_references
from shunter.model.cluster import Cluster, Node
from shunter.model.events import JobSubmitted
from shunter.model.job import NO_DEVICE, Config, Eligibility, Job
from shunter.model.settings import Settings
from shunter.policy.place.least_waste import Typical
from shunter.policy.registry import POLICIES
from shunter.state.capacity import Capacity


def placed(nodes, configs, policy="shunter"):
    """The node of each job in turn, or None for one that waits."""
    nodes = (Node(f"n{n}", ("gpu",) * gpus, *host) for n, (gpus, *host) in enumerate(nodes))
    cluster = Cluster(tuple(nodes))
    core = Engine(cluster, POLICIES[policy], Estimator(cluster, Settings()))
    for number, config in enumerate(configs):
        core.step(number, [JobSubmitted(Job(str(number), number, (config,)))])
    return [state.run and state.run.placement[0].node for state in core.ledger.jobs.values()]


@pytest.mark.parametrize("resource", ["cpu_milli", "memory_mib"])
def test_a_hungry_job_does_not_strand_the_gpus_of_a_small_host(resource):
    nodes = [(2, 8000, 8000), (4, 64000, 64000)]
    jobs = [Config("gpu", **{resource: amount}) for amount in [8000] + [4000] * 5]
    assert None not in placed(nodes, jobs)
    assert None in placed(nodes, jobs, "fifo")


def test_a_job_without_devices_goes_where_the_gpus_are_taken():
    nodes = [(1, 8000), (2, 16000)]
    jobs = [
        Config("gpu", (2,), cpu_milli=8000),
        Config(NO_DEVICE, (0,), cpu_milli=8000),
        Config("gpu", cpu_milli=4000),
    ]
    assert placed(nodes, jobs) == [1, 1, 0]
    assert placed(nodes, jobs, "fifo") == [1, 0, None]


def test_jobs_without_devices_leave_each_gpu_its_cpus():
    on_gpu, on_cpus = Config("gpu", cpu_milli=8000), Config(NO_DEVICE, (0,), cpu_milli=8000)
    jobs = [on_gpu] + [on_cpus] * 5 + [on_gpu] * 4
    assert None not in placed([(1, 16000)] * 5, jobs)
    assert None in placed([(1, 16000)] * 5, jobs, "fifo")


def test_a_fraction_leaves_holes_that_the_usual_job_can_fill():
    jobs = [Config("gpu", share=500)] * 3 + [Config("gpu", share=300)]
    assert placed([(1,)] * 3, jobs, "fifo") == [0, 0, 1, 1]
    assert placed([(1,)] * 3, jobs) == [0, 0, 1, 2]


def test_a_better_node_that_is_closed_is_not_taken():
    hungry = Config("gpu", cpu_milli=8000, eligible=Eligibility(0b01, "a taint"))
    assert placed([(2, 8000), (4, 64000)], [hungry]) == [0]


def test_jobs_that_ask_only_for_whole_devices_keep_best_fit(monkeypatch):
    monkeypatch.delattr(Typical, "waste")
    jobs = [Config("gpu", (2, 2)), Config("gpu", (4,))]
    assert placed([(4,), (2,), (2,)], jobs) == [1, 0]


def test_the_nodes_tried_do_not_grow_with_the_cluster(monkeypatch):
    tried, admits = [], Capacity.admits
    monkeypatch.setattr(Capacity, "admits", lambda *args: tried.append(args[1]) or admits(*args))
    chance = Random(0)
    jobs = [Config("gpu", cpu_milli=chance.choice([2000, 30000])) for _ in range(300)]
    assert None not in placed([(8, 64000)] * 1250, jobs)
    assert len(tried) < 15 * len(jobs)


@pytest.mark.parametrize(("slower", "node"), [("in-house", 1), ("t4", 0)])
def test_waste_decides_between_kinds_unless_one_is_known_to_be_slower(slower, node):
    cluster = Cluster((Node("fast", ("h100",) * 4, 8000), Node("roomy", (slower,) * 4, 64000)))
    core = Engine(cluster, POLICIES["shunter"], Estimator(cluster, Settings(), built_in_references))
    hungry = tuple(Config(kind, cpu_milli=8000) for kind in cluster.devices)
    core.step(0, [JobSubmitted(Job("hungry", 0, hungry))])
    assert core.ledger.jobs["hungry"].run.placement[0].node == node
