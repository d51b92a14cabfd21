"""A back end on another system, which has nodes that change and jobs that arrive by themselves.

A job's origin is the name by which that system knows it. No two live jobs share one.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil
from typing import NamedTuple, Protocol, runtime_checkable

from shunter.backends.base import Backend
from shunter.formats.jobs.description import Condition, JobDescription
from shunter.model.cluster import Cluster, Placement
from shunter.model.commands import Command, Start
from shunter.model.events import HeldOutside
from shunter.model.job import Config, Job


class LeadershipLost(Exception):
    """From `wait`: another scheduler has taken the site over, and this one must end."""


class ExternalJob(NamedTuple):
    """A job that arrived at the site, and was not submitted to the service."""

    description: JobDescription
    job: Job
    """Without an id, which the service gives."""
    request: str
    """What it asks for, as `queue` shows it."""
    obstacle: str = ""
    """Why it cannot be scheduled as it stands."""


class SiteRun(NamedTuple):
    """Where a job runs, whoever started it."""

    config: Config
    devices: dict[int, int]
    """How many it has on each node. Sites do not say which, so the service numbers them."""
    start_s: float
    is_stopping: bool = False
    """If not, any Stop that was sent has been refused."""
    is_protected: bool = False
    """Whether it may not be preempted for now."""


class Preemption(NamedTuple):
    """Where a job is to start once the runs that were stopped for it are gone."""

    nodes: tuple[str, ...]
    devices: tuple[tuple[int, ...], ...]
    """On each of them."""
    config: Config
    victims: frozenset[str]
    """The origins of those that would otherwise run on."""


class NodeState(NamedTuple):
    """What a node cannot offer."""

    held: HeldOutside
    closure: str = ""
    """Why it takes no more jobs, if so."""


class Wait(NamedTuple):
    """Why a job has not started."""

    words: str
    lacks_node: bool = False
    """Whether one more node might let it start."""


@dataclass
class SiteReport:
    """How things stand. It may repeat what has not changed."""

    jobs: dict[str, ExternalJob | None] = field(default_factory=dict)
    """By origin, with None for one that has gone."""
    has_all_jobs: bool = False
    """Whether a waiting job that it leaves out has gone too."""
    retries: list[str] = field(default_factory=list)
    """The origins of waiting jobs to offer again at once, without back-off."""
    runs: dict[str, SiteRun] | None = None
    """By origin, all whose end has not been told. None while they are as the engine has them."""
    holds: dict[str, bool] = field(default_factory=dict)
    """By origin, whether somebody there has held a job that was submitted to the service."""
    cluster: Cluster | None = None
    """If the nodes have changed; all jobs and runs come with it. Indexes now refer to it."""


@runtime_checkable
class Site(Backend, Protocol):
    """The site's word on what runs counts, and not the store's."""

    def report(self) -> SiteReport | None:
        """After each `wait`. The first has the cluster."""

    def adopt(self, starts: Iterable[Start]) -> None:
        """Right after a report that has runs, with a Start for each."""

    def nodes(
        self, known: Mapping[int, NodeState], drained: Collection[str]
    ) -> Iterable[NodeState]:
        """Last in each report's turn: at least those that may no longer be as `known`."""

    def why_unstoppable(self, job_id: str) -> str:
        """For a job that runs, and would not come back if it were stopped."""

    def in_rank_order(self, start: Start) -> Placement:
        """The run's placement, in the order in which the site numbers its ranks."""

    def why_rules_may_miss(self, job_id: str) -> str:
        """For a job that runs, and may send from other addresses than those of its nodes' NICs."""

    def bind(self, job: Job, description: JobDescription) -> Job:
        """For a job that was submitted to the service. Raises InputError."""

    def enlist(self, job_id: str, origin: str | None, job: Job) -> str:
        """Before all else about a job. One that was submitted to the service gets its origin."""

    def delist(self, job_id: str) -> None:
        """Its end is stored."""

    def dismiss(self, job_id: str) -> None:
        """It was cancelled in the service, and is to leave the site too."""

    def keep_room(self, preemptions: Mapping[str, Preemption]) -> None:
        """By the origin of the job that is to have it."""

    def wants_reasons(self) -> Iterable[str]:
        """The origins of the waiting jobs whose reasons it would publish now."""

    def explain(self, reasons: Mapping[str, Wait]) -> None:
        """For each of those, though maybe empty."""

    def trouble(self) -> str:
        """Why it starts nothing for now, if so."""


class Remark(NamedTuple):
    """What a batch system calls a job, and has to say of it."""

    site_id: str | None = None
    words: str = ""


class Awaited(NamedTuple):
    """A job or an array whose end another waits for."""

    condition: Condition
    job_id: str
    uid: int
    live: Collection[str]
    """The ids of its jobs that have not ended."""


class QueuedJob(NamedTuple):
    """A job that was submitted to the service, and is neither held nor cancelled."""

    id: str
    submission_id: str
    uid: int
    job: Job
    awaits: Sequence[Awaited] = ()
    throttle: int | None = None


class Queue(Protocol):
    """The service's jobs, for a site that is to run them if the service dies."""

    def jobs(self, most: int) -> Iterable[QueuedJob]:
        """Those with a run, and then at most so many of each user's, the oldest first."""

    def knows(self, job_id: str) -> bool:
        """Whether the store has it, ended or not."""


@runtime_checkable
class BatchSite(Site, Protocol):
    """A site that runs commands, not images. Its own jobs are held and cancelled there."""

    only_advises: bool
    """Then it is sent no commands."""

    def advise(self, commands: Iterable[Command]) -> None:
        """In place of `send`: all that the engine would do now."""

    def follow(self, queue: Queue) -> None:
        """Before the first `wait`."""

    def catch_up(self, submission_id: str) -> None:
        """Some jobs of this submission have come, or have been held, released or cancelled."""

    def is_behind(self, submission_id: str) -> bool:
        """Whether it has yet to learn of that."""

    def has_begun(self, job_id: str) -> bool:
        """Whether it has started this job by itself, as its next report will say."""

    def remark(self, job_id: str) -> Remark:
        """For a job that is enlisted."""


def submission_token(job_id: str, job: Job) -> str:
    """With the instant, as ids begin again in a new state folder."""
    return f"{job_id.replace('_', '-')}-{ceil(job.submit_s * 1000) % 16**7:07x}"
