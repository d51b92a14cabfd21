"""When a node has the taint that keeps other schedulers off it."""

import time

import pytest

from shunter.backends.kubernetes.client.api import ApiError
from shunter.backends.kubernetes.runs import kept_room
from tests.backends.kubernetes.pretend import gang, kueue_status
from tests.backends.processes import eventually

HOSTNAME = "kubernetes.io/hostname"
OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "set", "uid": "1"}
OWNED = {"ownerReferences": [OWNER | {"controller": True}]}


def is_tainted(api, name="a"):
    return bool(api.things["nodes"][name]["spec"].get("taints"))


@pytest.fixture
def service(api, serve, monkeypatch):
    """It runs a gang of two on node `a`, for which a pod of kube-scheduler waits."""
    monkeypatch.setattr(kept_room, "_LINGER_S", 0.05)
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
        (kueue_status(IN_A_RACK, "Finished"), False),
        ({}, False),
    ],
)
def test_only_the_nodes_that_kueue_has_assigned_are_spared(
    api, service, caplog, admitted, is_spared
):
    api.put("workloads", {"metadata": {"name": "has-no-pod-yet"}, "status": admitted})
    begin_to_delete(api)
    eventually(lambda: is_tainted(api) or "Kueue has assigned" in caplog.text)
    assert is_tainted(api) != is_spared


def test_no_node_is_tainted_while_kueues_workloads_cannot_be_read(
    api, service, caplog, monkeypatch
):
    def forbid(path):
        raise ApiError(403, "forbidden")

    monkeypatch.setattr(api, "pages", forbid)
    begin_to_delete(api)
    eventually(lambda: "listing Kueue's workloads" in caplog.text)
    assert not is_tainted(api)
