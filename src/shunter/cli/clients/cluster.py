"""The commands about a service's nodes, and their use."""

from typing import Annotated

import typer

from shunter.cli.clients.connection import completions, service, show
from shunter.cli.options import AsJson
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


def usage(as_json: AsJson = False) -> None:
    """Show each user's device-hours."""
    with service() as client:
        show(client.usage(), as_json, usage_table)
