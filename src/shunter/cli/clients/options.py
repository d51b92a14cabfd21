"""The arguments that client commands share, and their completion."""

from collections.abc import Callable
from typing import Annotated

import typer

from shunter.remote import Client, ServiceError

_COMPLETION_PATIENCE_S = 2.0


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


Job = Annotated[
    str,
    typer.Argument(
        metavar="JOB",
        autocompletion=_job_ids,
        help="Its id, such as 71, or 71_3 for an array's task.",
    ),
]
Jobs = Annotated[
    list[str],
    typer.Argument(
        metavar="JOB...", autocompletion=_job_ids, help="An array's id stands for all its tasks."
    ),
]
NodeName = Annotated[
    str, typer.Argument(metavar="NODE", autocompletion=_node_names, help="As `nodes` names it.")
]
User = Annotated[str | None, typer.Option("--user", "-u", metavar="NAME", help="Only this user's.")]
