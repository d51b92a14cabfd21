"""topology.conf and topology.yaml."""

import os
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import TYPE_CHECKING

from shunter.formats.limits import MAX_YAML_BYTES
from shunter.formats.slurm.conf_lines import ConfLine, ConfReader
from shunter.formats.slurm.switches import Switch, switch_of
from shunter.formats.text.text_file import read_text
from shunter.model.errors import InputError, quoted
from shunter.model.host_lists import joined_host_lists

if TYPE_CHECKING:
    from shunter.formats.text.yaml_tree import Tree

_LISTS = {"tree": "switches", "block": "blocks"}
_CONF_KEYS = {"switch": "switchname", "block": "blockname", "children": "switches"}


def read_topology(folder: Path, reader: ConfReader) -> list[Switch]:
    """As in Slurm, topology.yaml hides topology.conf."""
    if os.path.lexists(path := folder / "topology.yaml"):
        return switches_of(_yaml_lines(path, reader), reader)
    if os.path.lexists(path := folder / "topology.conf"):
        return switches_of(reader.lines(path), reader)
    return []


def switches_of(lines: Iterable[ConfLine], reader: ConfReader) -> list[Switch]:
    switches: dict[str, Switch] = {}
    places: dict[str, ConfLine] = {}
    for line in lines:
        with line.reading() as values:
            if not (switch := switch_of(values)):
                if line.key != "blocksizes":
                    raise ValueError("the line names no switch or block")
                continue
            reader.count_names(len(switch.nodes) + len(switch.children))
            if switches.setdefault(switch.name, switch) is not switch:
                raise ValueError(f"the switch {quoted(switch.name)} is listed twice")
            places[switch.name] = line
    for name, switch in switches.items():
        if missing := next((child for child in switch.children if child not in switches), None):
            raise _blame(places[name], f"there is no switch {quoted(missing)}")
    try:
        TopologicalSorter({name: each.children for name, each in switches.items()}).prepare()
    except CycleError as error:
        name = error.args[1][0]
        raise _blame(places[name], f"the switch {quoted(name)} is below itself") from None
    return list(switches.values())


def _blame(line: ConfLine, cause: str) -> InputError:
    return InputError(cause, line.source, line.number)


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
