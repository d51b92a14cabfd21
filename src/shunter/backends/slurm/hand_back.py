"""Gives every job that has opted in back to Slurm, from what Slurm alone knows."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from shunter.backends.slurm import changes
from shunter.backends.slurm.poller import carry_out
from shunter.backends.slurm.programs import Programs
from shunter.backends.slurm.queue import SlurmJob, read_queue

_CAUSE = "it was handed back"
_MOST_RETRIES = 7
_LONGEST_PAUSE_S = 15


class HandedBack(NamedTuple):
    """The outcome of a hand-back, by Slurm's ids."""

    handed_back: list[str]
    still_held: list[str]
    """Those of them on which an owner or an admin has laid a hold."""
    failed: dict[str, str]


def hand_back(uid: int | None, dry_run: bool) -> HandedBack:
    """With a `uid`, only that user's. Raises SlurmError if the queue cannot be read."""
    programs = Programs(may_write=not dry_run)
    touched: dict[str, bool] = {}
    failures: dict[str, str] = {}
    rounds = 0
    while True:
        entries = read_queue(programs)
        due = _due(each for each in entries.values() if uid in (None, each.uid))
        # A large array may be listed a part at a time.
        rounds = rounds + 1 if due.keys() <= touched.keys() else 0
        touched |= {key: entries[key].is_held for key in due}
        if dry_run or not due or rounds == _MOST_RETRIES:
            break
        rows = {
            entries[key].row: series for key, series in due.items() if not _is_leaving(entries[key])
        }
        failures = {row: carry_out(programs, series) for row, series in rows.items()}
        # A requeued job takes a while to leave its nodes, and only then can be restored.
        if any(entries[key].is_signalled for key in due):
            time.sleep(min(rounds**2, _LONGEST_PAUSE_S))
    unshown = "Slurm does not show the change"
    failed = {} if dry_run else {key: failures.get(entries[key].row) or unshown for key in due}
    done = [key for key in touched if key not in failed]
    return HandedBack(done, [key for key in done if touched[key]], failed)


def _is_leaving(entry: SlurmJob) -> bool:
    return entry.is_signalled and entry.state == "COMPLETING"


def _due(entries: Iterable[SlurmJob]) -> dict[str, changes.Series]:
    return {entry.id: series for entry in entries if (series := _series(entry))}


def _series(entry: SlurmJob) -> changes.Series:
    if entry.run_name:
        return changes.release(entry) if entry.is_parked else []
    if series := changes.conclude(entry):
        return series
    return changes.leave(entry, _CAUSE) if entry.comment and not entry.ending else []
