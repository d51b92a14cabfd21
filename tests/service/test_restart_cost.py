"""A real service measures what a restart costs."""

import json
import sqlite3
import sys
from contextlib import closing

import pytest

from tests.api.served import serving
from tests.backends.processes import PATIENCE_S, eventually

SLOW_TO_LOAD = """
import os, time
first = int(open("saved").read()) if os.path.exists("saved") else 0
time.sleep(3 * bool(first))
for step in range(first + 1, 2001):
    time.sleep(0.02)
    open("saved.new", "w").write(str(step)), os.replace("saved.new", "saved")
    print(f"step {step}/2000 ok")
"""


@pytest.mark.slow
def test_the_time_until_an_unchanged_script_works_again_is_learned():
    with serving(cluster="gpu=1x1", min_run="0s") as served:
        (served.folder / "train.py").write_text(SLOW_TO_LOAD)
        job = served.ok("submit", "--id-only", "--preemptible", sys.executable, "train.py")

        def done():
            return served.client.status(job)["done"] or 0

        eventually(lambda: done() > 0.03)
        served.client.wait(served.ok("submit", "--id-only", "--priority=1", "true"), PATIENCE_S)
        before = done()
        eventually(lambda: done() > before + 0.03)
        served.process.terminate(), served.process.wait(PATIENCE_S)
        with closing(sqlite3.connect(served.state / "store" / "shunter.db")) as store:
            (lesson,) = (
                it
                for subject, it in store.execute("SELECT * FROM learned")
                if "restart" in subject[:12]
            )
        served.start()
    (resumed_s,), _ = json.loads(lesson)
    assert 1 < resumed_s < 20
