"""An imported cluster as a cluster file, which its reader can edit to ask what if."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from itertools import groupby
from math import inf
from textwrap import indent
from typing import Any

import yaml

from shunter.model.cluster import Cluster, Node
from shunter.model.fabric import Fabric
from shunter.model.host_lists import compress_host_list
from shunter.model.job import CPUS, GPUS, JOBS, MEMORY
from shunter.model.masks import members

_GUESS = """\
# Slurm gave the leaves. The spines, links and rates are guesses.
# To replay jobs that have traffic, correct them and remove the marks below.
"""


def cluster_text(cluster: Cluster) -> str:
    rules = cluster.rules

    def likeness(index: int) -> tuple[Node, list[str], int]:
        features = [name for name, nodes in rules.features.items() if nodes >> index & 1]
        weights = (weight for weight, nodes in rules.node_weights.items() if nodes >> index & 1)
        return cluster.nodes[index].build, features, next(weights, 1)

    text = "nodes:\n"
    for alike, indexes in groupby(range(len(cluster.nodes)), likeness):
        group = _group((cluster.nodes[index] for index in indexes), *alike)
        text += f"  - {_dump(group, flow=True)}"
    for key, entries in _rules(cluster).items():
        if isinstance(entries, dict):
            lines = [_dump({name: it}, flow=True).strip()[1:-1] for name, it in entries.items()]
        else:
            lines = [f"- {_dump([each], flow=True).strip()[1:-1]}" for each in entries]
        if lines:
            text += f"{key}:\n" + "".join(f"  {line}\n" for line in lines)
    if cluster.fabric:
        text += _GUESS + indent(_dump({"fabric": _fabric(cluster, cluster.fabric)}), "# ")
    return text


def _group(
    nodes: Iterable[Node], build: Node, features: list[str], weight: int
) -> dict[str, object]:
    group: dict[str, object] = {
        "names": compress_host_list(node.name for node in nodes),
        "devices": dict(Counter(build.devices)) or 0,
        "cpus": int(build.cpu_milli) // 1000,
    }
    rest = {"memory": build.memory_mib, "features": features, "weight": weight}
    usual = {"memory": inf, "features": [], "weight": 1}
    return group | {key: value for key, value in rest.items() if value != usual[key]}


def _rules(cluster: Cluster) -> dict[str, dict[str, object] | list[object]]:
    rules, kinds = cluster.rules, {JOBS, CPUS, MEMORY, GPUS, *map(str.lower, cluster.devices)}

    def written(record: Any) -> dict[str, object]:
        """Its fields that are not at their defaults."""
        keys: dict[str, object] = {}
        for name, value in record._asdict().items():
            if value == record._field_defaults.get(name):
                continue
            if name == "nodes":
                keys[name] = compress_host_list(cluster.nodes[at].name for at in members(value))
            elif name in ("start_s", "end_s"):
                keys[name[:-2]] = f"{datetime.fromtimestamp(value, UTC):%FT%TZ}"
            elif name.endswith("_s"):
                keys[name[:-2]] = _time(value)
            elif name == "users" and isinstance(value, Mapping):
                keys[name] = {user: written(member) for user, member in value.items()}
            elif isinstance(value, Mapping):
                known = (it for it in value if it in kinds or name == "weights")
                keys[name] = {it: _number(value[it]) for it in known}
            elif name != "qos" or value in rules.qos:
                keys[name.removeprefix("is_")] = _number(value)
        return keys

    return {
        "partitions": {name: written(each) for name, each in rules.partitions.items()},
        "qos": {name: written(each) for name, each in rules.qos.items()},
        "accounts": {name: written(each) for name, each in rules.accounts.items()},
        "scheduler": {"weights": {}} | written(rules.scheduler) if rules.scheduler else {},
        "outages": list(map(written, rules.outages)),
        "reservations": list(map(written, rules.reservations)),
        "not_replayed": list(rules.not_replayed),
    }


def _time(seconds: float) -> str:
    units = (86400, "d"), (3600, "h"), (60, "m"), (1, "s")
    return next(f"{seconds // size:.0f}{unit}" for size, unit in units if not round(seconds) % size)


def _number(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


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


def _dump(keys: object, flow: bool = False) -> str:
    return yaml.safe_dump(keys, default_flow_style=flow, sort_keys=False, width=inf)
