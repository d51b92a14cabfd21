"""A gang that is short of pods is completed or rolled back."""

import time
from collections import defaultdict
from functools import partial

from shunter.backends.base import Exit
from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.client.api import back_off_s
from shunter.backends.kubernetes.client.writes import WriteFailure, Writes
from shunter.backends.kubernetes.explainer import Explainer
from shunter.backends.kubernetes.pod_view import Pod
from shunter.backends.kubernetes.runs.binder import Binder, assign_late
from shunter.backends.kubernetes.runs.pod_run import PodRun, hear_fraction
from shunter.backends.kubernetes.runs.upkeep import GangMarks, Sweeper
from shunter.model.commands import Start
from shunter.model.events import Event, Outcome, RunEnded

PATIENCE_S = 15.0
"""For a missing member. A Job's controller takes ten seconds to replace one."""
PROTECTED_S = 30.0

_REFUSALS_BORNE = 4


class Gangs:
    """All live runs, each of which it follows to its end."""

    def __init__(self, cache: ClusterCache, writes: Writes, explainer: Explainer) -> None:
        self.runs: dict[str, PodRun] = {}
        """By origin."""
        self.by_id: dict[int, PodRun] = {}
        self.on_node: dict[int, set[PodRun]] = defaultdict(set)
        """As the engine has placed them."""
        self.events: list[Event] = []
        self.exits: dict[int, Exit] = {}
        self.unsettled: set[PodRun] = set()
        """Those to review again even if no pod changes."""
        self.disposable: set[str] = set()
        """The origins whose pods are not copied, as the service makes them."""
        self.over: dict[str, PodRun] = {}
        """The runs that have ended, until the service has had the news of their jobs."""
        self.needs_resync = False
        self.marks = GangMarks(cache, writes)
        self.sweeper = Sweeper(cache, writes, self.runs)
        self.binder = Binder(cache, writes, self._hear_bindings)
        self._cache, self._writes, self._explainer = cache, writes, explainer

    def open(self, run: PodRun) -> PodRun:
        self.runs[run.origin] = run
        self._explainer.forget(run.origin)
        if run.start:
            self.by_id[run.start.run_id] = run
        return run

    def place(self, run: PodRun, start: Start) -> None:
        run.start, self.by_id[start.run_id] = start, run
        for slot in start.placement:
            self.on_node[slot.node].add(run)
            self._cache.changed_nodes.add(self._cache.fleet.nodes[slot.node].name)

    def stop(self, run: PodRun) -> None:
        run.ending, run.is_stopping = Outcome.STOPPED, True
        self.unsettled.add(run)

    def review(self, run: PodRun) -> None:
        if self.runs.get(run.origin) is not run:
            self.unsettled.discard(run)
            return
        self.unsettled.add(run)
        self.count_members(run)
        if run.requests or not run.start:
            return
        if not run.assigned and not self._is_forming(run):
            self._conclude(run)
        elif run.ending:
            self._remove(run)
        else:
            self.make_whole(run)
            self._hear_progress(run)

    def count_members(self, run: PodRun) -> None:
        cache = self._cache
        for pod in cache.members(run.origin):
            if pod.info.node and not pod.info.has_ended:
                run.assigned[pod.info.uid] = pod.info.node
        for uid in () if run.requests else list(run.assigned):
            member = cache.last_seen.pop(uid, None) or cache.pods.get(uid)
            if member and uid not in cache.pods and not member.info.has_ended:
                run.vacated.append(run.assigned.pop(uid))
                run.unseen += run.was_whole and not run.ending
            elif not member or member.info.has_ended or member.origin != run.origin:
                run.vacated.append(run.assigned.pop(uid))
                if member and not member.is_terminating:
                    run.ended[uid] = member.exit_code, member.error_among(run.size)

    def make_whole(self, run: PodRun) -> None:
        cache, now_s = self._cache, time.monotonic()
        staying = sum(
            node in cache.nodes and not cache.pods[uid].is_terminating
            for uid, node in run.assigned.items()
        )
        waiting = cache.waiting(run.origin)
        if run.unseen:
            # A replacement shows that the member had not finished after all.
            succeeded = sum(not code for code, _ in run.ended.values())
            run.unseen = min(run.unseen, max(run.size - staying - succeeded - len(waiting), 0))
        missing = run.size - staying - len(run.ended) - run.unseen
        newcomers = waiting[: max(run.size - len(run.assigned), 0)]
        if newcomers and len(newcomers) >= missing and now_s >= run.retry_s:
            if nodes := assign_late(cache, run, newcomers):
                for uid in [uid for uid, (code, _) in run.ended.items() if code][: len(nodes)]:
                    del run.ended[uid]
                run.vacated.clear()
                indexes = (cache.fleet.index[name] for name in nodes)
                self.needs_resync |= any(run not in self.on_node[each] for each in indexes)
                self.binder.bind(run, list(zip(newcomers, nodes, strict=True)))
                return
            run.retry_s, run.error = now_s + 1, "no node has room for the rest of its gang"
        if missing <= 0:
            run.was_whole, run.short_since_s, run.failures, run.error = True, None, 0, ""
            self.marks.note_whole(run)
            for pod in waiting[len(newcomers) :]:
                cache.set_apart(pod)
            if not newcomers:
                self.unsettled.discard(run)
        elif (
            staying
            or any(node not in cache.nodes for node in run.assigned.values())
            or not run.assigned
        ):
            run.short_since_s = run.short_since_s or now_s
            is_hopeless = run.failures >= _REFUSALS_BORNE or now_s > run.short_since_s + PATIENCE_S
            if is_hopeless and now_s >= run.protected_until_s:
                run.error = run.error or f"only {staying} of its {run.size} pods are on nodes"
                run.ending = Outcome.STOPPED if run.was_whole else Outcome.NOT_STARTED
                run.retry_s = 0.0

    def finish(
        self, run: PodRun, outcome: Outcome, code: int | None = None, error: str = ""
    ) -> None:
        assert run.start
        run.error = error or run.error
        del self.runs[run.origin], self.by_id[run.start.run_id]
        self.unsettled.discard(run)
        for slot in run.start.placement:
            if run in self.on_node[slot.node]:
                self.on_node[slot.node].remove(run)
                self._cache.changed_nodes.add(self._cache.fleet.nodes[slot.node].name)
        now_s, done = run.ended_s or time.time(), run.meter.done if run.meter else None
        done = None if done == 1 and run.is_unfinished else done
        ran_s = 0.0 if outcome is Outcome.NOT_STARTED else max(now_s - run.began_s, 0.0)
        measured_s = ran_s if run.start.sample is not None else None
        self.exits[run.start.run_id] = Exit(code, ran_s, now_s, run.timed_out)
        self.events.append(RunEnded(run.start.run_id, outcome, done, measured_s, run.error))
        self.over[run.origin] = run

    def _hear_progress(self, run: PodRun) -> None:
        told = (self._cache.pods[uid].info.declared.progress for uid in run.assigned)
        if (done := max((each for each in told if each is not None), default=None)) is not None:
            self.events += hear_fraction(run, done)

    def _is_forming(self, run: PodRun) -> bool:
        """Whether its pods were made for it, and have yet to be bound."""
        is_new = not (run.ending or run.was_whole or run.failures or run.ended)
        return is_new and run.origin in self.disposable

    def _conclude(self, run: PodRun) -> None:
        code, error = next((each for each in run.ended.values() if each[0]), (0, ""))
        if run.ending is Outcome.FAILED or (code and not run.ending):
            run.error = run.error if run.ending else error
            self.finish(run, Outcome.FAILED, code or None)
        elif run.ended and len(run.ended) + run.unseen >= run.size and not code:
            self.finish(run, Outcome.COMPLETED, 0)
        elif run.ending or run.was_whole:
            self.finish(run, run.ending or Outcome.STOPPED)
        else:
            self.finish(run, Outcome.NOT_STARTED)

    def _remove(self, run: PodRun) -> None:
        cache = self._cache
        pods = [cache.pods[uid] for uid in run.assigned if uid not in run.evicted]
        stranded = [pod for pod in pods if run.assigned[pod.info.uid] not in cache.nodes]
        placed = [pod for pod in pods if not (pod.is_terminating or pod in stranded)]
        if (placed or stranded) and time.monotonic() >= run.retry_s:
            run.requests += 1
            work = partial(self._writes.evict, placed, stranded, run.origin not in self.disposable)
            self._writes.ask(work, partial(self._hear_evictions, run, placed + stranded))

    def _hear_evictions(self, run: PodRun, pods: list[Pod], failure: WriteFailure | None) -> None:
        run.requests -= 1
        now_s, reason = time.monotonic(), "Preempted" if run.is_stopping else "RolledBack"
        if not failure:
            run.evicted |= {pod.info.uid for pod in pods}
            for pod in pods:
                self._explainer.record(pod, reason, run.error or "the scheduler needs its place")
            return
        run.retry_s = now_s + (1.0 if failure.may_pass else PROTECTED_S / 6)
        self._explainer.record(pods[0], "EvictionRefused", failure.cause)
        if not failure.may_pass and run.ending is not Outcome.FAILED:
            # The engine must take the run back, so that whoever awaits its devices looks elsewhere.
            self.needs_resync |= run.is_stopping
            run.ending, run.is_stopping, run.protected_until_s = None, False, now_s + PROTECTED_S
            self._cache.changed[run.origin] = None

    def _hear_bindings(
        self, run: PodRun, bound: list[tuple[Pod, str]], failure: WriteFailure | None
    ) -> None:
        for pod, node in bound:
            self._explainer.record(pod, "Scheduled", f"Successfully assigned {pod.title} to {node}")
        if failure:
            run.error, run.failures = failure.cause, run.failures + (not failure.may_pass)
            run.retry_s = time.monotonic() + back_off_s(run.failures + 2)
        elif len(run.assigned) >= run.size:
            run.was_whole = True
        self.unsettled.add(run)
