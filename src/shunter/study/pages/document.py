"""What all pages share: what was replayed, the check against the log, and the file itself."""

import base64
import hashlib
import re
from dataclasses import fields
from importlib.metadata import version
from importlib.resources import files
from os import PathLike
from pathlib import Path

import jinja2
import numpy as np
from markupsafe import Markup, escape

from shunter.model.errors import InputError
from shunter.report.tables import readable_time, readable_times
from shunter.report.text import as_text
from shunter.study.changes import by_how_much, change
from shunter.study.details import Floats
from shunter.study.finding import cautions
from shunter.study.options import Options
from shunter.study.pages import charts
from shunter.study.purchase.wording import money
from shunter.study.study import Study

_PERIODS = 40


def check_writable(path: Path) -> None:
    """For before the replays. It leaves no file behind, and an earlier page as it is."""
    try:
        if path.is_file() and path.stat().st_size and path.suffix.lower() not in (".html", ".htm"):
            raise InputError("the report would overwrite a file that is no .html page", path)
        is_new = not (path.exists() or path.is_symlink())
        path.open("a").close()
        if is_new:
            path.unlink()
    except OSError as error:
        raise InputError(f"the report cannot be written here ({error.strerror})", path) from None


def write_page(path: Path, template: str, scripts: list[str], study: Study, **own: object) -> None:
    folder = files(__package__) / "templates"
    sources = [files("plotly") / "package_data" / "plotly.min.js", *map(folder.joinpath, scripts)]
    codes = [source.read_text(encoding="utf-8") for source in sources]
    page = _environment().get_template(template)
    text = page.render(
        own,
        scripts=map(Markup, codes),
        hashes=" ".join(map(_hash, codes)),
        study=study,
        method=_method(study),
        cautions=cautions(study),
        recorded=_recorded_charts(study),
    )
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
    environment.globals["version"] = version("shunter")
    environment.filters |= {
        "time": readable_time,
        "to": lambda before_s, after_s: " → ".join(readable_times([before_s, after_s])),
        "money": money,
        "count": "{:,}".format,
        "percent": "{:.0%}".format,
        "times": "{:,.1f}".format,
        "milliseconds": "{:,.0f} ms".format,
        "against": _against,
        "by_how_much": by_how_much,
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


def _method(study: Study) -> dict[str, object]:
    """What the study was given, so that a reader could repeat it."""
    replays = study.replays
    clusters = {
        case.cluster: ", ".join(f"{n:,} {kind}" for kind, n in trial.cluster.devices.items())
        for case, trial in replays.trials.items()
    }
    flags = [
        _flag(field.name, value)
        for field in fields(Options)
        if (value := getattr(study.options, field.name)) != getattr(Options(), field.name)
        and value not in ([], ())
    ]
    account = {line.strip(): None for each in replays.results.values() for line in each.account}
    log = Path(study.inputs.trace.source).name
    return {"log": log, "clusters": clusters, "flags": flags, "account": account}


def _recorded_charts(study: Study) -> dict[str, charts.Spec]:
    if not (study.check and study.check.jobs.any()):
        return {}
    jobs, details = study.check.jobs, study.check.replay
    series: dict[str, tuple[Floats, charts.Spec]] = {
        "recorded": (study.facts.recorded_wait_s[jobs], {"color": "#1f2328", "width": 2}),
        "replayed": (details.wait_s[jobs], {"color": charts.BLUE, "dash": "dash"}),
    }
    submit_s = details.submit_s[jobs]
    end_s, periods = float(submit_s.max()) or 1.0, min(_PERIODS, len(submit_s))
    period = np.minimum((submit_s / end_s * periods).astype(int), periods - 1)
    used, period, counts = np.unique(period, return_inverse=True, return_counts=True)
    means = {name: np.bincount(period, s) / counts for name, (s, _) in series.items()}
    unit = charts.Unit.suiting(max(each.max() for each in means.values()))
    x = np.take(charts.middles(periods, end_s), used).tolist()
    lines = [
        charts.line(name, x, unit.of(means[name]), look) | {"mode": "lines+markers"}
        for name, (_, look) in series.items()
    ]
    y = charts.axis(f"mean wait, {unit.name}")
    return {
        "tails": charts.tails(series, "wait"),
        "over_time": charts.figure(lines, charts.time_axis(end_s), y, hovermode="x unified"),
    }


def _flag(name: str, value: object) -> str:
    name = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    if isinstance(value, list | tuple):
        return " ".join(_flag(name, each) for each in value)
    if isinstance(value, dict):
        value = ",".join(f"{kind}={speed:g}" for kind, speed in value.items())
    elif isinstance(value, PathLike):
        value = Path(value).name
    return f"--{name} {value}"
