"""A host-to-switch table, as Alibaba publishes for its Lingjun cluster."""

from pathlib import Path
from typing import NamedTuple

from shunter.formats.clusters.builder import check_node_name, check_switch_name
from shunter.formats.text.table import Column, read_table
from shunter.formats.text.values import quoted
from shunter.model.errors import InputError

_REQUIRED = ("ip", "PSW", "ASW")


class Rack(NamedTuple):
    pod: str
    leaf: str
    """`PSW-ASW`, as ASW names repeat between pods."""


def read_racks(path: Path) -> dict[str, Rack]:
    """Each host's rack. Hosts come pod by pod and rack by rack, so that neighbours are adjacent."""
    table = read_table(path, _REQUIRED)
    columns = (*map(Column, _REQUIRED), Column("DSW", default=""))
    racks: dict[str, Rack] = {}
    lines: dict[str, int] = {}
    cores = set()
    for line, (host, pod, switch, core) in table.rows(columns):
        with table.blaming(line):
            check_node_name(host)
            check_switch_name(leaf := f"{pod}-{switch}")
            if (first := lines.setdefault(host, line)) != line:
                raise ValueError(f"the host {quoted(host)} is already listed on line {first}")
            cores.add(core)
            if len(cores - {""}) > 1:
                raise ValueError(f"{quoted(core)} is a second DSW, and a fabric has one core")
        racks[host] = Rack(pod, leaf)
    if not racks:
        raise InputError("the table lists no hosts", path)
    return dict(sorted(racks.items(), key=lambda item: item[1]))
