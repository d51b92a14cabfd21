"""The records of `sacct` output in either form, read a piece at a time."""

import codecs
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain

from shunter.formats.limits import (
    MAX_LINE_CHARACTERS,
    MAX_LINES_ABOVE_HEADER,
    MAX_SACCT_BYTES,
    MAX_SACCT_COMPRESSION,
)
from shunter.formats.slurm.sacct import json_jobs, parsable
from shunter.formats.slurm.sacct.fields import Record
from shunter.formats.text.table import OWN_COLUMNS_ADVICE
from shunter.formats.text.text_file import within_limit
from shunter.model.errors import InputError

_SAMPLE_BYTES, _BYTES_TAKEN_ON_TRUST = 2**16, 2**19
_JSON = re.compile(r'\s*\{\s*"')
_JSON_OF_SLURM = re.compile(r'"(jobs|meta)"\s*:')
_SLURMS_CELL = re.compile(r"\b(?:gres/gpu|cpu|billing)=[0-9]|\|(?:COMPLETED|FAILED|TIMEOUT)\b")
_SOME_EXPORT = re.compile(r"\d[\w+.\[\],%-]*\|.*\|(\d{4}-\d\d-\d\dT[\d:]{8}|\d{10})\|")


def opening_text(head: bytes) -> str:
    return next(_decoded([head]))[:MAX_LINE_CHARACTERS]


def is_sacct(text: str) -> bool:
    """Whether a file that opens so is sacct's, even if in a form that will be refused."""
    if _JSON.match(text):
        return bool(_JSON_OF_SLURM.search(text))
    lines = text.split("\n")[: MAX_LINES_ABOVE_HEADER + 1]
    return bool(parsable.find_layout(lines) or _SOME_EXPORT.match(text))


def refuse_if_reworded(text: str, source: object) -> None:
    """For a file that is in no known format."""
    if len(_SLURMS_CELL.findall(text)) >= 2:
        raise InputError(
            "the rows look like sacct's, but the header lacks its names; put back JobID, Submit,"
            f" Start, End, AllocTRES and the others as sacct printed them ({OWN_COLUMNS_ADVICE})",
            source,
            1,
        )


def read_records(chunks: Iterable[bytes], source: object) -> Iterator[Record]:
    pieces = _decoded(_unless_a_bomb(within_limit(chunks, source, MAX_SACCT_BYTES), source))
    head = next((piece for piece in pieces if piece), "")
    if not head:
        raise InputError("the file is empty", source)
    read = json_jobs.read_records if head.lstrip().startswith("{") else parsable.read_records
    return read(chain([head], pieces), source)


def _unless_a_bomb(chunks: Iterable[bytes], source: object) -> Iterator[bytes]:
    """Reading as far as the limit on size would take minutes."""
    for chunk in chunks:
        if len(chunk) > _BYTES_TAKEN_ON_TRUST:
            shrunk = zlib.compress(chunk[-_SAMPLE_BYTES:])
            if len(shrunk) * MAX_SACCT_COMPRESSION < _SAMPLE_BYTES:
                cause = "the same text repeats over and over, so that its compression is above"
                raise InputError(f"{cause} the limit of {MAX_SACCT_COMPRESSION} to 1", source)
        yield chunk


def _decoded(chunks: Iterable[bytes]) -> Iterator[str]:
    """Job names are in whatever encoding each user's shell had, so no byte is an error.

    `text_file` decodes a whole file at once, which an export is too large for.
    """
    chunks = iter(chunks)
    first = next(chunks, b"")
    characters = codecs.getincrementaldecoder(json.detect_encoding(first))
    decoder = io.IncrementalNewlineDecoder(characters("backslashreplace"), translate=True)
    yield from map(decoder.decode, chain([first], chunks))
    yield decoder.decode(b"", final=True)
