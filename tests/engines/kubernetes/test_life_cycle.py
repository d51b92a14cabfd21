"""What becomes of a gang when something happens to a member, with the real controllers."""

import json
import time

import pytest

from tests.backends.processes import eventually
from tests.engines.kubernetes.api import pod_path
from tests.engines.kubernetes.auditor import gang_labels
from tests.engines.kubernetes.cluster import JOBS
from tests.engines.kubernetes.objects import PREEMPTIBLE, indexed_job, job, kueue_gang, until
from tests.engines.kubernetes.operators import run_train_job
from tests.engines.kubernetes.test_owners import HASTY, jobs_of, uids
from tests.engines.kubernetes.test_pods import nodes_of

GANG = {"shunter/gang": "true"}


def add_nodes(site, names, **shape):
    for name in names:
        site.add_node(name, **shape)


def ended(service, name):
    def found():
        jobs = json.loads(service.run("history", "--json").stdout)["jobs"]
        return next((each for each in jobs if each["name"] == name), None)

    eventually(found, every_s=0.5)
    return found()


def test_the_member_of_a_dead_node_is_replaced_on_an_idle_one(site, serve):
    add_nodes(site, "abc")
    service = serve()
    site.api.create(JOBS, indexed_job("gang", 2, gpus=4, command=until("gang")))
    victim, healthy = site.await_live("gang", 2)
    site.kill_node(victim["spec"]["nodeName"])
    now = site.await_live("gang", 2)
    assert uids([healthy]) < uids(now)
    assert site.pod(victim["metadata"]["name"])["metadata"]["deletionTimestamp"]
    nodes = set(nodes_of(now).values())
    eventually(lambda: {it[0] for it in jobs_of(service)["gang"]["devices"]} == nodes)
    site.remove(victim)


def test_a_gang_without_room_for_a_dead_nodes_member_gives_its_gpus_back(site, serve):
    add_nodes(site, "ab")
    serve()
    site.api.create(JOBS, indexed_job("gang", 2, gpus=4, command=until("gang")))
    victim, _ = site.await_live("gang", 2)
    site.kill_node(victim["spec"]["nodeName"])
    site.add_pod("other", gpus=4)
    site.await_pods("other", "Succeeded")
    site.remove(victim)
    site.add_node("c")
    site.await_live("gang", 2)
    site.finish("gang")
    assert site.await_job("gang")["failed"] == 1


@pytest.mark.parametrize("is_in_a_jobset", [False, True])
def test_a_gang_starts_again_without_a_member_that_succeeded_and_was_deleted(
    site, serve, is_in_a_jobset
):
    site.add_node("a")
    serve(*HASTY)
    command = ["sh", "-c", f"[ $JOB_COMPLETION_INDEX = 0 ] || {{ {until('gang')[2]}; }}"]
    made = indexed_job("gang", 3, annotations=PREEMPTIBLE, command=command)
    if is_in_a_jobset:
        run_train_job(site, "gang", [{"name": "node", "template": {"spec": made["spec"]}}])
    else:
        site.api.create(JOBS, made)
    name = "gang-node-0" if is_in_a_jobset else "gang"
    eventually(lambda: (site.api.find(f"{JOBS}/{name}") or {}).get("status", {}).get("succeeded"))
    site.remove(*site.pods("gang", "Succeeded"))
    before = uids(site.await_live("gang", 2))
    site.add_urgent(gpus=4)
    site.await_pods("urgent", "Succeeded")
    assert not uids(site.await_live("gang", 2)) & before
    site.finish("gang")
    assert site.await_job(name)["succeeded"] == 3


def test_a_gang_that_is_released_while_incomplete_starts_once_it_is_whole(site, serve):
    site.add_node("a")
    service = serve()
    site.add_pod("gang-0", **kueue_gang("gang", 2))
    site.await_reason("gang-0", "1 of its 2 pods")
    for command in ("hold", "release"):
        assert not service.run(command, "1").returncode
    assert "1 of its 2 pods" in service.run("why", "1").stdout
    site.add_pod("gang-1", **kueue_gang("gang", 2))
    site.await_pods("gang", "Succeeded", 2)


def test_members_keep_to_their_own_nodes_as_under_topology_aware_scheduling(site, serve):
    add_nodes(site, "abcd")
    serve()
    homes = {"gang-0": "d", "gang-1": "b", "gang-2": "d"}
    for name, node in homes.items():
        selector = {"kubernetes.io/hostname": node}
        site.add_pod(name, gpus=2, nodeSelector=selector, **kueue_gang("gang", 3))
    assert nodes_of(site.await_pods("gang", "Succeeded", 3)) == homes


def test_a_member_that_is_slow_to_go_is_awaited(site, serve):
    add_nodes(site, "ab")
    serve()
    slow = [*until("gang")[:2], until("gang")[2].replace("exit 143", "sleep 20; exit 143")]
    shape = {"gpus": 4, "command": slow, "terminationGracePeriodSeconds": 30}
    site.api.create(JOBS, indexed_job("gang", 2, **shape))
    victim, healthy = site.await_live("gang", 2)
    site.api.delete(pod_path(victim))
    assert uids([healthy]) < uids(site.await_live("gang", 2))


def test_a_throttled_binding_is_sent_again_when_the_server_says(site, serve, relay):
    site.add_node("a")
    serve()
    asked_s = []

    def throttle(path):
        if path.endswith("gang-1/binding"):
            asked_s.append(time.monotonic())
        return 9 * (path.endswith("gang-1/binding") and len(asked_s) <= 2)

    relay.throttles = throttle
    for n in range(2):
        site.add_pod(f"gang-{n}", command=until("gang"), **kueue_gang("gang", 2, PREEMPTIBLE))
    assert nodes_of(site.await_live("gang", 2)).keys() == {"gang-0", "gang-1"}
    assert (len(asked_s), asked_s[-1] - asked_s[0] >= 18) == (3, True)


def test_a_job_that_is_scaled_down_runs_on_and_frees_the_rest(site, serve):
    site.add_node("a")
    serve()
    slow = [*until("gang")[:2], until("gang")[2].replace("exit 143", "sleep 3; exit 143")]
    shape = {"command": slow, "terminationGracePeriodSeconds": 30}
    site.api.create(JOBS, job("gang", 4, annotations=GANG, **shape))
    before = uids(site.await_live("gang", 4))
    site.api.patch(f"{JOBS}/gang", {"spec": {"parallelism": 2, "completions": 2}})
    site.add_pod("other", gpus=2)
    site.await_pods("other", "Succeeded")
    assert len(uids(site.live("gang")) & before) == 2
    site.finish("gang")
    assert "failed" not in site.await_job("gang")


def test_a_job_that_is_made_again_has_its_new_size(site, serve):
    site.add_node("a")
    serve()
    site.api.create(JOBS, indexed_job("gang", 1, command=until("gang")))
    before = uids(site.await_live("gang", 1))
    site.add_pod("blocker", gpus=2, command=until("blocker"))
    site.await_live("blocker", 1)
    site.api.delete(f"{JOBS}/gang", propagationPolicy="Background")
    site.api.create(JOBS, job("gang", 3, annotations=GANG, labels=gang_labels("again", 3)))
    eventually(lambda: len(uids(site.pods("gang")) - before) == len(site.pods("gang")) == 3)
    site.await_reason(site.pods("gang")[0]["metadata"]["name"], "needs 3 a100")
    assert uids(site.auditor.ever_bound("gang")) == before
    site.finish("blocker")
    site.await_job("gang")


def test_a_refused_member_fails_a_bare_gang_and_frees_its_gpus(site, serve):
    site.add_node("a", gpus=2)
    service = serve()
    site.agent.refuses = lambda pod: pod["metadata"]["name"] == "gang-1"
    for n in range(2):
        site.add_pod(f"gang-{n}", command=until("never"), **kueue_gang("gang", 2))
    site.await_pods("gang-1", "Failed")
    site.add_pod("other", gpus=2)
    site.await_pods("other", "Succeeded")
    assert "UnexpectedAdmissionError" in ended(service, "gang")["error"]
    assert len(site.auditor.ever_bound("gang")) == 2


def test_a_bare_gang_that_may_run_again_is_retried_after_a_refusal(site, serve):
    site.add_node("a", gpus=2)
    serve()
    site.agent.refuses = lambda pod: pod["metadata"]["name"] == "gang-1"
    for n in range(2):
        site.add_pod(f"gang-{n}", command=until("gang"), **kueue_gang("gang", 2, PREEMPTIBLE))
    site.await_live("gang", 2)
    eventually(lambda: len(site.pods("gang")) == 2)


def test_only_a_pod_that_opted_in_outlives_its_node(site, serve):
    site.add_node("a")
    service = serve()
    site.add_pod("once", command=until("end"))
    site.add_pod("again", command=until("end"), annotations=PREEMPTIBLE)
    site.await_live("", 2)
    site.add_node("b")
    site.agent.power_off("a")
    site.api.delete("/api/v1/nodes/a")
    site.finish("end")
    site.await_pods("again", "Succeeded")
    assert ended(service, "once")["error"] == "the node a was deleted"
    assert [len(site.auditor.ever_bound(it)) for it in ("once", "again")] == [1, 2]
