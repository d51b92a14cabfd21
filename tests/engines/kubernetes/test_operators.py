"""Gangs whose operators make their pods in turn. The operators are stand-ins."""

import pytest

from tests.backends.processes import eventually
from tests.engines.kubernetes import operators
from tests.engines.kubernetes.cluster import STATEFUL_SETS
from tests.engines.kubernetes.objects import PREEMPTIBLE, job, pod, saves, until
from tests.engines.kubernetes.test_owners import HASTY, preempt

MEMBER = pod("", gpus=4, command=saves("gang"), annotations=PREEMPTIBLE)
"""A gang has three, which take all three nodes."""


def deepspeed(site):
    """As Kubeflow Trainer's stock runtime has it: the launcher is one of the nodes."""
    node, launcher = ({"spec": job("", it)["spec"] | {"template": MEMBER}} for it in (2, 1))
    after = [{"name": "node", "status": "Ready"}]
    jobs = [
        {"name": "node", "template": node},
        {"name": "launcher", "template": launcher, "dependsOn": after},
    ]
    operators.run_train_job(site, "gang", jobs)


def stateful_set_under_kueue(site):
    operators.run_kueue(site)
    more = {"pod_group_fast_admission": "true", "pod_group_serving": "true"}
    member = operators.under_kueue(MEMBER, "gang", 3, **more)
    site.api.create(STATEFUL_SETS, operators.stateful_set("gang", 3, member))


STARTS = {
    "Trainer's DeepSpeed": deepspeed,
    "LeaderCreated": lambda site: operators.run_leader_worker_set(
        site, "gang", MEMBER, 3, "LeaderCreated"
    ),
    "LeaderReady": lambda site: operators.run_leader_worker_set(
        site, "gang", MEMBER, 3, "LeaderReady"
    ),
    "Ray": lambda site: operators.run_ray_cluster(site, "gang", MEMBER, MEMBER, 2),
    "StatefulSet under Kueue": stateful_set_under_kueue,
}


@pytest.mark.parametrize("system", STARTS)
def test_no_member_starts_until_there_is_room_for_all(site, serve, system):
    for name in "abc":
        site.add_node(name)
    site.add_pod("blocker", command=until("blocker"), nodeName="c", schedulerName="other")
    serve()
    STARTS[system](site)
    first = site.await_pods("gang", "Pending")[0]
    site.await_reason(first["metadata"]["name"], "needs 12 a100")
    assert site.auditor.ever_bound("gang") == []
    site.finish("blocker")
    eventually(lambda: site.auditor.ever_bound("gang"))
    site.add_pod("rival", gpus=4)
    site.await_live("gang", 3)
    assert site.auditor.ever_bound("rival") == []


def test_a_train_job_is_suspended_at_the_top_and_starts_again_in_its_order(site, serve):
    for name in "abc":
        site.add_node(name)
    serve(*HASTY)
    deepspeed(site)
    preempt(site, "gang", 3, gpus=4)
    site.finish("gang")
    assert all("failed" not in site.await_job(f"gang-{it}-0") for it in ("node", "launcher"))
