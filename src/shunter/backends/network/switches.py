"""The network's switches, as the runs of one scheduler use them."""

import logging
import shlex
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from shunter.backends.network.edits import Edit, edits_for, first_nics
from shunter.backends.network.route_process import RouteProcess, Settled
from shunter.backends.network.route_supervisor import SwitchCommands
from shunter.formats.config.network_access import NetworkAccess
from shunter.model.cluster import Cluster, Placement, spanned_leaves
from shunter.model.commands import Start

_INFINIBAND = Path("/sys/class/infiniband")

_log = logging.getLogger("shunter.decisions")


@dataclass(slots=True)
class Crossing:
    """A run that spans leaves, and how far its rules have come."""

    start: Start
    has_rules: bool
    doubt: str = ""
    """Why its rules may miss its flows, or why it has none."""
    is_live: bool = True
    was_applied: bool = False
    error: str = ""
    left_behind: list[str] = field(default_factory=list)


class Switches:
    """What each run needs of the switches, and how far that has come true."""

    def __init__(
        self, cluster: Cluster, access: NetworkAccess, devices: Path = _INFINIBAND
    ) -> None:
        self.cluster, self.access = cluster, access
        self._firsts = first_nics(cluster)
        """A site's nodes come and go, but a rule must keep its number."""
        self.crossings: dict[int, Crossing] = {}
        """By run id, until they are forgotten."""
        self.left_behind: list[str] = []
        """Commands that would withdraw what could not be withdrawn."""
        self.outsiders: Collection[int] = ()
        """The nodes on which jobs that the scheduler does not know have devices."""
        self._process: RouteProcess | None = None
        self._has_infiniband = bool(access.route_command) and _has_infiniband(devices)

    def open(self, state: Path, wake: Callable[[], None]) -> None:
        """What a scheduler that died with its route supervisor has left is withdrawn first."""

        def hear(run_id: int, settled: Settled) -> None:
            self._hear(run_id, settled)
            wake()

        if self.access.route_command:
            state.mkdir(parents=True, exist_ok=True)
            self._process = RouteProcess(state.absolute() / "routes.json", self.access.folder, hear)

    def close(self) -> None:
        if self._process:
            self._process.close()

    def keep(self, start: Start, ranks: Placement | None = None, doubt: str = "") -> None:
        """For a run that starts, or has a new route. `ranks` is its placement in its real order."""
        fabric, ranks = self.cluster.fabric, start.placement if ranks is None else ranks
        if not (fabric and spanned_leaves(fabric, start.placement)):
            self.release(start.run_id)
            return
        changes = list(map(self._commands, self._edits(start, ranks))) if self._process else []
        before = self.crossings.get(start.run_id)
        self.crossings[start.run_id] = Crossing(start, bool(changes), doubt)
        if self._process and (changes or (before and before.has_rules)):
            self._process.want(start.run_id, changes)

    def release(self, run_id: int) -> None:
        if (crossing := self.crossings.get(run_id)) and crossing.is_live:
            crossing.is_live = False
            if self._process and crossing.has_rules:
                self._process.want(run_id, [])

    def is_settled(self, run_id: int) -> bool:
        """Whether the switches have answered all that was asked for it."""
        return not self._process or self._process.is_settled(run_id)

    def shown(self, start: Start) -> list[str]:
        """The rank order and the commands, for a person to read."""
        if len(start.placement) == 1:
            return []
        order = (
            f"{self.cluster.nodes[node].name}:{','.join(map(str, devices))}"
            for node, devices in start.placement
        )
        verb = "applying" if self.access.route_command else "not applied"
        return [f"rank order: {' '.join(order)}"] + [
            f"{verb} on {edit.switch}: {shlex.join(words)}"
            for edit in self._edits(start, start.placement)
            for words in edit.apply
        ]

    def isolation(self, start: Start) -> str:
        """In words. Empty for a run of which nothing was planned."""
        if not (start.route or (self._process and start.run_id in self.crossings)):
            return ""
        cause = self.why_not_isolated(start)
        return f"not isolated: {cause}" if cause else "isolated on links of its own"

    def isolated(self, start: Start) -> bool:
        return start.route is not None and not self.why_not_isolated(start)

    def why_not_isolated(self, start: Start) -> str:
        route, fabric, crossing = start.route, self.cluster.fabric, self.crossings.get(start.run_id)
        if not (route and fabric):
            return "it has no route"
        if not self.access.route_command:
            return "its routes are only shown"
        if crossing and crossing.doubt:
            return crossing.doubt
        if not (crossing and self._is_routed(crossing)):
            return "its routes are not applied" + (
                f" ({crossing.error})" if crossing and crossing.error else ""
            )
        if self._has_infiniband:
            return "this machine has InfiniBand, which NCCL prefers and which ignores IP rules"
        if not route.exclusive:
            return "its links are not reserved"
        if len(set(map(fabric.pod, route.leaves))) > 1:
            return "no rule chooses its links between pods"
        if any(circuit.spine is not None for circuit in route.circuits):
            return "no rule chooses among a spine's circuits"
        return self._intruder(set(route.leaves)) if crossing.is_live else ""

    def _is_routed(self, crossing: Crossing) -> bool:
        return crossing.was_applied and (
            self.is_settled(crossing.start.run_id) or not crossing.is_live
        )

    def _intruder(self, leaves: set[int]) -> str:
        """Flows that no rule catches are hashed onto any uplink."""
        fabric = self.cluster.fabric
        assert fabric
        for other in list(self.crossings.values()):
            is_loose = other.is_live and (other.doubt or not self._is_routed(other))
            if is_loose and not leaves.isdisjoint(spanned_leaves(fabric, other.start.placement)):
                return f"job {other.start.job_id} crosses its leaves without routes that hold"
        firsts = {leaf - leaf % fabric.rails for leaf in leaves}
        if any(fabric.leaf_of[node] in firsts for node in self.outsiders):
            return "a job that Shunter does not schedule may cross its leaves"
        return ""

    def _edits(self, start: Start, ranks: Placement) -> list[Edit]:
        if not (start.route and ranks):
            return []
        return edits_for(self.cluster, self.access, ranks, start.route, self._firsts)

    def _commands(self, edit: Edit) -> SwitchCommands:
        clear, apply, withdraw = (
            [self.access.on_switch(edit.switch, words) for words in each] for each in edit[1:]
        )
        return SwitchCommands(clear=clear, apply=apply, withdraw=withdraw)

    def _hear(self, run_id: int, settled: Settled) -> None:
        """On the route process's thread."""
        self.left_behind += settled.left_behind
        crossing = self.crossings.get(run_id)
        if crossing:
            crossing.left_behind += settled.left_behind
            if crossing.is_live:
                crossing.error = settled.error
                crossing.was_applied = crossing.has_rules and not settled.error
        if settled != Settled():
            facts = {"run": run_id, "cause": settled.error, "to_withdraw": settled.left_behind}
            _log.info({"event": "routes_failed", **facts})


def _has_infiniband(devices: Path) -> bool:
    """RoCE's cards are listed there too, with the link layer Ethernet."""
    ports = (each.parent for each in devices.glob("*/ports/*/link_layer"))
    return any(
        "InfiniBand" in (port / "link_layer").read_text()
        and "ACTIVE" in (port / "state").read_text()
        for port in ports
    )
