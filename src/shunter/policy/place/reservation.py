"""EASY backfilling: one blocked job gets a start time, and others may not delay it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from math import inf

from shunter.model.cluster import Placement
from shunter.model.job import Config
from shunter.policy.base import Options
from shunter.policy.place.timetable import Timetable
from shunter.state.capacity import Capacity, NodeFilter
from shunter.state.entries import JobState, Run
from shunter.state.outlook import Room, first_opening


@dataclass
class Reservation:
    """Worked out only if some other job could start, as it looks through the running jobs."""

    state: JobState
    options: Options
    capacity: Capacity
    timetable: Timetable
    is_firm: bool = False
    """Whether its job is overdue, so that no guess may put it at risk."""

    @cached_property
    def _booking(self) -> tuple[float, str, dict[int, Room]]:
        best: tuple[float, str, dict[int, Room]] = (inf, "", {})
        for config in self.options:
            opening = first_opening(self.capacity, config, self.timetable.soonest_first())
            if opening and (start_s := self.timetable.end_s[opening.leavers[-1]]) < best[0]:
                best = start_s, config.kind, opening.spare
        return best

    @property
    def start_s(self) -> float:
        return self._booking[0]

    def is_within(self, time_s: float) -> bool:
        """Looks no further ahead than that time."""
        end_s = self.timetable.end_s
        for config in self.options:
            soon = takewhile(lambda run: end_s[run] <= time_s, self.timetable.soonest_first())
            if first_opening(self.capacity, config, soon):
                return True
        return False

    def beside(self, config: Config) -> NodeFilter:
        """Lets a job go only where it would still leave the reserved job its room."""
        _, kind, spare = self._booking

        rivals = self.capacity.link_rivals(spare) if len(config.parts) > 1 else ()

        def leaves_room(node: int, devices: int) -> bool:
            if node in rivals:
                return False
            return node not in spare or spare[node].holds(devices * (config.kind == kind), config)

        return leaves_room

    def counts_on(self, run: Run) -> bool:
        """Whether a run is on the reserved nodes, so that its devices are not for others."""
        return any(node in self._booking[2] for node, _ in run.placement)

    def charge(self, config: Config, placement: Placement) -> None:
        """Count in a run that will still be there at the reserved time."""
        _, kind, spare = self._booking
        for node, devices in placement:
            if node in spare:
                spare[node].take(len(devices) * (config.kind == kind), config)
