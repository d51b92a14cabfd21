"""The default policy's reservation, and the one test of which jobs may run on its nodes."""

from collections.abc import Collection
from math import inf

from shunter.model.job import Config
from shunter.policy import tuning
from shunter.policy.cycle import Cycle
from shunter.policy.order.claims import Option
from shunter.policy.order.turns import Turn, order
from shunter.policy.place.reservation import Reservation
from shunter.policy.place.victims import victims


class Backfilling:
    """Holds nodes for a blocked job, against the jobs that would cost it more than they gain."""

    def __init__(self, cycle: Cycle, safe_s: float) -> None:
        self._cycle, self._now_s, self._safe_s = cycle, cycle.draft.now_s, safe_s
        self._held: tuple[Turn, Reservation] | None = None
        self._looked_at = -1

    def barring(self, turn: Turn, option: Option) -> Reservation | None:
        """The reservation, if the job must keep off its nodes so as not to delay it."""
        if not self._held:
            return None
        held, reservation = self._held
        if turn.state is held.state or held.state.run or turn.precedence > held.precedence:
            return None
        return None if self._allows(held, reservation, turn, option) else reservation

    def reserve(self) -> Reservation | None:
        """Left until some job could start, and made anew once its own job has started."""
        mark = self._cycle.draft.mark()
        if self._looked_at != mark and not (self._held and not self._held[0].state.run):
            self._held, self._looked_at = self._first_blocked(), mark
        return self._held[1] if self._held else None

    def _first_blocked(self) -> tuple[Turn, Reservation] | None:
        """The first job in turn that has no room, and needs more than the next free device."""
        cycle, draft, capacity = self._cycle, self._cycle.draft, self._cycle.draft.capacity

        def is_wide(options: Collection[Config]) -> bool:
            return any(each.devices != 1 or capacity.free(each.kind) for each in options)

        full = [each for each in cycle.queue.shapes if not (each.is_sample or cycle.has_room(each))]
        if not (shapes := {each for each in full if is_wide(each.options)}):
            return None
        for turn in order(cycle, [line for line in cycle.queue.lines if line.shape in shapes]):
            state, offers = turn.state, turn.claim.options
            fits = state.run or any(map(capacity.find, offers))
            if is_wide(offers) and not (fits or draft.over_quota(state, offers)):
                for config, option in offers.items():
                    for run in victims(cycle, turn, config, option, by_s=inf):
                        cycle.leaving_s[run] = run.start_s + self._safe_s
                stays_s = {config: option.stay_s for config, option in offers.items()}
                return turn, Reservation(state, stays_s, capacity, cycle)
        return None

    def _allows(self, held: Turn, reservation: Reservation, turn: Turn, option: Option) -> bool:
        job = turn.state.job
        may_overrun = not held.is_overdue and held.state.job.priority <= job.priority

        def gains(gap_s: float, theirs_s: float) -> bool:
            """Either this job waits for the gap and the other's run, or that one for the rest."""
            loss = tuning.BACKFILL_DOUBT * turn.claim.urgency * (gap_s + theirs_s)
            return may_overrun and loss > held.claim.urgency * (option.stay_s - gap_s)

        if not job.time_limit_s and gains(0.0, min(reservation.options.values())):
            return True
        start_s, booked, _, leavers = reservation.booking
        if not booked:
            return True
        gap_s, theirs = start_s - self._now_s, held.claim.options[booked]
        can_resume = job.preemptible and self._safe_s <= gap_s
        if can_resume and held.outranks(theirs, job.priority, option):
            return True
        if job.time_limit_s:
            is_known = turn.claim.left.is_familiar or turn.is_sample
            surely_s = option.stay_s if is_known else job.time_limit_s - turn.state.served_s
            # The time limits of the runs in its way promise the reserved job a start.
            in_way = filter(reservation.counts_on, leavers)
            limits_s = (run.state.limit_left_s(self._now_s) for run in in_way)
            if surely_s > gap_s and surely_s > max(limits_s, default=inf):
                return False
        stay_s = option.high_s if held.is_overdue else option.stay_s
        return stay_s <= gap_s or gains(gap_s, theirs.stay_s)
