"""Fills the templates, and sends the result under the page's security policy."""

import re
import shlex
from dataclasses import dataclass
from importlib.resources import files
from urllib.parse import urlencode

from jinja2 import DictLoader, Environment, StrictUndefined
from markupsafe import Markup
from starlette.responses import Response

from shunter.api.metrics import DEVICE_STATES, device_state
from shunter.report import advice
from shunter.report.reasons import duration
from shunter.report.text import after_state, as_output, as_text
from shunter.service.answers import LogChunk

ROWS = 100
TAIL_BYTES = 64 * 2**10

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types view",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_CURSOR_OR_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


@dataclass
class Paging:
    """One page of a long list."""

    wanted: int
    total: int
    rows: int = ROWS

    @property
    def last(self) -> int:
        return max(-(-self.total // self.rows), 1)

    @property
    def number(self) -> int:
        """A list may shrink while one of its later pages is open."""
        return min(self.wanted, self.last)

    @property
    def window(self) -> slice:
        return slice((self.number - 1) * self.rows, min(self.number * self.rows, self.total))


def _folder(name: str) -> dict[str, str]:
    """Read once, so that an upgrade beneath a running service mixes no versions."""
    return {each.name: each.read_text("utf-8") for each in (files(__package__) / name).iterdir()}


def _spelled_out(value: object) -> object:
    """Invisible characters in a name could reorder or hide the text beside it."""
    return as_text(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _address(view: str, query: dict[str, object] | None = None, **changes: object) -> str:
    given = {key: value for key, value in ((query or {}) | changes).items() if value}
    return f"#{view}?{urlencode(given)}".rstrip("?")


ASSETS = _folder("assets")

_templates = Environment(
    loader=DictLoader(_folder("templates")),
    autoescape=True,
    finalize=_spelled_out,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"address": _address, "WITHHELD": advice.WITHHELD}
_templates.globals |= {"device_states": DEVICE_STATES, "device_state": device_state}
_templates.filters |= {
    "duration": duration,
    "figure": lambda number: f"{number:,.2f}".rstrip("0").rstrip("."),
    "command": shlex.join,
    "after_state": after_state,
}


def guarded(text: str, media_type: str) -> Response:
    return Response(text, headers=_HEADERS, media_type=media_type)


def render(view: str, **facts: object) -> Response:
    return guarded(_templates.get_template(f"{view}.html").render(facts, view=view), "text/html")


def log_text(chunk: LogChunk) -> str:
    """Its end, much as a terminal would leave it: of a progress bar, only the last state."""
    # The file may have grown since its end was found.
    text = chunk.data[-TAIL_BYTES:].decode(errors="replace")
    lines = _CURSOR_OR_COLOUR.sub("", text).split("\n")
    return as_output("\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines))
