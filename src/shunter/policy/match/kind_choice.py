"""Which kind a job that can never move should take, and whether it should wait for a faster one."""

from math import inf

from shunter.model.job import Config
from shunter.model.reasons import WaitingForFaster
from shunter.policy.base import Options
from shunter.policy.match.matcher import Matcher, is_matched
from shunter.policy.order.backlog import Lane
from shunter.policy.place.reservation import Reservation
from shunter.policy.queueing import QueueingPolicy
from shunter.state.draft import Draft
from shunter.state.entries import JobState

_ALIKE = 1.02


class KindChoice:
    """AlloX's matching assigns kinds to one-device jobs. The queue's order says who starts."""

    def __init__(self, policy: QueueingPolicy) -> None:
        self._policy = policy
        self._matcher = Matcher(policy, policy.timetable)
        self._matched: dict[Lane, list[tuple[JobState, Config]]] | None = None
        self._until_s = inf
        self._openings_s: dict[Config, float] = {}

    def begin_pass(self) -> None:
        self._matched, self._openings_s = None, {}

    def is_indifferent(self, state: JobState, options: Options) -> bool:
        total_s, job = self._policy.estimator.total_s, state.job
        return total_s(job, options[-1].kind) <= _ALIKE * total_s(job, options[0].kind)

    def choose(
        self, draft: Draft, lane: Lane, head: JobState, options: Options
    ) -> tuple[JobState, Options]:
        """The lane's job to try, and where. No options mean that the lane waits on purpose."""
        policy = self._policy
        startable = [config for config in options if policy.may_start(head, config)]
        if not startable:
            return head, options
        if planned := [pair for pair in self._plan_for(lane) if not pair[0].run]:
            for state, config in planned:
                if policy.may_start(state, config):
                    return state, (config,)
            # Idle devices that it may not take were no part of the matching.
            if not any(draft.capacity.free(config.kind) for _, config in planned):
                for state, config in planned:
                    draft.decline(state, config, WaitingForFaster(config.kind))
                draft.wake_at(self._until_s)
                return head, ()
        best = options[0]
        if best.kind != startable[0].kind and self._should_wait(draft, head, best, startable[0]):
            draft.decline(head, best, WaitingForFaster(best.kind))
            return head, ()
        return head, options

    def _plan_for(self, lane: Lane) -> list[tuple[JobState, Config]]:
        if not is_matched(lane):
            return []
        if self._matched is None:
            backlog, self._matched = self._policy.backlog, {}
            lanes = [each for each in backlog.lanes() if each.priority >= lane.priority]
            matching = self._matcher.match([e for e in lanes if is_matched(e)], {})
            self._until_s = matching.until_s
            for state, config in matching.now + matching.later:
                if config in (own := backlog.lane_of(state)).options:
                    self._matched.setdefault(own, []).append((state, config))
        return self._matched.get(lane, [])

    def _should_wait(self, draft: Draft, state: JobState, best: Config, free: Config) -> bool:
        """The matching's trade for one job alone: its wait and the queue's, against its gain."""
        policy, ledger = self._policy, self._policy.ledger
        own_s = policy.stay_s(state, best)
        gain_s = policy.stay_s(state, free) - own_s
        others_s = max(policy.backlog.work_s - own_s * best.size, 0.0)
        queue_s = others_s / ledger.cluster.devices[best.kind]
        # Forecasts can slip for ever, so it never waits for longer than it would gain.
        give_up_s = state.waiting_since_s + gain_s
        if queue_s >= gain_s or draft.now_s >= give_up_s or draft.capacity.find(best):
            return False
        if best not in self._openings_s:
            booking = Reservation(state, (best,), draft.capacity, policy.timetable)
            self._openings_s[best] = booking.start_s
        if self._openings_s[best] - draft.now_s + queue_s >= gain_s:
            return False
        draft.wake_at(min(self._openings_s[best], give_up_s))
        return True
