"""All that decides where a pod fits."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from shunter.formats.kubernetes.constraints import Constraints, Selector
from shunter.formats.kubernetes.dra.claims import ClaimSpec
from shunter.formats.kubernetes.node_index import NodeIndex
from shunter.formats.kubernetes.nodes import is_device
from shunter.formats.kubernetes.pod_affinity import PodRules
from shunter.formats.kubernetes.resources import Amounts, HostPort
from shunter.model.masks import Closure, narrow


@dataclass(frozen=True, slots=True)
class Demand:
    """Alike pods' are equal, and hash alike, though their labels and their claims' names differ."""

    amounts: tuple[tuple[str, int], ...]
    ports: frozenset[HostPort]
    constraints: Constraints
    rules: PodRules | None = None
    volumes: tuple[str, ...] = ()
    """The keys of its volume claims."""
    namespace: str = field(default="", compare=False)
    labels: Mapping[str, str] = field(default_factory=dict, compare=False)
    is_terminating: bool = field(default=False, compare=False)
    claim_keys: tuple[str, ...] = field(default=(), compare=False)
    """Of its resource claims."""

    # `Occupancy.resolve` adds these.
    claims: tuple[ClaimSpec | None, ...] = ()
    """For each key, what is yet to be allocated."""
    near: tuple[Selector, ...] = ()
    """Where its volumes and its allocated devices can be reached."""
    is_particular: bool = False
    """Whether other pods often close nodes to it in ways that the core does not count."""

    # A job's description adds these.
    kind: str | None = None
    """Of the GPUs that its claims are to get. None for any."""
    closed: tuple[Closure, ...] = ()
    """The nodes that are closed to it for now."""

    def amount(self, resource: str) -> int:
        return next((amount for name, amount in self.amounts if name == resource), 0)

    @property
    def devices(self) -> Amounts:
        return {name: amount for name, amount in self.amounts if is_device(name)}

    @property
    def device_count(self) -> int:
        return sum(amount for name, amount in self.amounts if is_device(name))

    def like(self, variant: "Demand") -> "Demand":
        """With what was found for an equal one, and with its own labels and claims."""
        if not self.claims:
            return self
        return replace(self, amounts=variant.amounts, kind=variant.kind, closed=variant.closed)

    def lasting_closures(self, fleet: NodeIndex) -> Iterator[Closure]:
        """The nodes that would be closed to it even if they were idle."""
        yield from fleet.closures(self.constraints)
        yield from map(fleet.unmatched, self.near)
        for name, amount in self.amounts:
            yield fleet.too_small(name, amount)

    def usable_nodes(self, fleet: NodeIndex) -> int:
        """The mask of those that no lasting closure takes from it."""
        return narrow(fleet.everywhere, self.lasting_closures(fleet))[0]
