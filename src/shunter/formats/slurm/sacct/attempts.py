"""One record as one attempt at a job."""

from enum import IntFlag, auto
from functools import lru_cache
from sys import intern
from typing import NamedTuple

from shunter.formats.slurm.sacct.fields import Cells
from shunter.formats.slurm.sacct.resources import read_resources
from shunter.formats.text.durations import parse_listed_duration
from shunter.formats.text.instants import InstantParser
from shunter.formats.text.notation import DAY_NUMBERS, Notation, with_remedy
from shunter.formats.text.values import parse_field, plain_name
from shunter.model.trace import NO_SUBMIT_TIME, SkippedRow, TraceRow

_NO_INSTANT = frozenset(("", "Unknown", "None", "0", "4294967294", "4294967295"))


class Caveat(IntFlag):
    """What a reader of the replay should know about a row."""

    UNFINISHED = auto()
    CUT_SHORT = auto()
    ELIGIBLE_LATER = auto()
    SHARES_A_GPU = auto()
    STARTS_EARLY = auto()
    PREEMPTED = auto()


class Attempt(NamedTuple):
    """One try at a job: a row to replay, or why it has none."""

    row: TraceRow | SkippedRow
    submitted_s: float
    """As recorded. A requeue resets it, so it tells a job's attempts apart."""
    caveats: int = 0


_STATE_CAVEATS = {
    **dict.fromkeys(("RUNNING", "SUSPENDED"), Caveat.UNFINISHED.value),
    **dict.fromkeys(("TIMEOUT", "NODE_FAIL", "REQUEUED"), Caveat.CUT_SHORT.value),
    "PREEMPTED": (Caveat.CUT_SHORT | Caveat.PREEMPTED).value,
}
_ELIGIBLE_LATER, _SHARES_A_GPU = Caveat.ELIGIBLE_LATER.value, Caveat.SHARES_A_GPU.value
"""Plain numbers, as arithmetic on flags is slow."""
_owner = lru_cache(maxsize=2**15)(plain_name)
_NO_NODES = "None assigned"
_WHY_NOT_STARTED = {
    "PENDING": "still waiting when the log was exported",
    "CANCELLED": "cancelled while waiting",
    "REVOKED": "taken by another cluster of the federation",
}


class SacctClock:
    """The parser of all a log's instants, which must share a form."""

    def __init__(self, notation: Notation = frozenset()) -> None:
        self._parse = InstantParser(notation).parse
        self._counts_seconds = DAY_NUMBERS not in notation
        self._last_text, self._last_s = "", 0.0

    def seconds(self, field: str, text: str) -> float | None:
        if text in _NO_INSTANT:
            return None
        if _is_plain(text) and self._last_text.isdecimal() and self._counts_seconds:
            return float(text)
        if text != self._last_text:  # Most jobs are eligible, and many start, when submitted.
            try:
                self._last_s = self._parse(text)
            except ValueError as error:
                cause = f"{field}: {with_remedy(error)}; try SLURM_TIME_FORMAT=%s"
                raise ValueError(cause) from None
            self._last_text = text
        return self._last_s


def read_attempt(id: str, cells: Cells, clock: SacctClock) -> Attempt:
    """Raises ValueError with the cause."""
    user, account, partition, qos, name = cells[2:7]
    submit, eligible, start, end, elapsed, limit, state, hosts = cells[7:15]
    submitted_s = clock.seconds("Submit", submit)
    eligible_s = clock.seconds("Eligible", eligible)
    start_s = clock.seconds("Start", start)
    if submitted_s is None and (submitted_s := eligible_s or start_s) is None:
        return Attempt(SkippedRow(id, NO_SUBMIT_TIME, _owner(user)), 0.0)
    arrival_s = eligible_s if eligible_s and eligible_s > submitted_s else submitted_s
    duration_s = _elapsed_seconds(elapsed)
    if duration_s is None and start_s and (end_s := clock.seconds("End", end)) and end_s >= start_s:
        duration_s = end_s - start_s
    state = state.partition(" ")[0].removesuffix("+")
    # In older versions, a job that was cancelled while it waited "started" at that moment.
    lacks_a_run = not duration_s and (
        hosts == _NO_NODES or (start and not start_s) or (state in _WHY_NOT_STARTED and not hosts)
    )
    if lacks_a_run or state == "PENDING":
        cause = _WHY_NOT_STARTED.get(state, "never started")
        return Attempt(SkippedRow(id, cause, _owner(user), arrival_s), submitted_s)
    if duration_s is None:
        return Attempt(SkippedRow(id, "unknown run time", _owner(user), arrival_s), submitted_s)
    if start_s and submitted_s <= start_s < arrival_s:
        arrival_s = start_s  # A requeue can move Eligible past the start of the run that it ends.
    held = read_resources(*cells[15:22])
    row = TraceRow(
        id,
        arrival_s,
        held.gpus,
        duration_s,
        user=_owner(user),
        team=_owner(account),
        kinds=held.asked_kinds,
        nodes=held.nodes,
        cpu_milli=held.cpu_milli,
        memory_mib=held.memory_mib,
        time_limit_s=_limit_seconds(limit),
        name=intern(name.strip(" |")),  # With -p and no header, it ends in the separator.
        recorded_wait_s=start_s - arrival_s if start_s and start_s >= arrival_s else None,
        recorded_kind=held.got_kind,
        recorded_nodes=intern(hosts),
        constraint=intern(cells[22]),
        partition=_first_name(partition),
        qos=_owner(qos),
    )
    caveats = _STATE_CAVEATS.get(state, 0)
    caveats |= _ELIGIBLE_LATER * (arrival_s > submitted_s) | _SHARES_A_GPU * held.shares_a_gpu
    if start_s and start_s < submitted_s:
        caveats |= Caveat.STARTS_EARLY.value
    return Attempt(row, submitted_s, caveats)


@lru_cache(maxsize=1024)
def _first_name(names: str) -> str:
    """Older versions keep all the partitions that a job named."""
    return plain_name(names.partition(",")[0])


def _elapsed_seconds(text: str) -> float | None:
    return float(text) if _is_plain(text) else _duration("Elapsed", text)


@lru_cache(maxsize=4096)
def _limit_seconds(text: str) -> float | None:
    """A bare number is TimelimitRaw, in minutes."""
    return _duration("Timelimit", text) or None


def _is_plain(text: str) -> bool:
    """Seconds that need no further check. Most cells of a large export are."""
    return len(text) <= 10 and text.isdecimal()


def _duration(field: str, text: str) -> float | None:
    return parse_field(field, parse_listed_duration, text)
