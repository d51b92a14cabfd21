"""Tells Slurm's descriptions of a cluster apart, and reads those that belong together."""

import os
import re
from pathlib import Path

from shunter.formats.slurm.conf_lines import ConfReader
from shunter.formats.slurm.gres_conf import with_gpu_types
from shunter.formats.slurm.inventory import Inventory
from shunter.formats.slurm.node_listing import parse_json_listing, parse_text_listing
from shunter.formats.slurm.slurm_conf import read_slurm_conf
from shunter.formats.slurm.topology import read_topology
from shunter.formats.text.text_file import read_text
from shunter.model.errors import InputError

_TELLING_CHARACTERS = 2**18
_TEXT_LISTING = re.compile(r"^[^\n#]*?\bCPUTot=", re.MULTILINE)
_JSON_LISTING = re.compile(r'"real_memory"\s*:')
_CONF = re.compile(
    r"^[ \t]*+(?:(?:NodeName|PartitionName|ClusterName|SlurmctldHost)[ \t]*=|Include[ \t]+[^\s:])",
    re.IGNORECASE | re.MULTILINE,
)
_COMPANION = re.compile(
    r"^[ \t]*+(?:NodeName=\S++[ \t]++)?(?:Name|AutoDetect|SwitchName|BlockName)="
    r"|^- +(?:topology|cluster_default):",
    re.IGNORECASE | re.MULTILINE,
)


def read_inventory(path: Path, text: str) -> Inventory | None:
    """None if the file is not Slurm's."""
    reader, head = ConfReader(), text[:_TELLING_CHARACTERS]
    if _JSON_LISTING.search(head):
        inventory = parse_json_listing(text, path)
    elif _TEXT_LISTING.search(head):
        inventory = parse_text_listing(text, path)
    elif path.name != "slurm.conf" and _COMPANION.search(head):
        if not os.path.lexists(conf := path.with_name("slurm.conf")):
            raise InputError("this file declares no nodes; put slurm.conf beside it", path)
        if path.name not in ("gres.conf", "topology.conf", "topology.yaml"):
            raise InputError("this file declares no nodes; give slurm.conf", path)
        return read_inventory(conf, read_text(conf))
    elif path.name == "slurm.conf" or _CONF.search(head):
        inventory = read_slurm_conf(path, text, reader)
        if os.path.lexists(gres := path.with_name("gres.conf")):
            inventory.nodes = with_gpu_types(inventory.nodes, gres, reader)
    else:
        return None
    inventory.switches = read_topology(path.parent, reader)
    inventory.notes += reader.notes
    return inventory
