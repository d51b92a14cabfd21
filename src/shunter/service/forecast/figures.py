"""What a forecast says. Times are on the engine's clock."""

from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True, slots=True)
class Span:
    """When something should happen."""

    early_s: float
    likely_s: float
    late_s: float | None
    """None if it lies beyond the horizon."""
    bound_s: float | None = None
    """If every job runs to its time limit and no later one goes first. None without limits."""


class Withheld(StrEnum):
    """Why a job has no forecast."""

    HELD = "held"
    """It, or a job that it depends on, is held."""
    AWAITS_FAILURE = "awaits_failure"
    """It runs only if another job fails, and no job fails in a forward run."""
    BLOCKED = "blocked"
    """No end of a job would let it start."""
    BEYOND_HORIZON = "beyond_horizon"
    PENDING = "pending"
    """The forward runs have not finished yet."""
    FAILED = "failed"
    """The forward runs themselves did."""


@dataclass(frozen=True, slots=True)
class Forecast:
    """When a job should start and finish."""

    start: Span | None = None
    """None for a job that runs already."""
    finish: Span | None = None
    withheld: Withheld | None = None
    """Why a span is missing."""


class Change(StrEnum):
    """What a suggestion would change in a request."""

    KIND = "kind"
    DEVICES = "devices"
    TIME_LIMIT = "time_limit"
    PREEMPTIBLE = "preemptible"


@dataclass(frozen=True, slots=True)
class Suggestion:
    """Another request, which finished sooner in the forward runs."""

    change: Change
    kind: str
    devices: int
    time_limit_s: float | None
    slowdown: float
    """The run time that was assumed, over that of the request as it stands."""
    start_s: float
    finish_s: float
    saves_s: float


@dataclass(frozen=True, slots=True)
class Advice:
    """A job's forecast, and the requests that would do better."""

    forecast: Forecast
    suggestions: tuple[Suggestion, ...] = ()
    """The greatest saving first."""
