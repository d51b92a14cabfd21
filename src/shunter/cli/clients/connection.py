"""What the client commands share. It does without Typer, so that `shunter queue` can."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shunter.model.errors import InputError
from shunter.remote import Client, ServiceError, Unreachable
from shunter.remote.client import Answer
from shunter.report.text import as_text

ROWS_SHOWN = 200
_COMPLETION_PATIENCE_S = 2.0


@contextmanager
def service() -> Iterator[Client]:
    try:
        with Client(on_outage=lambda error: warn(f"{error} Trying again...")) as client:
            yield client
    except Unreachable as error:
        for line in str(error).splitlines():
            warn(line)
        sys.exit(2)
    except ServiceError as error:
        raise InputError(as_text(str(error))) from None


def warn(message: str) -> None:
    print(f"shunter: {as_text(message)}", file=sys.stderr)


def show(answer: Answer, as_json: bool, words: Callable[[Answer], str]) -> None:
    print(json.dumps(answer, check_circular=False) if as_json else words(answer))


def completions(names: Callable[[Client], list[str]], start: str) -> list[str]:
    try:
        with Client(timeout_s=_COMPLETION_PATIENCE_S) as client:
            return [name for name in names(client) if name.startswith(start)]
    except ServiceError:
        return []


def print_queue(
    user: str | None, limit: int | None, *, every: bool, forecast: bool, as_json: bool
) -> None:
    with service() as client:
        if as_json:
            sys.stdout.buffer.write(client.queue_json(user=user, limit=limit, forecast=forecast))
            print()
        else:
            limit = limit or (None if every else ROWS_SHOWN)
            print(client.queue_text(user=user, limit=limit, forecast=forecast))
