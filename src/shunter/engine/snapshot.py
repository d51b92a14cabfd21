"""All that an engine needs to carry on from another, as plain picklable values.

`Engine.snapshot()` takes one, and `Engine.restore(snapshot)` fills a new engine from it.
"""

from collections.abc import Mapping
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
