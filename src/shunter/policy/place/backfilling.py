"""The default policy's reservation, and the one test of which jobs may run on its nodes."""

from functools import cached_property
from math import inf

from shunter.model.job import Config
from shunter.policy import tuning
from shunter.policy.cycle import Cycle
from shunter.policy.order.claims import Offers, Option
from shunter.policy.order.turns import Turn, order
from shunter.policy.place.reservation import Reservation
from shunter.policy.place.victims import victims
from shunter.state.capacity import NodeFilter


def reserve_first(cycle: Cycle, safe_s: float) -> "Backfilling | None":
    """For the first gang in turn that has no room, so that even costlier jobs are weighed."""
    lines = cycle.queue.lines
    blocked = [
        line
        for line in lines
        if line.shape.asked.devices > 1 and not (line.shape.is_sample or cycle.has_room(line.shape))
    ]
    turn = next(order(cycle, blocked)) if blocked else None
    if not turn or any(map(cycle.draft.capacity.find, turn.claim.options)):
        return None
    return reserve(cycle, turn, turn.claim.options, safe_s)


def reserve(cycle: Cycle, turn: Turn, offers: Offers, safe_s: float) -> "Backfilling | None":
    """Only a job that needs more than the next device to come free has any use for it."""
    draft = cycle.draft
    if turn.is_sample or not offers or draft.over_quota(turn.state, offers):
        return None
    if all(each.devices == 1 and not draft.capacity.free(each.kind) for each in offers):
        return None
    for config, option in offers.items():
        for run in victims(cycle, turn, config, option, started_by_s=inf):
            cycle.leaving_s[run] = run.start_s + safe_s
    return Backfilling(cycle, turn, offers, safe_s)


class Backfilling:
    """Holds nodes for a blocked job, against the jobs that would cost it more than they gain."""

    def __init__(self, cycle: Cycle, turn: Turn, offers: Offers, safe_s: float) -> None:
        stays_s = {config: option.stay_s for config, option in offers.items()}
        self.reservation = Reservation(turn.state, stays_s, cycle.draft.capacity, cycle)
        self._turn, self._offers, self._now_s, self._safe_s = (
            turn,
            offers,
            cycle.draft.now_s,
            safe_s,
        )

    def confinement(self, turn: Turn, config: Config, option: Option) -> NodeFilter | None:
        """Where a job must stay so as not to delay the reserved one. None is anywhere."""
        reserved = self._turn.state
        is_free = turn.state is reserved or reserved.run or self._allows(turn, option)
        return None if is_free else self.reservation.beside(config)

    def _allows(self, turn: Turn, option: Option) -> bool:
        held = self._turn
        if turn.precedence > held.precedence:
            return True
        start_s, booked, *_ = self.reservation.booking
        if not booked:
            return True
        job, gap_s, theirs = turn.state.job, start_s - self._now_s, self._offers[booked]
        if (
            job.preemptible
            and self._safe_s <= gap_s
            and held.outranks(theirs, job.priority, option)
        ):
            return True
        if job.time_limit_s and not (turn.claim.left.is_familiar or turn.is_sample):
            surely_s = job.time_limit_s - turn.state.served_s
        else:
            surely_s = option.stay_s
        if surely_s > self._latest_s - self._now_s:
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
