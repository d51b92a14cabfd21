"""Shunter and the real kube-scheduler leave each other's room alone."""

import time
from signal import SIGKILL, SIGTERM

import pytest

from shunter.backends.kubernetes.pod_view import view_pod
from shunter.formats.kubernetes.nodes import own_taint
from tests.backends.kubernetes.pretend import kueue_status
from tests.backends.processes import eventually
from tests.engines.kubernetes import devices, operators
from tests.engines.kubernetes.api import pod_path
from tests.engines.kubernetes.cluster import JOBS, LIVE, chart_config, chart_kubeconfig
from tests.engines.kubernetes.objects import PREEMPTIBLE, indexed_job, until
from tests.engines.kubernetes.test_owners import HASTY, uids
from tests.engines.kubernetes.test_submit import submit

THEIRS = {"schedulerName": "default-scheduler"}
OWN = {"key": own_taint("shunter"), "effect": "NoSchedule"}
ADMINS = {"key": "admins", "effect": "PreferNoSchedule"}
_SAVING = (
    f"trap '{until('saved')[2].partition('; ')[2]}; exit 143' TERM; while :; do sleep 0.1; done"
)
SAVES_UNTIL_TOLD = {"command": ("sh", "-c", _SAVING), "terminationGracePeriodSeconds": 600}


def taints(site, name="a"):
    return site.api.get(f"/api/v1/nodes/{name}")["spec"].get("taints", [])


def add_rival(site, name="rival", **shape):
    site.add_pod(name, **THEIRS, **shape)
    site.await_reason(name, "Insufficient nvidia.com/gpu")


def assign_by_kueue(site, node):
    made = operators.create(site, "Workload", "admitted", {})
    site.api.patch(operators.path_of(made), {"status": kueue_status({"universal": node})})


def preempt_beside_a_rival(site, serve, **victim):
    """The victim goes once the test has finished `saved`."""
    site.add_node("a", gpus=1)
    service = serve(*HASTY)
    site.start_kube_scheduler()
    site.add_pod("victim", **{"annotations": PREEMPTIBLE} | SAVES_UNTIL_TOLD | victim)
    site.await_live("victim", 1)
    add_rival(site)
    site.api.patch("/api/v1/nodes/a", {"spec": {"taints": [ADMINS]}})
    site.add_urgent(command=until("urgent"))
    return service


def test_the_room_that_a_preemption_makes_is_kept_from_kube_scheduler(site, serve):
    assign_by_kueue(site, "another")
    preempt_beside_a_rival(site, serve, command=until("never"))
    site.await_live("urgent", 1)
    assert site.auditor.ever_bound("rival") == []
    eventually(lambda: taints(site) == [ADMINS])


def test_a_members_room_is_kept_for_its_replacement(site, serve):
    site.add_node("a", gpus=2)
    serve()
    site.start_kube_scheduler()
    site.api.create(JOBS, indexed_job("gang", 2, **SAVES_UNTIL_TOLD))
    victim, healthy = site.await_live("gang", 2)
    add_rival(site)
    site.api.delete(pod_path(victim))
    eventually(lambda: taints(site) == [OWN])
    site.finish("saved")
    assert uids([healthy]) < uids(site.await_live("gang", 2))
    assert site.auditor.ever_bound("rival") == []
    eventually(lambda: not taints(site))


def test_no_room_is_kept_from_a_higher_priority_that_could_use_it(site, serve):
    preempt_beside_a_rival(site, serve)
    eventually(lambda: OWN in taints(site))
    critical = THEIRS | {"priorityClassName": "system-node-critical", "gpus": 0}
    site.add_pod("elsewhere", nodeSelector={"pool": "other"}, **critical)
    time.sleep(2)
    assert OWN in taints(site)
    site.add_pod("critical", **critical)
    site.await_pods("critical", "Succeeded")
    eventually(lambda: OWN in taints(site))


def test_a_higher_priority_that_is_stuck_has_only_one_turn(site, serve):
    preempt_beside_a_rival(site, serve)
    missing = [{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]
    site.add_pod(
        "stuck", gpus=0, priorityClassName="system-node-critical", volumes=missing, **THEIRS
    )
    time.sleep(3)
    assert OWN not in taints(site)
    eventually(lambda: OWN in taints(site))


def test_a_member_that_is_never_replaced_does_not_keep_its_node_closed(unjudged_site, chart):
    site = unjudged_site
    site.add_node("a", gpus=2)
    site.start_shunter(chart_kubeconfig(site.plane))
    site.start_kube_scheduler()
    command = ["sh", "-c", f"{until('fail-$JOB_COMPLETION_INDEX')[2]}; exit 1"]
    site.api.create(JOBS, indexed_job("gang", 2, {"backoffLimitPerIndex": 0}, command=command))
    site.await_live("gang", 2)
    site.add_pod("rival", gpus=2, **THEIRS)
    site.finish("fail-0")
    eventually(lambda: taints(site))
    eventually(lambda: not taints(site))
    assert len(site.live("gang")) == 1


@pytest.mark.parametrize("ending", [SIGKILL, SIGTERM])
def test_the_next_leader_keeps_the_room(site, serve, tmp_path, ending):
    site.add_node("a", gpus=2)
    (config := tmp_path / "shunter.yaml").write_text(chart_config(site.plane))
    first = serve(*HASTY, f"--config={config}")
    site.start_kube_scheduler()
    site.add_pod("slow", annotations=PREEMPTIBLE, **SAVES_UNTIL_TOLD)
    site.add_pod("quick", annotations=PREEMPTIBLE, command=until("never"))
    site.await_live("", 2)
    add_rival(site)
    site.add_urgent(gpus=2, command=until("urgent"))
    eventually(lambda: not site.pod("quick"))
    first.process.send_signal(ending)
    first.process.wait(30)
    site.api.delete(f"/apis/coordination.k8s.io/v1/namespaces/{LIVE}/leases")
    serve(*HASTY, state=first.state)
    time.sleep(12)
    site.finish("saved")
    site.await_live("urgent", 1)
    assert site.auditor.ever_bound("rival") == []


def test_a_service_without_a_successor_takes_its_taint_away(site, serve):
    service = preempt_beside_a_rival(site, serve)
    eventually(lambda: OWN in taints(site))
    service.process.terminate()
    service.process.wait(30)
    assert taints(site) == [ADMINS]


def test_a_dead_leaders_taint_closes_no_node_and_is_taken_away(site, serve):
    site.add_node("a")
    site.api.patch("/api/v1/nodes/a", {"spec": {"taints": [OWN]}})
    site.add_pod("ours")
    serve()
    site.await_pods("ours", "Succeeded")
    eventually(lambda: not taints(site))


def test_on_kueues_node_nobody_is_preempted_until_the_rival_has_gone(site, serve):
    assign_by_kueue(site, "a")
    preempt_beside_a_rival(site, serve)
    site.await_event("default/rival cannot be kept off a")
    assert "deletionTimestamp" not in site.pod("victim")["metadata"]
    site.remove(site.pod("rival"))
    eventually(lambda: "deletionTimestamp" in site.pod("victim")["metadata"])
    assert taints(site) == [ADMINS]
    site.finish("saved")
    site.await_live("urgent", 1)


def test_a_pod_that_tolerates_the_taint_does_not_lift_it_once_the_victim_is_going(site, serve):
    preempt_beside_a_rival(site, serve)
    eventually(lambda: "deletionTimestamp" in site.pod("victim")["metadata"])
    site.add_pod("stuck", schedulerName="absent", tolerations=[{"operator": "Exists"}])
    time.sleep(3)
    site.finish("saved")
    site.await_live("urgent", 1)
    assert site.auditor.ever_bound("rival") == []


def test_the_room_is_kept_from_a_pod_that_wants_only_its_cpus(site, serve):
    site.add_node("a", gpus=1, cpu=4)
    serve(*HASTY)
    site.start_kube_scheduler()
    site.add_pod("victim", cpu="3", annotations=PREEMPTIBLE, command=until("never"))
    site.await_live("victim", 1)
    site.add_pod("rival", gpus=0, cpu="3", command=until("never"), **THEIRS)
    site.await_reason("rival", "Insufficient cpu")
    site.add_urgent(cpu="3", command=until("urgent"))
    site.await_live("urgent", 1)


def test_a_job_whose_pods_are_not_made_yet_needs_its_room_too(site, serve, allowing):
    site.add_node("a", gpus=1)
    assign_by_kueue(site, "a")
    service = serve(*HASTY, allowing)
    site.start_kube_scheduler()
    site.add_pod("victim", annotations=PREEMPTIBLE, command=until("never"))
    site.await_live("victim", 1)
    add_rival(site)
    submit(service, "--gpus=1", "--priority=10", "--", "true")
    site.await_event("default/rival cannot be kept off a")
    assert "deletionTimestamp" not in site.pod("victim")["metadata"]


@pytest.mark.parametrize("has_slices", [False, True])
def test_a_claim_that_cannot_be_tried_counts_only_where_there_are_devices(site, serve, has_slices):
    devices.install_driver(site)
    if has_slices:
        devices.add_gpu_node(site, "a", 1)
    else:
        site.add_node("a", gpus=1)
    asks = devices.add_template(site, "one", devices.claim_spec(devices.asking()))
    serve(*HASTY)
    site.start_kube_scheduler()
    own = asks if has_slices else {}
    site.add_pod("victim", annotations=PREEMPTIBLE, command=until("never"), **own)
    site.await_live("victim", 1)
    may_watch = {"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}}
    site.api.patch("/api/v1/namespaces/default", may_watch)
    spec = devices.claim_spec(devices.asking(2, adminAccess=True))
    claim = devices.add_claim(site, "watching", spec)
    site.add_pod("rival", tolerations=[{"operator": "Exists"}], **THEIRS, **claim)
    site.await_reason("rival", "cannot allocate all claims")
    site.add_urgent(command=until("urgent"), **own)
    if has_slices:
        site.await_event("default/rival cannot be kept off a")
    else:
        site.await_live("urgent", 1)


def test_kube_scheduler_says_which_pods_lack_only_a_node(site):
    devices.install_driver(site)
    site.add_node("a", gpus=1)
    site.start_kube_scheduler()
    missing = [{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]
    claims = devices.add_claim(site, "one", devices.claim_spec(devices.asking()))
    for name, shape, words, lacks_only_a_node in [
        ("large", {"gpus": 2}, "Insufficient nvidia.com/gpu", True),
        ("claiming", claims, "cannot allocate all claims", True),
        ("faulty", {"volumes": missing}, "not found", False),
    ]:
        site.add_pod(name, **THEIRS, **shape)
        site.await_reason(name, words)
        assert view_pod("shunter", {}, site.pod(name)).lacks_only_a_node == lacks_only_a_node


def test_a_rival_with_claims_saves_a_victim_only_if_it_would_get_its_devices(site, serve):
    devices.install_driver(site)
    devices.add_gpu_node(site, "a", 2)
    assign_by_kueue(site, "a")
    serve(*HASTY)
    site.start_kube_scheduler()
    one, two = (
        devices.add_template(site, f"of-{count}", devices.claim_spec(devices.asking(count)))
        for count in (1, 2)
    )
    site.add_pod("stays", command=until("never"), **one)
    site.add_pod("victim", annotations=PREEMPTIBLE, command=until("never"), **one)
    site.await_live("", 2)
    for name, asks in [("large", two), ("rival", one)]:
        site.add_pod(name, **THEIRS, **asks)
        site.await_reason(name, "cannot allocate all claims")
    site.add_urgent(command=until("urgent"), **one)
    site.await_event("default/rival cannot be kept off a")
    site.remove(site.pod("rival"))
    site.await_live("urgent", 1)


def test_the_room_that_kube_scheduler_makes_for_its_pod_is_left_to_it(site, serve):
    site.add_node("a", gpus=3, labels={"pool": "theirs"})
    serve()
    site.start_kube_scheduler()
    slow = [*until("gang")[:2], until("gang")[2].replace("exit 143", "sleep 3; exit 143")]
    shape = {"gpus": 2, "command": slow, "terminationGracePeriodSeconds": 30}
    site.add_node("b", gpus=2)
    site.api.create(JOBS, indexed_job("gang", 2, **shape))
    before = uids(site.await_live("gang", 2))
    theirs = THEIRS | {"nodeSelector": {"pool": "theirs"}}
    site.add_urgent(gpus=3, command=until("urgent"), **theirs)
    eventually(lambda: site.pod("urgent")["status"].get("nominatedNodeName"))
    site.add_pod("small", command=until("gang"), nodeSelector={"pool": "theirs"})
    site.add_node("c", gpus=2)
    site.await_live("urgent", 1)
    assert len(uids(site.await_live("gang", 2)) & before) == 1
    assert site.auditor.ever_bound("small") == []


def test_a_pod_that_awaits_its_victims_is_nominated_and_calls_for_no_node(site, serve):
    site.add_node("a", gpus=1)
    serve(*HASTY)
    site.add_pod("victim", annotations=PREEMPTIBLE, **SAVES_UNTIL_TOLD)
    site.await_live("victim", 1)
    site.add_urgent()
    eventually(lambda: site.pod("urgent")["status"].get("nominatedNodeName") == "a")
    assert site.pod("urgent")["status"]["conditions"][0]["reason"] == "NotAdmitted"
    assert not taints(site), "no other scheduler gives out GPUs here"
    site.finish("saved")
    site.await_pods("urgent", "Succeeded")
