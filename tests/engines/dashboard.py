"""The dashboard's views as text, for services in namespaces that no browser can enter."""

from contextlib import closing
from pathlib import Path

from bs4 import BeautifulSoup

from shunter.remote.transport import Transport

VIEWS = ("queue", "nodes", "teams", "links", "history")


def dashboard(state: Path, job: str) -> dict[str, str]:
    with closing(Transport(state, None, None, 60)) as link:
        queries = {view: {} for view in VIEWS} | {"job": {"id": job}}
        return {
            view: BeautifulSoup(
                link.call("GET", f"/dashboard/{view}", query, None)[1], "html.parser"
            ).text
            for view, query in queries.items()
        }
