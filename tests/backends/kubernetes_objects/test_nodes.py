import json
from fractions import Fraction

import pytest

from shunter.formats.clusters.reader import read_cluster
from shunter.formats.kubernetes.nodes import read_node
from shunter.formats.kubernetes.resources import parse_quantity, read_amounts
from shunter.model.errors import InputError
from tests.backends.kubernetes_objects.made import GPU, PRODUCT, fleet, node, taint

GKE, TYPE = "cloud.google.com/gke-", "node.kubernetes.io/instance-type"
LEAF = "network.topology.nvidia.com/leaf"


def test_quantities_are_exact():
    right = {"1E": 10**18, "1E3": 1000, "1Ei": 2**60, "500m": 0.5, ".5": 0.5, "5.": 5, "+2k": 2000}
    right |= {"0.1": Fraction(1, 10), "1e-3": Fraction(1, 1000), "9007199254740993": 2**53 + 1}
    assert {text: parse_quantity(text) for text in right} == right
    assert read_amounts({"cpu": "1100u", "memory": "500m"}) == {"cpu": 2, "memory": 1}


@pytest.mark.parametrize("text", ["1K", "", "Gi", "-1", "1e999999999", "1 Gi", "1e3Ki", "1\n"])
def test_what_is_no_quantity_is_refused(text):
    with pytest.raises(ValueError, match="not a quantity"):
        parse_quantity(text)


@pytest.mark.parametrize(
    ("labels", "kind"),
    [
        ({PRODUCT: "Tesla-V100-SXM2-16GB"}, "v100"),
        ({PRODUCT: "Tesla-V100-SXM2-32GB"}, "v100-32gb"),
        ({PRODUCT: "NVIDIA-A100-80GB-PCIe"}, "a100-pcie-80gb"),
        ({PRODUCT: "NVIDIA-H100-80GB-HBM3"}, "h100"),
        ({PRODUCT: "NVIDIA-GeForce-RTX-4090"}, "rtx4090"),
        ({PRODUCT: "A100-SXM4-40GB-MIG-1g.5gb", f"{GPU}.memory": "4864"}, "a100-mig-1g.5gb"),
        ({PRODUCT: "Tesla-T4-SHARED"}, "t4-shared"),
        ({PRODUCT: "Tesla-T4", f"{GPU}.count": "1"}, "t4-shared"),
        ({PRODUCT: "Tesla-T4", f"{GPU}.count": "8", f"{GPU}.replicas": "1"}, "t4"),
        ({f"{GKE}accelerator": "nvidia-tesla-t4"}, "t4"),
        ({f"{GKE}accelerator": "nvidia-h100-mega-80gb"}, "h100"),
        ({f"{GKE}accelerator": "nvidia-l4", f"{GKE}max-shared-clients-per-gpu": "2"}, "l4-shared"),
        ({TYPE: "a2-highgpu-1g", f"{GKE}gpu-partition-size": "1g.5gb"}, "a100-mig-1g.5gb"),
        ({"eks.amazonaws.com/instance-gpu-name": "l40s"}, "l40s"),
        ({TYPE: "p3dn.24xlarge"}, "v100-32gb"),
        ({TYPE: "p4de.24xlarge"}, "a100-80gb"),
        ({TYPE: "Standard_NC4as_T4_v3"}, "t4"),
        ({PRODUCT: "Tesla-T4", "shunter/kind": "Old"}, "old"),
        ({f"{GPU}.count": "many"}, "nvidia-gpu"),
    ],
)
def test_a_kind_comes_from_the_usual_labels(labels, kind):
    assert read_node(node("n", labels=labels, product="")).node.devices == (kind,) * 4


def test_mixed_mig_and_renamed_shares_are_kinds_beside_whole_gpus():
    has = {"nvidia.com/mig-3g.20gb": "2", f"{GPU}.shared": "4"}
    read = read_node(node("n", 1, {f"{GPU}.replicas": "4"}, has))
    assert read.node.devices == ("a100", *["a100-shared"] * 4, *["a100-mig-3g.20gb"] * 2)
    assert read.indexes("nvidia.com/mig-3g.20gb") == range(5, 7)


def test_cordons_and_readiness_are_states_and_not_taints():
    taints = [taint("node.kubernetes.io/unreachable"), taint("soft", effect="PreferNoSchedule")]
    read = read_node(node("n", unschedulable=True, taints=taints))
    assert (read.is_ready, read.is_cordoned, read.taints) == (False, True, ())
    assert read_node(node("n")).is_ready
    assert not read_node({"metadata": {"name": "new"}}).is_ready


def test_a_node_without_a_label_is_the_only_one_whose_leaf_is_unknown():
    nodes = [node("a", labels={LEAF: "y"}), node("b", labels={LEAF: "x"}), node("cpu", 0)]
    fabric = fleet(*nodes).cluster.fabric
    assert (fabric.leaf_of[:2], fabric.leaf_names) == ((1, 0), ("x", "y"))
    fabric = fleet(*nodes, node("c"), node("d")).cluster.fabric
    leaves = [fabric.leaf_names[fabric.leaf_of[at]] for at in (0, 1, 3, 4)]
    assert leaves == ["y", "x", "c (no label)", "d (no label)"]
    assert fleet(node("c"), node("d")).cluster.fabric is None


@pytest.mark.parametrize(("indent", "encoding"), [(4, "utf-8"), (None, "utf-8"), (4, "utf-16")])
def test_kubectls_list_is_a_cluster_of_real_gpus(tmp_path, indent, encoding):
    sliced = node("t", 80, {f"{GPU}.replicas": "10", f"{GPU}.memory": "15360"}, (), "T4-SHARED")
    items = [sliced, *(node(f"n{number}") for number in range(500))]
    path = tmp_path / "nodes.json"
    path.write_text(json.dumps({"apiVersion": "v1", "items": items}, indent=indent), encoding)
    cluster = read_cluster(str(path))
    assert (cluster.devices, cluster.device_memory_mib) == ({"t4": 8, "a100": 2000}, {"t4": 15360})
    assert (cluster.nodes[0].cpu_milli, cluster.nodes[0].memory_mib) == (32_000, 131_072)


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ([], "no nodes"),
        (7, "not a list"),
        ([7], "item 1 is not a Node"),
        ([{"kind": "Pod"}], "item 1: it is not a Node"),
        ([node("a"), node("a")], "item 2: the node 'a' is listed twice"),
        ([node("a", has={"memory": "1K"})], "'1K' is not a quantity"),
        ([node("a", 10**12)], "above the limit"),
        ([node("a", labels={LEAF: ["x"]})], "not text"),
    ],
)
def test_a_bad_list_names_its_cause(tmp_path, items, cause):
    (path := tmp_path / "nodes.json").write_text(json.dumps({"items": items}))
    with pytest.raises(InputError, match=cause):
        read_cluster(str(path))


MI300X = {"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM"}


@pytest.mark.parametrize(
    ("has", "labels", "kinds"),
    [
        ({"nvidia.com/gpu": "8"}, {PRODUCT: "NVIDIA-H100-80GB-HBM3"}, {"h100": 8}),
        ({"nvidia.com/gpu": "8"}, {PRODUCT: "NVIDIA-H100-PCIe"}, {"h100-pcie": 8}),
        (
            {"amd.com/gpu": "8"},
            MI300X | {"amd.com/compute-memory-partition": "spx_nps1"},
            {"mi300x": 8},
        ),
        (
            {"amd.com/gpu": "64"},
            MI300X | {"amd.com/compute-memory-partition": "cpx_nps4"},
            {"mi300x-cpx-nps4": 64},
        ),
        (
            {"amd.com/spx_nps1": "5", "amd.com/cpx_nps1": "24"},
            MI300X,
            {"mi300x": 5, "mi300x-cpx-nps1": 24},
        ),
        (
            {"aws.amazon.com/neuron": "16", "aws.amazon.com/neuroncore": "32"},
            {},
            {"neuron": 16, "neuroncore": 32},
        ),
    ],
)
def test_forms_and_partitions_are_kinds_of_their_own(has, labels, kinds):
    pools = read_node(node("a", 0, labels, has)).pools
    found = {
        it.kind.removeprefix("amd_instinct_").replace("_oam", ""): it.count_advertised
        for it in pools
    }
    assert found == kinds
