"""`shunter import`: a site's history and cluster, gathered for a replay."""

import shlex
import time
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from shunter.cli.replays.progress import progress_bar
from shunter.formats.text.durations import parse_duration
from shunter.model.errors import InputError, quoted
from shunter.report.text import as_text

_DEFAULT_OUT = Path("slurm-import")
_DEFAULT_SINCE = "90d"
_LONGEST_PERIOD_S = 20 * 366 * 86400

import_ = typer.Typer(help="Gather a site's history and cluster.", no_args_is_help=True)


@import_.command()
def slurm(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")] = _DEFAULT_OUT,
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="A date, or how long ago.", show_default=_DEFAULT_SINCE),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Likewise.", show_default="now")
    ] = None,
    anonymise: Annotated[
        bool, typer.Option("--anonymise", help="Put numbers in place of all names.")
    ] = False,
    sacct: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Records exported already. Slurm is then not asked."),
    ] = None,
    cluster: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="slurm.conf, its folder, or a saved node listing."),
    ] = None,
) -> None:
    """Gather a Slurm site's jobs and nodes into a folder. It needs no privileges."""
    from shunter.backends.slurm.importing.history import SacctWindows
    from shunter.backends.slurm.importing.importer import CLUSTER, JOBS, Importer
    from shunter.backends.slurm.importing.new_folder import new_folder
    from shunter.backends.slurm.importing.pseudonyms import Pseudonyms

    if sacct and (since or until):
        raise InputError("--since and --until choose what Slurm is asked, so not with --sacct")
    history = SacctWindows(*_period(since or _DEFAULT_SINCE, until or "0s"))
    with new_folder(out) as draft:
        importer = Importer(draft, Pseudonyms() if anonymise else None)
        if cluster:
            importer.take_cluster_file(cluster)
        elif not sacct:
            importer.ask_for_cluster(history.since_s, history.until_s)
        if sacct:
            importer.take_export(sacct)
        else:
            with progress_bar() as progress:
                importer.ask_for_history(history, progress)
        lines = importer.finish()
    nodes = _argument(out / CLUSTER) if importer.cluster else "CLUSTER"
    log = _argument(out / JOBS) if importer.has_jobs else "LOG"
    lines.append(f"Wrote {out}. Next{'' if importer.has_jobs else ', with a log of jobs'}:")
    lines.append(f"  shunter compare {log} --cluster {nodes}")
    print(*map(as_text, lines), sep="\n")


def _argument(path: Path) -> str:
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))


def _period(since: str, until: str) -> tuple[int, int]:
    now_s = int(time.time())
    since_s = _instant_s("--since", since, now_s)
    until_s = min(_instant_s("--until", until, now_s), now_s)
    if since_s >= until_s:
        raise InputError("--since must be in the past, and before --until")
    if now_s - since_s > _LONGEST_PERIOD_S:
        raise InputError("--since is above the limit of 20 years ago")
    return since_s, until_s


def _instant_s(option: str, text: str, now_s: int) -> int:
    """A date without a zone is local, as it is for sacct."""
    try:
        if text[4:5] == "-" and text[7:8] == "-":
            return int(datetime.fromisoformat(text).timestamp())
        # A bare number could be a year, days or seconds.
        if not text.replace(".", "").isdecimal():
            return now_s - int(parse_duration(text))
    except (OverflowError, ValueError):
        pass
    raise InputError(f"{option}: {quoted(text)} is neither a date such as 2026-01-31 nor like 90d")
