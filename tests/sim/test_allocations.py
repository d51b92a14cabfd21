"""A site's allocations on other hardware."""

import pytest

from shunter.formats.clusters.reader import read_cluster
from shunter.model.cluster import Cluster, Node
from shunter.model.trace import Trace, TraceRow
from shunter.sim.replay import Simulation
from shunter.sim.scenario import Scenario
from shunter.sim.workload import build_workload

SMALL_NODES = Cluster(tuple(Node(f"n{n}", ("a100",) * 4, 16_000, 1000) for n in range(4)))


def trace_of(*rows):
    return Trace("log", "sacct", list(rows), [], True, ["a note"], holds_allocations=True)


def fitted(cluster, devices, **fields):
    cluster = read_cluster(cluster) if isinstance(cluster, str) else cluster
    trace = trace_of(TraceRow("1", 0, devices, 10, **fields))
    workload = build_workload(trace, cluster, Scenario())
    return workload.jobs[0].job.configs, " ".join(+workload.notes)


@pytest.mark.parametrize(
    ("fields", "kinds", "note"),
    [
        ({"kinds": ("a100",), "recorded_kind": "a100"}, ["A100"], ""),
        ({"recorded_kind": "a100"}, ["A100", "v100"], "got 'a100' without asking"),
        (
            {"recorded_nodes": "v100-[0-1]"},
            ["A100", "v100"],
            "inferred from their nodes got 'v100'",
        ),
        ({"constraint": "ib&[v100|t4]"}, ["v100"], "constraints"),
        ({"kinds": ("k80",)}, [], "type 'k80', which this cluster lacks"),
    ],
)
def test_which_gpus_a_job_may_use(fields, kinds, note):
    configs, notes = fitted("A100=2x4,v100=2x4,cpu=1x8", 1, **fields)
    assert [config.kind for config in configs] == kinds
    assert note in notes


@pytest.mark.parametrize("hosts", ["a100-0,v100-0", "gone", "n[1-999999999]", ""])
def test_no_type_is_inferred_from_mixed_or_unknown_nodes(hosts):
    assert fitted("a100=1x4,v100=1x4", 1, recorded_nodes=hosts)[1] == ""


def test_unrecorded_gpus_are_pointed_out():
    assert "ran on nodes that have some" in fitted(SMALL_NODES, 0, recorded_nodes="n1")[1]


@pytest.mark.parametrize(
    ("asked", "expected", "note"),
    [
        ((4, 2, 8000, 500), ((2, 2), 8000, 500), ""),
        ((8, 1, 32_000, 2000), ((4, 4), 16_000, 1000), "spread"),
        ((8, 8, 1000, 100), ((4, 4), 4000, 400), "spread"),
        ((1, 3, 1000, 100), ((1,), 1000, 100), "spread"),
        ((1, 1, 64_000, 4000), ((1,), 16_000, 1000), "a node's worth"),
        ((0, 1, 48_000, 300), ((0, 0, 0), 16_000, 100), "spread"),
        ((0, 8, 2000, 10), ((0,), 16_000, 80), "spread"),
    ],
)
def test_allocations_take_the_shape_of_the_nodes(asked, expected, note):
    devices, nodes, cpu_milli, memory_mib = asked
    fields = {"nodes": nodes, "cpu_milli": cpu_milli, "memory_mib": memory_mib}
    [config], notes = fitted(SMALL_NODES, devices, **fields)
    assert (config.parts, config.cpu_milli, config.memory_mib) == expected
    assert note in notes
    assert bool(note) == bool(notes)


def test_a_job_larger_than_the_cluster_is_not_shrunk():
    assert fitted(SMALL_NODES, 0, nodes=5, cpu_milli=16_000)[0] == ()
    assert fitted("cpu=4x8", 1)[0] == ()


@pytest.mark.parametrize("cluster", [SMALL_NODES, read_cluster("cpu=4x16")])
def test_jobs_without_gpus_wait_for_cores(cluster):
    rows = [TraceRow(id, 0, 0, 10, nodes=3, cpu_milli=12_000) for id in "ab"]
    replay = Simulation(trace_of(*rows), cluster, "backfill", Scenario()).run()
    assert [job.start_s for job in replay.jobs] == [0, 10]
    assert [note for note in replay.notes if "priority weights" not in note] == ["a note"]


def test_it_says_when_cores_are_not_counted():
    assert "add cpu=NODESxCORES" in fitted("a100=1x4", 0, cpu_milli=1000)[1]
