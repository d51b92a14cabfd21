"""The network between nodes: leaves, spines, and optionally a third tier or optical switches."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class Routing(StrEnum):
    """How flows get their paths between leaves."""

    AUTO = "auto"
    ECMP = "ecmp"
    BALANCED = "balanced"
    SOURCE = "source"
    VCLOS = "vclos"
    OCS_VCLOS = "ocs-vclos"
    IDEAL = "ideal"

    @property
    def isolates(self) -> bool:
        """Whether a gang that spans leaves runs only on links reserved for it."""
        return self in (Routing.VCLOS, Routing.OCS_VCLOS)

    @property
    def plans_routes(self) -> bool:
        return self.isolates or self is Routing.AUTO


@dataclass(frozen=True, slots=True)
class Fabric:
    """A leaf-spine network.

    Each device has a NIC on its node's leaf. Each leaf is wired to every spine of its pod.
    """

    leaf_of: tuple[int, ...]
    """By node."""
    leaf_names: tuple[str, ...]
    spines: int
    """In each pod."""
    link_gbps: float
    nic_gbps: float
    parallel: int = 1
    """Links between one leaf and one spine."""
    pod_of: tuple[int, ...] = ()
    """By leaf. Empty for two tiers."""
    core_links: int = 0
    """From each spine up to the third tier, at `link_gbps`."""
    switching_s: float = 0.05
    """How long an optical switch takes to rewire a circuit, under `ocs-vclos`."""
    is_guessed: bool = False
    """Only the leaves are known. The links and their rates are assumed."""

    @property
    def uplinks(self) -> int:
        """Of each leaf. Uplink u leads to spine u // parallel, or into optical switch u."""
        return self.spines * self.parallel

    @property
    def all_uplinks(self) -> list[int]:
        """By leaf, as a bit mask."""
        return [(1 << self.uplinks) - 1] * len(self.leaf_names)

    def links_for(self, devices: int) -> int:
        """The uplinks that carry so many NICs at full rate. A leaf may have fewer."""
        return -(-devices // max(int(self.link_gbps // self.nic_gbps), 1))

    def pod(self, leaf: int) -> int:
        return self.pod_of[leaf] if self.pod_of else 0


class Circuit(NamedTuple):
    """A leaf's port on an optical switch, joined to another leaf's or to a spine's."""

    switch: int
    leaf: int
    peer_leaf: int | None = None
    spine: int | None = None
    spine_port: int | None = None
    """Which of the switch's spine-side ports. There are as many as leaves."""


class Route(NamedTuple):
    """Planned paths: rank r sends through virtual spine r modulo the width."""

    leaves: tuple[int, ...]
    """In rank order."""
    uplinks: tuple[tuple[int, ...], ...]
    """For each of those leaves, its uplink to each virtual spine."""
    exclusive: bool
    """Whether those links are reserved for this job."""
    circuits: tuple[Circuit, ...] = ()
    """Under `ocs-vclos`, what the uplinks are wired to."""
    rewired: tuple[Circuit, ...] = ()
    """Those of the circuits that must be switched before the job starts."""

    @property
    def width(self) -> int:
        return len(self.uplinks[0])

    @property
    def links(self) -> list[tuple[int, int]]:
        """Each as a leaf and its uplink."""
        pairs = zip(self.leaves, self.uplinks, strict=True)
        return [(leaf, uplink) for leaf, uplinks in pairs for uplink in uplinks]
