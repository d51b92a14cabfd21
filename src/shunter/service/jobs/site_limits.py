"""The limits that an admin sets on the jobs that users submit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from shunter.backends.binding import family_of
from shunter.formats.jobs.description import JobDescription
from shunter.formats.jobs.values import ANY_GPU
from shunter.formats.text.durations import in_full
from shunter.model.job import GPUS, JOBS, Cap, Config, Job
from shunter.service.errors import Unrunnable


@dataclass(frozen=True)
class SiteLimits:
    """None sets no limit."""

    default_time: float | None = None
    max_time: float | None = None
    gpus_per_user: int | None = None
    running_per_user: int | None = None
    reclaim_idle: float | None = None

    @property
    def has_caps(self) -> bool:
        return bool(self.gpus_per_user or self.running_per_user)

    def time_limit_s(self, description: JobDescription) -> float | None:
        """For a new job."""
        default_s = None if description.endless else self.default_time
        self.check_time(limit_s := description.time_limit_s or default_s or self.max_time)
        return limit_s

    def check_time(self, limit_s: float | None) -> None:
        if self.max_time and not (limit_s and limit_s <= self.max_time):
            raise Unrunnable(f"the longest time limit here is {in_full(self.max_time)}")

    def capped(self, job: Job, slot_cores: Mapping[str, int]) -> Job:
        def with_caps(config: Config) -> Config:
            is_gpu = family_of(config.kind, slot_cores) == ANY_GPU
            limits = {GPUS: is_gpu and self.gpus_per_user, JOBS: self.running_per_user}
            caps = (Cap(job.user, what, most) for what, most in limits.items() if most)
            return config._replace(caps=(*config.caps, *caps))

        return replace(job, configs=tuple(map(with_caps, job.configs))) if self.has_caps else job
