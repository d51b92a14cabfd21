"""The commands that look at jobs, and change them."""

import codecs
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from shunter.cli.clients.connection import ROWS_SHOWN, completions, print_queue, service, show, warn
from shunter.cli.options import AsJson, time_option
from shunter.model.errors import InputError
from shunter.remote import Client, Refused
from shunter.remote.client import Answer
from shunter.report import queue_tables as tables
from shunter.report.text import as_output, as_text, with_state

_TIMED_OUT = 124
"""As from timeout(1)."""
_HISTORY_SHOWN = 50


def _job_ids(incomplete: str) -> list[str]:
    """Without names, which some shells would expand."""

    def ids(client: Client) -> list[str]:
        jobs = client.queue(forecast=False)["jobs"] + client.history(limit=50)["jobs"]
        return [job["id"] for job in jobs]

    return completions(ids, incomplete)


_id = partial(typer.Argument, autocompletion=_job_ids)
Job = Annotated[str, _id(metavar="JOB", help="Its id, such as 71, or 71_3 for an array's task.")]
Jobs = Annotated[list[str], _id(metavar="JOB...", help="An array's id stands for all its tasks.")]
User = Annotated[str | None, typer.Option("--user", "-u", metavar="NAME", help="Only this user's.")]


def queue(
    user: User = None,
    limit: Annotated[
        int | None,
        typer.Option(min=1, help=f"Only this many; a table has {ROWS_SHOWN} by default."),
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="A row for every job.")] = False,
    forecast: Annotated[bool, typer.Option(help="Say when jobs should start and end.")] = True,
    as_json: AsJson = False,
) -> None:
    """List the jobs that wait or run."""
    print_queue(user, limit, every=every, forecast=forecast, as_json=as_json)


def status(job: Job, as_json: AsJson = False) -> None:
    """Show one job."""
    with service() as client:
        show(client.status(_own_id(client, job)), as_json, tables.status_lines)


def why(job: Job, as_json: AsJson = False) -> None:
    """Say why a job waits, and what would change that."""
    with service() as client:
        show(client.why(_own_id(client, job)), as_json, tables.why_lines)


def logs(
    job: Job,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until it ends.")] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, an object for each piece of text.")
    ] = False,
) -> None:
    """Print a job's output."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    with service() as client:
        pieces = client.logs(job, follow=follow)
        for data in [b"".join(pieces)] if as_json and not follow else pieces:
            if as_json:
                show({"id": job, "text": decoder.decode(data)}, as_json, str)
            elif sys.stdout.isatty():
                sys.stdout.write(as_output(decoder.decode(data)))
            else:
                sys.stdout.buffer.write(data)
            sys.stdout.flush()


def wait(
    jobs: Jobs,
    timeout: Annotated[
        float | None, time_option(help=f"Give up after this long, and exit with {_TIMED_OUT}.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, a line a job.")] = False,
) -> None:
    """Wait for jobs to end, and exit with the code of the first that did not succeed."""
    began_s, code = time.monotonic(), 0
    with service() as client:
        for job in jobs:
            left_s = None if timeout is None else max(began_s + timeout - time.monotonic(), 0)
            try:
                ended = client.wait(job, left_s)
            except TimeoutError as error:
                warn(str(error))
                sys.exit(_TIMED_OUT)
            show(ended, as_json, _outcome)
            code = code or ended["exit_code"]
    sys.exit(code)


def cancel(jobs: Jobs, as_json: AsJson = False) -> None:
    """End jobs. One that runs gets its signal and its grace period."""
    _change(Client.cancel, "Cancelled", jobs, as_json)


def hold(
    jobs: Jobs,
    discard_work: Annotated[
        bool, typer.Option("--discard-work", help="Also stop running jobs that cannot resume.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Keep jobs from running until `release`. One that runs is stopped only if it can resume."""

    def hold_one(client: Client, job: str) -> Answer:
        answer = client.hold(job, discard_work=discard_work)
        if spared := answer.get("spared"):
            warn(f"left running, as a stop would lose their work: {_listed(spared)}")
        return answer

    _change(hold_one, "Held", jobs, as_json)


def release(jobs: Jobs, as_json: AsJson = False) -> None:
    """Let held jobs start."""
    _change(Client.release, "Released", jobs, as_json)


def history(
    user: User = None,
    since: Annotated[float | None, time_option(help="Only this far back, such as 7d.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=1, help=f"Only the latest; a table has {_HISTORY_SHOWN} by default."),
    ] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print a trace for `simulate`.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the jobs that have ended."""
    if csv and as_json:
        raise InputError("choose --csv or --json")
    since_s = None if since is None else max(time.time() - since, 0)
    with service() as client:
        if csv:
            sys.stdout.write(client.trace(user=user, since_s=since_s, limit=limit))
            return
        limit = limit or (None if since or as_json else _HISTORY_SHOWN)
        show(client.history(user=user, since_s=since_s, limit=limit), as_json, tables.history_table)


def _own_id(client: Client, job: str) -> str:
    """`slurm:ID` names a job that has not ended by Slurm's id for it."""
    if not job.startswith("slurm:"):
        return job
    for each in client.queue(forecast=False)["jobs"]:
        if f"slurm:{each['site_id']}" == job:
            return str(each["id"])
    raise InputError(f"the service follows no job {as_text(job[:80])}")


def _listed(jobs: list[str]) -> str:
    return " ".join(jobs) if len(jobs) <= 20 else f"{len(jobs):,} jobs"


def _outcome(job: Answer) -> str:
    return as_text(f"Job {job['id']} {with_state(job['error'], job['state'])}")


def _change(
    call: Callable[[Client, str], Answer], verb: str, jobs: list[str], as_json: bool
) -> None:
    """One refusal does not spare the other jobs."""
    changed, refused = [], []
    with service() as client:
        for job in dict.fromkeys(jobs):
            try:
                changed += call(client, job)["changed"]
            except Refused as error:
                warn(str(error))
                refused.append(job)
    if as_json or changed:
        named = _listed(changed)
        show({"changed": changed, "refused": refused}, as_json, lambda _: f"{verb} {named}")
    if refused:
        sys.exit(2)
