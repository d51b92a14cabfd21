"""A path's text and lines, gzipped or not, within the limits."""

import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from shunter.formats.limits import MAX_FILE_BYTES, MAX_LINE_CHARACTERS, MAX_ROWS
from shunter.model.errors import InputError

_CHUNK_BYTES = 2**20
_GZIP_MAGIC = b"\x1f\x8b"
_BLANKS_AND_BYTE_ORDER_MARKS = b" \t\r\n\xef\xbb\xbf\xff\xfe"
_ENCODINGS = ("utf-8", "windows-1252", "latin-1")
"""The first that fits is taken. Statistical detectors misread short UTF-8 files."""
_LINE = re.compile(r".*\n|.+")


def read_chunks(path: Path) -> Iterator[bytes]:
    """The content a piece at a time. The file is opened once, so it may be a pipe."""
    try:
        with path.open("rb") as file:
            content = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
            while chunk := content.read(_CHUNK_BYTES):
                yield chunk
    except FileNotFoundError:
        raise InputError("no such file", path) from None
    except IsADirectoryError:
        raise InputError("this is a folder, not a file", path) from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError("the gzip data is damaged or cut short", path) from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", path) from None


def within_limit(chunks: Iterable[bytes], source: object, limit: int) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        if (size := size + len(chunk)) > limit:
            raise InputError(f"the content is above the limit of {limit // 2**20} MiB", source)
        yield chunk


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    return text_of(read_chunks(path), path, limit)


def text_of(chunks: Iterable[bytes], path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """The file's text, with every line ending as a line feed."""
    from bs4.dammit import UnicodeDammit  # Slow to import, and not every command reads a file.

    data = b"".join(within_limit(chunks, path, limit))
    if not data.lstrip(_BLANKS_AND_BYTE_ORDER_MARKS):
        raise InputError("the file is empty", path)
    text = UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup
    if text is None or "\0" in text:
        raise InputError("this is not a text file; save it as CSV or plain text in UTF-8", path)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_rows_text(path: Path) -> str:
    """The text of a file that has one record a line."""
    text = read_text(path)
    check_rows(text, path)
    return text


def check_rows(text: str, path: Path) -> None:
    if text.count("\n") > MAX_ROWS:
        raise InputError(f"the file is above the limit of {MAX_ROWS:,} rows", path)
    start = 0
    while len(text) - start > MAX_LINE_CHARACTERS:
        end = text.rfind("\n", start, start + MAX_LINE_CHARACTERS + 1)
        if end < 0:
            cause = f"the line is above the limit of {MAX_LINE_CHARACTERS:,} characters"
            raise InputError(cause, path, text.count("\n", 0, start) + 1)
        start = end + 1


def lines_of(text: str) -> Iterator[str]:
    """One at a time, endings kept, so that a large file is never held twice."""
    return map(re.Match.group, _LINE.finditer(text))


@contextmanager
def blaming(source: object, line: int | None = None, lead: str = "") -> Iterator[None]:
    """Reports a ValueError as bad input at this place, with `lead` before its cause."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{lead}{error}", source, line) from None
