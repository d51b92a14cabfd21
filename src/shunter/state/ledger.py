from collections.abc import Callable

from shunter.model.cluster import Cluster, Placement
from shunter.model.fabric import Placing, Route, Routing
from shunter.model.job import WHOLE
from shunter.model.teams import Teams
from shunter.state.capacity import Capacity
from shunter.state.entries import JobState, Run
from shunter.state.network.blind_capacity import BlindCapacity
from shunter.state.network.fabric_capacity import FabricCapacity
from shunter.state.quotas import Quotas
from shunter.state.site_reservations import SiteReservations


class Listener:
    """Hears of each change as it is drafted or undone, to keep an index of its own."""

    def job_queued(self, state: JobState) -> None: ...

    def job_dequeued(self, state: JobState) -> None: ...

    def run_opened(self, run: Run) -> None: ...

    def run_closed(self, run: Run) -> None: ...

    def run_reported(self, run: Run) -> None:
        """Its progress has changed the estimates."""

    def limit_changed(self, run: Run) -> None:
        self.run_reported(run)


def _capacity(cluster: Cluster, routing: Routing, placing: Placing) -> Capacity:
    if not (fabric := cluster.fabric):
        return Capacity(cluster)
    is_blind = placing is Placing.BLIND and not fabric.reserves(routing)
    return (BlindCapacity if is_blind else FabricCapacity)(cluster, fabric, routing)


class Ledger:
    """Which jobs exist, which of them wait, and which runs hold devices.

    This is the planned state: a stopped run is closed at once, though it may be slow to leave.
    """

    def __init__(
        self,
        cluster: Cluster,
        routing: Routing,
        teams: Teams | None = None,
        placing: Placing = Placing.LEAVES,
        has_caps: bool = False,
    ) -> None:
        self.cluster = cluster
        is_limited = teams or has_caps or cluster.rules.has_caps
        self.quotas = Quotas(teams or Teams(), cluster) if is_limited else None
        self.reservations = SiteReservations(cluster.rules) if cluster.rules.reservations else None
        self.capacity = _capacity(cluster, routing, placing)
        self.router: Callable[[Run], Route | None] = lambda run: self.capacity.route(run.placement)
        """Plans the paths of a run that is about to start."""
        self.now_s = 0.0
        self.jobs: dict[str, JobState] = {}
        self.waiting: dict[str, JobState] = {}
        self.runs: dict[int, Run] = {}
        self.next_run_id = 1
        self.listeners: list[Listener] = []
        self._packable_on: dict[Placement, Run] = {}

    def enqueue(self, state: JobState) -> None:
        self.waiting[state.job.id] = state
        for listener in self.listeners:
            listener.job_queued(state)

    def dequeue(self, state: JobState) -> None:
        del self.waiting[state.job.id]
        for listener in self.listeners:
            listener.job_dequeued(state)

    def open(self, run: Run) -> None:
        self.capacity.take(run.config, run.placement, run.route)
        self.runs[run.id] = run.state.run = run
        if self.quotas:
            self.quotas.book(run, 1)
        if run.state.job.pack_kinds and run.config.share == WHOLE:
            first = self._packable_on.setdefault(run.placement, run)
            if first is not run:
                first.partner, run.partner = run, first
        for listener in self.listeners:
            listener.run_opened(run)

    def close(self, run: Run) -> None:
        self.capacity.give_back(run.config, run.placement, run.route)
        del self.runs[run.id]
        state = run.state
        if run.launched:
            state.waiting_since_s = now_s = self.now_s
            if run.keeps_work:
                state.served_s, state.served_on = state.served_by(now_s), state.served_on_by(now_s)
        state.run = None
        if self.quotas:
            self.quotas.book(run, -1)
        if partner := run.partner:
            self._packable_on[run.placement] = partner
            run.partner = partner.partner = None
        elif state.job.pack_kinds:
            self._packable_on.pop(run.placement, None)
        for listener in self.listeners:
            listener.run_closed(run)
