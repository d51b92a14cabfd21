"""Pods that a controller makes again, against an API server in memory."""

import time

from shunter.backends.kubernetes.client.api import ApiError
from shunter.backends.kubernetes.runs import life_cycle
from tests.backends.kubernetes.pretend import GPU
from tests.backends.kubernetes.test_scheduling import (
    ADMIN,
    BUDGET,
    PREEMPTIBLE,
    await_bound,
    bound,
    states,
)
from tests.backends.processes import eventually

PAIR = {"scheduling.k8s.io/group-name": "g", "scheduling.volcano.sh/group-min-member": "2"}
JOBSET = "jobset.sigs.k8s.io/"


def add(api, name, notes, kind="ReplicaSet", owner="o", **metadata):
    version = "batch/v1" if kind == "Job" else "apps/v1"
    owners = [
        {"apiVersion": version, "kind": kind, "name": owner, "uid": owner, "controller": True}
    ]
    api.add_pod(name, notes=notes, metadata={"ownerReferences": owners, **metadata})


def let_patience_run_out():
    time.sleep(4 * life_cycle.PATIENCE_S)


def test_a_pod_beyond_the_gangs_size_makes_up_for_a_lost_member(api, serve):
    api.add_node("a")
    for n in range(3):
        add(api, f"p-{n}", PAIR)
    serve()
    await_bound(api, "p", 3)
    api.remove("pods", "p-0")
    let_patience_run_out()
    assert api.placed() == {"p-1": "a", "p-2": "a"}


def test_a_hold_outlasts_a_new_node_while_its_pod_is_away(api, serve):
    api.add_node("a")
    add(api, "p-0", PREEMPTIBLE, "StatefulSet")
    service = serve()
    await_bound(api, "p", 1)
    service.hold(ADMIN, "1")
    eventually(lambda: states(service) == {"p-0": "held"})
    api.add_node("b")
    eventually(lambda: len(service.nodes()) == 2)
    add(api, "p-0", PREEMPTIBLE, "StatefulSet")
    eventually(lambda: "held" in (api.reason("p-0") or ""))
    assert bound(api) == []


def test_a_hold_outlasts_the_removal_of_a_pod_beyond_its_gang(api, serve):
    api.add_node("a")
    for n in range(3):
        add(api, f"p-{n}", PAIR)
    service = serve()
    await_bound(api, "p", 3)
    service.hold(ADMIN, "2", discard_work=True)
    await_bound(api, "p", 2)
    add(api, "p-3", PAIR)
    eventually(lambda: "held" in (api.reason("p-3") or ""))


def test_a_hold_that_a_budget_refuses_is_not_asked_again_at_once(api, serve):
    api.add_node("a")
    add(api, "p", PREEMPTIBLE)
    service, asked = serve(), []
    await_bound(api, "p", 1)

    def refuse(path):
        if "eviction" in path:
            asked.append(path)
            raise ApiError(429, BUDGET)

    api.before = refuse
    service.hold(ADMIN, "1")
    eventually(lambda: asked)
    let_patience_run_out()
    assert len(asked) == 1


def test_a_failure_that_was_made_good_does_not_count_after_a_restart(api, serve):
    api.add_node("a")
    for n in range(2):
        add(api, f"p-{n}", PAIR)
    serve()
    await_bound(api, "p", 2)
    api.end("p-1", 1)
    add(api, "p-2", PAIR, creationTimestamp="2026-01-01T00:01:00Z")
    await_bound(api, "p", 2)
    service = serve()
    for name in ("p-0", "p-2"):
        api.end(name)
    eventually(lambda: states(service) == {"g": "finished"})


def test_a_stateful_set_that_is_made_in_turn_waits_for_a_lost_members_name(api, serve):
    api.add_node("a")
    marks = {
        "pod-group-name": "g",
        "pod-group-total-count": "2",
        "pod-group-fast-admission": "true",
    }
    notes = {f"kueue.x-k8s.io/{key}": value for key, value in marks.items()}
    add(api, "p-1", notes, "StatefulSet", deletionTimestamp="2026-01-01T00:00:00Z")
    add(api, "p-0", notes, "StatefulSet")
    serve()
    eventually(lambda: "p-1 is terminating" in (api.reason("p-0") or ""))
    api.remove("pods", "p-1")
    await_bound(api, "p-0", 1)


def add_jobset(api, **jobs):
    """Each job is its number of pods, and what it waits to complete."""
    template = {"spec": {"containers": [{"resources": {"limits": {GPU: "1"}}}]}}
    listed = [
        {
            "name": name,
            "template": {"spec": {"parallelism": pods, "template": template}},
            "dependsOn": [{"name": each, "status": "Complete"} for each in after],
        }
        for name, (pods, *after) in jobs.items()
    ]
    api.put(
        "jobsets",
        {
            "metadata": {"name": "set", "namespace": "default", "uid": "u"},
            "spec": {"replicatedJobs": listed},
        },
    )


def add_member(api, job, count=1):
    marks = {
        f"{JOBSET}jobset-name": "set",
        f"{JOBSET}jobset-uid": "u",
        f"{JOBSET}replicatedjob-name": job,
    }
    for n in range(count):
        add(api, f"{job}-{n}", marks, "Job", job)


def test_a_jobset_starts_again_without_its_job_that_has_finished(api, serve):
    api.add_node("a")
    add_jobset(api, prep=[1], work=[2])
    add_member(api, "prep")
    api.end("prep-0")
    add_member(api, "work", 2)
    serve()
    await_bound(api, "work", 2)


def test_a_jobsets_later_gang_starts_whole_beside_the_earlier_one(api, serve):
    api.add_node("a", gpus=3)
    add_jobset(api, store=[1], prep=[1], work=[4, "prep"])
    add_member(api, "store"), add_member(api, "prep")
    serve()
    await_bound(api, "", 2)
    api.end("prep-0")
    add_member(api, "work", 4)
    eventually(lambda: api.reason("work-3"))
    assert bound(api, "work") == []
    api.add_node("b")
    await_bound(api, "work", 4)
