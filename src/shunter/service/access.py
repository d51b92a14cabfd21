"""Who calls, and what they may do."""

from typing import NamedTuple

from shunter.formats.jobs.description import JobDescription
from shunter.model.teams import Teams
from shunter.service.errors import Forbidden

_LONGEST_GRACE_S = 3600
_LONGEST_LIMIT_S = 366 * 86400


class Caller(NamedTuple):
    """A user, as the transport has authenticated them."""

    uid: int
    name: str
    is_admin: bool = False

    def owns(self, uid: int) -> bool:
        return self.is_admin or self.uid == uid

    def must_own(self, uid: int, job_id: str) -> None:
        if not self.owns(uid):
            raise Forbidden(f"job {job_id} is another user's")

    def must_be(self, uid: int, job_id: str) -> None:
        """For what even an admin may not do, as it would run another user's commands."""
        if self.uid != uid:
            raise Forbidden(f"job {job_id} is another user's")

    def must_be_admin(self, action: str) -> None:
        if not self.is_admin:
            raise Forbidden(f"only an admin may {action}")


def team_for(caller: Caller, description: JobDescription, teams: Teams) -> str:
    """The team to charge, once the caller's right to all that it asks is checked."""
    own = teams.team_of_user.get(caller.name, "")
    if description.priority > 0:
        caller.must_be_admin("ask for a priority above 0")
    if description.effective_grace_s > _LONGEST_GRACE_S:
        caller.must_be_admin("ask for a grace of more than an hour")
    if (description.time_limit_s or 0) > _LONGEST_LIMIT_S:
        caller.must_be_admin("ask for a time limit of more than 366 days")
    if description.team not in ("", own):
        caller.must_be_admin(f"name a team other than {own or 'their own'}")
    return description.team or own
