"""AlloX (Le, Sun, Chowdhury and Liu, EuroSys 2020): its online loop and its placer."""

from collections import defaultdict
from dataclasses import replace
from math import ceil, inf

from sortedcontainers import SortedList

from shunter.estimate.estimator import Estimator
from shunter.model.job import Config
from shunter.model.reasons import WaitingForFaster
from shunter.policy.indexes import BacklogGroup
from shunter.policy.match.matcher import Matcher, Matching, is_matched
from shunter.policy.order.owners import Owner, owner_of
from shunter.policy.queueing import QueueingPolicy
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger

_Entry = tuple[int, int, JobState, float]

_UNKNOWN_HOLD_UP_S = 3600.0


class SamplingPolicy(QueueingPolicy):
    """The base of AlloX and its rivals, which sample speeds and count what each owner holds."""

    def __init__(self, ledger: Ledger, estimator: Estimator) -> None:
        super().__init__(ledger, estimator)
        self.held: dict[Owner, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        """The sum of `charges` over each owner's runs."""
        self._charged: dict[int, dict[str, float]] = {}
        self._cpu_milli = sum(node.cpu_milli for node in ledger.cluster.nodes) or 1
        self._memory_mib = sum(node.memory_mib for node in ledger.cluster.nodes) or 1
        self._wanted: dict[Config, SortedList[_Entry]] = {}
        self._entries: dict[JobState, list[tuple[Config, _Entry]]] = {}

    def charges(self, run: Run) -> dict[str, float]:
        """What a run counts for, by resource."""
        return self.shares(run.config)

    def shares(self, config: Config) -> dict[str, float]:
        """Its fraction of each resource, as dominant resource fairness counts it."""
        found = {config.kind: config.size / self.ledger.cluster.devices.get(config.kind, 1)}
        if config.cpu_milli or config.memory_mib:
            found["host cpus"] = len(config.parts) * config.cpu_milli / self._cpu_milli
            found["host memory"] = len(config.parts) * config.memory_mib / self._memory_mib
        return found

    def start_samples(self, draft: Draft) -> None:
        """They have first claim on free devices, after higher priorities and a reserved gang.

        Call it while the policy still has the reservation of its last pass.
        """
        if not self._wanted:
            return
        held, groups = self.reservation, self.backlog.groups()
        if draft.quotas:
            groups = (each for each in groups if not draft.over_quota(each.oldest, each.options))
        priority = max((group.priority for group in groups), default=-inf)
        # A fresh copy, as the runs have changed. Only a gang needs devices kept for it.
        is_gang = held and held.state.configs[0].devices > 1
        keeps = held and is_gang and held.state.job.id in self.ledger.waiting
        reserved = replace(held) if held and keeps else None
        for config, entries in list(self._wanted.items()):
            passed = 0
            while passed < len(entries) and draft.capacity.find(config):
                _, _, state, fraction = entries[passed]
                if draft.over_quota(state, (config,)):
                    passed += 1
                    continue
                end_s = draft.now_s + fraction * self.stay_s(state, config)
                beside = reserved if reserved and reserved.state is not state else None
                beside = beside if beside and end_s > beside.start_s else None
                placement = draft.capacity.find(
                    config.off(draft.barred(state)), beside.beside(config) if beside else None
                )
                if state.job.priority < priority or not placement:
                    break
                if beside:
                    beside.charge(config, placement)
                draft.start(state, config, placement, fraction)

    def job_queued(self, state: JobState) -> None:
        for config in state.configs if state.job.sample_kinds else ():
            if fraction := self.estimator.next_sample(state.job, config.kind):
                entry = (-state.job.priority, state.order, state, fraction)
                self._wanted.setdefault(config, SortedList()).add(entry)
                self._entries.setdefault(state, []).append((config, entry))

    def job_dequeued(self, state: JobState) -> None:
        for config, entry in self._entries.pop(state, ()):
            self._wanted[config].remove(entry)
            if not self._wanted[config]:
                del self._wanted[config]

    def run_opened(self, run: Run) -> None:
        self._charged[run.id] = self.charges(run)
        self._add(run, self._charged[run.id], 1)

    def run_closed(self, run: Run) -> None:
        self._add(run, self._charged.pop(run.id), -1)

    def _add(self, run: Run, charges: dict[str, float], sign: int) -> None:
        held = self.held[owner_of(run.state)]
        for resource, charge in charges.items():
            # Rounded, so that owners who hold the same still tie after many starts and ends.
            held[resource] = round(held[resource] + sign * round(charge, 9), 9)


class Allox(SamplingPolicy):
    """Matches one-device jobs to kinds, for the users with the least progress first."""

    def __init__(self, ledger: Ledger, estimator: Estimator) -> None:
        super().__init__(ledger, estimator)
        self._matcher = Matcher(self, self.timetable)
        self._withheld_s: dict[str, float] = {}
        self._idle_on_purpose = False

    def plan(self, draft: Draft) -> None:
        self.start_samples(draft)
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
        return self.held[groups[0].owner]["progress"], oldest

    def charges(self, run: Run) -> dict[str, float]:
        """Its dominant share in its fastest configuration, times the fraction of that speed."""
        job, fastest = run.state.job, self.fastest_first(run.state)[0]
        share = max(self.shares(fastest).values())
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
        run_s = self.stay_s(reserved.state, next(iter(reserved.options)))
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
