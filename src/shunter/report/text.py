"""Users' text in a terminal. Quick to import, for the client commands."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

_STEERING = re.compile(r"\x1b(?!\[[0-9;]*m)|[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f-\x9f]")


def as_text(text: str) -> str:
    """Spell out control characters, so that a name cannot steer a terminal or forge a line."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def with_state(words: str, state: str) -> str:
    """Such as `failed: exit status 1`, or `cancelled by ann`."""
    return words if words.startswith(state) else f"{state}: {words}" if words else state


def after_state(words: str, state: str) -> str:
    """A reason or an error for a place beside the job's state, which it would otherwise repeat."""
    return re.sub(rf"^{state}:? ", "", words)


@contextmanager
def outliving(stream: TextIO) -> Iterator[None]:
    """A closed terminal or pipe ends the output, and nothing else."""
    try:
        yield
        stream.flush()
    except OSError:
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), stream.fileno())


def as_output(text: str) -> str:
    """Likewise for a job's output, which keeps its lines and colours."""
    return _STEERING.sub(lambda found: as_text(found[0]), text)


def columns(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Leaves out empty columns. Rich would take many seconds over a long queue."""
    cells = [_padded(column) for column in zip(header, *rows, strict=True) if any(column[1:])]
    return "\n".join(map(str.rstrip, map("  ".join, zip(*cells, strict=True))))


def _padded(column: Sequence[str]) -> list[str]:
    """Most cells repeat, so each text is worked out once."""
    shown = {cell: as_text(cell) for cell in set(column)}
    widths = {cell: len(text) if text.isascii() else _width(text) for cell, text in shown.items()}
    widest = max(widths.values())
    padded = {cell: text + " " * (widest - widths[cell]) for cell, text in shown.items()}
    return [*map(padded.__getitem__, column)]


def _width(text: str) -> int:
    from rich.cells import cell_len

    return cell_len(text)
