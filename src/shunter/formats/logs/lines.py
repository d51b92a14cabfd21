"""Picks the lines worth reading from a piece of a log, so that a flood costs little."""

import re
from typing import NamedTuple

MOST_LINES = 48
_HEAD_BYTES, _TAIL_BYTES = 400, 120
"""Of a long line. The Trainer ends its lines with the epoch."""

_BREAKS = bytes.maketrans(b"\r", b"\n")
_VARYING = b"0123456789 .-+#=>\x08" + bytes(range(128, 256))
_ESCAPES = re.compile(r"\x1b\[[0-9;?]{0,20}[A-Za-z]|\x08+")


class Lines(NamedTuple):
    """Some lines of a piece, in order and without colours."""

    texts: list[str]
    has_gap: bool
    """Whether some were left out from the middle."""


class LineSplitter:
    """Follows one stream. A bar has no end of line, so a line that is still open is read too."""

    def __init__(self) -> None:
        self._open = b""

    def split(self, piece: bytes, *, follows_gap: bool = False) -> Lines:
        data = (piece if follows_gap else self._open + piece).translate(_BREAKS)
        lines = data.split(b"\n")
        self._open = lines[-1][: _HEAD_BYTES + _TAIL_BYTES]
        if lines[-1].rstrip()[-1:].isdigit():
            # The rest of that number may be still to come.
            lines[-1] = b""
        chosen = range(follows_gap, len(lines))
        picked = [
            lines[at] for at in (_telling(data, chosen) if len(lines) > MOST_LINES else chosen)
        ]
        if has_gap := len(picked) > MOST_LINES:
            del picked[MOST_LINES // 2 : -MOST_LINES // 2]
        return Lines([_text(line) for line in picked if line], has_gap)


def _telling(data: bytes, chosen: range) -> list[int]:
    """The first and the last two of all lines that differ only in their numbers."""
    forms = data.translate(None, _VARYING).split(b"\n")[chosen.start :]
    last = dict(zip(forms, chosen, strict=True))
    first = dict(zip(reversed(forms), reversed(chosen), strict=True))
    return sorted({*first.values(), *last.values(), *chosen[-2:]})


def _text(line: bytes) -> str:
    if len(line) > _HEAD_BYTES + _TAIL_BYTES:
        line = line[:_HEAD_BYTES] + b" ... " + line[-_TAIL_BYTES:]
    text = line.decode(errors="replace")
    return _ESCAPES.sub("", text) if "\x1b" in text or "\x08" in text else text
