"""`shunter token`: the tokens that a service asks for over TCP."""

from typing import Annotated

import typer

from shunter.cli.clients.connection import service, show, warn
from shunter.cli.options import AsJson, time_option
from shunter.report.queue_tables import tokens_table

token = typer.Typer(help="Manage tokens for reaching the service over TCP.", no_args_is_help=True)


@token.command()
def create(
    user: Annotated[
        str | None, typer.Option(metavar="NAME|UID", help="For another user; root only.")
    ] = None,
    label: Annotated[str, typer.Option(metavar="TEXT", help="What it is for.")] = "",
    expires: Annotated[float | None, time_option(help="How long it lasts, such as 90d.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a token and print it, this once."""
    with service() as client:
        made = client.create_token(user=user, label=label, lifetime_s=expires)
    show(made, as_json, lambda made: made["token"])
    if not as_json:
        warn(f"put it in SHUNTER_TOKEN; `shunter token revoke {made['id']}` ends it")


@token.command("list")
def list_tokens(as_json: AsJson = False) -> None:
    """List your tokens, or everyone's for an admin."""
    with service() as client:
        show(client.tokens(), as_json, tokens_table)


@token.command()
def revoke(
    token_id: Annotated[str, typer.Argument(metavar="ID", help="From `token list`.")],
    as_json: AsJson = False,
) -> None:
    """End a token at once."""
    with service() as client:
        show(client.revoke_token(token_id), as_json, lambda gone: f"Revoked {gone['id']}")
