"""EASY backfilling: one blocked job gets a start time and nodes, which others must leave it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import NamedTuple, Protocol

from shunter.model.cluster import Placement
from shunter.model.job import Config
from shunter.state.capacity import Capacity, NodeFilter
from shunter.state.entries import JobState, Run
from shunter.state.outlook import Room, first_opening


class Ends(Protocol):
    """When each run should leave its devices."""

    @property
    def end_s(self) -> Mapping[Run, float]: ...

    def soonest_first(self) -> Iterator[Run]: ...


class Booking(NamedTuple):
    """When and where a reserved job should start."""

    start_s: float
    config: Config | None
    spare: dict[int, Room]
    """Its nodes, and what it would leave over on each."""
    leavers: list[Run]


@dataclass
class Reservation:
    """A blocked job's hold on nodes.

    It is worked out only if some other job could start, as it looks through the running jobs.
    """

    state: JobState
    options: Mapping[Config, float]
    """Each with a time that counts against it, beside how soon it is free."""
    capacity: Capacity
    ends: Ends

    @cached_property
    def booking(self) -> Booking:
        best, least_s = Booking(inf, None, {}, []), inf
        for config, against_s in self.options.items():
            if opening := first_opening(self.capacity, config, self.ends.soonest_first()):
                start_s = self.ends.end_s[opening.leavers[-1]]
                if start_s + against_s < least_s:
                    best = Booking(start_s, config, opening.spare, opening.leavers)
                    least_s = start_s + against_s
        return best

    @property
    def start_s(self) -> float:
        return self.booking.start_s

    def beside(self, config: Config) -> NodeFilter:
        """Lets a job go only where it would still leave the reserved job its room."""
        spare, competes = self.booking.spare, self.competes(config)
        rivals = self.capacity.link_rivals(spare) if len(config.parts) > 1 else ()

        def leaves_room(node: int, devices: int) -> bool:
            if node in rivals:
                return False
            return node not in spare or spare[node].holds(devices * competes, config)

        return leaves_room

    def counts_on(self, run: Run) -> bool:
        """Whether a run is on the reserved nodes, so that its devices are not for others."""
        return any(node in self.booking.spare for node, _ in run.placement)

    def charge(self, config: Config, placement: Placement) -> None:
        """Count in a run that will still be there at the reserved time."""
        for node, devices in placement:
            if room := self.booking.spare.get(node):
                room.take(len(devices) * self.competes(config), config)

    def competes(self, config: Config) -> bool:
        return self.booking.config is not None and self.booking.config.kind == config.kind


class ReservationList(list[Reservation]):
    """Several reservations that one job must respect, in their order."""

    def want(self, config: Config) -> Reservation | None:
        return next((each for each in self if each.competes(config)), None)

    def beside(self, config: Config) -> NodeFilter:
        first, *rest = filters = [each.beside(config) for each in self]
        return (lambda node, count: all(each(node, count) for each in filters)) if rest else first

    def counts_on(self, run: Run) -> bool:
        return any(each.counts_on(run) for each in self)

    def charge(self, config: Config, placement: Placement) -> None:
        for each in self:
            each.charge(config, placement)
