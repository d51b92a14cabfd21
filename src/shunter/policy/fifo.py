from collections import defaultdict

from sortedcontainers import SortedDict

from shunter.estimate.estimator import Estimator
from shunter.model.job import Cap
from shunter.model.reasons import Behind
from shunter.policy.base import Policy, start_if_free
from shunter.state.draft import Draft
from shunter.state.entries import JobState
from shunter.state.ledger import Ledger

_Line = tuple[str, str, tuple[Cap, ...]]
"""A partition, a team and some caps."""


class Fifo(Policy):
    """Strict first in, first out: nothing passes the head of its partition.

    That takes the fastest free kind. A head that waits for a quota holds up only its own team,
    and one that waits for a cap only the jobs under the same caps.
    """

    def __init__(self, ledger: Ledger, estimator: Estimator) -> None:
        super().__init__(ledger, estimator)
        self._queues: dict[_Line, SortedDict[int, JobState]] = defaultdict(SortedDict)

    def job_queued(self, state: JobState) -> None:
        self._queues[self._line(state)][state.order] = state

    def job_dequeued(self, state: JobState) -> None:
        del self._queues[line := self._line(state)][state.order]
        if not self._queues[line]:
            del self._queues[line]

    def plan(self, draft: Draft) -> None:
        queues = dict(self._queues)
        while heads := [(queue.peekitem(0), line) for line, queue in queues.items() if queue]:
            (_, head), line = min(heads)
            options = self.fastest_first(head)
            if start_if_free(draft, head, options):
                continue
            if admitted := [each for each in options if not draft.over_quota(head, (each,))]:
                draft.decline(head, admitted[0], draft.capacity.shortage(admitted[0]))
                draft.decline_rest(Behind(head.job.id))
                queues = {other: queue for other, queue in queues.items() if other[0] != line[0]}
            else:
                draft.decline_team(head.job.team, Behind(head.job.id))
                del queues[line]

    def _line(self, state: JobState) -> _Line:
        job, quotas = state.job, self.ledger.quotas
        team = job.team if quotas and quotas.has_teams else ""
        return job.standing.partition, team, state.configs[0].caps
