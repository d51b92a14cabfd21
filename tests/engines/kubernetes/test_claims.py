"""GPUs that are handed out by dynamic resource allocation, with the real controller of claims."""

import json

import pytest

from tests.backends.processes import eventually
from tests.engines.kubernetes import devices
from tests.engines.kubernetes.cluster import JOBS
from tests.engines.kubernetes.devices import (
    CHANNEL,
    CLIQUE,
    H100,
    MIG,
    T4,
    add_claim,
    add_gpu_node,
    add_slice,
    add_template,
    allocations,
    asking,
    attribute,
    claim_spec,
    devices_of,
    mig,
    resource_slice,
)
from tests.engines.kubernetes.objects import PREEMPTIBLE, indexed_job, kueue_gang, saves, until
from tests.engines.kubernetes.test_owners import HASTY, uids
from tests.engines.kubernetes.test_pods import REQUIRED, nodes_of


@pytest.fixture(autouse=True)
def driver(site):
    devices.install_driver(site)


def profile(name):
    return asking(1, f"{attribute('profile')} == '{name}'", of=MIG)


def test_more_pods_than_gpus_all_get_their_own_in_turn(site, serve):
    add_gpu_node(site, "a")
    add_gpu_node(site, "b", 2, T4)
    service = serve()
    assert all(kind in service.run("nodes").stdout for kind in ("a100", "t4"))
    asks = [add_template(site, f"of-{count}", claim_spec(asking(count))) for count in (1, 2, 4)]
    for n in range(12):
        site.add_pod(f"p-{n}", command=("sleep", "0.2"), **asks[n % 3])
    site.await_pods("p", "Succeeded", 12)
    eventually(lambda: not allocations(site))
    jobs = json.loads(service.run("history", "--json").stdout)["jobs"]
    assert sorted(len(each["devices"]) for each in jobs) == [1] * 4 + [2] * 4 + [4] * 4


def test_slices_of_one_gpu_are_found_for_a_claim_that_asks_for_that(site, serve):
    site.add_node("a", gpus=0)
    cut = [(0, "1g.5gb", 0), (1, "1g.5gb", 0), (1, "2g.10gb", 2), (1, "3g.20gb", 4)]
    add_slice(site, resource_slice("a", [mig("a", *each) for each in cut]))
    serve()
    same = [{"matchAttribute": "gpu.nvidia.com/parentUUID"}]
    spec = claim_spec(*map(profile, ("1g.5gb", "2g.10gb", "3g.20gb")), constraints=same)
    site.add_pod("p", command=until("end"), **add_template(site, "three", spec))
    site.await_live("p", 1)
    assert [each.startswith("a/gpu-1-mig") for each in devices_of(site)] == [True] * 3


def test_a_gang_with_unlike_claims_gets_devices_that_suit_each(site, serve):
    add_gpu_node(site, "a", 3)
    serve()
    same = [{"matchAttribute": "resource.kubernetes.io/pcieRoot"}]
    for n, spec in enumerate([claim_spec(asking()), claim_spec(asking(2), constraints=same)]):
        site.add_pod(f"gang-{n}", **add_claim(site, f"c-{n}", spec), **kueue_gang("gang", 2))
    site.await_pods("gang", "Succeeded", 2)


def test_slices_that_overlap_take_turns(site, serve):
    site.add_node("a", gpus=0)
    add_slice(site, devices.partitionable("a"))
    serve()
    site.add_pod(
        "half", command=until("half"), **add_template(site, "half", claim_spec(profile("3g.20gb")))
    )
    site.await_live("half", 1)
    site.add_pod("whole", **add_template(site, "whole", claim_spec(asking())))
    site.await_reason("whole", "no free devices")
    site.finish("half")
    site.await_pods("whole", "Succeeded")


def test_the_faster_alternative_is_chosen_whatever_its_place_and_the_other_when_that_is_taken(
    site, serve
):
    add_gpu_node(site, "fast", 1, H100)
    add_gpu_node(site, "slow", 1, T4)
    serve()
    either = [asking(1, f"{attribute('productName')} == '{it}'") for it in (T4, H100)]
    asks = add_template(site, "either", claim_spec(either))
    site.add_pod("first", command=until("end"), **asks)
    assert nodes_of(site.await_live("first", 1)) == {"first": "fast"}
    assert allocations(site)[0]["devices"]["results"][0]["request"] == "r0/a1"
    site.add_pod("second", command=until("end"), **asks)
    assert nodes_of(site.await_live("second", 1)) == {"second": "slow"}


def test_pods_share_a_claim_and_its_node(site, serve):
    for name in "ab":
        add_gpu_node(site, name, 1)
    serve()
    shared = add_claim(site, "shared", claim_spec(asking()))
    for n in range(3):
        site.add_pod(f"p-{n}", command=until("end"), **shared)
    assert len(set(nodes_of(site.await_live("p", 3)).values())) == len(devices_of(site)) == 1


def test_a_gang_stays_in_one_nvlink_domain_with_a_channel_on_each_node(site, serve):
    for name in ("a1", "a2", "b1", "b2", "b3"):
        site.add_node(name, labels={CLIQUE: name[0]})
        add_slice(site, devices.channel_slice(name))
    site.add_pod("blocker", gpus=3, command=until("blocker"), nodeName="b2", schedulerName="other")
    serve()
    config = [
        {"requests": ["r0"], "opaque": {"driver": devices.DOMAIN, "parameters": {"domainID": "7"}}}
    ]
    asks = add_template(site, "channel", claim_spec(asking(of=CHANNEL), config=config))
    term = {"topologyKey": CLIQUE, "labelSelector": {"matchLabels": {"job-name": "gang"}}}
    near = {"gpus": 2, "affinity": {"podAffinity": {REQUIRED: [term]}}, "command": until("end")}
    site.api.create(JOBS, indexed_job("gang", 3, **asks | near))
    site.await_reason(site.await_pods("gang", "Pending", 3)[0]["metadata"]["name"], "needs")
    assert allocations(site) == []
    site.finish("blocker")
    assert sorted(nodes_of(site.await_live("gang", 3)).values()) == ["b1", "b2", "b3"]
    assert [it["devices"]["config"] for it in allocations(site)] == [
        [config[0] | {"source": "FromClaim"}]
    ] * 3


@pytest.mark.parametrize("leader_dies", [False, True])
def test_a_gangs_claims_are_freed_if_it_is_not_bound(site, serve, relay, leader_dies):
    add_gpu_node(site, "a", 2)
    asks, seen = add_template(site, "one", claim_spec(asking())), []
    service = serve()

    def loses(path):
        if path.endswith("/binding"):
            seen.append(len(devices_of(site)))
            return not (leader_dies and service.process.kill())
        return False

    relay.loses_request = loses
    for n in range(2):
        site.add_pod(f"gang-{n}", **asks, **kueue_gang("gang", 2))
    eventually(lambda: seen)
    site.api.patch("/api/v1/nodes/a", {"spec": {"unschedulable": True}})
    if leader_dies:
        site.api.delete("/apis/coordination.k8s.io/v1/namespaces/shunter/leases")
        serve()
    eventually(lambda: not allocations(site))
    relay.loses_request = lambda path: False
    site.api.patch("/api/v1/nodes/a", {"spec": {"unschedulable": None}})
    site.await_pods("gang", "Succeeded", 2)
    assert seen[0] == 2


def test_the_claims_of_a_job_that_is_stopped_as_it_starts_are_freed(site, serve, relay):
    add_gpu_node(site, "a", 2)
    service, held = serve(), []

    def holds_it(path):
        if path.endswith("/status") and "resourceclaims" in path and not held:
            held.append(service.run("hold", "1", "--discard-work").returncode)
        return False

    relay.loses_answer = holds_it
    site.add_pod("one", annotations=PREEMPTIBLE, **add_template(site, "one", claim_spec(asking())))
    eventually(lambda: held == [0])
    eventually(lambda: not allocations(site))
    assert not service.run("release", "1").returncode
    site.await_pods("one", "Succeeded")


def test_a_job_with_claims_is_preempted_and_runs_again(site, serve):
    add_gpu_node(site, "a", 2)
    serve(*HASTY)
    asks = add_template(site, "one", claim_spec(asking()))
    site.api.create(
        JOBS, indexed_job("gang", 2, annotations=PREEMPTIBLE, command=saves("gang"), **asks)
    )
    before = uids(site.await_live("gang", 2))
    site.add_urgent(**add_template(site, "two", claim_spec(asking(2))))
    site.await_pods("urgent", "Succeeded")
    assert not uids(site.await_live("gang", 2)) & before


def test_what_is_not_supported_or_cannot_be_met_is_named(site, serve):
    add_gpu_node(site, "a")
    serve()
    cases = {
        "does not support a device selector": asking(1, "sets.contains([1], [1])"),
        "a device selector fails": asking(1, f"{attribute('index')} == 0"),
        "the device class tpu does not exist": asking(of="tpu"),
        "no devices that meet its resource claims": asking(1, devices.memory_above("50Gi")),
    }
    for n, (words, request) in enumerate(cases.items()):
        site.add_pod(f"p-{n}", **add_claim(site, f"c-{n}", claim_spec(request)))
        site.await_reason(f"p-{n}", words)
