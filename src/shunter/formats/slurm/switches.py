"""Slurm's switch tree, and the fabric that is guessed from it."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shunter.model.cluster import Node
from shunter.model.errors import quoted
from shunter.model.fabric import Fabric
from shunter.model.host_lists import expand_host_list
from shunter.model.limits import MAX_LINKS, MAX_UPLINKS

_GUESSED_GBPS = 100.0
_UNWIRED = "(unwired)"


class Switch(NamedTuple):
    """A block of `topology/block` counts as a leaf."""

    name: str
    nodes: Sequence[str] = ()
    """Only a leaf has any."""
    children: Sequence[str] = ()


def switch_of(values: Mapping[str, str]) -> Switch | None:
    """From one line's values, by lower-case key. Raises ValueError with the cause."""
    if not (name := values.get("switchname") or values.get("blockname")):
        return None
    # scontrol also lists the nodes below an upper switch.
    if children := _names(values.get("switches", "")):
        return Switch(name, children=children)
    return Switch(name, _names(values.get("nodes", "")))


def parse_switches(text: str) -> list[Switch]:
    """From the output of `scontrol show topology`. Raises ValueError with the cause."""
    lines = (re.findall(r"(?<!\S)(\w+)=(\S*)", line) for line in text.splitlines())
    switches = (switch_of({key.lower(): value for key, value in line}) for line in lines)
    return [switch for switch in switches if switch]


def guess_fabric(
    switches: Sequence[Switch], nodes: Sequence[Node]
) -> tuple[Fabric | None, list[str]]:
    """The fabric, if there are devices on several leaves, and each guess in words.

    Slurm knows who hangs where, but no rate and no count of links. The guess is the one that
    invents no bottleneck: as many uplinks as NICs.
    """
    homes: dict[str, str] = {}
    twice: set[str] = set()
    for switch in switches:
        twice.update(n for n in switch.nodes if homes.setdefault(n, switch.name) != switch.name)
    leaves = [homes.get(node.name, _UNWIRED) for node in nodes]
    nics: Counter[str] = Counter()
    for node, leaf in zip(nodes, leaves, strict=True):
        nics[leaf] += len(node.devices)
    if len(+nics) < 2:
        return None, []
    index = {leaf: number for number, leaf in enumerate(nics)}
    pod_of = _pods(switches, list(index))
    pods = Counter(pod_of)
    core_links = min(max(pods.values()), MAX_UPLINKS) if len(pods) > 1 else 0
    room = MAX_LINKS // (len(index) + len(pods) * core_links)
    spines = max(min(max(nics.values()), MAX_UPLINKS, room), 1)
    fabric = Fabric(
        tuple(index[leaf] for leaf in leaves),
        tuple(index),
        spines,
        _GUESSED_GBPS,
        _GUESSED_GBPS,
        pod_of=pod_of if core_links else (),
        core_links=core_links,
        is_guessed=True,
    )
    tiers = f" in {len(pods):,} pods" if core_links else ""
    core = f", {core_links:,} links from each spine to the core" if core_links else ""
    notes = [
        f"the switch tree gives {len(index):,} leaves{tiers}, but no links; guessed"
        f" {spines:,} spines{core}, and {_GUESSED_GBPS:g} Gbit/s for each link and NIC"
    ]
    if doubled := [node.name for node in nodes if node.name in twice]:
        notes.append(f"{_some(doubled)} on several leaves; each is put on its first")
    if loose := [node.name for node in nodes if node.name not in homes]:
        notes.append(f"{_some(loose)} on no switch; guessed one more leaf")
    if len(roots := _roots(switches)) > 1:
        notes.append(f"the tree has {len(roots):,} separate tops; guessed that jobs may span them")
    return fabric, notes


def _names(host_list: str) -> list[str]:
    return [] if host_list in ("", "(null)") else expand_host_list(host_list)


def _some(names: Sequence[str]) -> str:
    first = quoted(names[0])
    return f"{len(names):,} nodes, such as {first}, are" if names[1:] else f"the node {first} is"


def _pods(switches: Sequence[Switch], leaves: Sequence[str]) -> tuple[int, ...]:
    """Leaves with the same first parent share a pod. Those with none join the first pod."""
    parents: dict[str, str] = {}
    for switch in switches:
        for child in switch.children:
            parents.setdefault(child, switch.name)
    numbers: dict[str, int] = {}
    return tuple(
        numbers.setdefault(parents[leaf], len(numbers)) if leaf in parents else 0 for leaf in leaves
    )


def _roots(switches: Sequence[Switch]) -> set[frozenset[str]]:
    """Spines over the same switches are one top."""
    below = {child for switch in switches for child in switch.children}
    tops = (switch for switch in switches if switch.name not in below)
    return {frozenset(top.children or [top.name]) for top in tops if top.children or top.nodes}
