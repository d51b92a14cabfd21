"""Why the service declines a call. Each message is for the user."""

from shunter.model.errors import InputError

NEVER = "it can never run here: "


class ServiceError(InputError):
    """Any refusal."""


class Refused(ServiceError):
    """The request is well formed, but could never run here."""


class NotFound(ServiceError):
    """There is no such job, node or token."""


class Forbidden(ServiceError):
    """The caller lacks the right."""


class Conflict(ServiceError):
    """The job's state does not allow it, or the key was used for another submission."""


class Unavailable(ServiceError):
    """The disk or the queue is full, or the service is stopping. A later try may work."""


def no_such_job(job_id: str) -> NotFound:
    return NotFound(f"there is no job {ascii(job_id[:40])[1:-1]}")
