"""When a node has the taint that keeps other schedulers off it."""

import time
from threading import Event
from types import SimpleNamespace

import pytest

from shunter.backends.kubernetes.cache import ClusterCache, view_node
from shunter.backends.kubernetes.client.api import ApiError
from shunter.backends.kubernetes.client.writes import WriteFailure
from shunter.backends.kubernetes.runs import kept_room
from tests.backends.kubernetes.pretend import gang, kueue_status
from tests.backends.processes import eventually

HOSTNAME = "kubernetes.io/hostname"
NODE = {"metadata": {"name": "a"}, "spec": {}, "status": {}}
OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "set", "uid": "1"}
OWNED = {"ownerReferences": [OWNER | {"controller": True}]}


def is_tainted(api, name="a"):
    return bool(api.things["nodes"][name]["spec"].get("taints"))


def watch_lists(api, monkeypatch, answer):
    paths = []
    monkeypatch.setattr(api, "pages", lambda path: paths.append(path) or answer(path))
    return paths


@pytest.fixture(autouse=True)
def haste(monkeypatch):
    monkeypatch.setattr(kept_room, "_LINGER_S", 0.05)
    monkeypatch.setattr(kept_room, "_LOOK_AGAIN_S", 0.05)


@pytest.fixture
def service(api, serve):
    """It runs a gang of two on node `a`, for which a pod of kube-scheduler waits."""
    api.add_node("a", gpus=2, labels={HOSTNAME: "a.lab"})
    started = serve()
    for name in ("gang-0", "gang-1"):
        api.add_pod(name, notes=gang("gang", 2), metadata=OWNED)
    eventually(lambda: all(api.placed("gang").values()))
    api.add_pod("rival", schedulerName="default-scheduler")
    return started


def begin_to_delete(api, name="gang-0"):
    pod, later = api.things["pods"][name], {"deletionTimestamp": "2100-01-01T00:00:00Z"}
    api.put("pods", pod | {"metadata": pod["metadata"] | later})


def test_room_is_kept_for_as_long_as_a_lost_members_fellow_is_slow_to_go(api, service):
    begin_to_delete(api, "gang-1")
    api.remove("pods", "gang-0")
    eventually(lambda: is_tainted(api))
    time.sleep(1.2)
    assert is_tainted(api)


def test_a_service_that_ends_tries_again_to_take_its_taint_away(api, service):
    begin_to_delete(api)
    eventually(lambda: is_tainted(api))
    conflicts = [ApiError(409, "the kubelet has changed the node")] * 2

    def conflict(path):
        if "/nodes/" in path and conflicts:
            raise conflicts.pop()

    api.before = conflict
    service.close()
    assert not conflicts and not is_tainted(api)


IN_A_RACK = {"individual": {"suffix": ".lab", "roots": ["b", "a"]}}


@pytest.mark.parametrize(
    ("admitted", "is_spared"),
    [
        (kueue_status({"universal": "a.lab"}), True),
        (kueue_status(IN_A_RACK), True),
        (kueue_status({"individual": {"prefix": "a.", "roots": ["lab"]}}), True),
        (kueue_status({"universal": "b.lab"}), False),
        (kueue_status(IN_A_RACK, level="example.com/rack"), False),
        (kueue_status({"universal": "a"}), True),
        (kueue_status(IN_A_RACK, Finished=True), False),
        (kueue_status(IN_A_RACK, Evicted=True), False),
        (kueue_status(IN_A_RACK, Evicted=False), True),
        ({}, False),
    ],
)
def test_only_the_nodes_that_kueue_has_assigned_are_spared(
    api, service, monkeypatch, admitted, is_spared
):
    api.put("workloads", {"metadata": {"name": "has-no-pod-yet"}, "status": admitted})
    looks = watch_lists(api, monkeypatch, api.pages)
    begin_to_delete(api)
    eventually(lambda: is_tainted(api) or looks[1:])
    assert is_tainted(api) != is_spared
    api.remove("workloads", "has-no-pod-yet")
    eventually(lambda: is_tainted(api))


@pytest.mark.parametrize(("status", "is_safe"), [(404, True), (403, False), (500, False)])
def test_a_node_is_tainted_only_if_kueue_is_absent_or_has_answered(
    api, service, caplog, monkeypatch, status, is_safe
):
    def refuse(path):
        raise ApiError(status, "no")

    watch_lists(api, monkeypatch, refuse)
    begin_to_delete(api)
    eventually(lambda: is_tainted(api) or "listing Kueue's workloads" in caplog.text)
    assert is_tainted(api) == is_safe


def test_a_service_that_ends_while_it_asks_kueue_leaves_no_taint(api, service, monkeypatch):
    has_ended = Event()
    looks = watch_lists(api, monkeypatch, lambda path: has_ended.wait(1) * [])
    api.after = lambda path: "/nodes/" in path and (has_ended.set(), time.sleep(0.1))
    begin_to_delete(api)
    eventually(lambda: looks)
    service.close()
    assert not is_tainted(api)


def test_a_victim_waits_for_only_one_look_at_kueues_workloads():
    cache, asked = ClusterCache(), []
    cache.nodes["a"], cache.has_met_rivals = view_node(NODE), True
    writes = SimpleNamespace(name="shunter", ask=lambda work, then: asked.append(then))
    room = kept_room.KeptRoom(cache, writes, {}, (), {"urgent": ("a",)})
    room.tend()
    assert room.is_changing("a")
    asked.pop()(WriteFailure("it timed out", may_pass=True))
    eventually(lambda: room.tend() or asked)
    assert not room.is_changing("a")
