"""Slurm's switch tree, from its files or from scontrol, and the fabric guessed from it."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from shunter.formats.limits import MAX_YAML_BYTES
from shunter.formats.slurm.conf_lines import ConfLine, ConfReader
from shunter.formats.text.text_file import read_text
from shunter.model.cluster import Node
from shunter.model.errors import InputError, quoted
from shunter.model.fabric import Fabric
from shunter.model.host_lists import expand_host_list, joined_host_lists
from shunter.model.limits import MAX_LINKS, MAX_UPLINKS

if TYPE_CHECKING:
    from shunter.formats.text.yaml_tree import Tree

_GUESSED_GBPS = 100.0
_UNWIRED = "(unwired)"
_LISTS = {"tree": "switches", "block": "blocks"}
_CONF_KEYS = {"switch": "switchname", "block": "blockname", "children": "switches"}


class Switch(NamedTuple):
    """One switch, and what hangs below it. A block of `topology/block` counts as a leaf."""

    name: str
    nodes: Sequence[str] = ()
    """Only a leaf has any."""
    children: Sequence[str] = ()


def _switch_of(values: Mapping[str, str]) -> Switch | None:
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
    switches = (_switch_of({key.lower(): value for key, value in line}) for line in lines)
    return [switch for switch in switches if switch]


def guess_fabric(
    switches: Sequence[Switch], nodes: Sequence[Node]
) -> tuple[Fabric | None, list[str]]:
    """The fabric, if there are devices on several leaves, and each guess in words.

    Slurm knows who hangs where, but no rate and no count of links. The guess is the one that
    invents no bottleneck: as many uplinks as NICs.
    """
    leaf_of: dict[str, str] = {}
    twice: set[str] = set()
    for switch in switches:
        twice.update(n for n in switch.nodes if leaf_of.setdefault(n, switch.name) != switch.name)
    leaves = [leaf_of.get(node.name, _UNWIRED) for node in nodes]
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
        notes.append(f"{_some_are(doubled)} on several leaves; each is put on its first")
    if loose := [node.name for node in nodes if node.name not in leaf_of]:
        notes.append(f"{_some_are(loose)} on no switch; guessed one more leaf")
    if len(roots := _roots(switches)) > 1:
        notes.append(f"the tree has {len(roots):,} separate tops; guessed that jobs may span them")
    return fabric, notes


def _names(host_list: str) -> list[str]:
    return [] if host_list in ("", "(null)") else expand_host_list(host_list)


def some_nodes(names: Sequence[str]) -> str:
    return f"{len(names):,} nodes, such as {quoted(names[0])}" if names[1:] else quoted(names[0])


def _some_are(names: Sequence[str]) -> str:
    return f"{some_nodes(names)}, are" if names[1:] else f"the node {some_nodes(names)} is"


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


def read_topology(folder: Path, reader: ConfReader) -> list[Switch]:
    """As in Slurm, topology.yaml hides topology.conf."""
    if os.path.lexists(path := folder / "topology.yaml"):
        return _switches_of(_yaml_lines(path, reader), reader)
    if os.path.lexists(path := folder / "topology.conf"):
        return _switches_of(reader.lines(path), reader)
    return []


def _switches_of(lines: Iterable[ConfLine], reader: ConfReader) -> list[Switch]:
    switches: dict[str, Switch] = {}
    places: dict[str, ConfLine] = {}
    for line in lines:
        with line.reading() as values:
            if not (switch := _switch_of(values)):
                if line.key != "blocksizes":
                    raise ValueError("the line names no switch or block")
                continue
            reader.count_names(len(switch.nodes) + len(switch.children))
            if switches.setdefault(switch.name, switch) is not switch:
                raise ValueError(f"the switch {quoted(switch.name)} is listed twice")
            places[switch.name] = line
    for name, switch in switches.items():
        if missing := next((child for child in switch.children if child not in switches), None):
            raise places[name].error(f"there is no switch {quoted(missing)}")
    try:
        TopologicalSorter({name: each.children for name, each in switches.items()}).prepare()
    except CycleError as error:
        name = error.args[1][0]
        raise places[name].error(f"the switch {quoted(name)} is below itself") from None
    return list(switches.values())


def _yaml_lines(path: Path, reader: ConfReader) -> Iterator[ConfLine]:
    """The switches of one topology, as topology.conf would spell them."""
    from shunter.formats.text.yaml_tree import parse_tree  # Only this path pays for importing YAML.

    topologies = _mappings(parse_tree(read_text(path, MAX_YAML_BYTES), path), path)
    wired = [(each, kind) for each in topologies for kind in _LISTS if _child(each, kind).value]
    if not wired:
        return
    chosen, kind = max(
        wired, key=lambda each: str(_child(each[0], "cluster_default").value).lower() == "true"
    )
    if len(topologies) > 1:
        name = quoted(str(_child(chosen, "topology").value))
        reader.notes.append(f"{path.name} has {len(topologies)} topologies; used {name} for all")
    for entry in _mappings(_child(chosen.children[kind], _LISTS[kind]), path):
        values = {}
        for key, child in entry.children.items():
            if not isinstance(text := joined_host_lists(child.value or ""), str):
                raise InputError(f"{key}: expected a name or a host list", path, child.line)
            values[_CONF_KEYS.get(str(key), str(key))] = text
        yield ConfLine(path, entry.line, values, "")


def _child(tree: "Tree", key: str) -> "Tree":
    return tree.children.get(key) or tree._replace(value=None, children={})


def _mappings(tree: "Tree", path: Path) -> list["Tree"]:
    items = list(tree.children.values())
    if not isinstance(tree.value, list) or not all(
        isinstance(item.value, dict) and item.value for item in items
    ):
        raise InputError("expected a list of entries, as Slurm's manual shows", path, tree.line)
    return items
