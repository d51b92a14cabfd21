"""AlloX (Le, Sun, Chowdhury and Liu, EuroSys 2020): its online loop and its placer."""

from math import ceil, inf

from shunter.estimate.estimator import Estimator
from shunter.model.reasons import WaitingForFaster
from shunter.policy.match.matcher import Matcher, Matching, is_matched
from shunter.policy.match.sampler import Sampler
from shunter.policy.order.backlog import BacklogGroup, Owner
from shunter.policy.order.shares import Holdings, resource_shares
from shunter.policy.queueing import QueueingPolicy
from shunter.state.draft import Draft
from shunter.state.entries import Run
from shunter.state.ledger import Ledger

_UNKNOWN_HOLD_UP_S = 3600.0


class Allox(QueueingPolicy):
    def __init__(self, ledger: Ledger, estimator: Estimator) -> None:
        super().__init__(ledger, estimator)
        self._sampler = Sampler(self)
        self._matcher = Matcher(self, self.timetable)
        self._withheld_s: dict[str, float] = {}
        self._idle_on_purpose = False
        self._shares = resource_shares(ledger)
        self._progress = Holdings(ledger, self._progress_of)

    def plan(self, draft: Draft) -> None:
        self._sampler.start_samples(draft)
        self.reservation, self._withheld_s = None, {}
        parked: set[BacklogGroup] = set()
        while self.anything_could_start(draft) and self.start_one(draft, parked):
            pass

    def start_one(self, draft: Draft, parked: set[BacklogGroup]) -> bool:
        """Serve the users with the least progress, and twice as many while nothing starts."""
        levels: dict[int, dict[Owner, list[BacklogGroup]]] = {}
        for group in self.backlog.groups():
            levels.setdefault(group.priority, {}).setdefault(group.owner, []).append(group)
        for priority in sorted(levels, reverse=True):
            users = sorted(levels[priority].values(), key=self._least_progress)
            count = first = ceil(self.settings.alpha * len(users) - 1e-9) or 1
            self._idle_on_purpose = False
            while True:
                groups = [group for user in users[:count] for group in user if group not in parked]
                if self._serve(draft, groups, parked):
                    return True
                if count >= len(users):
                    break
                if count == first and 2 * count < len(users) and self._idle_on_purpose:
                    self._park_if_fruitless(draft, users, parked)
                count *= 2
        return False

    def _park_if_fruitless(
        self, draft: Draft, users: list[list[BacklogGroup]], parked: set[BacklogGroup]
    ) -> None:
        """If everyone's jobs together leave the idle devices idle, so will any few users' jobs."""
        groups = [group for user in users for group in user if group not in parked]
        singles = self._singles_with_a_choice(groups)
        if singles and not (matching := self._matcher.match(singles, self._withheld_s)).now:
            self._wait_for_faster(draft, matching)
            parked.update(singles)

    def _least_progress(self, groups: list[BacklogGroup]) -> tuple[float, int]:
        oldest = min([group.by_age[0][0] for group in groups])
        return self._progress.held(groups[0].owner, "progress"), oldest

    def _progress_of(self, run: Run) -> dict[str, float]:
        """Its dominant share in its fastest configuration, times the fraction of that speed."""
        job, fastest = run.state.job, self.fastest_first(run.state)[0]
        share = max(self._shares(fastest).values())
        if fastest.kind != run.config.kind:
            total_s = self.estimator.total_s
            share *= total_s(job, fastest.kind) / total_s(job, run.config.kind)
        return {"progress": share}

    def _serve(self, draft: Draft, groups: list[BacklogGroup], parked: set[BacklogGroup]) -> bool:
        """Shortest first. With no choice of kind, that is what the matching would say."""
        groups.sort(key=lambda group: group.by_length[0][:2])
        singles = self._singles_with_a_choice(groups)
        for group in groups:
            if singles and group is singles[0] and self._start_matched(draft, singles, parked):
                return True
            if group not in singles and self._start_shortest(draft, group, parked):
                return True
        return False

    def _start_shortest(self, draft: Draft, group: BacklogGroup, parked: set[BacklogGroup]) -> bool:
        # The paper has no gangs. Here one waits for enough devices of its best kind.
        options = group.options[:1] if group.options[0].devices > 1 else group.options
        if self.try_start(draft, group.shortest, options):
            return True
        parked.add(group)
        return False

    def _start_matched(
        self, draft: Draft, groups: list[BacklogGroup], parked: set[BacklogGroup]
    ) -> bool:
        open_kinds, fitting = set[str](), []
        for group in groups:
            kinds = [
                config.kind for config in group.options if self.may_start(group.shortest, config)
            ]
            open_kinds.update(kinds)
            if kinds:
                fitting.append(group)
            elif self._start_shortest(draft, group, parked):
                return True
        groups = fitting
        for kind in self.ledger.cluster.devices if groups and self.reservation else ():
            if kind not in open_kinds and draft.capacity.free(kind):
                self._withheld_s[kind] = self._held_up_s()
        while groups:
            matching = self._matcher.match(groups, self._withheld_s)
            if not matching.now:
                self._wait_for_faster(draft, matching)
                break
            if any(self.try_start(draft, state, (config,)) for state, config in matching.now):
                return True
            # What could not be placed goes back to matching, with those devices taken as busy.
            self._withheld_s |= {config.kind: self._held_up_s() for _, config in matching.now}
        return False

    def _held_up_s(self) -> float:
        """How long idle devices that a job may not take will stay out of its reach."""
        reserved = self.reservation
        if not reserved or reserved.start_s == inf:
            return _UNKNOWN_HOLD_UP_S
        run_s = self.run_s(reserved.state, next(iter(reserved.options)))
        return reserved.start_s - self.ledger.now_s + run_s

    def _wait_for_faster(self, draft: Draft, matching: Matching) -> None:
        self._idle_on_purpose = True
        for state, config in matching.later:
            draft.decline(state, config, WaitingForFaster(config.kind))
        # If the awaited run overstays, the idle device may become the better choice.
        draft.wake_at(matching.until_s)

    def _singles_with_a_choice(self, groups: list[BacklogGroup]) -> list[BacklogGroup]:
        singles = [group for group in groups if is_matched(group.options)]
        return singles if any(len(group.options) > 1 for group in singles) else []
