"""What `--report` costs on AAIC: beside the same `compare` without it, and in a browser."""

import shutil
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from benchmarks.harness import AAIC, table, timed
from tests.engines.browser.conftest import FLAGS

_OPENINGS = 3


def _compare(*options: object) -> tuple[float, float]:
    """CPU and wall seconds. The CPU time includes the workers'."""
    began = time.monotonic()
    run = timed("-m", "shunter", "compare", AAIC, "--cluster", "gpu=40x8", "--json", *options)
    return run.cpu_s, time.monotonic() - began


def opening_s(path: Path) -> list[float]:
    """Medians: until the finding can be read, and until every chart and the timeline are drawn."""
    openings = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        for _ in range(_OPENINGS):
            with browser.new_context() as context:
                page, began = context.new_page(), time.monotonic()
                page.goto(path.as_uri())
                page.wait_for_selector("body[data-drawn] [role=status]:not(:empty)")
                drawn_s = time.monotonic() - began
                painted = "performance.getEntriesByName('first-contentful-paint')[0].startTime"
                openings.append((page.evaluate(painted) / 1000, drawn_s))
    return [statistics.median(each) for each in zip(*openings, strict=True)]


def report() -> str:
    with TemporaryDirectory() as folder:
        path = Path(folder, "report.html")
        without, with_report = _compare(), _compare("--report", path)
        page = [path.stat().st_size / 1e6, *opening_s(path)]
    added = [f"{b / a - 1:+.0%}" for a, b in zip(without, with_report, strict=True)]
    return table(
        ["Command", "CPU s", "Wall s", "Page, MB", "Finding shown, s", "All drawn, s"],
        [
            ["`compare`", *without, "", "", ""],
            ["with `--report`", *with_report, *page],
            ["added", *added, "", "", ""],
        ],
    )
