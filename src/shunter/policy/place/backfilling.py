"""The default policy's reservation, and the one test of which jobs may run on its nodes."""

from collections.abc import Collection
from functools import cached_property
from math import inf

from shunter.model.job import Config
from shunter.policy import tuning
from shunter.policy.cycle import Cycle
from shunter.policy.order.claims import Option
from shunter.policy.order.turns import Turn, order
from shunter.policy.place.reservation import Reservation
from shunter.policy.place.victims import victims
from shunter.state.capacity import NodeFilter


def reserve(cycle: Cycle, safe_s: float) -> "Backfilling | None":
    """For the first job in turn that has no room, and needs more than the next free device."""
    draft, queue = cycle.draft, cycle.queue

    def is_blocked(options: Collection[Config]) -> bool:
        is_wide = any(each.devices != 1 or draft.capacity.free(each.kind) for each in options)
        return is_wide and not any(map(draft.capacity.find, options))

    full = (each for each in queue.shapes if not (each.is_sample or cycle.has_room(each)))
    shapes = {each for each in full if is_blocked(each.options)}
    for turn in (
        order(cycle, [line for line in queue.lines if line.shape in shapes]) if shapes else ()
    ):
        if is_blocked(offers := turn.claim.options) and not draft.over_quota(turn.state, offers):
            for config, option in offers.items():
                for run in victims(cycle, turn, config, option, by_s=inf):
                    cycle.leaving_s[run] = run.start_s + safe_s
            return Backfilling(cycle, turn, safe_s)
    return None


class Backfilling:
    """Holds nodes for a blocked job, against the jobs that would cost it more than they gain."""

    def __init__(self, cycle: Cycle, turn: Turn, safe_s: float) -> None:
        stays_s = {config: option.stay_s for config, option in turn.claim.options.items()}
        self.reservation = Reservation(turn.state, stays_s, cycle.draft.capacity, cycle)
        self._turn, self._now_s, self._safe_s = turn, cycle.draft.now_s, safe_s

    def confinement(self, turn: Turn, config: Config, option: Option) -> NodeFilter | None:
        """Where a job must stay so as not to delay the reserved one. None is anywhere."""
        held = self._turn
        if turn.state is held.state or held.state.run or turn.precedence > held.precedence:
            return None
        return None if self._allows(turn, option) else self.reservation.beside(config)

    def _allows(self, turn: Turn, option: Option) -> bool:
        held, (start_s, booked, *_) = self._turn, self.reservation.booking
        if not booked:
            return True
        job, gap_s, theirs = turn.state.job, start_s - self._now_s, held.claim.options[booked]
        if (
            job.preemptible
            and self._safe_s <= gap_s
            and held.outranks(theirs, job.priority, option)
        ):
            return True
        if job.time_limit_s:
            is_known = turn.claim.left.is_familiar or turn.is_sample
            surely_s = option.stay_s if is_known else job.time_limit_s - turn.state.served_s
            if surely_s > gap_s and surely_s > self._latest_s - self._now_s:
                return False
        if held.is_overdue:
            return option.high_s <= gap_s
        if option.stay_s <= gap_s or held.state.job.priority > job.priority:
            return option.stay_s <= gap_s
        # One of the two must wait: this job for the gap and the other's run, or that for the rest.
        loss = tuning.BACKFILL_DOUBT * turn.claim.urgency * (gap_s + theirs.stay_s)
        return loss > held.claim.urgency * (option.stay_s - gap_s)

    @cached_property
    def _latest_s(self) -> float:
        """When the time limits of the runs in its way promise it a start."""
        runs = filter(self.reservation.counts_on, self.reservation.booking.leavers)
        return self._now_s + max([run.state.limit_left_s(self._now_s) for run in runs], default=inf)
