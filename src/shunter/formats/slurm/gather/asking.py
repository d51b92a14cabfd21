"""Runs Slurm's programs that only read, which any user may."""

import os
import re
import subprocess

from shunter.backends.slurm.spelling.switches import parse_switches
from shunter.formats.slurm.inventory import Inventory
from shunter.formats.slurm.node_listing import parse_text_listing

_PATIENCE_S = 600
_ENVIRONMENT = {"TZ": "UTC", "SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "LC_ALL": "C"}
_TOO_MUCH = re.compile(r"too wide|exceeds size limit|timed out", re.IGNORECASE)
_SETTING = re.compile(r"^(\w+) *= (.*)", re.MULTILINE)


class NoAnswerError(Exception):
    @property
    def asked_too_much(self) -> bool:
        return bool(_TOO_MUCH.search(str(self)))


def ask(*words: str) -> str:
    try:
        done = subprocess.run(
            words,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=os.environ | _ENVIRONMENT,
            timeout=_PATIENCE_S,
            check=False,
        )
    except FileNotFoundError:
        raise NoAnswerError(f"{words[0]} is not on the PATH") from None
    except subprocess.TimeoutExpired:
        raise NoAnswerError(f"{words[0]} timed out after {_PATIENCE_S} s") from None
    complaint = " ".join(done.stderr.decode(errors="replace").split())
    if done.returncode or _TOO_MUCH.search(complaint):
        raise NoAnswerError(f"{words[0]} failed: {complaint[-300:] or f'status {done.returncode}'}")
    return done.stdout.decode(errors="backslashreplace")


def ask_settings() -> dict[str, str]:
    """By lower-case key."""
    pairs = _SETTING.findall(ask("scontrol", "show", "config"))
    return {key.lower(): value.strip() for key, value in pairs}


def ask_inventory(settings: dict[str, str]) -> Inventory:
    listing = ask("scontrol", "--all", "show", "nodes")
    inventory = parse_text_listing(listing, "scontrol show nodes")
    if not inventory.nodes:
        raise NoAnswerError("scontrol showed no nodes")
    inventory.settings = settings
    try:
        inventory.switches = parse_switches(ask("scontrol", "show", "topology"))
    except (NoAnswerError, ValueError) as error:
        inventory.notes.append(f"the switches are left out, as {error}")
    return inventory
