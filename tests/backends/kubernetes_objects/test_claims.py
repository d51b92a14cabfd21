"""Selectors, and the books of claimed devices and of volumes."""

import pytest

from shunter.backends.kubernetes.cache import ClusterCache, view_node
from shunter.backends.kubernetes.claim_cache import view
from shunter.backends.kubernetes.client.connection import WatchUpdate
from shunter.formats.kubernetes.constraints import Requirement
from shunter.formats.kubernetes.dra.devices import read_slice
from shunter.formats.kubernetes.dra.search import Search
from shunter.formats.kubernetes.fitting import assign
from shunter.model.cluster import Slot
from tests.backends.kubernetes_objects.made import node, open_to, pod, shape
from tests.engines.kubernetes import devices
from tests.engines.kubernetes.devices import (
    A100,
    H100,
    asking,
    attribute,
    claim_spec,
    gpu,
    resource_slice,
)


def hear(cache, plural, *things):
    for thing in things:
        metadata = thing["metadata"] = {"resourceVersion": "1", "uid": "u", **thing["metadata"]}
        key = f"{metadata.get('namespace', '')}/{metadata['name']}".lstrip("/")
        cache.claims.hear(plural, WatchUpdate({key: view(plural, thing)}))
    cache.renew_fleet()


def cluster(*nodes, products=(A100,)):
    cache = ClusterCache()
    cache.hear_nodes(WatchUpdate({it["metadata"]["name"]: view_node(it) for it in nodes}))
    hear(cache, "deviceclasses", *(dict(each) for each in devices.CLASSES))
    for name, product in zip(cache.nodes, products, strict=False):
        hear(
            cache,
            "resourceslices",
            resource_slice(name, [gpu(name, at, product) for at in range(4)]),
        )
    return cache


def claiming(cache, name, spec, **status):
    hear(
        cache,
        "resourceclaims",
        {"metadata": {"namespace": "vision", "name": name}, "spec": spec, "status": status},
    )
    return pod(name, 0, resourceClaims=[{"name": "c", "resourceClaimName": name}])


@pytest.mark.parametrize(
    ("expression", "is_met"),
    [
        ("'gpu.amd.com' in device.attributes", False),
        ("'gpu.amd.com' in device.attributes && device.attributes['gpu.amd.com'].x == 1", False),
        ("has(device.attributes['gpu.amd.com'].x)", False),
        ("device.capacity['gpu.nvidia.com'].memory == quantity('40960Mi')", True),
        (
            "device.capacity['gpu.nvidia.com'].memory.sub(quantity('1')).isLessThan(quantity('40Gi'))",
            True,
        ),
        (f"{attribute('driverVersion')}.isGreaterThan(semver('580.99.0'))", True),
        (f"{attribute('driverVersion')}.isGreaterThan(semver('580.126.20-rc.1'))", True),
        (f"{attribute('cudaComputeCapability')}.major() > 8", False),
    ],
)
def test_selectors(expression, is_met):
    (device,) = read_slice(resource_slice("a", [gpu("a", 0)])).devices
    assert device.meets(expression) == is_met


def test_a_claims_gpus_follow_their_kind_when_it_is_renamed():
    cache = cluster(node("a", 0))
    results = [{"driver": devices.GPU, "pool": "a", "device": "gpu-0"}]
    claiming(cache, "c", claim_spec(asking()), allocation={"devices": {"results": results}})
    cache.hear_nodes(WatchUpdate({"a": view_node(node("a", 0, {"shunter/kind": "fast"}))}))
    cache.renew_fleet()
    assert +cache.occupancy.used["a"] == {"claimed/fast": 1}
    claiming(cache, "c", claim_spec(asking()))
    assert set(cache.occupancy.used["a"].values()) == {0}


def test_gpus_that_a_device_plugin_offers_too_count_once():
    assert cluster(node("a")).fleet.cluster.devices == {"a100": 4}


def test_a_class_that_goes_before_the_start_is_a_refusal():
    cache = cluster(node("a", 0))
    (layout,) = shape(
        cache.fleet, claiming(cache, "c", claim_spec(asking())), occupancy=cache.occupancy
    ).layouts
    cache.claims.hear("deviceclasses", WatchUpdate({devices.GPU: None}))
    with pytest.raises(ValueError, match="no free devices"):
        assign(layout, (Slot(0, (0,)),), cache.fleet, cache.occupancy)


def test_claims_for_unlike_gpus_in_one_gang_are_named():
    cache = cluster(node("a", 0), node("b", 0), products=(A100, H100))
    asks = [asking(1, f"{attribute('productName')} == '{it}'") for it in (A100, H100)]
    pods = [claiming(cache, f"w-{at}", claim_spec(it)) for at, it in enumerate(asks)]
    assert (
        "does not support claims for unlike"
        in shape(cache.fleet, *pods, occupancy=cache.occupancy).cause
    )


def test_a_claim_for_other_devices_is_not_searched_for_gpus(monkeypatch):
    cache, tries, agrees = cluster(node("a", 0)), [], Search._agrees
    hear(
        cache,
        "deviceclasses",
        {
            "metadata": {"name": "nic"},
            "spec": {"selectors": [{"cel": {"expression": "device.driver == 'nic.example.com'"}}]},
        },
    )
    hear(
        cache,
        "resourceslices",
        resource_slice("a", [{"name": f"vf-{at}"} for at in range(64)], "nic.example.com"),
    )
    monkeypatch.setattr(Search, "_agrees", lambda *given: tries.append(1) or agrees(*given))
    wants = claiming(cache, "c", claim_spec(asking(4, of="nic")))
    assert open_to(cache.fleet, wants, occupancy=cache.occupancy) == {"a"}
    assert len(tries) < 50


def mounting(cache, name, size="1Gi", mode="ReadWriteOnce"):
    spec = {
        "storageClassName": "late",
        "accessModes": [mode],
        "resources": {"requests": {"storage": size}},
    }
    hear(
        cache,
        "persistentvolumeclaims",
        {"metadata": {"namespace": "vision", "name": name}, "spec": spec},
    )
    return [{"name": "v", "persistentVolumeClaim": {"claimName": name}}]


def late_class(provisioner):
    return {
        "metadata": {"name": "late"},
        "provisioner": provisioner,
        "volumeBindingMode": "WaitForFirstConsumer",
    }


def test_a_claim_that_cannot_be_read_holds_up_only_its_pod():
    cache = cluster(node("a"), products=())
    volumes = mounting(cache, "vast", "1e102")
    assert "claim vast" in shape(cache.fleet, pod(volumes=volumes), occupancy=cache.occupancy).cause


@pytest.mark.parametrize(("mode", "may_start"), [("ReadWriteMany", True), ("ReadWriteOnce", False)])
def test_a_gang_on_two_nodes_shares_a_volume_that_is_yet_to_be_made(mode, may_start):
    cache = cluster(node("a"), node("b"), products=())
    hear(cache, "storageclasses", late_class("files.example.com"))
    pods = [pod(f"w-{at}", 4, volumes=mounting(cache, "shared", mode=mode)) for at in range(2)]
    assert bool(shape(cache.fleet, *pods, occupancy=cache.occupancy).layouts) == may_start


def test_each_node_is_set_beside_only_its_own_volumes(monkeypatch):
    names = [f"n{at}" for at in range(40)]
    cache = cluster(*(node(it, labels={"host": it}) for it in names), products=())
    hear(cache, "storageclasses", late_class("kubernetes.io/no-provisioner"))
    for name in names:
        term = {"matchExpressions": [{"key": "host", "operator": "In", "values": [name]}]}
        spec = {
            "storageClassName": "late",
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
        }
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
        hear(
            cache,
            "persistentvolumes",
            {"metadata": {"name": name}, "spec": spec, "status": {"phase": "Available"}},
        )
    wants, looks, holds = pod(volumes=mounting(cache, "c")), [], Requirement.holds
    monkeypatch.setattr(Requirement, "holds", lambda *both: looks.append(1) or holds(*both))
    assert open_to(cache.fleet, wants, occupancy=cache.occupancy) == set(names)
    assert len(looks) == len(names)
