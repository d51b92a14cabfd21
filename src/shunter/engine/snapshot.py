"""All that an engine needs to carry on from another, as plain picklable values.

`Engine.snapshot()` takes one, and `Engine.restore(snapshot)` fills a new engine from it.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from shunter.model.commands import Start
from shunter.model.events import HeldOutside
from shunter.model.job import Job
from shunter.model.reasons import BackingOff


class SavedJob(NamedTuple):
    """A job in a snapshot, with what it has had so far."""

    job: Job
    runs: int = 0
    served_s: float = 0.0
    """Its present run left out."""
    done: float | None = None
    waiting_since_s: float = 0.0
    checkpointed_s: float | None = None
    served_on: Mapping[str, float] = {}
    refusals: int = 0
    backing_off: BackingOff | None = None


class SavedRun(NamedTuple):
    """A run in a snapshot."""

    start: Start
    start_s: float
    stopping: bool = False
    """It holds its devices until its RunEnded. Its job waits again, unless it was withdrawn."""
    reported_s: float | None = None
    done_per_s: float = 0.0


class PastUse(NamedTuple):
    """Devices that an owner has held, which fair shares go on counting."""

    user: str
    team: str
    kind: str
    devices: int
    start_s: float
    end_s: float


class Snapshot(NamedTuple):
    """An engine's state at one moment."""

    now_s: float
    next_run_id: int = 1
    jobs: tuple[SavedJob, ...] = ()
    """In submit order."""
    runs: tuple[SavedRun, ...] = ()
    """Those that were launched."""
    drained: frozenset[int] = frozenset()
    failed: frozenset[int] = frozenset()
    outside: tuple[HeldOutside, ...] = ()
    reserved: tuple[SavedRun, ...] = ()
    """Those that wait for a stopped run to leave their devices."""
    memory: object = None
    """The policy's."""
    past_use: tuple[PastUse, ...] = ()
    """From whoever keeps the history. It overrules the policy's memory."""

    def shifted(self, step_s: float) -> "Snapshot":
        """For a clock that has been set. The policy's memory has instants too, and is left out."""

        def moved(instant_s: float | None) -> float | None:
            return instant_s and instant_s + step_s

        def job(saved: SavedJob) -> SavedJob:
            pause = saved.backing_off
            return saved._replace(
                job=replace(saved.job, submit_s=saved.job.submit_s + step_s),
                waiting_since_s=saved.waiting_since_s + step_s,
                checkpointed_s=moved(saved.checkpointed_s),
                backing_off=pause and replace(pause, retry_s=pause.retry_s + step_s),
            )

        def run(saved: SavedRun) -> SavedRun:
            return saved._replace(
                start_s=saved.start_s + step_s, reported_s=moved(saved.reported_s)
            )

        return self._replace(
            now_s=self.now_s + step_s,
            jobs=tuple(map(job, self.jobs)),
            runs=tuple(map(run, self.runs)),
            reserved=tuple(map(run, self.reserved)),
            memory=None,
        )
