"""An imported cluster as a cluster file, which its reader can edit to ask what if."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import groupby
from math import inf
from textwrap import indent

import yaml

from shunter.model.cluster import Cluster, Node
from shunter.model.fabric import Fabric
from shunter.model.host_lists import compress_host_list

_GUESS = """\
# Slurm gave the leaves. The spines, links and rates are guesses.
# To replay jobs that have traffic, correct them and remove the marks below.
"""


def cluster_text(cluster: Cluster) -> str:
    groups = [
        _group(build, nodes) for build, nodes in groupby(cluster.nodes, lambda node: node.build)
    ]
    text = "nodes:\n" + "".join(f"  - {_dump(group, flow=True)}" for group in groups)
    if cluster.fabric:
        text += _GUESS + indent(_dump({"fabric": _fabric(cluster, cluster.fabric)}), "# ")
    return text


def _group(build: Node, nodes: Iterable[Node]) -> dict[str, object]:
    group: dict[str, object] = {
        "names": compress_host_list(node.name for node in nodes),
        "devices": dict(Counter(build.devices)) or 0,
        "cpus": int(build.cpu_milli) // 1000,
    }
    return group if build.memory_mib == inf else group | {"memory": build.memory_mib}


def _fabric(cluster: Cluster, fabric: Fabric) -> dict[str, object]:
    leaves = (fabric.leaf_names[leaf] for leaf in fabric.leaf_of)
    keys: dict[str, object] = {
        "spines": fabric.spines,
        "link_gbps": fabric.link_gbps,
        "leaves": _members(leaves, (node.name for node in cluster.nodes)),
    }
    if fabric.pod_of:
        keys["pods"] = _members((f"pod{pod + 1}" for pod in fabric.pod_of), fabric.leaf_names)
        keys["core_links"] = fabric.core_links
    return keys


def _members(parents: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    members = defaultdict(list)
    for parent, name in zip(parents, names, strict=True):
        members[parent].append(name)
    return {parent: compress_host_list(listed) for parent, listed in members.items()}


def _dump(keys: dict[str, object], flow: bool = False) -> str:
    return yaml.safe_dump(keys, default_flow_style=flow, sort_keys=False, width=inf)
