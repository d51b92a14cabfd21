"""Jobs started by `shunter run` send real packets, and the links' counters say where they went."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from tests.backends.processes import eventually
from tests.engines.leaf_spine import EXAMPLES, LEAVES, NIC, ring_job

SMALL, LARGE = 1_600_000, 4_800_000
CHATTER = 5_000
"""More than address resolution ever sends, and far less than one stream of a job."""


def two_rings():
    """With so many streams, a hash that kept off a link or split the jobs would be a miracle."""
    return [
        ring_job(kind, iterations=2, compute_ms=0, bytes=size // 2, streams=32)
        for kind, size in (("a", SMALL), ("b", LARGE))
    ]


def finish(process):
    out, err = process.communicate(timeout=240)
    assert out, err
    return process.returncode, {job["name"]: job for job in json.loads(out)["jobs"]}, err


def planned_uplink(job):
    return int(re.search(r"on leaf0: .* lookup 100(\d)", Path(job["log"]).read_text())[1])


def every_counter(fabric):
    return [fabric.link_bytes(leaf, direction) for leaf in LEAVES for direction in ("tx", "rx")]


@pytest.mark.parametrize("shape", [{"spines": 3}, {"spines": 1, "parallel": 3}], ids=str)
def test_each_job_keeps_to_its_own_links_and_its_rules_go_with_it(build, start, tmp_path, shape):
    fabric = build(**shape)
    command = fabric.run_command(tmp_path, two_rings(), fabric.route_command)
    status, jobs, _ = finish(start(*command, "--routing", "vclos"))
    assert status == 0
    assert [run["isolated"] for job in jobs.values() for run in job["stays"]] == [True, True]
    small, large = planned_uplink(jobs["a"]), planned_uplink(jobs["b"])
    (spare,) = set(fabric.uplinks) - {small, large}
    for sent in every_counter(fabric):
        # Headers, acknowledgements and resent segments come on top.
        assert SMALL < sent[small] < 2 * SMALL
        assert sent[large] > LARGE
        assert sent[spare] < CHATTER
    assert fabric.rules() == []


def test_routes_that_are_only_shown_separate_nothing_and_shunter_says_so(build, start, tmp_path):
    fabric = build(spines=3)
    status, jobs, err = finish(start(*fabric.run_command(tmp_path, two_rings()), "--routing=vclos"))
    assert status == 0
    assert err.count("not isolated: its routes are only shown") == 2
    assert not any(run["isolated"] for job in jobs.values() for run in job["stays"])
    assert all(min(sent) > CHATTER for sent in every_counter(fabric))


def test_a_failed_apply_starts_nothing_and_leaves_no_rule(build, start, tmp_path):
    fabric = build(spines=2)
    # The second leaf refuses, once it has noted what the first holds by then.
    script = f"""
        [ "$0 $3" = "leaf1 add" ] || exec ip netns exec "{fabric.prefix}$0" "$@"
        ip -netns {fabric.prefix}leaf0 rule show >>seen; echo the table is full; exit 1"""
    command = fabric.run_command(tmp_path, [ring_job("a")], ["sh", "-c", script, "{switch}"])
    status, jobs, err = finish(start(*command, "--routing", "vclos"))
    assert (status, jobs["a"]["state"], err.count("a: not started")) == (1, "failed", 2)
    assert jobs["a"]["error"].endswith("the table is full")
    assert not any(run["isolated"] for run in jobs["a"]["stays"])
    assert (tmp_path / "seen").read_text().count(f"from {fabric.addresses['a0']}") == 3
    assert fabric.rules() == []
    assert max(map(max, every_counter(fabric))) < CHATTER


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_no_rule_outlives_a_scheduler_that_is_interrupted_or_killed(build, start, tmp_path, number):
    fabric = build(spines=2)
    job = ring_job("a", iterations=1000, bytes=20_000)
    process = start(*fabric.run_command(tmp_path, [job], fabric.route_command), "--routing=vclos")
    eventually(lambda: max(fabric.link_bytes(0, "tx")) > CHATTER)
    assert fabric.rules() == [(f"leaf{leaf}", fabric.addresses[f"a{leaf}"]) for leaf in LEAVES]
    # As a terminal does, to the whole group that this test started.
    os.killpg(process.pid, number)
    if process.wait(60) == -signal.SIGKILL:
        eventually(lambda: not fabric.rules())
    assert fabric.rules() == []


def test_gloo_training_keeps_to_its_link_and_reports_through_the_ddp_hook(build, start, tmp_path):
    fabric, steps, width = build(spines=2), 40, 256
    script = [EXAMPLES / "train_ddp.py", f"--steps={steps}", f"--width={width}", "--load-ms=30"]
    training = ring_job("b") | {
        "command": ["{python}", *map(str, script)],
        "env": {"GLOO_SOCKET_IFNAME": NIC, "OMP_NUM_THREADS": "1"},
    }
    neighbour = ring_job("a", iterations=2, bytes=SMALL // 4)
    command = fabric.run_command(tmp_path, [neighbour, training], fabric.route_command)
    status, jobs, err = finish(start(*command, "--routing", "vclos"))
    log = Path(jobs["b"]["log"]).read_text()
    assert status == 0, log
    first, second = re.findall(r"weights that sum to (\S+)", log)
    assert first == second
    assert "b: communicates for" in err
    for sent in every_counter(fabric):
        assert sent[planned_uplink(jobs["b"])] > steps * width * width * 4
        assert SMALL / 2 < sent[planned_uplink(jobs["a"])] < SMALL
    assert fabric.rules() == []
