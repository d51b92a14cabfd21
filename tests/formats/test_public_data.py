"""The published files, against counts made without these readers."""

from collections import Counter

import pytest

from shunter.formats.clusters.reader import read_cluster
from shunter.formats.references.gavel import read_speed_tables
from shunter.formats.references.profiles import read_profiles
from shunter.formats.traces.reader import read_trace
from shunter.model.errors import InputError
from shunter.model.speeds import TrainingSetup
from shunter.model.trace import TraceRow
from shunter.sim.true_traffic import traffic_of
from tests.data import data_path


@pytest.mark.parametrize(
    ("file", "jobs", "users", "teams", "gpu_hours"),
    [
        ("aaic/aaicwl-2017Q3.csv.gz", 13_712, 39, 14, 245_620),
        ("aaic/aaicwl-2017Q4.csv.gz", 93_497, 61, 18, 502_022),
        ("aaic/aaicwl-2018Q1.csv.gz", 124_408, 50, 18, 389_956),
        ("aaic/aaicwl-2018Q3.csv.gz", 53_181, 44, 16, 211_401),
        ("philly/philly.csv.gz", 82_247, 15, 15, 978_078),
    ],
)
def test_gpu_logs(file, jobs, users, teams, gpu_hours):
    rows = read_trace(data_path(file)).rows
    assert len(rows) == jobs
    assert len({row.user for row in rows}) == users
    assert len({row.team for row in rows}) == teams
    assert round(sum(row.devices * row.duration_s for row in rows) / 3600) == gpu_hours


@pytest.mark.parametrize(
    ("name", "pods"), [("default", 8152), ("gpuspec33", 8152), ("cpu250", 9420)]
)
def test_every_alibaba_pod_is_used_or_skipped(name, pods):
    trace = read_trace(data_path(f"alibaba-gpu-2023/openb_pod_list_{name}.csv.gz"))
    assert len(trace.rows) + len(trace.skipped) == pods


def test_alibaba_pods_that_never_ran_are_skipped():
    trace = read_trace(data_path("alibaba-gpu-2023/openb_pod_list_default.csv.gz"))
    assert Counter(row.cause for row in trace.skipped) == {"never scheduled": 897}


def test_the_alibaba_list_without_times_is_refused():
    with pytest.raises(InputError, match="lacks the times"):
        read_trace(data_path("alibaba-gpu-2023/openb_pod_list_multigpu50.csv"))


def test_swf_logs():
    nasa = read_trace(data_path("swf/NASA-iPSC-1993-3.1-cln.swf.gz")).rows
    assert (len(nasa), len({row.user for row in nasa})) == (18_239, 69)
    assert sum(row.duration_s == 0 for row in nasa) == 173
    hpc2n = read_trace(data_path("swf/hpc2n.swf"))
    assert (len(hpc2n.rows), len(hpc2n.skipped)) == (3170 - 25, 25)


def test_gavel_jobs_meet_gavels_speeds():
    rows = [row for path in data_path("gavel/msr").iterdir() for row in read_trace(path).rows]
    speeds = read_speed_tables([data_path("gavel")])
    setups = [TrainingSetup(row.model, row.batch_size, "v100", row.devices) for row in rows]
    assert (len(rows), sum(setup not in speeds.alone for setup in setups)) == (9651, 823)
    assert len(speeds.paired) == 3 * 676
    working = Counter(first.kind for (first, _), speed in speeds.paired.items() if speed)
    assert working == {"k80": 589, "p100": 656, "v100": 636}


@pytest.mark.parametrize(
    ("file", "nodes", "without_gpus", "gpus", "kinds"),
    [
        ("alibaba-gpu-2023/openb_node_list_all_node.csv", 1523, 310, 6212, 7),
        ("philly/revised_machine_list.csv", 552, 13, 3205, 1),
    ],
)
def test_node_lists(file, nodes, without_gpus, gpus, kinds):
    cluster = read_cluster(str(data_path(file)))
    assert len(cluster.nodes) == nodes
    assert sum(not node.devices for node in cluster.nodes) == without_gpus
    assert (sum(cluster.devices.values()), len(cluster.devices)) == (gpus, kinds)


def test_lingjun_topology(save):
    text = (
        "nodes: [{kind: a100, devices: 8}]\nfabric:\n"
        f"  topology: {data_path('lingjun-topology/topo.csv').resolve()}\n"
        "  oversubscription: 2\n  core_links: 16\n  link_gbps: 200\n"
    )
    cluster = read_cluster(str(save(text, "lingjun.yaml")))
    fabric, hosts = cluster.fabric, Counter(cluster.fabric.leaf_of).values()
    assert (len(cluster.nodes), len(fabric.leaf_names), len(set(fabric.pod_of))) == (847, 119, 3)
    assert len({name.partition("-")[2] for name in fabric.leaf_names}) == 48
    assert (min(hosts), max(hosts), fabric.spines) == (2, 8, 32)


def test_muri_traces():
    files = ("trace1.csv", "trace2.csv.gz", "trace3.csv")
    traces = [read_trace(data_path(f"muri/{file}")).rows for file in files]
    assert list(map(len, traces)) == [1494, 5755, 992]
    assert [round(max(row.submit_s for row in rows) / 86400) for rows in traces] == [125, 99, 95]
    rows = [row for rows in traces for row in rows]
    assert (len({row.model for row in rows}), len({row.devices for row in rows})) == (8, 6)
    assert all((row.traffic is None) == (row.devices == 1) for row in rows)


def test_aicb_profiles():
    speeds, _ = read_profiles([data_path("aicb")])
    assert len(speeds.traffic) == 5
    experts = traffic_of(TraceRow("a", 0, 8, model="A100_example"), speeds, 100)
    # The mean of the nine epoch_end rows after the slow first iteration.
    assert experts.iteration_ms == pytest.approx(445.24, abs=0.01)
    assert [phase[3:] for phase in experts.phases] == [
        ("ring", 1, 2),
        ("all-to-all", 1, 2),
        ("all-to-all", 2, None),
        ("ring", 1, 2),
        ("ring", 2, None),
    ]
    row = TraceRow("b", 0, 128, model="G13B-M1-C01_GPT13B_megatron_tp8_pp1_mbs1")
    *tensor, data = traffic_of(row, speeds, 100).phases
    assert [(phase.stride, phase.group) for phase in (*tensor, data)] == [(1, 8), (1, 8), (8, None)]
    # 6,423 MB are scattered and 3,211.5 MB gathered among 16 ranks, at 12.5 MB a millisecond.
    assert data.length_ms == pytest.approx((6423 + 3211.5) * 15 / 16 / 12.5, rel=1e-4)
