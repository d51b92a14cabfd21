"""The end of a job's log, much as a terminal would have left it."""

import re

from shunter.report.text import as_output
from shunter.service.answers import LogChunk

TAIL_BYTES = 64 * 2**10

_CURSOR_OR_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def log_text(chunk: LogChunk) -> str:
    """Of a progress bar, which redraws its line, only the last state is kept."""
    # The file may have grown since its end was found.
    text = chunk.data[-TAIL_BYTES:].decode(errors="replace")
    lines = _CURSOR_OR_COLOUR.sub("", text).split("\n")
    return as_output("\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines))
