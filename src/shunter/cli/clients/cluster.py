"""The commands about a service's nodes, and their use."""

import time
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Annotated

import typer

from shunter.cli.clients.connection import completions, service, show
from shunter.cli.clients.jobs import User
from shunter.cli.options import AsJson, parsed
from shunter.formats.text.durations import parse_duration_with_unit
from shunter.model.errors import InputError, quoted
from shunter.report.queue_tables import nodes_table, usage_table


def _node_names(incomplete: str) -> list[str]:
    return completions(lambda client: [n["name"] for n in client.nodes()["nodes"]], incomplete)


NodeName = Annotated[
    str, typer.Argument(metavar="NODE", autocompletion=_node_names, help="As `nodes` names it.")
]


def nodes(as_json: AsJson = False) -> None:
    """List the nodes, and what holds their devices."""
    with service() as client:
        show(client.nodes(), as_json, nodes_table)


def drain(
    node: NodeName,
    note: Annotated[str, typer.Option(metavar="TEXT", help="Why; `nodes` shows it.")] = "",
    as_json: AsJson = False,
) -> None:
    """Start nothing more on a node. Its jobs run on."""
    with service() as client:
        show(client.drain(node, note), as_json, lambda node: nodes_table({"nodes": [node]}))


def undrain(node: NodeName, as_json: AsJson = False) -> None:
    """Put a drained node back in use."""
    with service() as client:
        show(client.undrain(node), as_json, lambda node: nodes_table({"nodes": [node]}))


def usage(
    since: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN", help="A date, or so long ago, such as 7d.", show_default="30d"
        ),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Likewise; a date's own day counts.")
    ] = None,
    user: User = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print it for a spreadsheet.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show the GPU-hours that each user has held, and has really used."""
    if csv and as_json:
        raise InputError("choose --csv or --json")
    since_s = parsed("--since", _instant, since) if since else None
    until_s = parsed("--until", partial(_instant, is_end=True), until) if until else None
    if since_s is not None and until_s is not None and until_s <= since_s:
        raise InputError("--until is before --since")
    with service() as client:
        if csv:
            print(client.usage_csv(user=user, since_s=since_s, until_s=until_s), end="")
        else:
            show(client.usage(user=user, since_s=since_s, until_s=until_s), as_json, usage_table)


def _instant(text: str, *, is_end: bool = False) -> float:
    """Dates are in local time, unless they name a zone."""
    with suppress(ValueError):
        return max(time.time() - parse_duration_with_unit(text), 1.0)
    try:
        instant = datetime.fromisoformat(text := text.strip())
    except ValueError:
        cause = "is neither a date, such as 2026-03-01, nor a time ago, such as 7d"
        raise ValueError(f"{quoted(text)} {cause}") from None
    if not 1970 <= instant.year < 2200:
        raise ValueError(f"{quoted(text)} is not between 1970 and 2199")
    is_day = len(text) <= len("2026-03-01")
    return max((instant + timedelta(days=is_end and is_day)).timestamp(), 1.0)
