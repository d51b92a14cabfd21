"""`shunter hand-back`: undo what a service that has gone for good left at its site."""

import json
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from shunter.cli.options import AsJson
from shunter.model.errors import InputError
from shunter.report.text import as_text

_NAMED = 20


def hand_back(
    backend: Annotated[Literal["slurm", "kubernetes"], typer.Option(help="The site.")] = "slurm",
    kubeconfig: Annotated[
        Path | None, typer.Option(help="For Kubernetes.", show_default="the pod's own account")
    ] = None,
    scheduler_name: Annotated[
        str | None, typer.Option(help="For Kubernetes.", show_default="shunter")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list them.")] = False,
    as_json: AsJson = False,
) -> None:
    """Give Slurm back the jobs that opted in, or Kubernetes its nodes. It needs no service.

    Under Slurm, root gives back all jobs, and anyone else their own.
    """
    still_held: list[str] = []
    if backend == "kubernetes":
        from shunter.cli.serving.kubernetes import hand_back_nodes

        noun, name = "node", "shunter" if scheduler_name is None else scheduler_name
        handed_back, failed = hand_back_nodes(kubeconfig, name, dry_run)
    elif kubeconfig or scheduler_name:
        raise InputError("--kubeconfig and --scheduler-name need --backend kubernetes")
    else:
        from shunter.backends.slurm import hand_back as slurm
        from shunter.backends.slurm.programs import SlurmError

        try:
            noun, (handed_back, still_held, failed) = "job", slurm.hand_back(dry_run)
        except SlurmError as error:
            raise InputError(f"cannot list Slurm's jobs: {error}") from None
    if as_json:
        print(json.dumps({"handed_back": handed_back, "still_held": still_held, "failed": failed}))
    else:
        print(f"{'Would hand' if dry_run else 'Handed'} back {_named(handed_back, noun)}")
        if still_held:
            print(f"Still held by an owner or an admin: {_named(still_held, noun)}")
    for name, cause in failed.items():
        print(as_text(f"shunter: {noun} {name} is not handed back: {cause}"), file=sys.stderr)
    if failed:
        raise typer.Exit(1)


def _named(names: list[str], noun: str) -> str:
    return f"{len(names):,} {noun}s" if names[_NAMED:] else " ".join(names) or f"no {noun}"
