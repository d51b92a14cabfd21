"""What the client commands share: the connection, the two forms of output, and completion."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from shunter.model.errors import InputError
from shunter.remote import Client, ServiceError, Unreachable
from shunter.remote.client import Answer
from shunter.report.text import as_text

_COMPLETION_PATIENCE_S = 2.0


@contextmanager
def service() -> Iterator[Client]:
    try:
        with Client(on_outage=lambda error: warn(f"{error} Trying again...")) as client:
            yield client
    except Unreachable as error:
        for line in str(error).splitlines():
            warn(line)
        raise typer.Exit(2) from None
    except ServiceError as error:
        raise InputError(as_text(str(error))) from None


def warn(message: str) -> None:
    print(f"shunter: {as_text(message)}", file=sys.stderr)


def show(answer: Answer, as_json: bool, words: Callable[[Answer], str]) -> None:
    print(json.dumps(answer, check_circular=False) if as_json else words(answer))


def _completions(names: Callable[[Client], list[str]], start: str) -> list[str]:
    try:
        with Client(timeout_s=_COMPLETION_PATIENCE_S) as client:
            return [name for name in names(client) if name.startswith(start)]
    except ServiceError:
        return []


def _job_ids(incomplete: str) -> list[str]:
    """Without names, which some shells would expand."""

    def ids(client: Client) -> list[str]:
        jobs = client.queue(forecast=False)["jobs"] + client.history(limit=50)["jobs"]
        return [job["id"] for job in jobs]

    return _completions(ids, incomplete)


def _node_names(incomplete: str) -> list[str]:
    return _completions(lambda client: [n["name"] for n in client.nodes()["nodes"]], incomplete)


AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Job = Annotated[str, typer.Argument(metavar="JOB", autocompletion=_job_ids)]
Jobs = Annotated[
    list[str],
    typer.Argument(
        metavar="JOB...", autocompletion=_job_ids, help="An array's id stands for all its tasks."
    ),
]
NodeName = Annotated[str, typer.Argument(metavar="NODE", autocompletion=_node_names)]
User = Annotated[str | None, typer.Option("--user", "-u", metavar="NAME", help="Only this user's.")]
