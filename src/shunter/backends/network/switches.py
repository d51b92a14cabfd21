"""The network's switches, as the runs of one scheduler use them."""

import shlex

from shunter.backends.network.edits import Edit, edits_for
from shunter.formats.config.network_access import NetworkAccess
from shunter.model.cluster import Cluster
from shunter.model.commands import Start


class Switches:
    """What each run needs of the switches, and how far that has come true."""

    def __init__(self, cluster: Cluster, access: NetworkAccess) -> None:
        self.access = access
        self.routed: set[int] = set()
        """The runs whose routes were all applied."""
        self.left_behind: list[str] = []
        """Commands that would withdraw what could not be withdrawn."""
        self._cluster = cluster

    def edits(self, start: Start) -> list[Edit]:
        route = start.route
        return edits_for(self._cluster, self.access, start.placement, route) if route else []

    def shown(self, start: Start) -> list[str]:
        """The rank order and the commands, for a person to read."""
        if len(start.placement) == 1:
            return []
        order = (
            f"{self._cluster.nodes[node].name}:{','.join(map(str, devices))}"
            for node, devices in start.placement
        )
        verb = "applying" if self.access.route_command else "not applied"
        return [f"rank order: {' '.join(order)}"] + [
            f"{verb} on {edit.switch}: {shlex.join(words)}"
            for edit in self.edits(start)
            for words in edit.apply
        ]

    def why_not_isolated(self, start: Start) -> str | None:
        """None for a run that is isolated, and for one that has no route to keep."""
        route, fabric = start.route, self._cluster.fabric
        if not (route and fabric):
            return None
        if not self.access.route_command:
            return "its routes are only shown, in its log"
        if start.run_id not in self.routed:
            return "its routes were not applied"
        if not route.exclusive:
            return "its links are not reserved"
        if len(set(map(fabric.pod, route.leaves))) > 1:
            return "no rule chooses its links between pods"
        if any(circuit.spine is not None for circuit in route.circuits):
            return "no rule chooses among a spine's circuits"
        return None

    def isolated(self, start: Start) -> bool:
        return start.route is not None and not self.why_not_isolated(start)
