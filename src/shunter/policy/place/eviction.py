"""Making room for a job by preempting others."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from shunter.model.job import Config
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger, Listener
from shunter.state.outlook import first_opening
from shunter.state.quotas import Quotas

_LONGEST_BELIEVED_SILENCE_S = 12 * 3600.0


def lost_work_s(run: Run, now_s: float) -> float:
    """How much of a run's time a stop would throw away.

    A job that has stopped reporting checkpoints ends up as one that never did: it is taken to
    save on the signal. Otherwise silence would make it ever dearer to stop.
    """
    saved_s = run.state.checkpointed_s
    if saved_s is None or not run.launched:
        return 0.0
    unsaved_s = now_s - max(saved_s, run.start_s)
    return unsaved_s if unsaved_s <= _LONGEST_BELIEVED_SILENCE_S else 0.0


class Choice(NamedTuple):
    needed: list[Run]
    considered: list[Run]


def choose_victims(
    draft: Draft, state: JobState, config: Config, victims: Iterable[Run]
) -> Choice | None:
    """The earliest `victims` that make room, on the nodes and under the job's limits."""
    capacity, quotas = draft.capacity, draft.quotas
    certain = [state.run] if state.run else []
    victims = (run for run in victims if run is not state.run and state.job.may_preempt)
    if quotas:
        takeable = list(quotas.takeable(state.job, config, victims))
        relief = quotas.relief(state.job, config, certain, takeable)
        if relief is None:
            return None
        certain += relief
        if certain and capacity.find(config):
            return Choice(certain, certain)
        victims = [run for run in takeable if run not in relief]
    opening = first_opening(capacity, config, chain(certain, victims))
    if opening is None:
        return None
    spare, needed = opening.spare, []
    # Last first, so that the runs most worth keeping get the first claim on what is left over.
    for run in reversed(opening.leavers[len(certain) :]):
        overlap = [(spare[node], devices) for node, devices in run.placement if node in spare]
        if all(room.keeps(devices, run.config, config) for room, devices in overlap):
            for room, devices in overlap:
                room.keep(devices, run.config, config)
        else:
            needed.append(run)
    if not certain and (quotas or not needed) and capacity.find(config):
        # It fits already, so whatever held it back was not these runs.
        return None
    return Choice(needed + certain, opening.leavers)


def start_by_evicting(
    draft: Draft,
    state: JobState,
    config: Config,
    victims: Iterable[Run],
    batch_size: int | None = None,
) -> bool:
    """Start or move a job in place of the earliest `victims` that make room, or change nothing."""
    if not (choice := choose_victims(draft, state, config, victims)):
        return False
    if draft.quotas and _can_reclaim_instead(draft, draft.quotas, state, config, choice.needed):
        return False
    mark = draft.mark()
    for run in choice.needed:
        draft.stop(run)
    # Under isolation, runs on other nodes may still hold the links that it needs.
    holders = (run for run in choice.considered if run.route and run.state.run is run)
    while not (placement := draft.capacity.find(config)):
        if not (holder := next(holders, None)):
            draft.undo(mark)
            return False
        draft.stop(holder)
    draft.start(state, config, draft.find(state, config) or placement, batch_size=batch_size)
    return True


def _can_reclaim_instead(
    draft: Draft, quotas: Quotas, state: JobState, config: Config, victims: list[Run]
) -> bool:
    """A job that took its own team's devices would only send their job to reclaim others."""
    job = state.job
    if state.run or not quotas.is_guaranteed(job, config):
        return False
    if all(quotas.has_claim(job, config, run) for run in victims):
        return False
    runs = [r for r in draft.runs if r.state.job.preemptible and quotas.has_claim(job, config, r)]
    return choose_victims(draft, state, config, runs) is not None


class LowerPriority(Listener):
    """Preemptible runs, by priority."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._runs: dict[int, dict[int, Run]] = {}
        ledger.listeners.append(self)

    def any_below(self, priority: float) -> bool:
        return bool(self._runs) and min(self._runs) < priority

    def below(self, priority: int) -> Iterator[Run]:
        """The lowest priority first, then the least work lost, then the newest run."""
        now_s = self._ledger.now_s
        for level in sorted(self._runs):
            if level < priority:
                newest_first = reversed(self._runs[level].values())
                yield from sorted(newest_first, key=lambda run: lost_work_s(run, now_s))

    def run_opened(self, run: Run) -> None:
        if run.state.job.preemptible:
            self._runs.setdefault(run.state.job.priority, {})[run.id] = run

    def run_closed(self, run: Run) -> None:
        job = run.state.job
        if job.preemptible:
            del self._runs[job.priority][run.id]
            if not self._runs[job.priority]:
                del self._runs[job.priority]
