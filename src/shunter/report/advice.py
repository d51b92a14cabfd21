"""Forecasts, and what would get a job going sooner, in plain words."""

import time
from math import inf
from typing import assert_never

from shunter.formats.text.durations import in_full
from shunter.model import reasons
from shunter.report.reasons import duration
from shunter.service.answers import JobView
from shunter.service.forecast.figures import Change, Span, Suggestion, Withheld

WITHHELD = {
    Withheld.HELD: "it, or a job that it waits for, is held",
    Withheld.AWAITS_FAILURE: "it waits for another job to fail",
    Withheld.FAILED: "the simulation failed; the service's log says why",
    Withheld.BLOCKED: "no job's end would let it start",
    Withheld.BEYOND_HORIZON: "too much lies ahead of it to simulate",
    Withheld.PENDING: "still being worked out; ask again in a moment",
}


def remedy(job: JobView) -> str:
    """What would change it, with the command for what its owner can do."""
    if not job.reason:
        return ""
    if isinstance(job.reason, reasons.Held) and not job.site_id:
        return f"`shunter release {job.id}`"
    flags = _flags_for(job.reason, time.time())
    return _remedy(job.reason) + (_command(job, flags) if flags else "")


def _command(job: JobView | None, flags: str) -> str:
    """Without a job, it is one that is yet to be submitted."""
    if job and job.is_external:
        return ""
    return f": `shunter update {job.id.partition('_')[0]} {flags}`" if job else f": `{flags}`"


def _flags_for(reason: reasons.Reason, now_s: float) -> str:
    match reason:
        case reasons.NoFreeDevices(kind, _, free) if free >= 1:
            return f"--gpus {kind}:{int(free)}"
        case reasons.OverLimit(needed=needed) | reasons.OverCap(needed=needed) if needed > 1:
            return "--gpus N"
        case reasons.Fragmented() | reasons.NoIsolatedPath():
            return "--gpus N"
        case reasons.NoHostRoom():
            return "--cpus N --memory SIZE"
        case reasons.Behind() | reasons.Outbid():
            return "--priority N"
        case reasons.BehindReservation(_, start_s):
            gap_s = 0.9 * (start_s - now_s)
            return f"--time {in_full(gap_s // 60 * 60) if 60 <= gap_s < inf else 'TIME'}"
        case reasons.WaitingForFaster() | reasons.OverShare() | reasons.NoEligibleNode():
            return "--gpus KIND:N"
        case reasons.GuaranteedToOthers():
            return "--preemptible"
    return ""


def _remedy(reason: reasons.Reason) -> str:
    match reason:
        case reasons.NoFreeDevices(kind, needed, free):
            fewer = f", or asking for at most {free}" if free else ""
            return f"{needed - free} more {kind} coming free{fewer}"
        case reasons.Fragmented(kind, parts):
            return f"a node with {parts[0]} {kind} free, or asking for fewer on each node"
        case reasons.NoHostRoom():
            return "a job ending on such a node, or asking for fewer CPUs or less memory"
        case reasons.NoIsolatedPath():
            return "a job leaving those links, or a size that fits under one leaf switch"
        case reasons.Behind(job_id):
            return f"{job_id} starting, or a higher priority"
        case reasons.BehindReservation(job_id):
            return f"{job_id} starting, or a time limit that ends before then"
        case reasons.WaitingForFaster(kind):
            return f"a {kind} coming free, or asking only for a kind that is free"
        case reasons.Outbid():
            return "other jobs ending, or a higher priority"
        case reasons.OverShare(kind):
            return f"one of its user's jobs on {kind} ending, or asking for another kind"
        case reasons.WaitingForExit(job_id):
            return f"{job_id} exiting, which it must by the end of its grace period"
        case reasons.BackingOff():
            return "removing the cause of that error; it is tried again by itself"
        case reasons.NoEligibleNode():
            return "a node opening to it, or a request that other nodes accept"
        case reasons.OverLimit(team, _, _, held):
            ending = f"a job of {team} ending, " if held else ""
            return f"{ending}an administrator raising the limit, or asking for fewer"
        case reasons.OverCap():
            return "another job under that cap ending, or asking for less"
        case reasons.GuaranteedToOthers():
            return "a larger guarantee for its team, asking for fewer, or making it preemptible"
        case reasons.WaitingForMinRun():
            return "that time passing, or a job ending before then"
        case reasons.Held():
            return "removing that cause in Slurm"
        case reasons.AwaitsJob(job_id):
            return f"{job_id} ending"
        case reasons.Throttled():
            return "another task of its array ending"
        case _:
            assert_never(reason)


def describe_span(span: Span, now_s: float) -> str:
    def ahead(time_s: float) -> str:
        return duration(max(time_s - now_s, 0.0))

    if span.late_s is not None and span.late_s <= now_s:
        return "now"
    early = ahead(span.early_s)
    late = "beyond the horizon" if span.late_s is None else ahead(span.late_s)
    notes = [f"{early} to {late}"] if early != late else []
    if span.bound_s is not None:
        notes.append(f"{ahead(span.bound_s)} by time limits")
    return f"in {ahead(span.likely_s)}" + (f" ({'; '.join(notes)})" if notes else "")


def describe_suggestion(suggestion: Suggestion, job: JobView | None) -> str:
    limit_s, gpus = suggestion.time_limit_s, f"--gpus {suggestion.kind}:{suggestion.devices}"
    limit = f"--time {in_full(limit_s)}" if limit_s else ""
    flags = {Change.TIME_LIMIT: limit, Change.PREEMPTIBLE: "--preemptible"}.get(
        suggestion.change, f"{gpus} {limit * (suggestion.slowdown > 1)}".strip()
    )
    return _gain(suggestion) + _command(job, flags)


def _gain(suggestion: Suggestion) -> str:
    kind, slowdown = suggestion.kind, suggestion.slowdown
    sooner = f"it should finish {duration(suggestion.saves_s)} sooner"
    takes = "as long" if round(slowdown, 1) == 1 else f"{slowdown:.1f} times as long"
    limit = duration(suggestion.time_limit_s) if suggestion.time_limit_s else ""
    with_limit = f" with a time limit of {limit}" if limit and slowdown > 1 else ""
    match suggestion.change:
        case Change.KIND:
            return f"on {kind}{with_limit} {sooner}, if it fits there and takes {takes}"
        case Change.DEVICES:
            size = f"{suggestion.devices} {kind}"
            return f"on {size}{with_limit} {sooner}, if it fits and takes {takes} (linear scaling)"
        case Change.TIME_LIMIT:
            return f"with a time limit of {limit} {sooner}, if that is long enough for it"
        case Change.PREEMPTIBLE:
            return f"as a preemptible job {sooner}, if it saves its work when told to stop"
