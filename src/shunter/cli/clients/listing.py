"""The work of `shunter queue`, apart from the parser, which takes longer to import."""

import sys

from shunter.cli.clients.connection import service

ROWS_SHOWN = 200


def print_queue(
    *,
    user: str | None = None,
    limit: int | None = None,
    every: bool = False,
    forecast: bool = True,
    as_json: bool = False,
) -> None:
    with service() as client:
        if as_json:
            sys.stdout.buffer.write(client.queue_json(user=user, limit=limit, forecast=forecast))
            print()
        else:
            limit = limit or (None if every else ROWS_SHOWN)
            print(client.queue_text(user=user, limit=limit, forecast=forecast))
