"""Volumes, with the real controller that binds them."""

from tests.engines.kubernetes import volumes
from tests.engines.kubernetes.cluster import VOLUMES
from tests.engines.kubernetes.objects import kueue_gang, until
from tests.engines.kubernetes.test_pods import nodes_of
from tests.engines.kubernetes.volumes import add_class, add_volume, add_volume_claim

HOST = "kubernetes.io/hostname"


def test_a_gangs_members_each_get_one_of_the_local_volumes(site, serve):
    add_class(site, "local", "kubernetes.io/no-provisioner")
    for name in "abc":
        site.add_node(name)
    for name in "bc":
        add_volume(site, f"disk-{name}", "local", HOST, name, **volumes.LOCAL)
    serve()
    for n in range(2):
        mounted = [add_volume_claim(site, f"scratch-{n}", "local")]
        site.add_pod(f"gang-{n}", volumes=mounted, **kueue_gang("gang", 2))
    assert sorted(nodes_of(site.await_pods("gang", "Succeeded", 2)).values()) == ["b", "c"]


def test_a_volume_is_made_for_its_first_consumer_and_elsewhere_if_that_fails(site, serve):
    add_class(site, "disk")
    for name in "ab":
        site.add_node(name)
    refused = []

    def is_full(node):
        refused[:] = refused or [node]
        return node in refused

    volumes.run_provisioner(site, is_full)
    serve()
    site.add_pod("p", volumes=[add_volume_claim(site, "data", "disk")])
    assert {*nodes_of(site.await_pods("p", "Succeeded")).values(), *refused} == {"a", "b"}


def test_a_gang_on_two_nodes_gets_one_shared_volume_made(site, serve):
    add_class(site, "files")
    for name in "ab":
        site.add_node(name, labels={"site": "here"})
    volumes.run_provisioner(site, reach=("site", "here"))
    serve()
    mounted = [add_volume_claim(site, "shared", "files", accessModes=["ReadWriteMany"])]
    for n in range(2):
        site.add_pod(f"gang-{n}", gpus=4, volumes=mounted, **kueue_gang("gang", 2))
    site.await_pods("gang", "Succeeded", 2)


def test_a_claim_is_not_bound_to_a_volume_that_its_node_could_not_attach(site, serve):
    add_class(site, "made-by-hand", "kubernetes.io/no-provisioner")
    site.add_node("a")
    volumes.limit_attachments(site, "a", 1)
    for name in ("one", "other"):
        add_volume(site, name, "made-by-hand", HOST, "a")
    serve()
    site.add_pod("p", volumes=[add_volume_claim(site, it, "made-by-hand") for it in "xy"])
    site.await_reason("p", "at its limit of volumes")
    assert not any("claimRef" in each["spec"] for each in site.api.items(VOLUMES))


def test_a_node_takes_no_more_volumes_than_its_driver_can_attach(site, serve):
    add_class(site, "disk")
    site.add_node("a")
    volumes.limit_attachments(site, "a", 1)
    volumes.run_provisioner(site)
    serve()
    site.add_pod("first", command=until("first"), volumes=[add_volume_claim(site, "one", "disk")])
    site.await_live("first", 1)
    site.add_pod("second", volumes=[add_volume_claim(site, "other", "disk")])
    site.await_reason("second", f"at its limit of volumes of {volumes.DRIVER}")
    site.finish("first")
    site.await_pods("second", "Succeeded")
