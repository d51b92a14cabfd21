"""What a service is made of, as its operator has set it up."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from shunter.backends.base import Backend
from shunter.backends.binding import bind, job_of
from shunter.backends.launch import Launches
from shunter.backends.network.switches import Switches
from shunter.backends.site import BatchSite, Site
from shunter.model.cluster import Cluster
from shunter.model.job import Job
from shunter.model.reasons import QuotaReason, Reason
from shunter.model.references import References
from shunter.model.settings import Settings
from shunter.policy.base import Policy
from shunter.service.jobs.register import Notice
from shunter.service.jobs.site_limits import SiteLimits
from shunter.service.jobs.tasks import Submission

if TYPE_CHECKING:
    from shunter.service.loop.scheduler import Scheduler

SERVICE_ORIGIN = "shunter serve"


@dataclass
class Setup:
    """All that a service is given."""

    cluster: Cluster
    """A site's reports replace it."""
    policy: type[Policy]
    settings: Settings
    backend: Callable[[Launches], Backend]
    describe_refusal: Callable[[Job, list[str], QuotaReason | None], str]
    """Given the kinds that the job asked for."""
    slot_cores: Mapping[str, int] = field(default_factory=dict)
    """The size of each kind of CPU slot. Every other kind is a GPU."""
    hardware_names: Mapping[str, str] = field(default_factory=dict)
    """What the references call each real kind."""
    references: Callable[[], References] = References
    remember: Callable[[References], object] | None = None
    """Keeps what jobs have measured. It is called on a thread of its own."""
    measured_by: str = SERVICE_ORIGIN
    """How the origin of each such measurement begins."""
    abandon_runs: bool = False
    """Whether to kill stored runs whose devices this cluster lacks, or else refuse to start."""
    jobs_per_user: int | None = None
    limits: SiteLimits = field(default_factory=SiteLimits)
    destinations: Mapping[str, str] = field(default_factory=dict)
    """For notifications: each one's URL, by its name."""
    told_of_idle: str | None = None
    """The destination that hears of every idle job."""
    describe_reason: Callable[[Reason, float], str] = lambda reason, _: type(reason).__name__
    """For a site to publish, given the time."""
    switches: Switches | None = None
    """The local back end keeps a run's rules itself. For a site, the reconciler does."""
    wiring: Cluster | None = None
    """For a site, the file that gives its fabric."""
    names_are_ids: bool = False
    """For a fixed list of jobs whose names all differ."""
    watcher: "Callable[[Scheduler, Sequence[Notice]], None] | None" = None
    """Called on the writer's thread after each of its turns."""
    site: Site | None = field(default=None, init=False)
    """The back end, once it is made, if it is one."""
    batch_site: BatchSite | None = field(default=None, init=False)
    """Likewise."""

    def bind(self, submission: Submission) -> Job:
        job = job_of(
            submission.description,
            submission.id,
            submission.submit_s,
            submission.user,
            submission.team,
        )
        if self.site and not submission.origin:
            job = self.site.bind(job, submission.description)
        else:
            job = bind(job, submission.description, self.cluster, self.slot_cores)
        if submission.description.terminal:
            on_one_node = tuple(config for config in job.configs if len(config.parts) == 1)
            job = replace(job, configs=on_one_node or job.configs)
        return self.limits.capped(job, self.slot_cores)
