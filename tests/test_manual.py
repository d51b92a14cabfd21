import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def links(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        name, _, anchor = target.partition("#")
        yield (page.parent / name).resolve() if name else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name}#{anchor}"


def test_every_page_is_linked_to():
    reached = {target for page in PAGES for target, _ in links(page) if target != page}
    assert set(PAGES[1:]) <= reached


def test_every_benchmark_has_its_table():
    for page in PAGES:
        assert not re.search(r"-->\s*<!-- end -->", prose(page)), page.name


def test_the_architecture_page_names_only_files_that_exist():
    named = re.findall(r"`([\w/]+\.py)`", prose(ROOT / "docs/contributor/architecture.md"))
    missing = [name for name in named if not (ROOT / "src/shunter" / name).exists()]
    assert named and missing == []
