"""Fills the templates, and sends the result under the page's security policy."""

import shlex
from importlib.resources import files
from urllib.parse import urlencode

from jinja2 import DictLoader, Environment, StrictUndefined
from markupsafe import Markup
from starlette.responses import Response

from shunter.report import advice
from shunter.report.reasons import duration
from shunter.report.text import as_text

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
_templates.filters |= {
    "duration": duration,
    "figure": lambda number: f"{number:,.2f}".rstrip("0").rstrip("."),
    "command": shlex.join,
}


def guarded(text: str, media_type: str) -> Response:
    return Response(text, headers=_HEADERS, media_type=media_type)


def render(view: str, **facts: object) -> Response:
    return guarded(_templates.get_template(f"{view}.html").render(facts, view=view), "text/html")
