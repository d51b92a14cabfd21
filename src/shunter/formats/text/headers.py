"""Finding a table's header: the first row that names the required columns."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path

from shunter.formats.limits import MAX_LINES_ABOVE_HEADER
from shunter.formats.text.text_file import lines_of
from shunter.formats.text.values import plain_name
from shunter.model.errors import InputError
from shunter.model.spelling import closest

SEPARATORS = ",;\t|"
SNIFFED_CHARACTERS = 1000
"""Of a header. The time that `csv.Sniffer` takes grows with the square of this."""
OWN_COLUMNS_ADVICE = (
    "for a site's own CSV, give its names as in --columns submit=Queued,duration=Elapsed,gpus=NGPU"
)

Layouts = Mapping[str, Sequence[str]]
"""The required columns of each format, by the format's name."""


@lru_cache(maxsize=256)
def column_key(name: str) -> str:
    """The same for `Time limit` and `time_limit`. A kind after `@` keeps its punctuation."""
    column, at, kind = plain_name(name).lower().partition("@")
    return re.sub(r"""[\s_\-"'#\ufeff]""", "", column) + at + kind.strip()


def find_header(text: str, layouts: Layouts) -> tuple[str, int] | None:
    """The format and the line of the first header that has all its required columns."""
    for line, names in _first_rows(text):
        for format, required in layouts.items():
            if not _missing(required, names):
                return format, line
    return None


def incomplete_header(
    text: str, source: Path, layouts: Layouts, advice: str = "", least_share: float = 0.49
) -> InputError | None:
    """What the row that comes nearest to a header lacks, if it has enough of the columns."""
    best_share, error = least_share, None
    for line, names in _first_rows(text):
        for required in layouts.values():
            missing = _missing(required, names)
            share = 1 - len(missing) / len(required)
            if missing and share > best_share:
                cause = _lack(missing[0], names) + advice
                best_share, error = share, InputError(cause, source, line)
    return error


def _lack(column: str, names: list[str]) -> str:
    cause = f"the header has no column {column!r}"
    written = {name.lower(): name for name in (name.strip(' "\n') for name in names)}
    like = closest(column, written, cutoff=0.7)
    return f"{cause}; is {written[like]!r} meant to be {column!r}?" if like else cause


def _first_rows(text: str) -> Iterator[tuple[int, list[str]]]:
    for line, row in enumerate(islice(lines_of(text), MAX_LINES_ABOVE_HEADER + 1), 1):
        yield line, re.split(f"[{SEPARATORS}]", row)


def _missing(required: Sequence[str], names: list[str]) -> list[str]:
    keys = set(map(column_key, set(names)))
    return [column for column in required if column_key(column) not in keys]
