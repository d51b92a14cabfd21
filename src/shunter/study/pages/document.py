"""Fills a template, and embeds its styles and scripts."""

import base64
import hashlib
import re
from importlib.resources import files
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from shunter.report.tables import readable_time
from shunter.report.text import as_text
from shunter.study.finding import change
from shunter.study.purchase.wording import money


def write_page(path: Path, template: str, scripts: list[str], **content: object) -> None:
    own = files(__package__) / "templates"
    sources = [files("plotly") / "package_data" / "plotly.min.js", *map(own.joinpath, scripts)]
    codes = [source.read_text(encoding="utf-8") for source in sources]
    page = _environment().get_template(template)
    text = page.render(scripts=map(Markup, codes), hashes=" ".join(map(_hash, codes)), **content)
    path.write_text(text, encoding="utf-8")


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: as_text(value) if type(value) is str else value,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {
        "time": readable_time,
        "money": money,
        "count": "{:,}".format,
        "percent": "{:.0%}".format,
        "times": "{:,.1f}".format,
        "milliseconds": "{:,.0f} ms".format,
        "against": _against,
        "unbroken": _unbroken,
    }
    return environment


def _against(after: float, before: float) -> str:
    share = change(before, after)
    if share is None:
        return "up from nothing"
    if share >= 2:
        return f"{1 + share:,.0f} times as long"
    amount = f"{abs(share):.0%}"
    return "no change" if amount == "0%" else f"{amount} {'longer' if share > 0 else 'shorter'}"


def _unbroken(text: str) -> Markup:
    """No line ends between a time and its unit."""
    safe = str(escape(as_text(text)))
    return Markup(re.sub(r"\d[\d,]*\.\d (?:s|min|h|d)\b", r"<span>\g<0></span>", safe))


def _hash(code: str) -> str:
    """The page's security policy lets only these scripts run."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'"
