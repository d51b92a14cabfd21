"""Jobs filed by their claims, as of the last commit. A draft never changes it."""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf
from operator import attrgetter
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from shunter.estimate.estimator import Estimator
from shunter.model.job import Config
from shunter.policy import tuning
from shunter.policy.base import Options
from shunter.policy.memory import Memory
from shunter.policy.order.claims import Appraiser, Claim
from shunter.policy.order.owners import Owner, owner_of
from shunter.policy.rounds.bidders import is_movable
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger

Kinds = tuple[str, ...]

_ORDER = attrgetter("order")
_Index = dict[Any, list[Any]]


class AlikeJobs:
    """Waiting jobs that nothing tells apart, oldest first, or else a single job."""

    __slots__ = ("claim", "filed", "jobs", "key", "run", "work_s")
    claim: Claim

    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.jobs: list[JobState] = []
        self.filed: list[tuple[_Index, Hashable, Any]] = []
        """Its entries in the indexes."""
        self.run: Run | None = None
        """The one that those hold. A site may tell of a run anew, under the same key."""
        self.work_s = 0
        """That of each of its jobs, if they wait. Whole seconds, so that sums do not drift."""


@dataclass(frozen=True, eq=False)
class RoomNeeded:
    """What decides whether a job has room. Equal ones are one object, which is quick to look up."""

    options: Options
    asked: Config
    is_sample: bool
    kinds: Kinds


class JobGroup(NamedTuple):
    """One owner's waiting jobs of one priority and shape."""

    priority: int
    owner: Owner
    shape: RoomNeeded


class WaitingJobs:
    """The default policy's indexes of waiting and running jobs."""

    def __init__(
        self, ledger: Ledger, estimator: Estimator, appraiser: Appraiser, memory: Memory
    ) -> None:
        self.groups: dict[JobGroup, list[tuple[float, int, AlikeJobs]]] = {}
        """Each with the costliest first."""
        self.by_wait: dict[tuple[int, Owner], list[tuple[float, int, AlikeJobs]]] = {}
        """By priority and owner, with the longest wait first."""
        self.resumable: dict[tuple[int, str], list[tuple[float, int, Run]]] = {}
        """Runs by priority and kind, with the cheapest to stop first."""
        self.by_end: dict[None, list[tuple[float, int, Run]]] = {}
        self.shapes: dict[RoomNeeded, list[tuple[int, AlikeJobs]]] = {}
        self.choosers: dict[None, list[tuple[int, AlikeJobs]]] = {}
        """Those to which a round could give another kind, size or partner."""
        self.packers: dict[bool, list[tuple[int, float, int, AlikeJobs]]] = {}
        """Those that may share a device outside rounds, by whether they run."""
        self.work_s = 0
        """In device-seconds on each job's fastest kind."""
        self._scripts: dict[Hashable, list[tuple[int, AlikeJobs]]] = {}
        self._by_length: dict[None, list[tuple[float, int, AlikeJobs]]] = {}
        self._by_key: dict[Hashable, AlikeJobs] = {}
        self._alike_of: dict[JobState, AlikeJobs] = {}
        self._reviews: list[tuple[float, int, int, AlikeJobs, Claim]] = []
        self._ties = count()
        self._shapes: WeakValueDictionary[Hashable, RoomNeeded] = WeakValueDictionary()
        self._ledger, self._estimator, self._appraiser = ledger, estimator, appraiser
        self._memory = memory

    def __contains__(self, state: JobState) -> bool:
        return state in self._alike_of

    def alike(self, state: JobState) -> AlikeJobs:
        return self._alike_of[state]

    def claim(self, state: JobState) -> Claim:
        return self._alike_of[state].claim

    def fresh_claim(self, state: JobState) -> Claim:
        memory, now_s = self._memory, self._ledger.now_s
        left = self._estimator.time_left(state, now_s)
        owed_s = memory.owed_until_s.get(state.job.id, 0.0)
        return self._appraiser.claim(state, left, now_s, memory.horizon_s, owed_s)

    @property
    def next_review_s(self) -> float:
        reviews = self._reviews
        while reviews and not _is_current(reviews[0]):
            heappop(reviews)
        return reviews[0][0] if reviews else inf

    def refile(self, states: Iterable[JobState], stale: Iterable[JobState] = ()) -> list[JobState]:
        """Follow the ledger for these jobs, and give those that turn out to have changed."""
        changed, remembered = [], self._memory.claims
        due = {self._alike_of[each]: True for each in stale if each in self._alike_of}
        for state in stale:
            if state.job.name:
                due |= {alike: True for _, alike in self._scripts.get(_script(state), ())}
        for state in states:
            key, old = self._key(state), self._alike_of.get(state)
            if (old.key if old else None) == key and not (old and old.run is not state.run):
                continue
            if old:
                if old.jobs[0] is state:
                    due[old] = True
                old.jobs.remove(state)
                del self._alike_of[state]
                self.work_s -= old.work_s
            if key is None:
                due |= {alike: True for _, alike in self._scripts.get(_script(state), ())}
                changed.append(state)
                continue
            if not (new := self._by_key.get(key)):
                new = self._by_key[key] = AlikeJobs(key)
                due[new] = key not in remembered
            insort(new.jobs, state, key=_ORDER)
            self._alike_of[state] = new
            self.work_s += new.work_s
            if new.jobs[0] is state:
                due.setdefault(new, True)
            if due.get(new, True):
                changed.append(state)
        self._appraise(due)
        return changed

    def review(self) -> None:
        """Work out anew the claims that time has outdated."""
        due: dict[AlikeJobs, bool] = {}
        while self.next_review_s <= self._ledger.now_s and len(due) < tuning.MOST_REVIEWED:
            due[heappop(self._reviews)[3]] = True
        self._appraise(due)
        if len(self._reviews) > 4 * len(self._by_key) + 64:
            self._reviews = list(filter(_is_current, self._reviews))
            heapify(self._reviews)

    def forget_the_absent(self) -> None:
        claims = self._memory.claims
        for key in claims.keys() - self._by_key.keys():
            del claims[key]

    def _key(self, state: JobState) -> Hashable:
        job, run = state.job, state.run
        if run:
            return run.id, run.launched, run.config
        if self._ledger.waiting.get(job.id) is not state:
            return None
        if state.runs or job.sample_kinds or self._estimator.is_measured(state):
            return job, state.runs, state.done
        asked = (
            job.team,
            job.priority,
            job.time_limit_s,
            job.batch_size,
            job.pack_kinds,
            job.variant,
            job.endless,
        )
        return _script(state), job.model, asked, job.preemptible, job.may_preempt, state.configs

    def _appraise(self, due: dict[AlikeJobs, bool]) -> None:
        """False marks those whose claim is remembered from before a restore."""
        if not due:
            return
        memory = self._memory
        for alike in due:
            self._unfile(alike)
            if not alike.jobs:
                del self._by_key[alike.key]
                memory.claims.pop(alike.key, None)
        unfiled = [alike for alike in due if alike.jobs]
        if self._appraiser.objective.has_horizon and any(due.values()):
            horizon_s = self._appraiser.objective.horizon_s(self._sizes_and_times(unfiled))
            if not 0.9 < horizon_s / memory.horizon_s < 1.1:
                memory.horizon_s, unfiled = max(horizon_s, 1.0), list(self._by_key.values())
                due = dict.fromkeys(unfiled, True)
                for alike in unfiled:
                    self._unfile(alike)
        for alike in unfiled:
            if due[alike]:
                memory.claims[alike.key] = alike.claim = self.fresh_claim(alike.jobs[0])
            else:
                alike.claim = memory.claims[alike.key]
            self._file(alike)

    def _sizes_and_times(self, unfiled: list[AlikeJobs]) -> Iterator[tuple[float, float]]:
        """The filed jobs that wait count as one, so that a long queue costs no more."""
        now_s = self._ledger.now_s
        for alike in unfiled:
            left = self._estimator.time_left(state := alike.jobs[0], now_s)
            yield len(alike.jobs) * state.configs[0].size, left.mean_s
        for *_, run in self.by_end.get(None, ()):
            claim = self.claim(run.state)
            yield run.state.configs[0].size, max(claim.left.mean_s - now_s + claim.made_s, 0.0)
        if self._by_length and (longest_s := self._by_length[None][-1][0]):
            yield self.work_s / longest_s, longest_s

    def _file(self, alike: AlikeJobs) -> None:
        state, claim = alike.jobs[0], alike.claim
        job, order, filed = state.job, state.order, alike.filed
        alike.run = state.run
        if run := state.run:
            option = claim.options[run.config]
            filed.append((self.by_end, None, (claim.made_s + option.run_s, run.id, run)))
            if job.preemptible:
                level = job.priority, run.config.kind
                filed.append((self.resumable, level, (option.cost, -run.id, run)))
        else:
            owner, asked = owner_of(state), state.configs[0]
            same = not job.elastic and len(claim.options) == len(state.configs)
            shape = self._shape(state.configs if same else tuple(claim.options), asked, False)
            group = JobGroup(job.priority, owner, shape)
            filed.append((self.groups, group, (-claim.cost, order, alike)))
            filed.append((self.shapes, shape, (order, alike)))
            if claim.samples:
                # A sample is a job that ends at once.
                group = JobGroup(
                    job.priority, owner, self._shape(tuple(claim.samples), asked, True)
                )
                filed.append((self.groups, group, (-inf, order, alike)))
                filed.append((self.shapes, group.shape, (order, alike)))
            wait = state.waiting_since_s, order, alike
            filed.append((self.by_wait, (job.priority, owner), wait))
            if not (state.runs or claim.samples):
                filed.append((self._scripts, _script(state), (order, alike)))
            if self._appraiser.objective.has_horizon:
                filed.append((self._by_length, None, (claim.left.mean_s, order, alike)))
            alike.work_s = round(asked.size * claim.left.mean_s)
            self.work_s += alike.work_s * len(alike.jobs)
        packs = job.pack_kinds and self._estimator.settings.packing
        if self._appraiser.moves(state):
            has_choice = len(state.configs) > 1 or packs or self._appraiser.resizes(state)
            if has_choice and is_movable(state):
                filed.append((self.choosers, None, (order, alike)))
        elif packs:
            filed.append((self.packers, bool(run), (-job.priority, -claim.cost, order, alike)))
        for index, place, entry in filed:
            insort(index.setdefault(place, []), entry)
        heappush(self._reviews, (claim.review_s, order, next(self._ties), alike, claim))

    def _shape(self, options: Options, asked: Config, is_sample: bool) -> RoomNeeded:
        key = options, asked, is_sample
        shapes = self._shapes
        return shapes.get(key) or shapes.setdefault(key, RoomNeeded(*key, kinds_of(options)))

    def _unfile(self, alike: AlikeJobs) -> None:
        for index, place, entry in alike.filed:
            entries = index[place]
            del entries[bisect_left(entries, entry[:-1])]
            if not entries:
                del index[place]
        self.work_s -= alike.work_s * len(alike.jobs)
        alike.filed, alike.work_s = [], 0


def kinds_of(options: Iterable[Config]) -> Kinds:
    return tuple(sorted({config.kind for config in options}))


def _is_current(review: tuple[float, int, int, AlikeJobs, Claim]) -> bool:
    return bool(review[3].jobs) and review[3].claim is review[4]


def _script(state: JobState) -> Hashable:
    """What its forecast learns from first."""
    job = state.job
    return job.user, job.name or (job.time_limit_s, job.configs[0].parts)
