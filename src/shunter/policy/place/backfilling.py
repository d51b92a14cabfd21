"""The default policy's reservations, and the one test of which jobs may run on their nodes."""

from collections import Counter
from collections.abc import Collection, Iterator
from math import inf

from shunter.model.job import Config
from shunter.policy import tuning
from shunter.policy.cycle import Cycle
from shunter.policy.order.claims import PricedOption
from shunter.policy.order.queue import kinds_of
from shunter.policy.order.turns import Turn, order, victims
from shunter.policy.place.reservation import Reservation, ReservationList


class Backfilling:
    """Holds nodes for blocked jobs, against the jobs that would cost them more than they gain."""

    def __init__(self, cycle: Cycle, safe_s: float) -> None:
        self._cycle, self._now_s, self._safe_s = cycle, cycle.draft.now_s, safe_s
        self._held: list[tuple[Turn, Reservation]] = []
        self._looked_at = -1

    def barring(self, turn: Turn, option: PricedOption) -> ReservationList:
        """Those whose nodes the job must keep off, so as not to delay them."""
        return ReservationList(
            reservation
            for held, reservation in self._held
            if not (turn.state is held.state or held.state.run or turn.precedence > held.precedence)
            and not self._allows(held, reservation, turn, option)
        )

    def reserve(self) -> list[Reservation]:
        """Left until some job could start, and made anew once a reserved job has started."""
        mark = self._cycle.draft.mark()
        is_outdated = not self._held or any(held.state.run for held, _ in self._held)
        if is_outdated and self._looked_at != mark:
            self._held, self._looked_at = [], mark
            for turn in self._blocked():
                self._held.append((turn, self._reservation(turn)))
        return [reservation for _, reservation in self._held]

    def _blocked(self) -> Iterator[Turn]:
        """For each kind, the first job that has no room and needs more than the next free device.

        An overdue one does not count as that first, as it may be waiting for an endless job.
        """
        cycle, draft, capacity = self._cycle, self._cycle.draft, self._cycle.draft.capacity

        def is_wide(options: Collection[Config]) -> bool:
            return any(each.devices != 1 or capacity.free(each.kind) for each in options)

        full = [each for each in cycle.queue.shapes if not (each.is_sample or cycle.has_room(each))]
        if not (shapes := {each for each in full if is_wide(each.options)}):
            return
        groups = [group for group in cycle.queue.groups if group.shape in shapes]
        reserved, settled = Counter[str](), set[str]()
        for turn in order(cycle, groups, lambda group: group.shape in shapes):
            state, offers = turn.state, turn.claim.options
            if settled.issuperset(kinds := kinds_of(offers)):
                continue
            fits = state.run or any(map(capacity.find, offers))
            if fits or not is_wide(offers) or draft.over_quota(state, offers):
                continue
            if all(self.barring(turn, option).want(config) for config, option in offers.items()):
                continue
            yield turn
            reserved.update(kinds)
            settled.update(kind for kind in kinds if reserved[kind] >= tuning.MOST_RESERVATIONS)
            done = settled if turn.is_overdue else settled.union(kinds)
            shapes.difference_update(
                [e for e in shapes if done.issuperset(e.kinds) or e.options == tuple(offers)]
            )
            if not shapes:
                return

    def _reservation(self, turn: Turn) -> Reservation:
        cycle, offers = self._cycle, turn.claim.options
        for config, option in offers.items():
            for run in victims(cycle, turn, config, option, by_s=inf):
                cycle.leaving_s[run] = run.start_s + self._safe_s
        runs_s = {config: option.run_s for config, option in offers.items()}
        return Reservation(turn.state, runs_s, cycle.draft.capacity, cycle)

    def _allows(
        self, held: Turn, reservation: Reservation, turn: Turn, option: PricedOption
    ) -> bool:
        job = turn.state.job
        may_overrun = not held.is_overdue and held.state.job.priority <= job.priority

        def gains(gap_s: float, theirs_s: float) -> bool:
            """Either this job waits for the gap and the other's run, or that one for the rest."""
            loss = tuning.BACKFILL_DOUBT * turn.claim.urgency * (gap_s + theirs_s)
            return may_overrun and loss > held.claim.urgency * (option.run_s - gap_s)

        if not job.time_limit_s and gains(0.0, min(reservation.options.values())):
            return True
        start_s, booked, _, leavers = reservation.booking
        if not booked:
            return True
        is_older = turn.state.waiting_since_s < held.state.waiting_since_s
        if may_overrun and is_older and self._cycle.overdue_at_s(turn.state) < start_s:
            # It would go first in the end, so the devices would have idled for nothing.
            return True
        gap_s, theirs = start_s - self._now_s, held.claim.options[booked]
        can_resume = job.resumes and self._safe_s <= gap_s
        if can_resume and held.outranks(theirs, job.priority, option):
            return True
        if job.time_limit_s:
            is_known = turn.claim.left.is_familiar or turn.is_sample
            surely_s = option.run_s if is_known else job.time_limit_s - turn.state.served_s
            # The time limits of the runs in its way promise the reserved job a start.
            in_way = filter(reservation.counts_on, leavers)
            limits_s = (run.state.limit_left_s(self._now_s) for run in in_way)
            if surely_s > gap_s and surely_s > max(limits_s, default=inf):
                return False
        run_s = option.high_s if held.is_overdue else option.run_s
        return run_s <= gap_s or gains(gap_s, theirs.run_s)
