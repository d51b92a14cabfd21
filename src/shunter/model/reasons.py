"""Why a job waits, as recorded by the branch that declined it."""

from dataclasses import dataclass

from shunter.model.job import Cap


@dataclass(frozen=True, slots=True)
class NoFreeDevices:
    """Too few devices of its kind are free."""

    kind: str
    needed: int
    free: int


@dataclass(frozen=True, slots=True)
class Fragmented:
    """Enough devices are free, but not together."""

    kind: str
    parts: tuple[int, ...]
    free: int
    preemptible: int = 0
    """Devices that it could take from other jobs, if the free ones alone are too few."""


@dataclass(frozen=True, slots=True)
class NoHostRoom:
    """The nodes that have the devices lack CPUs or memory."""

    cpu_milli: int
    memory_mib: int


@dataclass(frozen=True, slots=True)
class NoIsolatedPath:
    """The devices are free in the right shape, but links that it could have to itself are not."""


@dataclass(frozen=True, slots=True)
class Behind:
    """Another job goes first."""

    job_id: str


@dataclass(frozen=True, slots=True)
class BehindReservation:
    """The free devices are reserved for another job, which should start then."""

    job_id: str
    start_s: float


@dataclass(frozen=True, slots=True)
class WaitingForFaster:
    """It should finish sooner by waiting for this kind than by starting on a free one."""

    kind: str


@dataclass(frozen=True, slots=True)
class Outbid:
    """In the last round, the devices were worth more to other jobs."""


@dataclass(frozen=True, slots=True)
class OverShare:
    """Its owner holds all of an equal share of this kind."""

    kind: str
    share: float


@dataclass(frozen=True, slots=True)
class WaitingForExit:
    """Its devices are reserved, and a stopped job is still leaving them."""

    job_id: str


@dataclass(frozen=True, slots=True)
class BackingOff:
    """Its last start was refused, and it is tried again later."""

    error: str
    retry_s: float


@dataclass(frozen=True, slots=True)
class NoEligibleNode:
    """Every node that could hold it is closed to it, by a taint for instance."""

    cause: str


@dataclass(frozen=True, slots=True)
class OverLimit:
    """It would take a team past its limit.

    The team may be one above the job's own. An empty kind is all kinds together.
    """

    team: str
    kind: str
    needed: float
    held: float
    limit: int


@dataclass(frozen=True, slots=True)
class OverCap:
    """It would pass one of its site's caps."""

    cap: Cap
    needed: float
    held: float


@dataclass(frozen=True, slots=True)
class GuaranteedToOthers:
    """It cannot be preempted, so it may not borrow what other teams could ask back."""

    kind: str
    needed: float
    allowed: float


@dataclass(frozen=True, slots=True)
class WaitingForMinRun:
    """It will take the devices of jobs that have not yet had their minimum run time."""

    until_s: float


@dataclass(frozen=True, slots=True)
class Held:
    """It is kept out of the queue until it is released."""

    cause: str = ""
    """Empty if a user or an admin held it."""


@dataclass(frozen=True, slots=True)
class AwaitsJob:
    """It depends on another job."""

    job_id: str
    condition: str


@dataclass(frozen=True, slots=True)
class Throttled:
    """So many tasks of its array are under way already."""

    limit: int


QuotaReason = OverLimit | OverCap | GuaranteedToOthers

Reason = (
    NoFreeDevices
    | Fragmented
    | NoHostRoom
    | NoIsolatedPath
    | Behind
    | BehindReservation
    | WaitingForFaster
    | Outbid
    | OverShare
    | WaitingForExit
    | BackingOff
    | NoEligibleNode
    | QuotaReason
    | WaitingForMinRun
    | Held
    | AwaitsJob
    | Throttled
)
