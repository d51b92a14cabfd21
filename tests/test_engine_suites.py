import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_make_runs_every_engine_test():
    makefile, engines = (ROOT / "Makefile").read_text(), ROOT / "tests/engines"
    named = re.findall(r"(?:engine-|tests/engines/)([\w.]+)", makefile)
    assert {path.relative_to(engines).parts[0] for path in engines.rglob("test_*.py")} <= {*named}
