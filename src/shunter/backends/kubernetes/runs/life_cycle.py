"""The steps of a gang's life that follow from what becomes of its members.

    FORMING -> WHOLE <-> SHORT      as members are bound, go, and are replaced
    any of these -> LEAVING         when it is stopped, or has been incomplete for too long
    LEAVING -> where it was         if its pods would not come back, or a budget forbids it

A run ends when none of its pods holds room any more.
"""

import time
from typing import NamedTuple

from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.pod_view import Pod
from shunter.backends.kubernetes.rosters import Rosters
from shunter.backends.kubernetes.runs.pod_run import Phase, PodRun
from shunter.formats.kubernetes import kinds
from shunter.formats.kubernetes.owners import why_irreplaceable
from shunter.model.events import Outcome

PATIENCE_S = 15.0
"""For a missing member, once nothing is known to be holding it up."""
JOB_BACK_OFF_S = 10.0
"""Before a Job's controller replaces a pod. It doubles with each failure, up to ten minutes."""

_REFUSALS_BORNE = 4


class Census(NamedTuple):
    """A run's members at one instant."""

    staying: list[Pod]
    leaving: int
    """Terminating, on nodes that will see to it."""
    newcomers: list[Pod]
    """Waiting, each for a place that is free."""
    surplus: list[Pod]
    missing: int
    """One that has failed by itself counts only once a replacement has come."""


def count_members(cache: ClusterCache, run: PodRun) -> None:
    """Brings `assigned` up to date."""
    for pod in cache.members(run.origin):
        if cache.is_live(pod) and pod.generation == run.generation:
            run.assigned[pod.info.uid] = pod.info.node
    for uid in () if run.requests else list(run.assigned):
        member = cache.last_seen.pop(uid, None) or cache.pods.get(uid)
        if member and uid not in cache.pods and not member.info.has_ended:
            run.vacate(uid)
            run.unseen += run.was_whole and not run.ending
        elif member and member.info.has_ended and not member.is_terminating:
            run.vacate(uid, is_for_good=not member.exit_code)
            run.ended[uid] = member.exit_code, member.error_among(run.size)
            run.refused |= {uid: member} if member.was_refused else {}
            run.losses += bool(member.exit_code)
        elif (
            not member
            or member.info.has_ended
            or member.origin != run.origin
            or cache.is_lost(member)
        ):
            run.vacate(uid)
            run.losses += 1


def part_with_later_gangs(cache: ClusterCache, run: PodRun) -> None:
    """A JobSet's pods do not say which of its jobs run at once."""
    others = dict(run.roster.other_gangs)
    for pod in cache.waiting(run.origin) if others else ():
        if (gang := pod.info.gang) and gang.part in others:
            cache.move(pod, f"{gang.key}/{others[gang.part]}")


def take_census(cache: ClusterCache, run: PodRun) -> Census:
    pods = [cache.pods[uid] for uid, node in run.assigned.items() if node in cache.nodes]
    staying = [pod for pod in pods if not pod.is_terminating]
    waiting = [pod for pod in cache.waiting(run.origin) if pod.generation == run.generation]
    succeeded = sum(not code for code, _ in run.ended.values())
    failed = len(run.ended) - succeeded - len(run.refused)
    unfilled = run.size - len(staying) - succeeded - cache.spare_members(run.origin)
    # A replacement shows that a member which went unseen had not finished after all.
    run.unseen = min(run.unseen, max(unfilled - len(waiting), 0))
    missing = unfilled - run.unseen - max(failed - len(waiting), 0)
    places = max(run.size - len(pods), 0)
    newcomers = [pod for pod in waiting[:places] if not pod.info.gates]
    return Census(staying, len(pods) - len(staying), newcomers, waiting[places:], missing)


def follow_size(run: PodRun, pod: Pod, rosters: Rosters) -> bool:
    """A gang that lacks a member may have been scaled down. False until that is known."""
    roster, is_known = rosters.of(pod), rosters.confirm(pod)
    if is_known and not isinstance(roster, str):
        run.roster, run.size = roster, min(run.size, roster.size)
    return is_known


def may_seat(run: PodRun, census: Census) -> bool:
    """Latecomers too start together, unless their owner makes them in turn."""
    is_piecemeal = run.roster.later or run.roster.bears_losses
    are_enough = is_piecemeal or len(census.newcomers) >= census.missing
    return bool(census.newcomers and are_enough) and time.monotonic() >= run.retry_s


def wait_or_leave(run: PodRun, census: Census) -> None:
    """For a gang that lacks a member."""
    now_s = time.monotonic()
    run.phase = Phase.SHORT if run.was_whole else Phase.FORMING
    is_starting = run.roster.later and not all(pod.is_ready for pod in census.staying)
    if run.short_since_s is None or census.leaving or (is_starting and not census.newcomers):
        run.short_since_s = now_s
    is_overdue = now_s > run.short_since_s + _patience_s(run, census)
    is_borne = run.was_whole and run.roster.bears_losses and census.staying
    if (
        (is_overdue or run.failures >= _REFUSALS_BORNE)
        and now_s >= run.refused_until_s
        and not is_borne
    ):
        run.retry_s = 0.0
        run.leave(*_verdict(run, census))


def _patience_s(run: PodRun, census: Census) -> float:
    is_a_jobs = any(pod.owner and pod.owner.kind == kinds.JOB for pod in census.staying)
    is_held_up = is_a_jobs and len(census.newcomers) < census.missing
    return replacement_s(run) if is_held_up else PATIENCE_S


def replacement_s(run: PodRun) -> float:
    """Within which a Job's controller replaces a member, if it ever does."""
    failures = min(max(run.roster.failures, run.losses, 1), 7)
    return PATIENCE_S + min(JOB_BACK_OFF_S * 2.0 ** (failures - 1), 60 * JOB_BACK_OFF_S)


def _verdict(run: PodRun, census: Census) -> tuple[Outcome, str]:
    """A bare gang of which one member never ran has done no work, and nothing will complete it."""
    refused = list(run.refused.values())
    cause = refused[0].error_among(run.size) if refused else run.error
    cause = cause or f"only {len(census.staying)} of its {run.size} pods are on nodes"
    pods = (*refused, *census.staying)
    is_bare = refused and not any(pod.owner for pod in pods)
    if is_bare and any(why_irreplaceable(pod.info, None) for pod in pods):
        return Outcome.FAILED, cause
    return Outcome.STOPPED if run.was_whole and not is_bare else Outcome.NOT_STARTED, cause


def outcome_of(run: PodRun) -> tuple[Outcome, int | None, str]:
    """Once none of its pods holds room: with its exit code and its error."""
    code, error = next((each for each in run.ended.values() if each[0]), (0, ""))
    if run.ending is Outcome.FAILED or (code and not run.ending):
        return Outcome.FAILED, code or None, "" if run.ending else error
    if run.ended and len(run.ended) + run.unseen >= run.size and not code:
        return Outcome.COMPLETED, 0, ""
    return run.ending or (Outcome.STOPPED if run.was_whole else Outcome.NOT_STARTED), None, ""
