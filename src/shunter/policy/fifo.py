from collections import defaultdict

from sortedcontainers import SortedDict

from shunter.estimate.estimator import Estimator
from shunter.model.reasons import Behind
from shunter.policy.base import Policy, start_if_free
from shunter.state.draft import Draft
from shunter.state.entries import JobState
from shunter.state.ledger import Ledger


class Fifo(Policy):
    """Strict first in, first out: nothing passes the head, which takes the fastest free kind.

    A head that waits for a quota holds up only its own team.
    """

    def __init__(self, ledger: Ledger, estimator: Estimator) -> None:
        super().__init__(ledger, estimator)
        self._queues: dict[str, SortedDict[int, JobState]] = defaultdict(SortedDict)
        """By team. Without quotas there is just one."""

    def job_queued(self, state: JobState) -> None:
        self._queues[state.job.team if self.ledger.quotas else ""][state.order] = state

    def job_dequeued(self, state: JobState) -> None:
        del self._queues[state.job.team if self.ledger.quotas else ""][state.order]

    def plan(self, draft: Draft) -> None:
        queues = list(self._queues.values())
        while heads := [(queue.peekitem(0), queue) for queue in queues if queue]:
            (_, head), queue = min(heads)
            options = self.fastest_first(head)
            if start_if_free(draft, head, options):
                continue
            if admitted := [each for each in options if not draft.over_quota(head, (each,))]:
                draft.decline(head, admitted[0], draft.capacity.shortage(admitted[0]))
                draft.decline_rest(Behind(head.job.id))
                return
            draft.decline_team(head.job.team, Behind(head.job.id))
            queues = [other for other in queues if other is not queue]
