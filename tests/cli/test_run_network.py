"""`shunter run` on a cluster with a fabric. Nothing here sends a packet."""

import json
from pathlib import Path

import pytest

from tests.cli.running import finish, launcher

CLUSTER = """
nodes: [{names: "a[0-1]", kind: a, devices: 1}, {names: "b[0-1]", kind: b, devices: 1}]
fabric: {leaves: {east: "a0,b0", west: "a1,b1"}, spines: 1, link_gbps: 100}
"""
# A rank says what it was given, and stays until all four have.
AWAIT_TURN = """
    echo traffic 200 120-200 >>$SHUNTER_REPORTS
    until cp $SHUNTER_CADENCE turn-$SHUNTER_JOB_ID$RANK 2>/dev/null; do sleep 0.05; done
    until [ $(ls turn-* | wc -l) = 4 ]; do sleep 0.05; done"""


@pytest.fixture
def launch(tmp_path):
    (tmp_path / "cluster.yaml").write_text(CLUSTER)
    yield from launcher(tmp_path)


def pair(command):
    return [{"name": kind, "kinds": kind, "devices": 2, "command": command} for kind in "ab"]


def test_jobs_that_report_traffic_on_one_link_are_given_different_turns(launch, tmp_path):
    options = "--cluster=cluster.yaml", "--routing=ecmp", "--policy=fifo", "--interleave"
    status, _, err = finish(launch(pair(["sh", "-c", AWAIT_TURN]), *options))
    assert status == 0
    assert "a: communicates for 80 ms of every 200" in err
    a0, a1, b0, b1 = (
        tuple(map(float, path.read_text().split())) for path in sorted(tmp_path.glob("turn-*"))
    )
    assert (a0, b0, a0[0]) == (a1, b1, b0[0])
    assert 80 <= abs(a0[1] - b0[1]) <= a0[0] - 80


def test_jobs_take_turns_on_the_only_link_and_their_logs_show_the_circuits(launch):
    process = launch(pair("true"), "--cluster=cluster.yaml", "--routing=ocs-vclos", "--json")
    status, out, _ = finish(process)
    first, second = sorted(json.loads(out)["jobs"], key=lambda job: job["start_s"])
    assert (status, first["end_s"] <= second["start_s"]) == (0, True)
    log, (run,) = Path(first["log"]).read_text(), first["stays"]
    assert "rank order: {}:0 {}:0".format(*run["nodes"]) in log
    assert "not applied on ocs0: connect " in log
    assert run["isolated"] is False


@pytest.mark.parametrize(
    ("option", "cause"),
    [("--routing=ideal", "simulated"), ("--routing=vclos", "fabric"), ("--interleave", "fabric")],
)
def test_an_option_that_could_do_nothing_is_refused(shunter, option, cause):
    status, _, err = shunter("run", "jobs.yaml", option)
    assert (status, cause in err) == (2, True)
