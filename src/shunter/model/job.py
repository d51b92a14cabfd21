"""What a user declares about a job. Nothing here reveals how long it will run."""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

from shunter.model.traffic import Traffic

WHOLE = 1000
"""A whole device, in the thousandths that fractional requests use."""

NO_DEVICE = "none"
"""The kind of a configuration that needs only a node's CPUs and memory."""


class Eligibility(NamedTuple):
    """The nodes that taints, selectors or partitions leave to a job."""

    nodes: int
    """A bit mask, by index in the cluster."""
    cause: str
    """Why not the others, such as "2 nodes have the taint gpu=only:NoSchedule"."""

    def allows(self, node: int) -> bool:
        return bool(self.nodes >> node & 1)


ANY_NODE = Eligibility(-1, "")


JOBS, CPUS, MEMORY, GPUS = "jobs", "cpus", "memory", "gpus"
"""The resources that a site can cap, beside each kind of device."""


class Cap(NamedTuple):
    """The most of one resource that some jobs may hold together."""

    holder: str
    """Whose jobs they are, in words."""
    resource: str
    most: float


class Standing(NamedTuple):
    """Where a job stands under its site's rules."""

    partition: str = ""
    qos: str = ""
    account: str = ""
    reservation: int | None = None
    """The place, among the site's, of one in which it may run."""


NO_STANDING = Standing()


class Config(NamedTuple):
    """One way to run a job: a gang on one kind of device."""

    kind: str
    parts: tuple[int, ...] = (1,)
    """Devices on each of its nodes, largest first. `(0,)` goes with NO_DEVICE."""
    share: int = WHOLE
    """Below WHOLE only for a single device."""
    cpu_milli: int = 0
    """On each of its nodes, as is the memory."""
    memory_mib: int = 0
    eligible: Eligibility = ANY_NODE
    caps: tuple[Cap, ...] = ()
    """Those that it counts against."""

    @property
    def devices(self) -> int:
        return sum(self.parts)

    @property
    def size(self) -> float:
        """Devices held, counting a fraction of one as that fraction."""
        return sum(self.parts) * self.share / WHOLE

    def off(self, nodes: int) -> "Config":
        """The same, but kept off the nodes of this mask."""
        if not nodes:
            return self
        return self._replace(
            eligible=Eligibility(self.eligible.nodes & ~nodes, self.eligible.cause)
        )

    def amount(self, resource: str) -> float:
        """In all. Devices of the kind `cpu` are cores."""
        kind, nodes = self.kind.lower(), len(self.parts)
        if resource == JOBS:
            return 1
        if resource == CPUS:
            return self.size if kind == "cpu" else nodes * self.cpu_milli / 1000
        if resource == MEMORY:
            return nodes * self.memory_mib
        return self.size if resource.lower() == kind or (resource == GPUS and kind != "cpu") else 0


class Elastic(NamedTuple):
    """The range within which an owner lets a job be resized. Its batch size is the global one."""

    min_devices: int
    max_devices: int
    min_batch_size: int | None = None
    """None, with the next, if the job has no batch size to set."""
    max_batch_size: int | None = None
    min_device_batch: int = 1
    max_device_batch: int | None = None
    """What one device holds. Beyond it the job accumulates gradients."""
    device_batches: tuple[tuple[str, int], ...] = ()
    """The same for the kinds that hold another number."""

    def on(self, kind: str) -> "Elastic":
        own = dict(self.device_batches).get(kind)
        return self._replace(max_device_batch=own) if own else self

    def allows(self, devices: int, batch_size: int | None) -> bool:
        if not self.min_devices <= devices <= self.max_devices:
            return False
        if batch_size is None or self.min_batch_size is None or self.max_batch_size is None:
            return batch_size == self.min_batch_size
        least = max(self.min_batch_size, devices * self.min_device_batch)
        return least <= batch_size <= self.max_batch_size

    def split(self, devices: int, batch_size: int) -> tuple[int, int]:
        """The batch that a device works on at once, and how many such passes make a step."""
        own = ceil(batch_size / devices)
        passes = ceil(own / (self.max_device_batch or own))
        return ceil(own / passes), passes


class RunOption(NamedTuple):
    """A configuration together with a batch size."""

    config: Config
    batch_size: int | None


class StatedLength(NamedTuple):
    """The count of steps or epochs in a job's command. It is a hint, and ends nothing."""

    amount: int
    variant: str
    """A checksum of the script's other settings."""
    batch_size: int = 0
    """Of one device, if the count is of steps and the command gives that too."""


@dataclass(frozen=True, slots=True)
class Job:
    """A job as it was submitted: its owner, its configurations and what it allows."""

    id: str
    submit_s: float
    configs: tuple[Config, ...]
    """At most one for each kind."""
    user: str = ""
    team: str = ""
    priority: int = 0
    time_limit_s: float | None = None
    preemptible: bool = False
    model: str | None = None
    batch_size: int | None = None
    steps: float | None = None
    sample_kinds: frozenset[str] = frozenset()
    """The kinds on which a stated fraction of the job can be run as a sample."""
    elastic: Elastic | None = None
    pack_kinds: frozenset[str] = frozenset()
    """The kinds on which it may share its one whole device with a second such job."""
    device_memory_mib: int | None = None
    """What it needs on each device, if its owner says."""
    traffic: Traffic | None = None
    """If its owner declares it. In a replay it is hidden until the job runs."""
    may_preempt: bool = True
    """Otherwise its priority only orders the queue."""
    name: str = ""
    """The script that it runs. Jobs of one user, one name and one variant are alike."""
    variant: str = ""
    """A checksum of the script's settings that bear on its length, such as its model."""
    likely_model: str = ""
    """As its command or files name it. This and the next only stand in for a missing `model`."""
    parameters: int = 0
    starts_over: bool = False
    """Whether it has turned out to lose its work when it is preempted."""
    standing: Standing = NO_STANDING
    length: StatedLength | None = None
    endless: bool = False
    """Whether it runs until it is ended."""

    @property
    def resumes(self) -> bool:
        """Whether it may be stopped merely to improve the schedule."""
        return self.preemptible and not self.starts_over
