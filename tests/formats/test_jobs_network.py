"""The jobs file's keys for traffic and for reaching nodes and switches."""

import pytest

from shunter.formats.config.network_access import NetworkAccess, RouteFormat
from shunter.formats.jobs.jobs_file import read_jobs_file
from shunter.model.cluster import Cluster, Node
from shunter.model.errors import InputError
from shunter.model.fabric import Fabric
from shunter.model.traffic import Collective, Phase, Traffic

NODES = Node("n0", ("gpu",)), Node("n1", ("gpu", "gpu"))
CLUSTER = Cluster(NODES, fabric=Fabric((0, 1), ("l0", "l1"), 1, link_gbps=1, nic_gbps=1))
COMMAND = "route_command: ssh {switch}"


@pytest.fixture
def read(tmp_path):
    def read(job="", network=(), cluster=CLUSTER):
        lines = [f"jobs: [{{name: a, command: x, {job}}}]"]
        lines += ["network:", *(f"  {line}" for line in network)] if network else []
        (tmp_path / "jobs.yaml").write_text("\n".join(lines))
        return read_jobs_file(tmp_path / "jobs.yaml", cluster)

    return read


def test_every_key(read, tmp_path):
    addresses = "addresses: {n0: 10.0.0.1, n1: [10.0.1.1, 10.0.1.2]}"
    network = "launch: ip netns exec {node}", addresses, COMMAND, "route_format: nvue"
    file = read("gpus: 2, iteration_ms: 200, comm_ms: 80, collective: tree", network)
    assert file.jobs[0].description.traffic == Traffic(200, (Phase(120, 80, 1, Collective.TREE),))
    assert file.network == NetworkAccess(
        ["ip", "netns", "exec", "{node}"],
        {"n0": ["10.0.0.1"], "n1": ["10.0.1.1", "10.0.1.2"]},
        ["ssh", "{switch}"],
        RouteFormat.NVUE,
        tmp_path,
    )


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ("comm_ms: 30", "needs iteration_ms"),
        ("iteration_ms: 100", "nothing without `comm_ms`"),
        ("iteration_ms: 100, comm_ms: 130", "longer than the iteration"),
        ("iteration_ms: 100, comm_ms: 30 group=4, gpus: 6", "multiple of 4"),
        ("iteration_ms: 100, comm_ms: 30, gpus: 2-4", "a job with a range"),
        ("iteration_ms: 100, comm_ms: 30, collective: rnig", "ring"),
    ],
)
def test_impossible_traffic_is_refused(read, job, cause):
    with pytest.raises(InputError, match=f"line 1: .*{cause}"):
        read(job)


@pytest.mark.parametrize(
    ("network", "line", "cause"),
    [
        (["addresses:", "  n0: 10.0.0.1", "  n2: 10.0.0.2"], 5, "no such node"),
        (["addresses:", "  n0: 10.0.0.1", "  n1: 10.0.0.1"], 5, "given twice"),
        (["addresses:", "  n0: 10.0.0.1"], 3, "'n1' has none"),
        (["addresses:", "  n0: 10.0.0.1; reboot"], 4, "not an IPv4 address"),
        (["addresses:", "  n0: []"], 4, "for each of its 1 devices"),
        ([COMMAND, "addresses:", "  n0: 10.0.0.1", "  n1: 10.0.0.2"], 6, "each of its 2 devices"),
        ([COMMAND], 3, "needs `addresses`"),
        (["route_command: sudo"], 3, "{switch}"),
        (["route_command: ssh {switch} && true"], 3, "needs a shell"),
        (["route_format: ios"], 3, "'linux' or 'nvue'"),
        (["lunch: env"], 3, "launch"),
    ],
)
def test_mistakes_name_their_line_and_cause(read, network, line, cause):
    with pytest.raises(InputError, match=f"line {line}: .*{cause}"):
        read(network=network)


def test_routes_need_a_fabric(read):
    with pytest.raises(InputError, match="has a `fabric`"):
        read(network=[COMMAND], cluster=Cluster(NODES))
