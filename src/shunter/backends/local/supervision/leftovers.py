"""Run folders that no scheduler asks for any more, mostly of runs whose end was just stored."""

import time

from shunter.backends.local.supervision import supervisor as supervisor
from shunter.backends.local.supervision.member import Member
from shunter.backends.local.supervision.run_folder import RunFolder

_PATIENCE_S = 10.0


def end_leftover(folder: RunFolder) -> None:
    """Return once its processes are gone, as their devices count as free."""
    plan, deadline_s = folder.plan(), time.monotonic() + _PATIENCE_S
    for member in [Member(folder, rank, plan.token) for rank in range(plan.nodes)] if plan else ():
        member.find()
        if member.channel:
            member.tell(supervisor.HURRY)
            member.channel.settimeout(_PATIENCE_S)
            try:
                while member.receive():
                    pass
            except TimeoutError:
                # It is stuck in the kernel. The next recovery tries again.
                return
            finally:
                member.hang_up()
        while member.has_strays():
            if time.monotonic() > deadline_s:
                return
            time.sleep(0.01)
    folder.remove()
