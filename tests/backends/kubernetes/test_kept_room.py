"""When a node has the taint that keeps other schedulers off it."""

import time
from datetime import UTC, datetime
from threading import Event
from types import SimpleNamespace

import pytest

from shunter.backends.kubernetes.cache import ClusterCache, view_node
from shunter.backends.kubernetes.client.api import ApiError
from shunter.backends.kubernetes.client.writes import WriteFailure
from shunter.backends.kubernetes.runs import kept_room, remover, rivals, taints
from tests.backends.kubernetes.pretend import gang, kueue_status
from tests.backends.kubernetes.test_scheduling import ADMIN
from tests.backends.kubernetes_objects.made import REQUIRED
from tests.backends.processes import eventually

HOSTNAME = "kubernetes.io/hostname"
NODE = {"metadata": {"name": "a"}, "spec": {}, "status": {}}
OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "set", "uid": "1"}
GOING = {"deletionTimestamp": "2100-01-01T00:00:00Z"}
NO_GPU = "0/1 nodes are available: 1 Insufficient nvidia.com/gpu."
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
    monkeypatch.setattr(taints, "_LOOK_AGAIN_S", 0.05)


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
    pod = api.things["pods"][name]
    api.put("pods", pod | {"metadata": pod["metadata"] | GOING})


def test_room_is_kept_for_as_long_as_a_lost_members_fellow_is_slow_to_go(api, service):
    begin_to_delete(api, "gang-1")
    api.remove("pods", "gang-0")
    eventually(lambda: is_tainted(api))
    time.sleep(1.2)
    assert is_tainted(api)


@pytest.mark.parametrize("status", [409, 500])
def test_a_service_that_ends_tries_again_to_take_its_taint_away(api, service, status):
    begin_to_delete(api)
    eventually(lambda: is_tainted(api))
    conflicts = [ApiError(status, "not now")] * 2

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
    cache.nodes["a"] = view_node(NODE)
    own = taints.Taints(cache, SimpleNamespace(ask=lambda work, then: asked.append(then)))
    own.keep_on({"a"})
    assert own.is_on("a") is None
    asked.pop()(WriteFailure("it timed out", may_pass=True))
    eventually(lambda: own.keep_on({"a"}) or asked)
    assert own.is_on("a") is False


@pytest.mark.parametrize(
    ("deployment", "is_left"),
    [
        ({"metadata": {"name": "ours"}, "spec": {"replicas": 1}}, True),
        ({"metadata": {"name": "ours"}, "spec": {"replicas": 0}}, False),
        ({"metadata": {"name": "ours"} | GOING, "spec": {"replicas": 1}}, False),
        ({"metadata": {"name": "another"}, "spec": {"replicas": 1}}, False),
    ],
)
def test_a_service_that_ends_leaves_its_taint_only_to_a_successor(
    api, service, deployment, is_left
):
    api.put("deployments", deployment)
    begin_to_delete(api)
    eventually(lambda: is_tainted(api))
    service.close()
    assert is_tainted(api) == is_left


def run_victims(api, serve, spared, nodes="a", victim=(), each=2, **rival):
    """Each node is full. Kueue has assigned `spared`."""
    for name in nodes:
        api.add_node(name, gpus=each, labels={HOSTNAME: name}, has={"rdma/ib": "1"})
    api.put("workloads", {"metadata": {"name": "w"}, "status": kueue_status({"universal": spared})})
    service = serve()
    for name in nodes:
        api.add_pod(
            f"victim-{name}", gpus=each, notes={"shunter/preemptible": "true"}, **dict(victim)
        )
    eventually(lambda: all(api.placed("victim").values()))
    api.add_pod("rival", schedulerName="default-scheduler", **rival)
    return service


def report_unschedulable(api, message, **status):
    said = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    status["conditions"] = [said | {"message": message}]
    api.put("pods", api.things["pods"]["rival"] | {"status": status})


def is_refused(api):
    eventually(lambda: refusals(api) or any(api.placed("urgent").values()))
    assert ("victim-a" in api.things["pods"]) == bool(refusals(api))
    return bool(refusals(api))


def refusals(api):
    return [each["message"] for each in api.events if each["reason"] == "EvictionRefused"]


@pytest.mark.parametrize(
    ("spared", "rival", "is_futile"),
    [
        ("a", {}, True),
        ("b", {}, False),
        ("b", {"tolerations": [{"operator": "Exists"}]}, True),
        ("a", {"gpus": 3}, False),
        ("a", {"nodeSelector": {"pool": "other"}}, False),
        ("a", {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "none"}}]}, False),
        ("a", {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}, False),
    ],
)
def test_nobody_is_preempted_for_room_that_a_rival_would_take(api, serve, spared, rival, is_futile):
    run_victims(api, serve, spared, **rival)
    api.add_pod("urgent", gpus=2, priority=10)
    assert is_refused(api) == is_futile
    assert all("default/rival cannot be kept off a" in each for each in refusals(api))
    assert not (is_futile and ("PATCH", "nodes", "") in api.writes)


def towards(app, kind="podAffinity"):
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}}
    return {"affinity": {kind: {REQUIRED: [term]}}}


def of_app(app):
    return {"metadata": {"labels": {"app": app}}}


@pytest.mark.parametrize(
    ("victim", "rival", "urgent", "is_futile"),
    [
        ({}, towards("absent"), {"gpus": 2}, False),
        (of_app("x"), towards("x"), {"gpus": 2}, False),
        (of_app("x"), towards("x", "podAntiAffinity"), {"gpus": 2}, True),
        ({"port": 80}, {"port": 80}, {"gpus": 2}, True),
        ({}, {"port": 80}, {"port": 80}, True),
        ({}, {"port": 80}, {"port": 81}, False),
        ({}, of_app("x"), towards("x", "podAntiAffinity"), True),
    ],
)
def test_a_rivals_ports_and_affinity_are_weighed_as_if_the_victim_had_gone(
    api, serve, victim, rival, urgent, is_futile
):
    run_victims(api, serve, "a", victim=victim, **rival)
    api.add_pod("urgent", priority=10, **urgent)
    assert is_refused(api) == is_futile


def test_a_rival_too_large_for_the_room_does_not_save_the_victim(api, serve):
    api.add_node("a", gpus=2)
    api.put("workloads", {"metadata": {"name": "w"}, "status": kueue_status({"universal": "a"})})
    serve()
    api.add_pod("stays")
    api.add_pod("victim", notes={"shunter/preemptible": "true"})
    eventually(lambda: all(api.placed().values()))
    api.add_pod("rival", gpus=2, schedulerName="default-scheduler")
    api.add_pod("urgent", priority=10)
    eventually(lambda: api.placed("urgent")["urgent"])


def test_no_victim_leaves_for_a_gang_that_would_lose_one_of_its_nodes(api, serve):
    run_victims(api, serve, "b", nodes="ab")
    for name in ("urgent-0", "urgent-1"):
        api.add_pod(name, gpus=2, notes=gang("urgent", 2), priority=10)
    eventually(lambda: refusals(api)[1:])
    assert sorted(api.placed("victim")) == ["victim-a", "victim-b"]


@pytest.mark.parametrize(("others", "is_futile"), [(0, False), (1, True)])
def test_rivals_count_only_if_they_leave_too_little(api, serve, others, is_futile):
    run_victims(api, serve, "a")
    for number in range(others):
        api.add_pod(f"other-{number}", schedulerName="default-scheduler")
    api.add_pod("urgent", priority=10)
    assert is_refused(api) == is_futile


@pytest.mark.parametrize(
    "shape", [{"gpus": 3}, {"port": 80}, of_app("x") | towards("x", "podAntiAffinity")]
)
def test_rivals_that_keep_each_other_off_leave_enough(api, serve, shape):
    run_victims(api, serve, "a", each=4, **shape)
    for number in range(4):
        api.add_pod(f"other-{number}", schedulerName="default-scheduler", **shape)
    api.add_pod("urgent", priority=10)
    assert not is_refused(api)


@pytest.mark.parametrize(
    ("wants", "is_futile"),
    [
        ({"cpu": "5"}, True),
        ({"cpu": "4"}, False),
        ({"memory": "17Gi"}, True),
        ({"rdma/ib": "1"}, True),
    ],
)
def test_a_rival_that_leaves_the_gpus_may_take_something_else(api, serve, wants, is_futile):
    run_victims(api, serve, "a", wants=wants)
    api.add_pod("urgent", priority=10, wants=wants)
    assert is_refused(api) == is_futile


def test_an_uneven_gang_needs_its_own_part_on_each_node(api, serve):
    run_victims(api, serve, "a", nodes="ab", schedulingGates=[{"name": "unused"}])
    api.put("workloads", {"metadata": {"name": "v"}, "status": kueue_status({"universal": "b"})})
    api.add_pod("pinned", schedulerName="default-scheduler", nodeSelector={HOSTNAME: "b"})
    for name, gpus in [("a", 1), ("b", 2)]:
        shape = {"notes": gang("urgent", 2), "nodeSelector": {HOSTNAME: name}}
        api.add_pod(f"urgent-{name}", gpus=gpus, priority=10, **shape)
    assert is_refused(api) and "off b" in refusals(api)[0]


def test_a_rival_that_could_be_on_the_node_already_is_held_up_by_something_else(api, serve):
    run_victims(api, serve, "a", gpus=0, wants={"cpu": "5"})
    report_unschedulable(api, "0/1 nodes are available: 1 refused by an extender.")
    api.add_pod("urgent", priority=10, wants={"cpu": "5"})
    assert not is_refused(api)


@pytest.mark.parametrize(("selector", "is_kept"), [({}, True), ({"pool": "other"}, False)])
def test_a_rival_without_gpus_closes_only_a_node_that_it_waits_for(api, serve, selector, is_kept):
    cpus = {"wants": {"cpu": "5"}}
    run_victims(api, serve, "b", victim=cpus, gpus=0, nodeSelector=selector, **cpus)
    report_unschedulable(api, "0/1 nodes are available: 1 Insufficient cpu.")
    api.add_pod("urgent", priority=10, **cpus)
    assert not is_refused(api)
    assert (("PATCH", "nodes", "") in api.writes) == is_kept


@pytest.mark.parametrize(("age_s", "is_futile"), [(1, True), (600, False)])
def test_a_rival_that_came_before_the_service_counts_by_its_age(api, serve, age_s, is_futile):
    made = {"creationTimestamp": datetime.fromtimestamp(time.time() - age_s, UTC).isoformat()}
    api.add_pod("early", schedulerName="volcano", metadata=made)
    run_victims(api, serve, "a", gpus=3)
    api.add_pod("urgent", gpus=2, priority=10)
    assert is_refused(api) == is_futile


def test_a_large_rival_counts_although_a_small_one_is_ahead_of_it(api, serve):
    run_victims(api, serve, "a")
    api.add_pod("large", gpus=2, schedulerName="default-scheduler")
    api.add_pod("urgent", priority=10)
    assert is_refused(api)


def test_a_rival_that_is_nominated_elsewhere_would_take_the_room(api, serve):
    run_victims(api, serve, "a", nodes="ab")
    report_unschedulable(api, NO_GPU, nominatedNodeName="b")
    api.add_pod("urgent", gpus=2, priority=10, nodeSelector={HOSTNAME: "a"})
    assert is_refused(api)


def test_the_rival_that_no_taint_would_stop_is_the_one_that_is_named(api, serve):
    run_victims(api, serve, "b")
    api.add_pod("later", schedulerName="default-scheduler", tolerations=[{"operator": "Exists"}])
    api.add_pod("urgent", gpus=2, priority=10)
    assert is_refused(api) and "default/later" in refusals(api)[0]


def test_all_the_jobs_that_await_a_node_are_counted(api, serve):
    run_victims(api, serve, "a")
    with api.lock:
        for name in ("urgent-0", "urgent-1"):
            api.add_pod(name, priority=10)
    assert is_refused(api)


@pytest.fixture
def spared(api, serve, monkeypatch):
    """Makes a service that has refused to preempt job 1."""

    def start(protected_s):
        monkeypatch.setattr(remover, "PROTECTED_S", protected_s)
        service = run_victims(api, serve, "a")
        api.add_pod("urgent", gpus=2, priority=10)
        eventually(lambda: refusals(api))
        return service

    return start


def test_the_preemption_goes_ahead_once_the_rival_has_gone(api, spared):
    spared(0.1)
    api.remove("pods", "rival")
    eventually(lambda: api.placed("urgent")["urgent"])


@pytest.mark.parametrize("message", [None, "queue resource quota insufficient"])
def test_a_rival_that_may_be_stuck_does_not_hold_a_preemption_back_for_ever(
    api, spared, monkeypatch, message
):
    spared(0.1)
    for number in range(20):
        api.add_pod(f"stuck-{number}", schedulerName="absent")
    if message:
        report_unschedulable(api, message)
    monkeypatch.setattr(rivals, "_NEW_S", 2.0)
    eventually(lambda: api.placed("urgent")["urgent"])


def test_a_rival_that_lacks_only_room_is_heeded_for_as_long_as_it_waits(api, spared, monkeypatch):
    spared(0.1)
    report_unschedulable(api, NO_GPU)
    time.sleep(0.3)
    monkeypatch.setattr(rivals, "_NEW_S", 0.0)
    time.sleep(1.5)
    assert "victim-a" in api.things["pods"]
    api.remove("pods", "rival")
    eventually(lambda: api.placed("urgent")["urgent"])


def test_a_hold_takes_a_spared_victim_off_its_node_at_once(api, spared):
    spared(3600).hold(ADMIN, "1")
    eventually(lambda: "victim-a" not in api.things["pods"])


@pytest.mark.parametrize("protected_s", [0.05, 3600])
def test_a_spared_gang_that_loses_a_member_is_taken_off(api, serve, monkeypatch, protected_s):
    monkeypatch.setattr(remover, "PROTECTED_S", protected_s)
    api.add_node("a", gpus=2)
    api.put("workloads", {"metadata": {"name": "w"}, "status": kueue_status({"universal": "a"})})
    serve()
    for name in ("gang-0", "gang-1"):
        api.add_pod(name, notes=gang("gang", 2) | {"shunter/preemptible": "true"})
    eventually(lambda: all(api.placed("gang").values()))
    api.add_pod("rival", gpus=2, schedulerName="default-scheduler")
    api.add_pod("urgent", gpus=2, priority=10)
    eventually(lambda: refusals(api))
    api.remove("pods", "gang-0")
    eventually(lambda: "gang-1" not in api.things["pods"])
