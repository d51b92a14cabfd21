"""The commands that look after a state folder. They are for the service's own user."""

import json
import time
from pathlib import Path
from typing import Annotated

import typer

from shunter.cli.options import AsJson, parsed, require_linux
from shunter.formats.text.durations import parse_duration_with_unit
from shunter.remote.places import default_state

State = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The service's state folder; by default, as for `serve`."),
]


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Only its owner can read it.")],
    state: State = None,
    as_json: AsJson = False,
) -> None:
    """Copy the service's store to a file. The service may go on running."""
    require_linux("backup")
    from shunter.service.store import upkeep

    upkeep.back_up(state or default_state(), file)
    print(json.dumps({"backup": str(file)}) if as_json else f"Backed up to {file}")


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="From `shunter backup`.")],
    state: State = None,
    as_json: AsJson = False,
) -> None:
    """Put a backup in the store's place. Stop the service first; its jobs run on."""
    require_linux("restore")
    from shunter.service.store import upkeep

    done = upkeep.restore(state or default_state(), file)
    lines = [f"Restored {file}"]
    if done.held:
        lines.append(f"{done.held:,} jobs may have run since, and wait for `shunter release`")
    if count := done.without_environment:
        lines.append(f"{count:,} later jobs cannot start again, as their environments are lost")
    if done.replaced:
        lines.append(f"The store that was there is now {done.replaced}")
    print(json.dumps(done._asdict()) if as_json else "\n".join(lines))


def prune(
    older_than: Annotated[
        str, typer.Option(metavar="TIME", help="How long ago they ended, such as 365d.")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
    state: State = None,
    as_json: AsJson = False,
) -> None:
    """Delete jobs that ended long ago, and their logs. The service may go on running."""
    require_linux("prune")
    from shunter.service.store import upkeep

    age_s = parsed("--older-than", parse_duration_with_unit, older_than)
    done = upkeep.prune(state or default_state(), time.time() - age_s, dry_run=dry_run)
    what = f"{done.jobs:,} jobs and {done.logs:,} logs of {done.log_bytes / 2**20:,.1f} MiB"
    words = f"{'Would delete' if dry_run else 'Deleted'} {what}"
    print(json.dumps(done._asdict()) if as_json else words)
