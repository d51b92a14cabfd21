from collections.abc import Iterable

from shunter.estimate.estimator import Estimator
from shunter.policy.base import Holding
from shunter.policy.memory import Memory
from shunter.policy.order.claims import Appraiser
from shunter.policy.order.fairness import Accounts
from shunter.policy.order.owners import owner_of
from shunter.policy.order.queue import WaitingJobs
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger, Listener


class Cache(Listener):
    """The default policy's memory and indexes, which follow the ledger as changes become final.

    A pass only reads them.
    """

    def __init__(
        self, ledger: Ledger, estimator: Estimator, appraiser: Appraiser, accounts: Accounts
    ) -> None:
        self.appraiser, self.accounts, self.memory = appraiser, accounts, Memory()
        self.queue = WaitingJobs(ledger, estimator, appraiser, self.memory)
        self.ledger = ledger
        self._touched: dict[JobState, None] = {}
        self._reported: list[JobState] = []
        self._closed: list[Run] = []
        ledger.listeners.append(self)

    def follow_ledger(self) -> None:
        """A job that was touched only by an undone draft turns out unchanged."""
        if not (self._touched or self._reported):
            return
        memory, queue, now_s = self.memory, self.queue, self.ledger.now_s
        touched, reported, closed = self._touched, self._reported, self._closed
        self._touched, self._reported, self._closed = {}, [], []
        for run in closed:
            if run.state.run is not run:
                self._discharge(run.id)
        for run in [state.run for state in touched if state.run]:
            if not run.launched:
                # Nobody is told of its launch.
                self._touched[run.state] = None
            if run.id not in memory.charges:
                charge = owner_of(run.state), run.config.kind, self.accounts.value(run.config)
                memory.charges[run.id] = charge
                self.accounts.charge(memory, *charge, now_s)
        changed = queue.refile(touched, reported)
        for state in changed:
            if not (state.run or state.runs) and state in queue:
                memory.mix.count(state.configs)
        if queue.resumable and (news := changed + reported):
            patience_s = self.appraiser.round_patience_s
            waits_s = (patience_s(each, queue.claim(each).left) for each in news if each in queue)
            memory.last_round = memory.last_round.hurried(waits_s)

    def recall(self, past: Iterable[Holding]) -> None:
        for owner, config, start_s, end_s in past:
            value = self.accounts.value(config)
            self.accounts.charge(self.memory, owner, config.kind, value, start_s)
            self.accounts.charge(self.memory, owner, config.kind, -value, end_s)

    def restore(self, saved: Memory) -> None:
        """Use that has been recalled stands. Runs and jobs may have gone since the snapshot."""
        recalled = self.memory.usage
        self.memory.become(saved)
        if recalled:
            self.memory.usage, self.memory.holdings, self.memory.charges = recalled, {}, {}
        for run_id in sorted(self.memory.charges.keys() - self.ledger.runs.keys()):
            self._discharge(run_id)
        self.follow_ledger()
        self.queue.forget_the_absent()

    def job_queued(self, state: JobState) -> None:
        self._touched[state] = None

    job_dequeued = job_queued

    def run_opened(self, run: Run) -> None:
        self._touched[run.state] = None

    def run_closed(self, run: Run) -> None:
        self._touched[run.state] = None
        self._closed.append(run)

    def run_reported(self, run: Run) -> None:
        self._reported.append(run.state)

    def _discharge(self, run_id: int) -> None:
        if charge := self.memory.charges.pop(run_id, None):
            self.accounts.charge(self.memory, *charge[:2], -charge[2], self.ledger.now_s)
