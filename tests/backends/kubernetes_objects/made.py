"""Nodes and pods as the API serves them."""

from shunter.formats.kubernetes.node_index import NodeIndex
from shunter.formats.kubernetes.nodes import read_node
from shunter.formats.kubernetes.occupancy import Occupancy
from shunter.formats.kubernetes.pods import read_pod
from shunter.formats.kubernetes.shapes import Shaper

GPU, PRODUCT = "nvidia.com/gpu", "nvidia.com/gpu.product"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def node(name, gpus=4, labels=(), has=(), product="NVIDIA-A100-SXM4-40GB", **spec):
    allocatable = {"cpu": "32", "memory": "128Gi", "pods": "110", GPU: str(gpus), **dict(has)}
    return {
        "kind": "Node",
        "metadata": {"name": name, "labels": {PRODUCT: product, **dict(labels)}},
        "spec": spec,
        "status": {"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]},
    }


def pod(name="p", gpus=1, wants=(), labels=(), annotations=(), ports=(), **spec):
    resources = {"requests": {"cpu": "1", "memory": "1Gi", **dict(wants)}, "limits": {GPU: gpus}}
    container = {"name": "main", "resources": resources, "ports": list(ports)}
    marks = {"labels": dict(labels), "annotations": dict(annotations)}
    metadata = {"name": name, "namespace": "vision", "uid": name, **marks}
    return {"metadata": metadata, "spec": {"containers": [container], **spec}}


def taint(key, value="", effect="NoSchedule"):
    return {"key": key, "value": value, "effect": effect}


def fleet(*nodes):
    return NodeIndex([read_node(each) for each in nodes])


def in_rank_order(pods):
    return sorted(pods, key=lambda pod: pod.rank)


def shape(nodes, *pods, occupancy=None, **options):
    occupancy = occupancy or Occupancy()
    infos = in_rank_order(occupancy.resolve(read_pod(each)) for each in pods)
    return Shaper(nodes, occupancy).shape(infos, **options)


def open_to(nodes, *pods, **options):
    configs = shape(nodes, *pods, **options).configs
    masks = [nodes.cluster.hosts(each, each.parts[0]) for each in configs]
    return {name for name, index in nodes.index.items() if any(m >> index & 1 for m in masks)}
