"""What the client commands share: the connection, and the two forms of output."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shunter.model.errors import InputError
from shunter.remote import Client, ServiceError, Unreachable
from shunter.remote.client import Answer
from shunter.report.text import as_text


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
