"""What the engine concludes about a job, for whoever keeps the history."""

from dataclasses import dataclass

from shunter.model.reasons import QuotaReason


@dataclass(frozen=True, slots=True)
class JobFinished:
    """A job ran to its end."""

    job_id: str


@dataclass(frozen=True, slots=True)
class JobFailed:
    """A job's own command failed."""

    job_id: str
    error: str


@dataclass(frozen=True, slots=True)
class JobRefused:
    """None of its configurations could start even on an empty cluster."""

    job_id: str
    quota: QuotaReason | None = None
    """None if it is the cluster that is too small."""


@dataclass(frozen=True, slots=True)
class JobPreempted:
    """A running job was stopped, and waits again."""

    job_id: str


@dataclass(frozen=True, slots=True)
class PlanRejected:
    """The policy broke a rule, and FIFO took this pass instead."""

    cause: str


Record = JobFinished | JobFailed | JobRefused | JobPreempted | PlanRejected
