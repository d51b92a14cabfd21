"""What a round may not do, whatever it would gain: protections, quotas and the reservation."""

from shunter.model.cluster import Slot
from shunter.model.job import Config
from shunter.policy.place.reservation import Reservation
from shunter.policy.queueing import QueueingPolicy
from shunter.policy.rounds.bidders import Bidder
from shunter.state.capacity import NodeFilter
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run


class Rules:
    """For one round. It is made before the round has changed anything."""

    def __init__(self, policy: QueueingPolicy, draft: Draft, bidders: list[Bidder]) -> None:
        self._policy = policy
        self._draft = draft
        self._quotas = policy.ledger.quotas
        runs = [run for each in bidders if (run := each.state.run)]
        self._safe = {run for run in runs if policy.safe_until_s(run) > draft.now_s}
        self._teams_waiting = {each.state.job.team for each in bidders if not each.state.run}
        self._outlasting: set[Run] = set()
        if reservation := self._reservation_over(None):
            start_s = reservation.start_s
            self._outlasting = {run for run in runs if policy.timetable.end_s[run] > start_s}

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
                for at, (config, _) in enumerate(each.menu.ways)
                if at != each.menu.present and not self.within_quota(each.state, config)
            }
            for each in (bidders if self._quotas else ())
        }

    def open_nodes(self, state: JobState, config: Config) -> NodeFilter | None:
        """Where a job may take idle devices."""
        reservation = self._reservation_over(state)
        if reservation and self._outlasts(state, config, reservation):
            return reservation.beside(config)
        return None

    def may_host(self, host: Run, guest: JobState) -> bool:
        """A guest would keep a device that the reserved job is counting on."""
        reservation = self._reservation_over(guest)
        return not (reservation and host not in self._outlasting and reservation.counts_on(host))

    def confirm(self, mark: int) -> bool:
        """Keep the stops since `mark` and the start that ends them, or else undo them all."""
        if self._spares_reservation(mark):
            return True
        self._draft.undo(mark)
        return False

    def _spares_reservation(self, mark: int) -> bool:
        """At the reserved time, it may hold what its victims would have held, and what is spare."""
        *stopped, run = [action.run for action in self._draft.actions[mark:]]
        reservation = self._reservation_over(run.state)
        if not reservation or not self._outlasts(run.state, run.config, reservation):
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

    def _reservation_over(self, state: JobState | None) -> Reservation | None:
        held = self._policy.reservation
        return held if held and held.state is not state and not held.state.run else None

    def _outlasts(self, state: JobState, config: Config, reservation: Reservation) -> bool:
        return self._draft.now_s + self._policy.length_s(state, config) > reservation.start_s
