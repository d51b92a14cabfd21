"""The auditor can fail, and the stand-in node agent acts as a kubelet does."""

import time

from tests.backends.processes import eventually, is_gone, with_detached_worker, worker_in
from tests.engines.kubernetes.auditor import gang_labels
from tests.engines.kubernetes.cluster import PODS
from tests.engines.kubernetes.objects import until


def test_the_auditor_remembers_a_node_that_was_overcommitted(unjudged_site):
    site = unjudged_site
    site.add_node("n", gpus=2, cpu=4)
    site.add_pod("done", gpus=2, nodeName="n")
    site.await_pods("done", "Succeeded")
    site.add_pod("fills", gpus=2, cpu="3500m", command=until("end"), nodeName="n")
    assert site.auditor.overcommitted() == []
    site.remove(site.add_pod("extra", command=until("end"), nodeName="n"))
    assert sorted(site.auditor.overcommitted()) == [
        "n held 3 nvidia.com/gpu of 2",
        "n held 9/2 cpu of 4",
    ]


def test_the_auditor_sees_a_half_started_gang(unjudged_site):
    site = unjudged_site
    site.add_node("n")
    member = {"command": until("end"), "labels": gang_labels("pair", 2), "nodeName": "n"}
    first = site.add_pod("first", **member)
    assert site.auditor.half_started() == ["pair has 1 of 2 pods"]
    site.add_pod("second", **member)
    assert site.auditor.half_started() == []
    site.remove(first)
    assert site.auditor.half_started() == ["pair has 1 of 2 pods"]


def test_the_agent_reports_a_commands_exit_and_output(site):
    site.add_node("n")
    env = [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]
    site.add_pod("p", command=["sh", "-c", "echo on $(NODE); exit 3"], env=env, nodeName="n")
    (failed,) = site.await_pods("p", "Failed")
    assert failed["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 3
    assert site.plane.run("kubectl", "logs", "p") == "on n\n"


def test_the_agent_gives_a_deleted_pod_its_grace_and_then_leaves_nothing(site):
    site.add_node("n")
    site.add_pod("p", command=with_detached_worker(obeys_term=False), nodeName="n")
    worker = worker_in(site.folder)
    began_s = time.monotonic()
    site.api.delete(f"{PODS}/p")
    eventually(lambda: site.pod("p") is None)
    assert time.monotonic() - began_s >= 1
    assert is_gone(worker)
