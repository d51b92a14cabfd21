"""After each fault: no node was overcommitted, no gang is left half started, no job is lost."""

from itertools import count

import pytest

from tests.backends.processes import eventually
from tests.engines.kubernetes.api import RefusedError
from tests.engines.kubernetes.cluster import JOBS, PODS, chart_kubeconfig
from tests.engines.kubernetes.objects import PREEMPTIBLE, indexed_job, kueue_gang, until

ADMISSION = "/apis/admissionregistration.k8s.io/v1"


def add_gang(site, size, gpus, annotations=None):
    for n in range(size):
        marks = kueue_gang("gang", size, annotations)
        site.add_pod(f"gang-{n}", gpus=gpus, command=until("gang"), **marks)


def see_gang_through(site, size):
    """It runs whole, and then succeeds."""
    site.await_live("gang", size)
    assert site.auditor.half_started() == []
    site.finish("gang")
    site.await_pods("gang", "Succeeded", size)


def bindings_after(passed: int):
    seen = count()
    return lambda path: path.endswith("/binding") and next(seen) >= passed


def test_the_standby_finishes_what_a_leader_killed_mid_gang_began(site, serve, relay):
    for name in "ab":
        site.add_node(name)
    leader = serve()
    standby = site.start_shunter(chart_kubeconfig(site.plane))

    is_late = bindings_after(2)

    def kill_leader(path):
        if is_late(path):
            eventually(lambda: len(relay.statuses("/binding")) == 2)
            leader.process.kill()
            return True
        return False

    relay.loses_request = kill_leader
    add_gang(site, 4, gpus=2)
    leader.process.wait(60)
    assert site.auditor.half_started() == ["gang has 2 of 4 pods"]
    site.add_pod("later", gpus=4)
    see_gang_through(site, 4)
    site.await_pods("later", "Succeeded")
    assert standby.process.poll() is None


def test_work_goes_on_over_a_restart_of_the_api_server(site, chart):
    site.add_node("a")
    service = site.start_shunter(chart_kubeconfig(site.plane))
    site.add_pod("ends-unseen", gpus=2, command=until("outage"))
    site.add_pod("stays", command=until("gang"))
    site.await_pods("", "Running", 2)
    add_gang(site, 3, gpus=1)
    site.await_reason("gang-0", "")
    site.plane.kill("kube-apiserver")
    try:
        site.finish("outage")
    finally:
        site.plane.start_api_server()
    site.add_pod("later", gpus=4)
    see_gang_through(site, 3)
    site.await_pods("", "Succeeded", 6)
    assert len(site.auditor.ever_bound()) == 6
    assert service.process.poll() is None


def test_what_an_expired_watch_missed_is_found_by_listing_again(site, serve, relay):
    for name in ("a", "taken"):
        site.add_node(name)
    service = serve()
    blocker = site.add_pod("blocker", gpus=4, command=until("never"), nodeName="a")
    site.add_pod("seen", gpus=4)
    site.await_pods("seen", "Succeeded")
    relay.cut_watches()
    site.remove(blocker)
    site.add_pod("theirs", gpus=4, command=until("gang"), nodeName="taken", schedulerName="other")
    site.add_node("new")
    add_gang(site, 2, gpus=4)
    assert site.auditor.ever_bound("gang") == []
    relay.expire_watches()
    see_gang_through(site, 2)
    assert relay.expiries >= 2
    assert service.process.poll() is None


def test_a_gang_that_loses_a_node_runs_whole_on_those_that_are_left(site, serve):
    for name in "abc":
        site.add_node(name)
    serve()
    site.api.create(JOBS, indexed_job("gang", 2, gpus=4, command=until("gang")))
    victim = site.await_pods("gang", "Running", 2)[0]
    lost = victim["spec"]["nodeName"]
    site.agent.power_off(lost)
    site.api.delete(f"/api/v1/nodes/{lost}")
    # The cluster's collector of orphaned pods does the same, a minute later.
    status = {"phase": "Failed", "conditions": [{"type": "DisruptionTarget", "status": "True"}]}
    site.api.patch(f"{PODS}/{victim['metadata']['name']}/status", {"status": status})
    site.remove(victim)
    see_gang_through(site, 2)
    assert [pod["spec"]["nodeName"] for pod in site.auditor.ever_bound()].count(lost) == 1


@pytest.fixture
def refuse(site):
    """Has the API server's own admission control deny a pod's bindings. It gives the undoing."""

    def is_in_force():
        binding = {"metadata": {"name": "probe"}, "target": {"name": "a"}}
        try:
            site.api.create(f"{PODS}/probe/binding", binding)
        except RefusedError as refusal:
            return "not today" in str(refusal)
        return False

    def allow():
        for kind in ("validatingadmissionpolicybindings", "validatingadmissionpolicies"):
            site.api.delete(f"{ADMISSION}/{kind}")

    def deny(name):
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/binding"]}
        # A dry run passes, so that the refusal comes when the rest of a gang is already bound.
        allowed = f"request.dryRun || !(request.name in ['{name}', 'probe'])"
        policy = {
            "matchConstraints": {"resourceRules": [rule | {"operations": ["CREATE"]}]},
            "validations": [{"expression": allowed, "message": "not today"}],
        }
        for kind, spec in {
            "policies": policy,
            "policybindings": {"policyName": "deny", "validationActions": ["Deny"]},
        }.items():
            body = {"metadata": {"name": "deny"}, "spec": spec}
            site.api.create(f"{ADMISSION}/validatingadmission{kind}", body)
        eventually(is_in_force, every_s=0.1)
        return allow

    yield deny
    allow()


def test_a_refused_pod_shows_the_error_and_lets_the_next_one_start(site, serve, refuse):
    site.add_node("a", gpus=1)
    site.add_pod("doomed")
    allow = refuse("doomed")
    serve()
    site.await_reason("doomed", "not today")
    site.add_pod("next")
    site.await_pods("next", "Succeeded")
    allow()
    site.await_pods("doomed", "Succeeded")


def test_a_gang_with_a_refused_member_is_rolled_back_and_later_runs(site, serve, refuse):
    site.add_node("a")
    add_gang(site, 4, gpus=1, annotations=PREEMPTIBLE)
    allow = refuse("gang-3")
    serve()
    eventually(lambda: len(site.auditor.ever_bound("gang")) >= 3, every_s=0.1)
    site.add_pod("whole-node", gpus=4)
    site.await_pods("whole-node", "Succeeded")
    allow()
    see_gang_through(site, 4)


def test_a_binding_whose_answer_is_lost_still_holds_its_room(site, serve, relay):
    site.add_node("a")
    serve()
    relay.loses_answer = bindings_after(1)
    add_gang(site, 4, gpus=1)
    site.await_pods("gang", "Running", 4)
    site.add_pod("later")
    site.await_reason("later", "")
    see_gang_through(site, 4)
    site.await_pods("later", "Succeeded")
