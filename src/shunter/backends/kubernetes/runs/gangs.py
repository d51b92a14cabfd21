"""All live runs, each of which is reviewed whenever its pods change, until it ends."""

import time
from collections import defaultdict

from shunter.backends.base import Exit
from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.client.api import back_off_s
from shunter.backends.kubernetes.client.removals import Removals
from shunter.backends.kubernetes.client.writes import WriteFailure, Writes
from shunter.backends.kubernetes.explainer import Explainer
from shunter.backends.kubernetes.pod_view import own_origin
from shunter.backends.kubernetes.rosters import Rosters
from shunter.backends.kubernetes.runs import life_cycle
from shunter.backends.kubernetes.runs.binder import Binder, Seat
from shunter.backends.kubernetes.runs.kept_room import KeptRoom
from shunter.backends.kubernetes.runs.latecomers import seat_latecomers
from shunter.backends.kubernetes.runs.life_cycle import Census, count_members, take_census
from shunter.backends.kubernetes.runs.pod_run import Phase, PodRun
from shunter.backends.kubernetes.runs.progress import hear_fraction
from shunter.backends.kubernetes.runs.remover import Remover
from shunter.backends.kubernetes.runs.rivals import Rivals
from shunter.backends.kubernetes.runs.taints import Taints
from shunter.backends.kubernetes.runs.upkeep import PodMarks, Sweeper
from shunter.formats.kubernetes.nodes import Taint, own_taint
from shunter.model.commands import Start
from shunter.model.events import Event, Outcome, RunEnded

_DEFERRALS_BORNE = 300
_LOOK_FOR_ROOM_S = 1.0


class Gangs:
    """Joins the life cycle to the parts that bind, mark and remove pods."""

    def __init__(
        self,
        cache: ClusterCache,
        writes: Writes,
        removals: Removals,
        rosters: Rosters,
        explainer: Explainer,
    ) -> None:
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
        """The origins whose pods need not come back, as the service makes or has cancelled them."""
        self.over: dict[str, PodRun] = {}
        """The runs that have ended, until the service has had the news of their jobs."""
        self.needs_resync = False
        self.marks = PodMarks(cache, writes)
        self.sweeper = Sweeper(cache, writes, removals, self.runs)
        rivals = Rivals(cache, self.runs, Taint(own_taint(writes.name), "", "NoSchedule"))
        self.kept_room = KeptRoom(cache, Taints(cache, writes), rivals, self.runs, self.unsettled)
        self.binder = Binder(cache, writes, self._hear_bindings)
        self.remover = Remover(cache, writes, removals, explainer, self.disposable, self._doubt)
        self._cache, self._rosters, self._explainer = cache, rosters, explainer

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
        run.leave(Outcome.STOPPED)
        # A hold asks again as soon as it is refused.
        run.is_stopping, run.retry_s = True, max(run.retry_s, run.refused_until_s)
        self.unsettled.add(run)

    def review(self, run: PodRun) -> None:
        if self.runs.get(run.origin) is not run:
            self.unsettled.discard(run)
            return
        self.unsettled.add(run)
        count_members(self._cache, run)
        if run.requests or not run.start:
            return
        if not run.assigned and not self._is_being_made(run):
            self.finish(run, *life_cycle.outcome_of(run))
        elif run.phase is Phase.LEAVING:
            if not self.kept_room.is_changing(run):
                self.remover.advance(run, self.kept_room.why_futile)
        else:
            self.complete(run)
            self._hear_progress(run)

    def complete(self, run: PodRun) -> None:
        """Binds what has come for a run that is not leaving, and settles its phase."""
        life_cycle.part_with_later_gangs(self._cache, run)
        census, size = take_census(self._cache, run), run.size
        if census.missing > 0 and census.staying:
            if not life_cycle.follow_size(run, census.staying[0], self._rosters):
                return
            if run.size < size:
                census, self.needs_resync = take_census(self._cache, run), True
        if life_cycle.may_seat(run, census) and self._seat(run, census):
            return
        if census.missing > 0:
            life_cycle.wait_or_leave(run, census)
            return
        run.become_whole()
        # The engine still books the room of members that have gone for good.
        self.needs_resync |= len(run.vacancies) > len(run.ended)
        run.error, run.vacancies = "", run.vacancies[: len(run.ended)]
        self.marks.note_whole(run)
        for pod in census.surplus:
            self._cache.move(pod, own_origin(pod.info))
        if not (census.newcomers or census.leaving):
            self.unsettled.discard(run)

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

    def _seat(self, run: PodRun, census: Census) -> bool:
        if not (seats := seat_latecomers(self._cache, run, census.newcomers)):
            run.retry_s = time.monotonic() + _LOOK_FOR_ROOM_S
            run.error = "no node has room for the rest of its gang"
            return False
        failed = sorted(
            (uid for uid, (code, _) in run.ended.items() if code),
            key=lambda uid: uid not in run.refused,
        )
        for uid in failed[: len(seats)]:
            del run.ended[uid]
            run.refused.pop(uid, None)
        for seat in seats:
            at = next((at for at, it in enumerate(run.vacancies) if it.node == seat.node), None)
            self.needs_resync |= at is None
            del run.vacancies[at or 0 : (at or 0) + 1]
        run.short_since_s = None if run.roster.later else run.short_since_s
        self.binder.bind(run, seats)
        return True

    def _doubt(self) -> None:
        self.needs_resync = True

    def _hear_progress(self, run: PodRun) -> None:
        told = (self._cache.pods[uid].info.declared.progress for uid in run.assigned)
        if (done := max((each for each in told if each is not None), default=None)) is not None:
            self.events += hear_fraction(run, done)

    def _is_being_made(self, run: PodRun) -> bool:
        """Whether its pods were made for it, and have yet to be bound."""
        is_new = run.phase is Phase.FORMING and not (run.failures or run.ended)
        return is_new and run.origin in self.disposable

    def _hear_bindings(self, run: PodRun, bound: list[Seat], failure: WriteFailure | None) -> None:
        for pod, node, _ in bound:
            self._explainer.record(pod, "Scheduled", f"Successfully assigned {pod.title} to {node}")
        if failure:
            run.deferrals += failure.may_pass
            if failure.may_pass and run.deferrals <= _DEFERRALS_BORNE:
                run.short_since_s = None
            run.error, run.failures = failure.cause, run.failures + (not failure.may_pass)
            run.retry_s = time.monotonic() + back_off_s(run.failures + 2)
        elif len(run.assigned) >= run.size:
            run.become_whole()
        self.unsettled.add(run)
