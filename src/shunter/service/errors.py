"""Why the service declines a call. Each message is for the user."""

from shunter.model.errors import InputError

NEVER = "it can never run here: "


class Declined(InputError):
    """Any refusal."""


class Unrunnable(Declined):
    """The request is well formed, but could never run here."""


class NotFound(Declined):
    """There is no such job, node or token."""


class Forbidden(Declined):
    """The caller lacks the right."""


class Conflict(Declined):
    """The job's state does not allow it, or the key was used for another submission."""


class Unavailable(Declined):
    """The disk or the queue is full, or the service is stopping. A later try may work."""


def no_such_job(job_id: str) -> NotFound:
    return NotFound(f"there is no job {ascii(job_id[:40])[1:-1]}")
