"""The records of `sacct` output in either form, read a piece at a time."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from shunter.formats.limits import MAX_LINE_CHARACTERS, MAX_LINES_ABOVE_HEADER, MAX_SACCT_BYTES
from shunter.formats.slurm.sacct import json_jobs, parsable
from shunter.formats.slurm.sacct.fields import Record
from shunter.formats.text_file import within_limit
from shunter.model.errors import InputError

_JSON = re.compile(r'\s*\{\s*"')
_JSON_OF_SLURM = re.compile(r'"(jobs|meta)"\s*:')
_SOME_EXPORT = re.compile(r"\d[\w+.\[\],%-]*\|.*\|(\d{4}-\d\d-\d\dT[\d:]{8}|\d{10})\|")


def opening_text(head: bytes) -> str:
    return next(_decoded([head]))[:MAX_LINE_CHARACTERS]


def is_sacct(text: str) -> bool:
    """Whether a file that opens so is sacct's, even if in a form that will be refused."""
    if _JSON.match(text):
        return bool(_JSON_OF_SLURM.search(text))
    lines = text.split("\n")[: MAX_LINES_ABOVE_HEADER + 1]
    return bool(parsable.find_layout(lines) or _SOME_EXPORT.match(text))


def read_records(chunks: Iterable[bytes], source: object) -> Iterator[Record]:
    pieces = _decoded(within_limit(chunks, source, MAX_SACCT_BYTES))
    head = next((piece for piece in pieces if piece), "")
    if not head:
        raise InputError("the file is empty", source)
    read = json_jobs.read_records if head.lstrip().startswith("{") else parsable.read_records
    return read(chain([head], pieces), source)


def _decoded(chunks: Iterable[bytes]) -> Iterator[str]:
    """Job names are in whatever encoding each user's shell had, so no byte is an error."""
    chunks = iter(chunks)
    first = next(chunks, b"")
    is_wide = first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    characters = codecs.getincrementaldecoder("utf-16" if is_wide else "utf-8-sig")
    decoder = io.IncrementalNewlineDecoder(characters("backslashreplace"), translate=True)
    yield from map(decoder.decode, chain([first], chunks))
    yield decoder.decode(b"", final=True)
