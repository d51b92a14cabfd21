"""What `run` and `serve` both check and find before they schedule."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from shunter.formats.service_options import LiveOptions
from shunter.model.errors import InputError
from shunter.model.fabric import Routing
from shunter.model.settings import SchedulerOptions, Settings
from shunter.model.teams import Teams

if TYPE_CHECKING:
    from shunter.backends.local.machine import Machine, SlotKind
    from shunter.model.cluster import Cluster
    from shunter.policy.base import Policy


def require_linux(command: str) -> None:
    if sys.platform != "linux":
        raise InputError(
            f"`shunter {command}` needs Linux, to pin cores and to track process trees"
        )


def live_policy(policy: str) -> "type[Policy]":
    from shunter.policy.registry import policy_named

    policy_type = policy_named(policy)
    if policy_type.needs_oracle:
        raise InputError(f"{policy} needs every job's true duration, so it can only be simulated")
    return policy_type


def live_settings(options: LiveOptions, cluster: "Cluster") -> Settings:
    from shunter.formats.teams_file import read_teams

    teams = read_teams(options.teams, cluster) if options.teams else Teams()
    return Settings(**options.values(SchedulerOptions), teams=teams)


def refuse_ideal_routing(routing: Routing) -> None:
    if routing is Routing.IDEAL:
        raise InputError("--routing ideal is a fabric without limits, so it can only be simulated")


def check_network_options(
    cluster: "Cluster | None", routing: Routing, interleave: bool | None
) -> None:
    refuse_ideal_routing(routing)
    if not (cluster and cluster.fabric) and (interleave or routing is not Routing.AUTO):
        option = "--interleave" if interleave else f"--routing {routing}"
        raise InputError(f"{option} needs a --cluster file that has a `fabric`")


def find_machine(
    slots: "list[SlotKind]", cluster: "Cluster | None", source: Path | None = None
) -> "Machine":
    from shunter.backends.local.machine import build_machine, find_hardware

    hardware = find_hardware()
    wanted, present = sum(slot.cores * slot.count for slot in slots), len(hardware.cores)
    if cluster is None and wanted > present:
        cause = f"the slots need {wanted} cores, and this process may use {present}"
        raise InputError(f"{cause}; declare fewer, or share cores by way of --cluster", source)
    machine = build_machine(hardware, slots, cluster)
    for kind, count in machine.lacking.items():
        effect = "share cores" if kind in machine.slot_kinds else "see no GPU"
        print(f"shunter: this machine lacks {count} {kind}; jobs there {effect}", file=sys.stderr)
    return machine
