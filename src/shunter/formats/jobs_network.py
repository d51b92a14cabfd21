"""The jobs file's `network` key: how the cluster's nodes and switches are reached."""

from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from shunter.backends.network.site import SWITCH, RouteFormat, Site
from shunter.formats.jobs_fields import Command, Section, Text, scalar, with_python
from shunter.formats.values import quoted
from shunter.formats.yaml_file import PartError
from shunter.model.cluster import Cluster
from shunter.model.spelling import suggestion


def _address(text: str) -> str:
    try:
        return str(IPv4Address(text.strip()))
    except ValueError:
        raise ValueError(f"{quoted(text)} is not an IPv4 address") from None


def _listed(given: object) -> object:
    return [given] if isinstance(given, str) else given


_Addresses = Annotated[list[Annotated[str, scalar(_address)]], BeforeValidator(_listed)]


class NetworkSection(Section):
    launch: Command | None = None
    addresses: dict[Text, _Addresses] = Field(default={})
    route_command: Command | None = None
    route_format: RouteFormat = RouteFormat.LINUX

    def site(self, folder: Path) -> Site:
        addresses = {node: tuple(own) for node, own in self.addresses.items()}
        launch, route_command = with_python(self.launch), with_python(self.route_command)
        return Site(launch, addresses, route_command, self.route_format, folder)

    def check_against(self, cluster: Cluster | None) -> None:
        """Raises PartError, located within this section."""
        if self.route_command:
            if not (cluster and cluster.fabric):
                raise PartError("needs a --cluster file that has a `fabric`", "route_command")
            if not any(SWITCH in word for word in self.route_command):
                raise PartError(
                    f"must say where to put the switch's name: {SWITCH}", "route_command"
                )
            if not self.addresses:
                raise PartError("needs `addresses`, which the rules match", "route_command")
        if self.addresses:
            if not cluster:
                raise PartError("needs the --cluster whose nodes these are", "addresses")
            self._check_addresses({node.name: len(node.devices) for node in cluster.nodes})

    def _check_addresses(self, devices: dict[str, int]) -> None:
        seen: set[str] = set()
        for node, own in self.addresses.items():
            if node not in devices:
                cause = f"the cluster has no such node; {suggestion(node, list(devices)[:200])}"
                raise PartError(cause, "addresses", node)
            if len(own) != devices[node] and (self.route_command or len(own) != 1):
                why = ", as a rule tells ranks apart by address" if self.route_command else ", or 1"
                cause = f"give an address for each of its {devices[node]} devices{why}"
                raise PartError(cause, "addresses", node)
            for address in own:
                if address in seen:
                    raise PartError(f"{address} is given twice", "addresses", node)
                seen.add(address)
        for node, count in devices.items():
            if count and node not in self.addresses:
                raise PartError(f"the node {quoted(node)} has none", "addresses")
