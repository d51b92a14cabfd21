"""The lines of Slurm's configuration files, with their includes followed."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from shunter.formats.limits import (
    MAX_INCLUDE_DEPTH,
    MAX_INCLUDES,
    MAX_SLURM_CONF_BYTES,
    MAX_SLURM_CONF_LINES,
    MAX_SLURM_CONF_NAMES,
)
from shunter.formats.text.text_file import blaming, read_chunks, text_of, within_limit
from shunter.model.errors import InputError, quoted
from shunter.model.host_lists import expand_host_list

_COMMENT = re.compile(r"(?<!\\)#.*")
_INCLUDE = re.compile(r"include\s+(\S.*)", re.IGNORECASE)
_PAIR = re.compile(r'([\w.]++)\s*+=(?:\s++(?![\w.]++=))?("[^"]*+"|\S*+)\s*+')


class ConfLine(NamedTuple):
    """One line of KEY=VALUE pairs, and where it stands."""

    source: Path
    number: int
    values: dict[str, str]
    """By lower-case key, in the order written."""
    rest: str
    """What follows the last pair."""

    @property
    def key(self) -> str:
        return next(iter(self.values))

    @property
    def place(self) -> str:
        return f"{self.source.name}, line {self.number}"

    @contextmanager
    def reading(self) -> Iterator[dict[str, str]]:
        """Only a line that matters must be well formed, and is blamed for any ValueError."""
        if self.rest:
            raise self.error(f"{quoted(self.rest)} is not KEY=VALUE")
        with blaming(self.source, self.number):
            yield self.values

    def error(self, cause: str) -> InputError:
        return InputError(cause, self.source, self.number)


class ConfReader:
    """The reader of one site's files. The limits hold for all of them together."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._cluster_name = ""
        self._characters = self._line_count = self._includes = self._names = 0

    def expand(self, host_list: str) -> list[str]:
        names = expand_host_list(host_list)
        self.count_names(len(names))
        return names

    def count_names(self, count: int) -> None:
        self._names += count
        if self._names > MAX_SLURM_CONF_NAMES:
            raise ValueError(
                f"the host lists together are above the limit of {MAX_SLURM_CONF_NAMES:,} names"
            )

    def lines(self, *chain: Path, text: str | None = None) -> Iterator[ConfLine]:
        """Those of the last path. Each of the others includes the next."""
        path = chain[-1]
        if text is None:
            text = _text_if_any(path)
        self._characters += len(text)
        self._line_count += text.count("\n")
        if self._characters > MAX_SLURM_CONF_BYTES or self._line_count > MAX_SLURM_CONF_LINES:
            limit = f"{MAX_SLURM_CONF_BYTES // 2**20} MiB or {MAX_SLURM_CONF_LINES:,} lines"
            raise InputError(f"the files together are above the limit of {limit}", path)
        for number, content in _joined_lines(text):
            if include := _INCLUDE.fullmatch(content):
                with blaming(path, number):
                    included = self._included(include[1].strip('"'), chain)
                yield from self.lines(*chain, included)
            else:
                line = _line(content, path, number)
                self._cluster_name = line.values.get("clustername", self._cluster_name)
                yield line

    def _included(self, name: str, chain: tuple[Path, ...]) -> Path:
        self._includes += 1
        if self._includes > MAX_INCLUDES:
            raise ValueError(f"the includes are above the limit of {MAX_INCLUDES:,}")
        if len(chain) > MAX_INCLUDE_DEPTH:
            raise ValueError(f"includes are nested above the limit of {MAX_INCLUDE_DEPTH}")
        if "%c" in name and not self._cluster_name:
            raise ValueError(f"{quoted(name)} needs a ClusterName above it")
        written = Path(name.replace("%c", self._cluster_name.lower()))
        path = chain[-1].parent / written
        if not os.path.lexists(path):
            path = self._copy_of(written, chain[0].parent)
        if not path.is_file():
            raise ValueError(f"{quoted(name)} is not a plain file")
        if any(map(path.samefile, chain)):
            raise ValueError(f"{quoted(name)} includes itself")
        return path

    def _copy_of(self, written: Path, folder: Path) -> Path:
        """A configuration that was copied elsewhere still names the site's own folders."""
        parts = written.relative_to(written.anchor).parts[-MAX_INCLUDE_DEPTH:]
        for start in range(len(parts)):
            if os.path.lexists(copy := folder.joinpath(*parts[start:])):
                self.notes.append(f"{written} is not here; read {copy} in its place")
                return copy
        raise ValueError(
            f"there is no {quoted(str(written))} to include; copy it into this folder, or give"
            " the output of `scontrol show nodes`"
        )


def _text_if_any(path: Path) -> str:
    """Generated files are often empty."""
    chunks = list(within_limit(read_chunks(path), path, MAX_SLURM_CONF_BYTES))
    return text_of(chunks, path) if any(map(bytes.strip, chunks)) else ""


def _joined_lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments or blanks. A continued line has the number of its first part."""
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        content = _COMMENT.sub("", line).rstrip()
        parts.append(content.removesuffix("\\"))
        if not content.endswith("\\"):
            if whole := "".join(parts).strip():
                yield number - len(parts) + 1, whole.replace("\\#", "#")
            parts.clear()


def _line(content: str, source: Path, number: int) -> ConfLine:
    values, end = {}, 0
    while pair := _PAIR.match(content, end):
        values[pair[1].lower()], end = pair[2].strip('"'), pair.end()
    if not values:
        raise InputError(f"{quoted(content)} is not KEY=VALUE", source, number)
    return ConfLine(source, number, values, content[end:])
