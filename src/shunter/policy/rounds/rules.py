"""What a round may not do, whatever it would gain: protections, quotas and the reservation."""

from shunter.model.cluster import Slot
from shunter.model.job import Config
from shunter.policy.order.turns import Turn
from shunter.policy.place.backfilling import Backfilling
from shunter.policy.place.reservation import ReservationList
from shunter.policy.rounds.bidders import Bidder
from shunter.state.capacity import NodeFilter
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run


class Rules:
    """For one round. It is made before the round has changed anything."""

    def __init__(
        self, draft: Draft, bidders: list[Bidder], held: Backfilling, safe_s: float
    ) -> None:
        self._draft, self._held, self._quotas = draft, held, draft.quotas
        self._turns = {each.state: Turn(each.state, each.claim) for each in bidders}
        runs = [run for each in bidders if (run := each.state.run)]
        self._safe = {run for run in runs if run.safe_until_s(safe_s) > draft.now_s}
        self._teams_waiting = {each.state.job.team for each in bidders if not each.state.run}
        self._outlasting = set(runs).difference(*(each.booking.leavers for each in held.reserve()))

    def is_safe(self, run: Run) -> bool:
        return run in self._safe

    def pins(self, run: Run) -> bool:
        """Whether no bidder may have its devices."""
        if run in self._safe:
            return True
        if not self._quotas or self._quotas.is_borrowing(run):
            return False
        # Where its own team might want them, eviction keeps the other teams off.
        return bool(run.partner) or run.state.job.team not in self._teams_waiting

    def within_quota(self, state: JobState, config: Config) -> bool:
        """Once the job has given up what it holds."""
        own = [state.run] if state.run else []
        return not self._quotas or self._quotas.relief(state.job, config, own, []) is not None

    def barred(self, bidders: list[Bidder]) -> dict[Bidder, set[int]]:
        """The ways that a quota closes."""
        return {
            each: {
                at
                for at, (config, _) in enumerate(each.menu.options)
                if at != each.menu.present and not self.within_quota(each.state, config)
            }
            for each in (bidders if self._quotas else ())
        }

    def open_nodes(self, state: JobState, config: Config) -> NodeFilter | None:
        """Where a job may take idle devices."""
        reservation = self._barring(state, config)
        return reservation.beside(config) if reservation else None

    def may_host(self, host: Run, guest: JobState) -> bool:
        """A guest would keep a device that the reserved job is counting on."""
        reservation = None if host in self._outlasting else self._barring(guest, host.config)
        return not (reservation and reservation.counts_on(host))

    def confirm(self, mark: int) -> bool:
        """Keep the stops since `mark` and the start that ends them, or else undo them all."""
        if self._spares_reservation(mark):
            return True
        self._draft.undo(mark)
        return False

    def _barring(self, state: JobState, config: Config) -> ReservationList:
        turn = self._turns[state]
        option = turn.claim.options.get(config) or next(iter(turn.claim.options.values()))
        return self._held.barring(turn, option)

    def _spares_reservation(self, mark: int) -> bool:
        """At the reserved time, it may hold what its victims would have held, and what is spare."""
        *stopped, run = [action.run for action in self._draft.actions[mark:]]
        if not (reservation := self._barring(run.state, run.config)):
            return True
        freed = [
            node
            for each in stopped
            if each in self._outlasting and each.config.kind == run.config.kind
            for node, devices in each.placement
            for _ in devices
        ]
        extra = [Slot(node, devices[freed.count(node) :]) for node, devices in run.placement]
        extra = [slot for slot in extra if slot.devices]
        leaves_room = reservation.beside(run.config)
        if not all(leaves_room(node, len(devices)) for node, devices in extra):
            return False
        reservation.charge(run.config, tuple(extra))
        self._outlasting.add(run)
        return True
