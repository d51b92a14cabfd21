"""Sets up hand_back.sh, for the watchdog or for a person, and reads what it has done."""

import re
import shlex
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

from shunter.backends.slurm import comments, parking
from shunter.backends.slurm.programs import Call, Programs
from shunter.backends.slurm.supervisor import STOPPED_STATUS

_ROUNDS = 7


class HandedBack(NamedTuple):
    """The outcome of a hand-back, by Slurm's ids."""

    handed_back: list[str]
    still_held: list[str]
    """Those of them on which an owner or an admin has laid a hold."""
    failed: dict[str, str]


def script(*, for_good: bool, dry_run: bool = False, only: Sequence[str] = ()) -> str:
    """Unless it is `for_good`, a service that comes back takes the waiting jobs again."""
    values = {
        "opted_in": f"^{comments.OPTED_IN}$",
        "note": f"^{comments.NOTE}$",
        "mistyped": comments.MISTYPED,
        "parked_from": parking.PARKED_S.start,
        "parked_to": parking.PARKED_S.stop,
        "own_second": parking.OWN_SECOND,
        "opt_in_from": parking.OPT_IN_DELAY_S.start,
        "opt_in_to": parking.OPT_IN_DELAY_S.stop - 1,
        "mark": " (it was handed back)" * for_good,
        "rounds": 0 if dry_run else _ROUNDS,
        "release": _text("release.awk"),
        "stopped": STOPPED_STATUS,
        "only": " ".join(only),
    }
    head = "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in values.items())
    return head + _text("hand_back.sh")


def hand_back(dry_run: bool) -> HandedBack:
    """All jobs as root, and else the user's own. Raises SlurmError if the queue cannot be read."""
    call = Call(("sh", "-s"), script(for_good=True, dry_run=dry_run), is_lengthy=True)
    said: dict[str, dict[str, str]] = {"due": {}, "failed": {}, "stuck": {}}
    for line in Programs(may_write=True).run(call).splitlines():
        word, row, *rest = line.split(" ", 2)
        said[word] |= dict.fromkeys(_jobs_in(row), "".join(rest))
    stuck = () if dry_run else said["stuck"]
    failed = {job: said["failed"].get(job, "Slurm does not show the change") for job in stuck}
    done = [job for job in said["due"] if job not in failed]
    return HandedBack(done, [job for job in done if said["due"][job] == "1"], failed)


def _text(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _jobs_in(row: str) -> list[str]:
    array, spans = row.partition("_")[0], re.findall(r"([0-9]+)-([0-9]+)", row)
    return [f"{array}_{at}" for low, high in spans for at in range(int(low), int(high) + 1)] or [
        row
    ]
