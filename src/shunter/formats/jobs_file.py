"""The file of jobs that `shunter run` takes."""

from pathlib import Path
from typing import Annotated, NamedTuple, Self

from pydantic import (
    Field,
    model_validator,
)

from shunter.backends.local.machine import SlotKind
from shunter.backends.network.site import Site
from shunter.backends.request import ANY_GPU, JobRequest
from shunter.formats import values
from shunter.formats.jobs_fields import Section
from shunter.formats.jobs_job import Count, Duration, Env, JobSection, Kind, Number
from shunter.formats.jobs_network import NetworkSection
from shunter.formats.yaml_file import PartError, read_yaml
from shunter.model.cluster import Cluster
from shunter.model.settings import Settings

_MOST_CORES = 4096


class JobsFile(NamedTuple):
    requests: list[JobRequest]
    slots: list[SlotKind]
    sample_fractions: tuple[float, float]
    restart_cost: float
    site: Site


def read_jobs_file(path: Path, cluster: Cluster | None = None) -> JobsFile:
    """`cluster` is the declared one, whose nodes the file may name."""

    class FileForCluster(_File):
        @model_validator(mode="after")
        def _check_network(self) -> Self:
            try:
                self.network.check_against(cluster)
            except PartError as error:
                raise PartError(str(error), "network", *error.location) from None
            return self

    file, folder = read_yaml(path, FileForCluster), path.absolute().parent
    return JobsFile(
        [job.request(folder) for job in file.jobs],
        [SlotKind(slot.name, slot.cores, slot.count, slot.env) for slot in file.slots],
        (file.sample_fractions[0], file.sample_fractions[1]),
        file.restart_cost_s(),
        file.network.site(folder),
    )


class _Slot(Section):
    name: Kind
    cores: Annotated[Count, Field(le=_MOST_CORES)] = 1
    count: Annotated[Count, Field(le=_MOST_CORES)] = 1
    env: Env = Field(default={})


class _File(Section):
    jobs: list[JobSection]
    slots: list[_Slot] = Field(default=[])
    sample_fractions: list[Number] = Field(default=list(Settings().sample_fractions))
    restart_cost: Duration | None = None
    network: NetworkSection = NetworkSection()

    def restart_cost_s(self) -> float:
        if self.restart_cost is not None:
            return self.restart_cost
        # Other jobs start again only after samples, whose times already hold what a start costs.
        return Settings().restart_cost if any(job.preemptible for job in self.jobs) else 0.0

    @model_validator(mode="after")
    def _check_file(self) -> Self:
        if not self.jobs:
            raise PartError("the list is empty", "jobs")
        fractions = self.sample_fractions
        if len(fractions) != 2 or not 0 < fractions[0] < fractions[1] < 1:
            cause = "give two rising fractions between 0 and 1, such as [0.01, 0.02]"
            raise PartError(cause, "sample_fractions")
        _refuse_repeats([job.name for job in self.jobs], "jobs", set())
        _refuse_repeats([slot.name for slot in self.slots], "slots", {ANY_GPU})
        return self


def _refuse_repeats(names: list[str], key: str, taken: set[str]) -> None:
    for index, name in enumerate(names):
        if name in taken:
            raise PartError(f"{values.quoted(name)} is already taken", key, index, "name")
        taken.add(name)
