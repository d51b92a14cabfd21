"""A back end on another system, which has nodes that change and jobs that arrive by themselves.

A job's origin is the name by which that system knows it. No two live jobs share one.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import ceil
from typing import NamedTuple, Protocol, runtime_checkable

from shunter.backends.base import LastingBackend
from shunter.backends.request import BoundJob, JobRequest
from shunter.model.cluster import Cluster, Placement
from shunter.model.commands import Start
from shunter.model.events import HeldOutside
from shunter.model.job import Config, Job


class Deposed(Exception):
    """From `wait`: another scheduler has taken the site over, and this one must end."""


class OutsideJob(NamedTuple):
    name: str
    job: Job
    """Without an id, which the service gives."""
    request: str
    """What it asks for, as `queue` shows it."""
    obstacle: str = ""
    """Why it cannot be scheduled as it stands."""


class Seated(NamedTuple):
    """Where a job runs, whoever started it."""

    config: Config
    placement: Placement
    start_s: float


class Survey(NamedTuple):
    """What a new engine is built from. From now on, a node's index is one in this cluster."""

    cluster: Cluster
    runs: dict[str, Seated]
    """By origin, all whose end has not been told."""
    stopping: frozenset[str]
    """The Stop of any other run has been refused."""
    protected: frozenset[str]
    """Not to be preempted before the next survey."""


@dataclass
class News:
    jobs: dict[str, OutsideJob | None] = field(default_factory=dict)
    """By origin, those that are new or changed, and None for one that has gone.

    A running job is told of only with a survey, which leaves no job out.
    """
    retries: list[str] = field(default_factory=list)
    """The origins of waiting jobs to offer again at once, without back-off."""
    held: list[HeldOutside] = field(default_factory=list)
    closed: dict[int, str] = field(default_factory=dict)
    """Why each of these nodes takes no more jobs. Empty once it does again."""
    survey: Survey | None = None


@runtime_checkable
class Site(LastingBackend, Protocol):
    """The site's word on what runs counts, and not the store's."""

    def news(self) -> News:
        """After each `wait`. The first that holds anything has a survey."""

    def adopt(self, starts: Iterable[Start]) -> News:
        """Right after a survey, with a Start for each of its runs. Gives the news of its nodes."""

    def bind(self, request: JobRequest) -> BoundJob:
        """For a job that was submitted to the service. Raises InputError."""

    def enlist(self, job_id: str, origin: str | None, job: Job) -> str:
        """Before all else about a job. One that was submitted to the service gets its origin."""

    def delist(self, job_id: str) -> None:
        """Its end is stored."""

    def dismiss(self, job_id: str) -> None:
        """It was cancelled in the service, and is to leave the site too."""

    def wants_reasons(self) -> Iterable[str]:
        """The origins of the waiting jobs whose reasons it would publish now."""

    def explain(self, reasons: Mapping[str, str]) -> None:
        """For each of those, though maybe empty."""

    def trouble(self) -> str:
        """Why it starts nothing for now, if so."""


class Remark(NamedTuple):
    """What a batch system calls a job, and has to say of it."""

    site_id: str | None = None
    words: str = ""


@runtime_checkable
class BatchSite(Site, Protocol):
    """A site that runs commands, not images. Its own jobs are held and cancelled there."""

    only_advises: bool
    """Then a command is only what the engine would do, and no event answers it."""

    def remark(self, job_id: str) -> Remark:
        """For a job that is enlisted."""


def submission_token(job_id: str, job: Job) -> str:
    """With the instant, as ids begin again in a new state folder."""
    return f"{job_id.replace('_', '-')}-{ceil(job.submit_s * 1000) % 16**7:07x}"
