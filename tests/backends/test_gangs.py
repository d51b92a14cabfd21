"""Runs that span nodes, with a script in place of the switches."""

import json
import os
import signal
import sys
from itertools import count

import psutil
import pytest

from shunter.backends.local.backend import LocalBackend
from shunter.backends.local.hardware.machine import Hardware, build_machine
from shunter.backends.local.logs import LogFolder
from shunter.backends.network.switches import Switches
from shunter.formats.config.network_access import NetworkAccess
from shunter.model.cluster import Cluster, Node, Slot
from shunter.model.commands import SetPhase, SetRoute, Start, Stop
from shunter.model.events import Outcome, RunEnded, TrafficObserved
from shunter.model.fabric import Fabric, Route
from shunter.model.job import Config
from shunter.model.traffic import Cadence, Phase, Traffic
from tests.backends.processes import eventually
from tests.backends.rigs import LocalRig

CLUSTER = Cluster(
    tuple(Node(name, ("gpu", "gpu")) for name in ("n0", "n1")),
    fabric=Fabric((0, 1), ("leaf0", "leaf1"), spines=2, link_gbps=1, nic_gbps=1),
)
ADDRESSES = {"n0": ("127.0.0.1", "127.0.0.2"), "n1": ("127.0.1.1", "127.0.1.2")}
ROUTE = Route((1, 0), ((0,), (0,)), exclusive=True)
# Each rule is a file. $0 is the switch, $3 is add or del, and $5 the address.
SWITCH = """
    while [ -e "hold-$3-$0" ]; do touch held; sleep 0.02; done
    if [ -e "refuse-$3-$0" ]; then echo refused >&2; exit 1; fi
    echo $PPID >supervisor
    if [ $3 = add ]; then echo $9 >"rule-$0-$5"; else rm "rule-$0-$5"; fi"""


class GangRig(LocalRig):
    def __init__(self, folder, lasting=False):
        self.folder, self.logs = folder, LogFolder(folder / "logs")
        self._launches, self._run_ids = {}, count(1)
        route_command = "sh", "-c", SWITCH, "{switch}"
        site = NetworkAccess(("env", "NODE={node}"), ADDRESSES, route_command, folder=folder)
        self.switches = Switches(CLUSTER, site)
        machine = build_machine(Hardware([], [0], 1024), declared=CLUSTER)
        self.backend = LocalBackend(
            machine, self.logs, self.switches, folder / "scratch", self.launch, lasting=lasting
        )

    def start_of(self, script, job="job", devices=(0,), route=None):
        self.remember(job, ["sh", "-c", script])
        config, placement = Config("gpu", (len(devices),) * 2), (Slot(1, devices), Slot(0, devices))
        return Start(next(self._run_ids), job, config, placement, route=route)

    def rules(self):
        return sorted(path.name for path in self.folder.glob("rule-*"))

    def serve_until(self, name):
        eventually(lambda: not self.backend.wait(0.02) and (self.folder / name).exists())


@pytest.fixture
def rig(tmp_path):
    rig = GangRig(tmp_path)
    yield rig
    rig.backend.close()


def test_each_node_learns_its_place_and_each_job_has_its_own_port(rig):
    dump = "import json, os; print(json.dumps(dict(os.environ)))"
    script = f'{sys.executable} -Sc "{dump}" >$SHUNTER_JOB_ID-$NODE'
    rig.start(script, job="thin", devices=(1,))
    rig.start(script, job="wide", devices=(0, 1))
    assert [event.outcome for event in rig.ends(2)] == [Outcome.COMPLETED] * 2
    thin, wide = (
        [json.loads((rig.folder / f"{job}-{node}").read_text()) for node in ("n1", "n0")]
        for job in ("thin", "wide")
    )
    assert [(env["RANK"], env["WORLD_SIZE"], env["MASTER_ADDR"]) for env in thin] == [
        ("0", "2", "127.0.1.2"),
        ("1", "2", "127.0.1.2"),
    ]
    names = "PET_NODE_RANK", "PET_NNODES", "PET_NPROC_PER_NODE", "WORLD_SIZE", "RANK"
    assert list(map(wide[1].get, names)) == ["1", "2", "2", "4", None]
    assert len({uuid for env in wide for uuid in env["CUDA_VISIBLE_DEVICES"].split(",")}) == 4
    ports = [env["MASTER_PORT"] for env in thin + wide]
    assert ports[0] == ports[1] != ports[2] == ports[3]


def test_one_node_that_fails_ends_the_gang_and_takes_the_blame(rig):
    rig.start("""
        if [ $RANK = 0 ]; then echo $$ >id; mv id survivor; exec sleep 120; fi
        until [ -e survivor ]; do sleep 0.02; done; exit 3""")
    assert rig.end() == RunEnded(1, Outcome.FAILED, error="exit status 3 on n0")
    assert not psutil.pid_exists(int((rig.folder / "survivor").read_text()))


def test_a_gang_completes_only_when_its_last_node_does(rig):
    rig.start("""
        if [ $RANK = 0 ]; then echo $PPID >id; exec mv id first; fi
        until [ -e first ] && [ ! -e /proc/$(cat first) ]; do sleep 0.02; done; touch saved""")
    assert rig.end().outcome is Outcome.COMPLETED
    assert (rig.folder / "saved").exists()


def test_traffic_comes_out_and_a_cadence_reaches_every_node(rig):
    start = rig.start("""
        echo traffic 100 60-100 >>$SHUNTER_REPORTS
        until cat $SHUNTER_CADENCE >cadence-$NODE; do sleep 0.02; done""")
    assert rig.end() == TrafficObserved(1, Traffic(100, (Phase(60, 40),)))
    rig.backend.send([SetPhase(start.run_id, Cadence(102, 51))])
    assert rig.end().outcome is Outcome.COMPLETED
    assert [path.read_text() for path in rig.folder.glob("cadence-*")] == ["102.0 51.0\n"] * 2
    rig.backend.acknowledge(1)
    assert [path.name for path in rig.logs.path.iterdir()] == ["job.log"]


def test_rules_are_in_force_while_the_job_runs_and_gone_when_it_has_ended(rig):
    start = rig.start("echo $NCCL_ALGO rule-*", route=ROUTE)
    assert rig.end().outcome is Outcome.COMPLETED
    assert rig.output(start) == "Ring rule-leaf0-127.0.0.1 rule-leaf1-127.0.1.1\n" * 2
    assert rig.switches.isolated(start)
    assert rig.rules() == []


def test_a_refused_rule_undoes_the_others_and_the_third_refusal_is_final(rig):
    (rig.folder / "refuse-add-leaf0").touch()
    for outcome in (Outcome.NOT_STARTED, Outcome.NOT_STARTED, Outcome.FAILED):
        start, event = rig.start("touch ran", route=ROUTE), rig.end()
        assert (event.outcome, event.error.endswith("failed: refused")) == (outcome, True)
        assert not rig.switches.isolated(start)
    assert rig.rules() == rig.switches.left_behind == []
    assert not (rig.folder / "ran").exists()


def test_a_stop_while_rules_are_applied_starts_nothing(rig):
    (rig.folder / "hold-add-leaf0").touch()
    start = rig.start("touch ran", route=ROUTE)
    rig.serve_until("held")
    rig.backend.send([Stop(start.run_id)])
    (rig.folder / "hold-add-leaf0").unlink()
    assert rig.end().outcome is Outcome.STOPPED
    assert rig.rules() == []
    assert not (rig.folder / "ran").exists()


def test_closing_waits_for_the_rules_to_be_withdrawn(tmp_path):
    rig = GangRig(tmp_path)
    try:
        rig.start("touch ran; sleep 120", route=ROUTE)
        rig.serve_until("ran")
        assert len(rig.rules()) == 2
    finally:
        rig.backend.close()
    assert rig.rules() == []


def test_a_rule_that_cannot_be_withdrawn_is_named_and_spares_no_other(rig):
    rig.start("touch refuse-del-leaf0", route=ROUTE)
    assert rig.end().outcome is Outcome.COMPLETED
    assert rig.rules() == ["rule-leaf0-127.0.0.1"]
    (command,) = rig.switches.left_behind
    assert command.endswith("leaf0 ip rule del from 127.0.0.1 priority 1000")


def test_a_new_route_replaces_the_rules_while_the_job_runs(rig):
    start = rig.start(
        "touch ran; until grep -qs 1001 rule-leaf0-*; do sleep 0.02; done", route=ROUTE
    )
    rig.serve_until("ran")
    rig.backend.send([SetRoute(start.run_id, ROUTE._replace(uplinks=((1,), (1,))))])
    assert rig.end().outcome is Outcome.COMPLETED
    assert rig.rules() == rig.switches.left_behind == []


def test_the_rules_of_a_route_supervisor_that_was_killed_are_withdrawn_by_the_next(rig):
    rig.start("touch ran; until [ -e go ]; do sleep 0.02; done", route=ROUTE)
    rig.serve_until("ran")
    os.kill(int((rig.folder / "supervisor").read_text()), signal.SIGKILL)
    (rig.folder / "go").touch()
    assert rig.end().outcome is Outcome.COMPLETED
    assert rig.rules() == rig.switches.left_behind == []


@pytest.mark.parametrize("is_refused", [False, True])
def test_an_adopted_run_gets_its_rules_back_or_goes_on_without(tmp_path, is_refused):
    script = "touch ran; until [ -e go ]; do sleep 0.02; done"
    if not (service := os.fork()):
        try:
            dying = GangRig(tmp_path, lasting=True)
            dying.start(script, route=ROUTE)
            dying.serve_until("ran")
        finally:
            os._exit(0)
    os.waitpid(service, 0)
    if is_refused:
        (tmp_path / "refuse-add-leaf0").touch()
    rig = GangRig(tmp_path, lasting=True)
    start = rig.start_of(script, route=ROUTE)

    def is_settled():
        assert rig.backend.wait(0.02) == []
        return rig.switches.isolated(start) or "without" in rig.logs.of_run(start).read_text()

    try:
        assert rig.backend.recover([start]) == []
        eventually(is_settled)
        assert len(rig.rules()) == (0 if is_refused else 2)
    finally:
        (tmp_path / "go").touch()
    assert rig.end().outcome is Outcome.COMPLETED
    assert rig.rules() == []
    rig.backend.close()
