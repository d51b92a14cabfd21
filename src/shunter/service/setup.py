"""What a service is made of, as its operator has set it up."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from shunter.backends.base import LastingBackend
from shunter.backends.launch import Launches
from shunter.backends.request import ANY_CPU, ANY_GPU, BoundJob, bind
from shunter.backends.site import BatchSite, Site
from shunter.model.cluster import Cluster
from shunter.model.job import NO_DEVICE, Job
from shunter.model.reasons import QuotaReason, Reason
from shunter.model.references import References
from shunter.model.settings import Settings
from shunter.policy.base import Policy
from shunter.service.binding import request_of
from shunter.service.tasks import Spec


@dataclass
class Setup:
    cluster: Cluster
    """Each survey of a site replaces it."""
    policy: type[Policy]
    settings: Settings
    backend: Callable[[Launches], LastingBackend]
    describe_refusal: Callable[[Job, list[str], QuotaReason | None], str]
    """Given the kinds that the job asked for."""
    slot_cores: Mapping[str, int] = field(default_factory=dict)
    """The size of each kind of CPU slot. Every other kind is a GPU."""
    hardware_names: Mapping[str, str] = field(default_factory=dict)
    """What the references call each real kind."""
    references: Callable[[], References] = References
    remember: Callable[[References], object] | None = None
    """Keeps what jobs have measured. It is called on a thread of its own."""
    abandon_runs: bool = False
    """Whether to kill stored runs whose devices this cluster lacks, or else refuse to start."""
    describe_reason: Callable[[Reason, float], str] = lambda reason, _: type(reason).__name__
    """For a site to publish, given the time."""
    site: Site | None = field(default=None, init=False)
    """The back end, once it is made, if it is one."""
    batch_site: BatchSite | None = field(default=None, init=False)
    """Likewise."""

    def bind(self, spec: Spec) -> BoundJob:
        request = request_of(spec)
        if self.site and not spec.origin:
            return self.site.bind(request)
        return bind(request, self.cluster, self.slot_cores)

    def family(self, kind: str) -> str:
        return ANY_CPU if kind in self.slot_cores or kind == NO_DEVICE else ANY_GPU
