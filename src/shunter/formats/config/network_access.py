"""How the operator's nodes and switches are reached."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from shunter.model.cluster import Cluster
from shunter.model.errors import PartError, quoted
from shunter.model.spelling import suggestion

NODE = "{node}"
SWITCH = "{switch}"
_MOST_NVUE_RULES = 600


class RouteFormat(StrEnum):
    """The commands that the switches take."""

    LINUX = "linux"
    NVUE = "nvue"


@dataclass(frozen=True, slots=True)
class NetworkAccess:
    """The `network` key of a jobs file, or of the service's."""

    launch: Sequence[str] = ()
    """Goes before a job's command on each node."""
    addresses: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By node: one for each device, or one for them all."""
    route_command: Sequence[str] = ()
    """Goes before each command for a switch. Without it, routes are only shown."""
    route_format: RouteFormat = RouteFormat.LINUX
    folder: Path = Path()
    """Where the route command runs."""

    def on_node(self, node: str, words: list[str]) -> list[str]:
        return [word.replace(NODE, node) for word in self.launch] + words

    def on_switch(self, switch: str, words: list[str]) -> list[str]:
        return [word.replace(SWITCH, switch) for word in self.route_command] + words

    def address(self, node: str, device: int) -> str | None:
        addresses = self.addresses.get(node)
        return addresses[device % len(addresses)] if addresses else None

    def check_against(self, cluster: Cluster | None) -> None:
        """Raises PartError, located under the key `network`."""
        if self.route_command:
            if not (cluster and cluster.fabric):
                raise _fault("needs a --cluster file that has a `fabric`", "route_command")
            if not any(SWITCH in word for word in self.route_command):
                raise _fault(f"must say where to put the switch's name: {SWITCH}", "route_command")
            if not self.addresses:
                raise _fault("needs `addresses`, which the rules match", "route_command")
            if cluster.fabric.is_infiniband:
                raise _fault("the fabric is InfiniBand, which ignores IP rules", "route_command")
            if self.route_format is RouteFormat.NVUE and _most_rules(cluster) > _MOST_NVUE_RULES:
                cause = f"one switch would number {_most_rules(cluster):,} NICs' rules"
                raise _fault(f"{cause}, and NVUE has room for {_MOST_NVUE_RULES}", "route_format")
        if self.addresses:
            if not cluster:
                raise _fault("needs the --cluster whose nodes these are", "addresses")
            self._check_addresses({node.name: len(node.devices) for node in cluster.nodes})

    def _check_addresses(self, devices: dict[str, int]) -> None:
        seen: set[str] = set()
        for node, own in self.addresses.items():
            if node not in devices:
                cause = f"the cluster has no such node; {suggestion(node, list(devices)[:200])}"
                raise _fault(cause, "addresses", node)
            if len(own) != devices[node] and (self.route_command or len(own) != 1):
                why = ", as a rule tells ranks apart by address" if self.route_command else ", or 1"
                cause = f"give an address for each of its {devices[node]} devices{why}"
                raise _fault(cause, "addresses", node)
            for address in own:
                if address in seen:
                    raise _fault(f"{address} is given twice", "addresses", node)
                seen.add(address)
        for node, count in devices.items():
            if count and node not in self.addresses:
                raise _fault(f"the node {quoted(node)} has none", "addresses")


def _most_rules(cluster: Cluster) -> int:
    """A leaf numbers its own NICs, and a spine with parallel links all of them."""
    fabric = cluster.fabric
    assert fabric
    nodes = enumerate(cluster.nodes)
    nics = Counter(fabric.leaf(at, it) for at, node in nodes for it in range(len(node.devices)))
    return nics.total() if fabric.parallel > 1 else max(nics.values(), default=0)


def _fault(cause: str, *location: str) -> PartError:
    return PartError(cause, "network", *location)
