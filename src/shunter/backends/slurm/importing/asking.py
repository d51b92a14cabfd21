"""Asks the controller what any user may know. Each function raises SlurmError."""

import re

from shunter.backends.slurm.programs import Programs, SlurmError
from shunter.formats.slurm.inventory import Inventory
from shunter.formats.slurm.node_listing import parse_text_listing
from shunter.formats.slurm.switches import parse_switches

_SETTING = re.compile(r"^(\w+) *= (.*)", re.MULTILINE)


def ask(*words: str) -> str:
    return Programs(may_write=False).read(*words)


def ask_settings() -> dict[str, str]:
    """By lower-case key."""
    pairs = _SETTING.findall(ask("scontrol", "show", "config"))
    return {key.lower(): value.strip() for key, value in pairs}


def ask_inventory(settings: dict[str, str]) -> Inventory:
    listing = ask("scontrol", "show", "nodes", "--all")
    inventory = parse_text_listing(listing, "scontrol show nodes")
    if not inventory.nodes:
        raise SlurmError("scontrol showed no nodes")
    inventory.settings = settings
    try:
        inventory.switches = parse_switches(ask("scontrol", "show", "topology"))
    except (SlurmError, ValueError) as error:
        inventory.notes.append(f"the switches are left out ({error})")
    return inventory
