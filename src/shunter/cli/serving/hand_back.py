"""`shunter hand-back`: give Slurm every job that Shunter holds."""

import json
import sys
from typing import Annotated

import typer

from shunter.cli.options import AsJson
from shunter.model.errors import InputError
from shunter.report.text import as_text

_JOBS_NAMED = 20


def hand_back(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list them.")] = False,
    as_json: AsJson = False,
) -> None:
    """Give Slurm back the jobs that opted in: all as root, else your own. It needs no service."""
    from shunter.backends.slurm import hand_back as slurm
    from shunter.backends.slurm.programs import SlurmError

    try:
        result = slurm.hand_back(dry_run)
    except SlurmError as error:
        raise InputError(f"cannot list Slurm's jobs: {error}") from None
    if as_json:
        print(json.dumps(result._asdict()))
    else:
        print(f"{'Would hand' if dry_run else 'Handed'} back {_named(result.handed_back)}")
        if result.still_held:
            print(f"Still held by an owner or an admin: {_named(result.still_held)}")
    for job, cause in result.failed.items():
        print(as_text(f"shunter: job {job} is not handed back: {cause}"), file=sys.stderr)
    if result.failed:
        raise typer.Exit(1)


def _named(jobs: list[str]) -> str:
    return f"{len(jobs):,} jobs" if jobs[_JOBS_NAMED:] else " ".join(jobs) or "no job"
