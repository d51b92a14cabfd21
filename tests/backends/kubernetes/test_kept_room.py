"""When a node has the taint that keeps other schedulers off it."""

import time

import pytest

from shunter.backends.kubernetes import pins
from shunter.backends.kubernetes.client.api import ApiError
from shunter.backends.kubernetes.runs import kept_room
from tests.backends.kubernetes.pretend import gang
from tests.backends.processes import eventually

HOSTNAME = "kubernetes.io/hostname"
OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "set", "uid": "1"}
OWNED = {"ownerReferences": [OWNER | {"controller": True}]}


def is_tainted(api, name="a"):
    return bool(api.things["nodes"][name]["spec"].get("taints"))


def add_pinned(api, name, hostname, workload="job-1", **spec):
    """As Kueue's ungater leaves a pod of kube-scheduler."""
    marks = {"podset-unconstrained-topology": "true", "workload": workload}
    notes = {f"kueue.x-k8s.io/{key}": value for key, value in marks.items()}
    spec |= {"nodeSelector": {HOSTNAME: hostname}, "schedulerName": "default-scheduler"}
    api.add_pod(name, 0, notes, **spec)


@pytest.fixture
def service(api, serve, monkeypatch):
    """It runs a gang of two on node `a`, for which a pod of kube-scheduler waits."""
    monkeypatch.setattr(kept_room, "_LINGER_S", 0.05)
    api.add_node("a", gpus=2, labels={HOSTNAME: "a.lab"})
    api.add_node("b", gpus=0, labels={HOSTNAME: "b.lab"})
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


def test_kueues_workload_on_another_node_does_not_matter(api, service):
    add_pinned(api, "theirs", "b.lab", nodeName="b")
    begin_to_delete(api)
    eventually(lambda: is_tainted(api))


def test_a_node_is_opened_for_a_pod_that_kueue_has_assigned_to_it(api, service):
    begin_to_delete(api)
    eventually(lambda: is_tainted(api))
    add_pinned(api, "theirs", "a.lab")
    eventually(lambda: not is_tainted(api))


def test_a_node_is_spared_until_kueues_whole_workload_is_over(api, service, monkeypatch):
    monkeypatch.setattr(pins, "_LONGEST_GAP_S", 0.1)
    add_pinned(api, "theirs-0", "a.lab", nodeName="a")
    add_pinned(api, "theirs-1", "b.lab", nodeName="b")
    api.end("theirs-0")
    begin_to_delete(api)
    time.sleep(0.5)
    assert not is_tainted(api)
    api.end("theirs-1")
    eventually(lambda: is_tainted(api))


def test_a_node_is_spared_while_a_failed_pod_of_kueues_may_be_replaced(api, service):
    add_pinned(api, "theirs", "a.lab", nodeName="a")
    api.end("theirs", 1)
    begin_to_delete(api)
    time.sleep(0.5)
    assert not is_tainted(api)
