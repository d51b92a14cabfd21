"""A pod is taken off its node only in a way after which it comes back."""

import json

import pytest

from tests.backends.processes import eventually
from tests.engines.kubernetes import operators
from tests.engines.kubernetes.cluster import BUDGETS, JOBS, PODS, STATEFUL_SETS
from tests.engines.kubernetes.objects import PREEMPTIBLE, indexed_job, job, pod, saves, until

HASTY = ("--min-run=0s", "--restart-cost=0s")
IGNORING = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


def uids(pods):
    return {each["metadata"]["uid"] for each in pods}


def preempt(site, prefix, pods, gpus):
    """An urgent pod takes their place for a while, and then they all run again."""
    before = site.await_live(prefix, pods)
    site.add_urgent(gpus=gpus)
    site.await_pods("urgent", "Succeeded")
    eventually(lambda: len(uids(site.live(prefix)) - uids(before)) == pods, every_s=0.1)


def stays(site, prefix, pods, gpus):
    before = site.await_live(prefix, pods)
    site.add_urgent(gpus=gpus)
    site.await_reason("urgent", "")
    assert uids(site.pods(prefix)) == uids(site.live(prefix)) == uids(before)


def jobs_of(service):
    return {it["name"]: it for it in json.loads(service.run("queue", "--json").stdout)["jobs"]}


@pytest.mark.parametrize("spec", [{}, {"backoffLimit": 0, "podFailurePolicy": IGNORING}])
def test_a_job_of_eight_pods_is_suspended_and_counts_nothing(site, serve, relay, spec):
    site.add_node("a", gpus=8)
    service = serve(*HASTY)
    site.api.create(JOBS, indexed_job("gang", 8, spec, PREEMPTIBLE, command=saves("gang")))
    preempt(site, "gang", 8, gpus=8)
    assert (jobs_of(service)["gang"]["id"], relay.statuses("/jobs/gang")[-1]) == ("1", 200)
    assert relay.statuses("/eviction") == []
    site.finish("gang")
    assert "failed" not in site.await_job("gang")
    assert "shunter/suspended-by" not in site.api.get(f"{JOBS}/gang")["metadata"]["labels"]


def test_one_pod_of_a_sweep_is_preempted_uncounted_and_stays_the_same_job(site, serve):
    site.add_node("a", gpus=2)
    service = serve(*HASTY)
    spec = {"backoffLimit": 0, "podFailurePolicy": IGNORING}
    site.api.create(JOBS, job("sweep", 2, spec, annotations=PREEMPTIBLE, command=saves("sweep")))
    before = uids(site.await_live("sweep", 2))
    site.add_urgent()
    site.await_pods("urgent", "Succeeded")
    eventually(lambda: len(uids(site.live("sweep")) - before) == 1, every_s=0.1)
    assert len(site.live("sweep")) == 2
    assert sorted(each["id"] for each in jobs_of(service).values()) == ["1", "2"]
    site.finish("sweep")
    assert "failed" not in site.await_job("sweep")


def test_a_hold_outlasts_the_pod_that_it_removes_and_a_failover(site, serve):
    site.add_node("a")
    service = serve()
    site.api.create(JOBS, job("one", command=saves("one")))
    before = uids(site.await_live("one", 1))
    assert not service.run("hold", "1", "--discard-work").returncode
    eventually(lambda: uids(site.pods("one")) - before, every_s=0.1)
    (heir,) = (each for each in site.pods("one") if each["metadata"]["uid"] not in before)
    site.await_reason(heir["metadata"]["name"], "held")
    service.process.terminate()
    service.process.wait(60)
    service = serve(state=service.state)
    site.add_pod("later")
    site.await_pods("later", "Succeeded")
    assert site.live("one") == []
    assert not service.run("release", "1").returncode
    site.finish("one")
    assert "failed" not in site.await_job("one")


def test_the_next_leader_resumes_a_job_that_was_left_suspended_and_no_other(site, serve):
    site.add_node("a")
    for name, labels in (("ours", {"shunter/suspended-by": "shunter"}), ("theirs", {})):
        made = job(name, spec={"suspend": True})
        site.api.create(JOBS, made | {"metadata": {"name": name, "labels": labels}})
    serve()
    site.await_job("ours")
    assert site.api.get(f"{JOBS}/theirs")["spec"]["suspend"]


def test_a_pod_that_was_not_evicted_after_all_is_counted_again(site, serve, relay):
    site.add_node("a", gpus=2)
    service = serve(*HASTY)
    site.api.create(JOBS, job("sweep", 2, annotations=PREEMPTIBLE, command=until("sweep")))
    site.await_live("sweep", 2)
    relay.loses_request = lambda path: path.endswith("/eviction") and not service.process.kill()
    site.add_urgent()
    service.process.wait(60)
    assert not all(each["metadata"].get("finalizers") for each in site.pods("sweep"))
    relay.loses_request = lambda path: False
    site.api.delete(f"{PODS}/urgent")
    site.api.delete("/apis/coordination.k8s.io/v1/namespaces/shunter/leases")
    serve()
    eventually(lambda: all(each["metadata"].get("finalizers") for each in site.pods("sweep")))
    site.finish("sweep")
    site.await_job("sweep")
    assert len(site.auditor.ever_bound("sweep")) == 2


def test_a_job_that_would_make_no_more_pods_keeps_those_it_has(site, serve):
    site.add_node("a", gpus=1)
    serve(*HASTY)
    command = ("sh", "-c", f"mkdir first && exit; {until('end')[2]}")
    spec = {"completionMode": "NonIndexed", "completions": None}
    site.api.create(JOBS, job("queue", 2, spec, annotations=PREEMPTIBLE, command=command))
    eventually(lambda: site.api.get(f"{JOBS}/queue")["status"].get("succeeded"), every_s=0.1)
    site.await_live("queue", 1)
    site.add_urgent()
    site.await_event("the Job queue would not make its pod again")
    assert len(site.live("queue")) == 1


def test_an_unknown_owners_pod_is_not_preempted(site, serve):
    site.add_node("a", gpus=1)
    serve(*HASTY)
    owners = operators.owned_by(operators.create(site, "Workflow", "flow", {}))
    site.add_pod("step", command=until("end"), annotations=PREEMPTIBLE, owners=owners)
    stays(site, "step", 1, gpus=1)


def test_kueues_pod_group_is_not_preempted(site, serve):
    site.add_node("a", gpus=2)
    serve(*HASTY)
    operators.run_kueue(site)
    for n in range(2):
        member = pod(f"group-{n}", command=until("end"), annotations=PREEMPTIBLE)
        site.api.create(PODS, operators.under_kueue(member, "group", 2))
    stays(site, "group", 2, gpus=2)


def test_kueues_job_is_preempted_within_its_admission(site, serve, relay):
    site.add_node("a", gpus=8)
    serve(*HASTY)
    operators.run_kueue(site)
    made = indexed_job("gang", 8, {"suspend": True}, PREEMPTIBLE, command=saves("gang"))
    made["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "user-queue"}
    site.api.create(JOBS, made)
    preempt(site, "gang", 8, gpus=8)
    assert ("PATCH", f"{JOBS}/gang", 200) not in relay.answered
    site.finish("gang")
    assert "failed" not in site.await_job("gang")


def test_a_pytorch_job_is_suspended_until_its_pods_are_gone(site, serve):
    site.add_node("a")
    serve(*HASTY)
    slow = [*saves("torch")[:2], saves("torch")[2].replace("exit 0", "sleep 2; exit 0")]
    template = pod("", command=slow, annotations=PREEMPTIBLE, terminationGracePeriodSeconds=30)
    has_ended = operators.run_pytorch_job(site, "torch", template, workers=3)
    preempt(site, "torch", 4, gpus=4)
    assert not has_ended()


def test_a_ray_job_that_cannot_be_suspended_keeps_its_head(site, serve):
    site.add_node("a", gpus=2)
    serve(*HASTY)
    owners = operators.owned_by(operators.create(site, "RayJob", "ray", {}))
    head, worker = (
        pod("", gpus=it, command=until("end"), annotations=PREEMPTIBLE) for it in (0, 1)
    )
    operators.run_ray_cluster(site, "ray", head, worker, 2, ownerReferences=owners)
    stays(site, "ray", 3, gpus=2)
    site.await_event("the RayJob ray would fail without its head")


def test_a_budget_over_part_of_a_gang_keeps_all_of_it(site, serve):
    site.add_node("a")
    serve(*HASTY)
    marks = {"kueue.x-k8s.io/pod-group-name": "set", "kueue.x-k8s.io/pod-group-total-count": "4"}
    member = pod("", command=until("end"), annotations=PREEMPTIBLE | marks)
    site.api.create(
        STATEFUL_SETS, operators.stateful_set("set", 4, member, podManagementPolicy="Parallel")
    )
    site.await_live("set", 4)
    spec = {"minAvailable": 2, "selector": {"matchLabels": {"set": "set"}}}
    site.api.create(BUDGETS, {"metadata": {"name": "half"}, "spec": spec})
    eventually(lambda: site.api.get(f"{BUDGETS}/half")["status"]["disruptionsAllowed"] == 2)
    stays(site, "set", 4, gpus=4)
    site.await_event("the disruption budget half allows 2 of these 4 evictions")
    assert len(site.live("set")) == 4
